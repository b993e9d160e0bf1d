//! `addon`: has EKS update an add-on that it manages.

use futures::future::BoxFuture;
use repot_api::ObjectRef;
use repot_api::upgrade::{Addon, StepState};
use repot_cloud::{AddonOutlook, Course, Managed};
use repot_core::graph::Report;
use repot_core::model::Version;

use super::{Action, Context, Fault, Look, Outlook, Preview, done, not_ready};
use crate::upgrade::template::server_version;

const NOT_INSTALLED: &str = "EKS does not manage this add-on";

pub struct Update {
    addon: Addon,
    /// With the version that this start goes to.
    under_way: Option<(Managed, AddonOutlook)>,
}

impl Update {
    pub fn new(addon: &Addon) -> Self {
        Self { addon: addon.clone(), under_way: None }
    }

    /// `None` if the step is to be skipped.
    async fn choose(
        &self,
        wanted: Option<&str>,
        kubernetes: Option<Version>,
    ) -> Result<Option<(Managed, AddonOutlook)>, Fault> {
        let (mut managed, kubernetes) =
            (Managed::eks(&self.addon.eks).await, kubernetes.map(|it| it.to_string()).unwrap_or_default());
        match managed.foresee_addon(&self.addon.name, wanted, &kubernetes).await? {
            None if !self.addon.only_if_installed => Err(Fault::Permanent(NOT_INSTALLED.into())),
            found => Ok(found.map(|versions| (managed, versions))),
        }
    }
}

impl Action for Update {
    fn preview<'a>(&'a mut self, outlook: &'a mut Outlook) -> BoxFuture<'a, Result<Preview, Fault>> {
        Box::pin(async move {
            if outlook.site.is_none() {
                return Ok(Preview::unseen());
            }
            Ok(match self.choose(outlook.step().version.as_deref(), outlook.server_version()).await? {
                None => Preview::saying(format!("is skipped, since {NOT_INSTALLED}"), 0),
                Some((_, it)) if it.installed == it.wanted => Preview::saying("is up to date", 0),
                Some((_, it)) => {
                    Preview::saying(format!("goes to {}, and is now at {}", it.wanted, it.installed), Preview::GUESS)
                }
            })
        })
    }

    fn advance<'a>(&'a mut self, context: &'a Context) -> Look<'a> {
        Box::pin(async move {
            if self.under_way.is_none() {
                let kubernetes = server_version(&context.site.api).await?;
                self.under_way = self.choose(context.step().version.as_deref(), kubernetes).await?;
            }
            let Some((managed, AddonOutlook { installed, wanted })) = &mut self.under_way else {
                return Ok(Report::Finished(StepState::Skipped, NOT_INSTALLED.into()));
            };
            let subject = ObjectRef::global("Addon", &self.addon.name);
            match managed.addon_course(&self.addon.name, wanted).await? {
                Course::Arrived if installed == wanted => {
                    Ok(Report::Finished(StepState::UpToDate, format!("it is at {wanted}")))
                }
                Course::Arrived => Ok(done(format!("it is at {wanted}"))),
                Course::UnderWay(why) => Ok(not_ready(subject, why)),
                Course::Due => {
                    context.site.may_write()?;
                    managed.upgrade_addon(&self.addon, wanted, &context.token()).await?;
                    Ok(not_ready(subject, "its update has been asked for".into()))
                }
            }
        })
    }
}
