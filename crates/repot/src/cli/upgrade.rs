//! The commands, for an Upgrade.

mod follow;
mod plan_text;
pub mod steer;
pub mod words;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

pub use follow::{see_through, watch};
pub use plan_text::{dot, mermaid, text};
use repot_api::upgrade::{StepState, Upgrade, UpgradePhase};
use repot_api::{Name, Time};
use repot_core::graph::Graph;
use repot_core::model::Version;
use repot_core::world::World;
use serde_json::{Value, json};

use super::failure::refuse_blockers;
use super::run::{Run, install_definitions, require_permissions};
use super::{Failure, Source, output, program};
use crate::api::Api;
use crate::clock;
use crate::lease::Lease;
use crate::observe::Observer;
use crate::upgrade::action::{Fault, Site};
use crate::upgrade::preview::{Outlook, Plan};
use crate::upgrade::sources::{self, Copy, Texts};
use crate::upgrade::store::{self, Stored};

/// Beyond this, the texts of all steps together would crowd the status out of the object.
const MOST_INLINE: usize = 384 << 10;

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Invalid(why) => Self::Invalid(why),
            Fault::Passing(why) | Fault::Permanent(why) => Self::Failed(why),
        }
    }
}

/// An Upgrade as it will be stored, with the texts that go beside it.
pub struct Input {
    upgrade: Upgrade,
    /// By step.
    texts: BTreeMap<usize, Texts>,
    copies: Vec<Copy>,
}

impl Input {
    /// Reads its files.
    pub async fn new(upgrade: Upgrade, source: &Source) -> Result<Self, Failure> {
        let folder = source.file.as_deref().and_then(Path::parent).unwrap_or(Path::new(""));
        let (steps, mut artifacts) = (upgrade.spec.steps.clone(), sources::Artifacts::default());
        let inline = |step: &repot_api::upgrade::Step| step.manifests.as_ref()?.inline.clone();
        let is_crowded = steps.iter().filter_map(inline).map(|text| text.len()).sum::<usize>() > MOST_INLINE;
        let mut input = Self { upgrade, texts: BTreeMap::new(), copies: Vec::new() };
        for (index, step) in steps.iter().enumerate() {
            let files = match artifacts.read(step).await? {
                None => sources::read_files(folder, step)
                    .map_err(|why| Failure::Invalid(format!("step {}: {why}", step.name)))?,
                pulled => pulled,
            };
            if let Some(texts) = files.or_else(|| Some(vec![("inline".into(), inline(step).filter(|_| is_crowded)?)])) {
                input.copy(index, texts)?;
            }
        }
        Ok(input)
    }

    fn copy(&mut self, index: usize, texts: Texts) -> Result<(), Failure> {
        let copy = Copy::of(&texts).map_err(|error| Failure::Failed(format!("cannot pack manifests: {error}")))?;
        if let Some(source) = &mut self.upgrade.spec.steps[index].manifests {
            (source.stored, source.inline) = (Some(copy.source.clone()), None);
        }
        self.texts.insert(index, texts);
        self.copies.push(copy);
        Ok(())
    }

    fn name(&self) -> Name {
        self.upgrade.metadata.name.as_deref().unwrap_or_default().into()
    }

    /// Takes in what only the cluster knows. A ConfigMap is copied too, so that what was planned is what is applied.
    async fn complete(&mut self, api: &Api, stored: Option<&Stored>) -> Result<(), Failure> {
        let earlier = stored.and_then(|stored| stored.spec().ok()).unwrap_or_default();
        let spec = &mut self.upgrade.spec;
        spec.cluster_name = spec.cluster_name.take().or(earlier.cluster_name).or(api.cluster().context.clone());
        // A resumed run keeps the hops that it began with.
        if spec.from_version.is_none() && spec.version.is_some() {
            let current = || Version::parse(&api.cluster().server_version).map(|version| version.to_string());
            let is_unfinished = stored.is_some_and(|it| it.steps().iter().any(|step| !step.state.is_finished()));
            spec.from_version =
                earlier.from_version.filter(|_| earlier.version == spec.version || is_unfinished).or_else(current);
        }
        for (index, step) in spec.steps.clone().iter().enumerate() {
            let Some(source) = step.manifests.as_ref().and_then(|it| it.config_map.as_ref()) else { continue };
            // One that an earlier step made was read when its turn came, and a copy now would look like an edit.
            let was_read_live = earlier.steps.iter().any(|it| it.name == step.name && it.manifests == step.manifests);
            match sources::read_config_map(api, source).await {
                Ok(texts) if !was_read_live => self.copy(index, texts)?,
                Ok(_) => {}
                // Its copy outlives it.
                Err(_) => {
                    let before =
                        earlier.steps.iter().find(|it| it.name == step.name).and_then(|it| it.manifests.as_ref());
                    let copy =
                        before.filter(|it| it.config_map.as_ref() == Some(source)).and_then(|it| it.stored.clone());
                    self.upgrade.spec.steps[index].manifests.iter_mut().for_each(|it| it.stored.clone_from(&copy));
                }
            }
        }
        Ok(())
    }

