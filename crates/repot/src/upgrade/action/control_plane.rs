//! `controlPlane`: has the provider take the control plane up one minor.

use futures::future::BoxFuture;
use repot_api::upgrade::{ControlPlane, StepState};
use repot_api::{Finding, ObjectRef, Reason, Span};
use repot_cloud::{Course, Managed, PlaneOutlook};
use repot_core::graph::{PLANE_ESTIMATE, Report, plane};
use repot_core::model::{Kind, Object, Version};
use repot_core::prose::list;
use repot_core::wire;

use super::{Action, Context, Fault, Look, Outlook, Preview, Site, done, not_ready};
use crate::clock;
use crate::upgrade::template::server_version;

/// Should the run never end, the provider's own upgrades come back after this long.
const LONGEST_HOLD: Span = Span::minutes(14 * 24 * 60);
const USUAL_SECONDS: u64 = PLANE_ESTIMATE.as_seconds();

pub struct Raise {
    plane: ControlPlane,
    managed: Option<Managed>,
    has_waited: bool,
}

fn subject(plane: &ControlPlane) -> ObjectRef {
    let name = plane.eks.as_ref().map(|it| &it.cluster).or(plane.gke.as_ref().map(|it| &it.cluster));
    ObjectRef::global("ControlPlane", name.map_or("", String::as_str))
}

async fn connect<'a>(managed: &'a mut Option<Managed>, plane: &ControlPlane) -> Result<&'a mut Managed, Fault> {
    let connected = match managed.take() {
        Some(known) => known,
        None => Managed::connect(plane).await?,
    };
    Ok(managed.insert(connected))
}

/// What stands against a hop. `from` is where the control plane will be by then, and `nodes_stay` that no step before
/// this one replaces nodes.
async fn objections(
    site: &Site,
    plane: &ControlPlane,
    seen: &PlaneOutlook,
    (from, to): (Option<Version>, Option<Version>),
    nodes_stay: bool,
) -> Result<Vec<Finding>, Fault> {
    let skew = |message: String, fix: &str| Finding::new(Reason::VersionSkew, subject(plane), message, fix);
    let own = seen.objections.iter().filter(|it| !plane.force || it.reason != Reason::UpgradeInsight);
    let mut found: Vec<_> = own.map(|it| Finding::new(it.reason, subject(plane), &it.message, &it.fix)).collect();
    let (Some(from), Some(to)) = (from, to) else {
        return Err(Fault::Permanent("the cluster's version cannot be read".into()));
    };
    if let Some(actual) = server_version(&site.api).await?.filter(|it| Some(*it) != Version::parse(&seen.version)) {
        let message = format!("it is at {}, and the API server that repot talks to at {actual}", seen.version);
        found.push(skew(message, "check that the context and the step are of the same cluster"));
    }
    if to.minor > from.minor + 1 {
        found.push(skew(
            format!("it cannot go from {from} to {to} at once"),
            "set spec.fromVersion, and `perHop: true`",
        ));
    }
    if nodes_stay {
        let (mut behind, fix) = (seen.lagging.clone(), "replace or update those first, in a `nodes` step");
        let is_behind = |version: Version| to.minor.saturating_sub(version.minor) > seen.skew;
        let mut keep = |object| {
            if let Object::Node(node) = object {
                behind.extend(node.kubelet.filter(|it| is_behind(*it)).map(|_| node.name.clone()))
            }
        };
        let listed =
            site.api.cluster().list(Kind::Node, |json| wire::decode(Kind::Node, json.get()).map(&mut keep)).await;
        listed.map_err(|error| Fault::Passing(error.to_string()))?;
        found
            .extend((!behind.is_empty()).then(|| skew(format!("{} would be too far behind {to}", list(&behind)), fix)));
    }
    Ok(found)
}

impl Raise {
    pub fn new(plane: &ControlPlane) -> Self {
        Self { plane: plane.clone(), managed: None, has_waited: false }
    }
}

impl Action for Raise {
    fn preview<'a>(&'a mut self, outlook: &'a mut Outlook) -> BoxFuture<'a, Result<Preview, Fault>> {
        Box::pin(async move {
            let Some(site) = &outlook.site else { return Ok(Preview { seconds: USUAL_SECONDS, ..Preview::unseen() }) };
            let version = outlook.graph.origins[outlook.index].version.clone().unwrap_or_default();
            let managed = connect(&mut self.managed, &self.plane).await?;
            match managed.course(&version).await? {
                Course::Arrived => return Ok(Preview::saying("is up to date", 0)),
                Course::UnderWay(why) => {
                    return Ok(Preview::saying(format!("goes to {version}; at present {why}"), USUAL_SECONDS));
                }
                Course::Due => {}
            }
            let (seen, hop) = (managed.foresee(&version).await?, (outlook.server_version(), Version::parse(&version)));
            let blockers =
                objections(site, &self.plane, &seen, hop, !outlook.follows(|step| step.nodes.is_some())).await?;
            let mut preview = Preview {
                blockers,
                not_checked: seen.not_checked,
                ..Preview::saying(format!("goes to {version}, for good"), USUAL_SECONDS)
            };
            if self.plane.gke.is_some() {
                preview.summary += ", and holds GKE's own upgrades off until the run ends";
            }
            let finding = |reason, message: &str, fix: &str| Finding::new(reason, subject(&self.plane), message, fix);
            preview.warnings.extend(seen.warnings.iter().map(|it| finding(it.reason, &it.message, &it.fix)));
            if let Some(endpoint) =
                seen.endpoint.filter(|it| !it.eq_ignore_ascii_case(site.api.cluster().address.trim_end_matches('/')))
            {
                let message = format!("it answers at {endpoint}, and repot talks to {}", site.api.cluster().address);
                preview.warnings.push(finding(Reason::OtherEndpoint, &message, "check that both are the same cluster"));
            }
            match (site.api.get("/metrics").await, hop.1) {
                (Ok(metrics), Some(to)) => {
                    preview.warnings.extend(plane::removed_apis(&metrics, to).iter().map(|api| {
                        finding(
                            Reason::DeprecatedApi,
                            &format!("{api} is still asked for, and {to} does not serve it"),
                            "find its users in the audit log",
                        )
                    }))
                }
                _ => preview.not_checked.push("deprecated APIs in use, which needs the API server's /metrics".into()),
            }
            Ok(preview)
        })
    }

    fn advance<'a>(&'a mut self, context: &'a Context) -> Look<'a> {
        Box::pin(async move {
            let (site, version) =
                (&context.site, context.graph.origins[context.index].version.clone().unwrap_or_default());
            let (managed, now) = (connect(&mut self.managed, &self.plane).await?, clock::now());
            let waiting = |why: &str| Ok(not_ready(subject(&self.plane), why.into()));
            site.may_write()?;
            if !managed.hold(&context.name, Some(now + LONGEST_HOLD), now).await? {
                return waiting("the provider's own upgrades are being held off");
            }
            match managed.course(&version).await? {
                Course::UnderWay(why) => {
                    self.has_waited = true;
                    waiting(&why)
                }
                Course::Arrived if server_version(&site.api).await? < Version::parse(&version) => {
                    waiting("its API server does not answer with the new version yet")
                }
                Course::Arrived if self.has_waited => Ok(done(format!("it is at {version}"))),
                Course::Arrived => Ok(Report::Finished(StepState::UpToDate, format!("it is at {version}"))),
                Course::Due => {
                    let seen = managed.foresee(&version).await?;
                    let hop = (Version::parse(&seen.version), Version::parse(&version));
                    if let Some(it) = objections(site, &self.plane, &seen, hop, true).await?.first() {
                        return Err(Fault::Permanent(format!("{}; {}", it.message, it.fix)));
                    }
                    site.may_write()?;
                    managed.upgrade(&version, &context.token(), self.plane.force).await?;
                    self.has_waited = true;
                    waiting("its upgrade has been asked for")
                }
            }
        })
    }

    fn stop<'a>(&'a mut self, _: &'a Context, _: bool) -> Look<'a> {
        Box::pin(async { Ok(done("what its provider has begun cannot be stopped")) })
    }

    fn release<'a>(&'a mut self, context: &'a Context) -> BoxFuture<'a, Result<(), Fault>> {
        Box::pin(async move {
            context.site.may_write()?;
            let is_released =
                connect(&mut self.managed, &self.plane).await?.hold(&context.name, None, clock::now()).await?;
            if is_released {
                Ok(())
            } else {
                Err(Fault::Passing("the provider's own upgrades are being allowed again".into()))
            }
        })
    }
}