    fn graph(&self) -> Result<Graph, Failure> {
        Graph::new(&self.name(), self.upgrade.spec.clone()).map_err(|invalid| Failure::Invalid(invalid.to_string()))
    }

    fn outlook(&self, api: Option<&Api>, world: World, now: Time) -> Result<Outlook, Failure> {
        let graph = self.graph()?;
        let site = api.map(|api| Site::new(api.clone(), None));
        Ok(Outlook::new(site, world, now, self.name(), Arc::new(graph), self.texts.clone()))
    }

    pub async fn plan_on_snapshot(mut self, mut world: World, now: Time) -> Result<Plan, Failure> {
        // What kubectl prints does not give the server's version, which is at least that of the newest node.
        world.server_version = world.server_version.or_else(|| world.nodes().filter_map(|node| node.kubelet).max());
        let spec = &mut self.upgrade.spec;
        spec.from_version = spec.from_version.take().or(world.server_version.map(|version| version.to_string()));
        spec.cluster_name.get_or_insert_with(|| "snapshot".into());
        Ok(self.outlook(None, world, now)?.plan(&[]).await?)
    }

    pub async fn plan_on_cluster(mut self, api: &Api) -> Result<Plan, Failure> {
        let stored = find(api, &self.name()).await?;
        self.complete(api, stored.as_ref()).await?;
        let mut world = World::default();
        world.server_version = Version::parse(&api.cluster().server_version);
        if self.upgrade.spec.steps.iter().any(|step| step.nodes.is_some()) {
            world = api.cluster().read_world().await?;
        }
        Ok(self.outlook(Some(api), world, clock::now())?.plan(stored.as_ref().map_or(&[], Stored::steps)).await?)
    }

    /// Stores it, or makes the stored one like it. Steps that failed or were aborted are to run again.
    async fn store(&self, api: &Api, stored: Option<&Stored>) -> Result<Stored, Failure> {
        let keep_copies = async |owner: Option<Value>| {
            for copy in &self.copies {
                copy.store(api, &self.name(), owner.as_ref())
                    .await
                    .map_err(|it| api.explain("store the manifests", it))?;
            }
            Ok::<(), Failure>(())
        };
        keep_copies(stored.map(Stored::as_owner)).await?;
        let Some(stored) = stored else {
            let created = store::create(api, &self.upgrade).await.map_err(|it| api.explain("store the upgrade", it))?;
            keep_copies(Some(created.as_owner())).await?;
            return Ok(created);
        };
        let edit = |spec: &mut Value| {
            let mut given = json!(self.upgrade.spec);
            for field in ["paused", "approvals", "retries", "abort"] {
                if let Some(steering) = spec.get(field) {
                    given[field] = steering.clone();
                }
            }
            *spec = given;
            if stored.has_ended() {
                steer::revive(spec, stored);
            }
        };
        Ok(store::edit(api, stored, edit).await?)
    }

    /// Nobody would stop or finish what such a step has begun.
    fn refuse_to_drop_steps(&self, stored: &Stored) -> Result<(), Failure> {
        let graph = self.graph()?;
        let is_kept = |name: &Name| graph.spec.steps.iter().any(|step| step.name == *name);
        let Some(step) = stored.steps().iter().find(|it| it.state.is_under_way() && !is_kept(&it.name)) else {
            return Ok(());
        };
        let (name, repot) = (&stored.name, program());
        Err(Failure::Invalid(format!(
            "the step {} is under way: keep it, or first use `{repot} abort {name}`",
            step.name
        )))
    }
}

/// `None` also for a user who may not see Upgrades.
pub async fn find(api: &Api, name: &str) -> Result<Option<Stored>, Failure> {
    match store::find(api, name).await {
        Err(error) if error.code() == Some(403) => Ok(None),
        Ok(Some(Stored { status: None, .. })) => {
            Err(Failure::Failed(format!("the upgrade {name} needs a newer repot")))
        }
        result => Ok(result.map_err(|error| api.explain("show the upgrade", error))?),
    }
}

/// `repot run`. Without an input, the stored Upgrade goes on as it is.
pub async fn run(
    command: &Run,
    api: Api,
    name: &Name,
    given: Option<Input>,
    stored: Option<Stored>,
) -> Result<(), Failure> {
    let lease = Lease::watch(&api);
    let input = match (given, &stored) {
        (Some(mut input), _) => input.complete(&api, stored.as_ref()).await.map(|()| input)?,
        (None, Some(stored)) if stored.has_ended() => return conclude(stored),
        (None, stored) => {
            let spec = stored.as_ref().map_or(Err("it is gone".into()), Stored::spec);
            let spec =
                spec.map_err(|why| Failure::Invalid(format!("the stored upgrade {name} cannot be used: {why}")))?;
            Input { upgrade: Upgrade::new(name, spec), texts: BTreeMap::new(), copies: Vec::new() }
        }
    };
    stored.iter().try_for_each(|stored| input.refuse_to_drop_steps(stored))?;
    let mut observer = Observer::start(&api).await?;
    let mut outlook = input.outlook(Some(&api), observer.world().clone(), clock::now())?;
    let prepare = async {
        let plan = outlook.plan(stored.as_ref().map_or(&[], Stored::steps)).await?;
        if stored.as_ref().is_some_and(Stored::is_done) && plan.steps.iter().all(|step| step.finished) {
            return Ok(false);
        }
        output::text(&format!("{}\n", text(name, &plan, false)))?;
        // What is under way must be seen to its end, or to its abort.
        let is_under_way = stored.iter().flat_map(Stored::steps).any(|step| step.state.is_under_way());
        let known = stored.as_ref().and_then(|stored| stored.graph().ok());
        let is_unedited = known.is_some_and(|it| {
            (&it.fingerprints, &it.spec.version) == (&outlook.graph.fingerprints, &outlook.graph.spec.version)
        });
        if !is_under_way || !is_unedited {
            refuse_blockers(&plan.blockers, ", so nothing was changed")?;
        }
        require_permissions(&api, &Vec::from_iter(outlook.needs.clone())).await?;
        command.confirm(api.cluster(), if stored.is_some() { "Resume" } else { "Start" }, name).await?;
        install_definitions(api.cluster()).await.map(|()| true)
    };
    if !observer.during(prepare).await? {
        output::note(format!("Every step of the upgrade {name} is finished."));
        return Ok(());
    }
    let stored = input.store(&api, stored.as_ref()).await?;
    observer.reconnect();
    conclude(&see_through(api, observer, lease, stored, command.timeout).await?)
}

fn conclude(stored: &Stored) -> Result<(), Failure> {
    let (name, repot, status) = (&stored.name, program(), stored.status.clone().unwrap_or_default());
    let failed: Vec<String> = stored.steps_that_are(StepState::Failed).map(words::step).collect();
    match status.phase {
        UpgradePhase::Done => {
            output::note(format!("The upgrade {name} is done."));
            Ok(())
        }
        UpgradePhase::Aborted => {
            Err(Failure::Failed(format!("the upgrade {name} was aborted; its finished steps stay done")))
        }
        _ if failed.is_empty() => Err(Failure::Failed(words::headline(name, &status))),
        _ => Err(Failure::Failed(format!(
            "the upgrade {name} has failed:\n  {}\nRun it again, or use `{repot} retry {name}`. Finished steps are not repeated.",
            failed.join("\n  ")
        ))),
    }
}
