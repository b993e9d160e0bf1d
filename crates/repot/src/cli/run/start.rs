//! What the input of `run` means, given the stored run of the same name.

use std::sync::Arc;

use repot_api::migration::{NodeMigration, NodeMigrationSpec, Phase};
use repot_api::{Name, Reason};
use repot_core::model::{Migration, Node};
use repot_core::world::World;
use repot_sim::{PoolAction, Rehearsal};

use crate::api::{Api, Meta};
use crate::cli::status::no_such_run;
use crate::cli::{Failure, program};
use crate::runs;
use crate::runs::has_ended;

pub(super) struct Start {
    pub name: Name,
    /// With the stored run's steering, if that run goes on.
    pub spec: NodeMigrationSpec,
    pub resumes: bool,
    way: Way,
}

enum Way {
    /// In place of an earlier run, if there is one.
    Create(Box<NodeMigration>, Option<Arc<Migration>>),
    /// With the spec as it was given, since the stored steering may change again before it is written.
    Update(Arc<Migration>, Box<NodeMigrationSpec>),
    Keep(Arc<Migration>),
}

impl Start {
    /// `None` if only a name was given, and that run has ended.
    pub fn of(world: &World, name: &Name, given: Option<&NodeMigration>) -> Result<Option<Self>, Failure> {
        let (spec, way) = match (given, world.migration(name).cloned()) {
            (None, None) => return Err(no_such_run(name, world.migrations())),
            (None, Some(stored)) if runs::is_over(&stored) => return Ok(None),
            (None, Some(stored)) => {
                let unusable = |why| Failure::Invalid(format!("the stored run {name} cannot be used: {why}"));
                (stored.spec.clone().map_err(unusable)?, Way::Keep(stored))
            }
            (Some(given), Some(stored)) if goes_on(&stored, &given.spec)? => {
                let spec = given.spec.clone().steered_as(stored.spec.as_ref().unwrap_or(&given.spec));
                (spec, Way::Update(stored, Box::new(given.spec.clone())))
            }
            (Some(given), earlier) => (given.spec.clone(), Way::Create(Box::new(given.clone()), earlier)),
        };
        Ok(Some(Self { name: name.clone(), spec, resumes: false, way }))
    }

    pub fn goes_on(&self) -> bool {
        !matches!(self.way, Way::Create(..))
    }

    /// Whether it would replace a finished run between the same pools, whose old nodes are all still fenced.
    pub fn is_still_done(&self, world: &World) -> bool {
        let Way::Create(_, Some(earlier)) = &self.way else { return false };
        let is_old = |node: &&Arc<Node>| self.spec.pools.iter().any(|pair| pair.from.nodes().matches(&node.labels));
        earlier.status.phase == Phase::Done
            && earlier.spec.as_ref().is_ok_and(|spec| spec.pools == self.spec.pools)
            && world.nodes().filter(is_old).all(|node| node.controls.unschedulable || node.controls.has_fence_taint())
    }

    pub async fn store(&self, api: &Api) -> Result<Meta, Failure> {
        Ok(match &self.way {
            Way::Create(run, earlier) => {
                if let Some(earlier) = earlier {
                    runs::delete(api, earlier).await?;
                }
                runs::create(api, run).await?
            }
            Way::Update(stored, spec) => runs::update(api, stored, spec).await?,
            Way::Keep(stored) => runs::meta(stored),
        })
    }
}

/// The cluster that the run is about. Names are unique in the cluster that holds the runs.
pub(super) async fn reach(home: &Api, name: &Name, given: Option<&NodeMigration>) -> Result<Api, Failure> {
    // A user who may not read it is told so with all else that they lack.
    let stored = runs::find(home, name).await.ok().flatten().map(|stored| stored.run.target.clone());
    let given = given.map(|run| run.spec.target().cloned());
    if stored.is_some() && given.is_some() && stored != given {
        return Err(Failure::Invalid(format!("the run {name} is about another cluster: choose another name")));
    }
    Ok(home.reach(given.or(stored).flatten().as_ref()).await?)
}

/// The old pool may well be gone by now.
pub(super) fn finds_nothing(rehearsal: &Rehearsal) -> bool {
    let is_about_the_gone = |reason| matches!(reason, Reason::NoMatchingNodes | Reason::NoMatchingPool);
    // A pool that its owner has yet to delete is emptied already.
    let is_done = |action| matches!(action, PoolAction::AtTarget | PoolAction::ReplaceAndKeep);
    rehearsal.moves.is_empty()
        && rehearsal.blockers.iter().all(|blocker| is_about_the_gone(blocker.reason))
        && rehearsal.pools.iter().all(|pool| is_done(pool.action))
}

/// Whether the stored run goes on under the given spec. If not, it may be replaced.
fn goes_on(stored: &Migration, given: &NodeMigrationSpec) -> Result<bool, Failure> {
    let pools = stored.spec.as_ref().map_or(&given.pools, |spec| &spec.pools);
    if has_ended(stored) {
        // One that is still held needs a driver to take its finalizer off.
        return Ok((given.rollback || stored.is_held) && stored.status.phase == Phase::Done && *pools == given.pools);
    }
    // Only a blocked run is known not to have started: any other may be ahead of its status.
    if *pools == given.pools || stored.status.phase == Phase::Blocked && stored.status.started_at.is_none() {
        return Ok(*pools == given.pools);
    }
    let (name, pairs) = (&stored.name, pools.iter().map(|pair| format!("{} to {}", pair.from, pair.to)));
    Err(Failure::Invalid(format!(
        "the run {name} is under way between other pools ({}): choose another name, or end it with `{} abort {name}`",
        repot_core::prose::list(pairs),
        program()
    )))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(to: &str) -> NodeMigrationSpec {
        NodeMigrationSpec::between("pool=blue".parse().unwrap(), to.parse().unwrap())
    }

    fn stored(phase: Phase) -> Migration {
        let mut run = Migration::proposed("run", spec("pool=green"));
        (run.status.phase, run.status.observed_generation) = (phase, run.generation);
        run
    }

    #[test]
    fn a_run_under_way_is_never_replaced() {
        for phase in [Phase::Pending, Phase::Moving, Phase::Aborting] {
            assert_eq!(goes_on(&stored(phase), &spec("pool=green")), Ok(true));
            assert!(matches!(goes_on(&stored(phase), &spec("pool=red")), Err(Failure::Invalid(_))));
        }
    }

    #[test]
    fn a_run_that_has_ended_or_was_never_let_start_is_replaced() {
        assert_eq!(goes_on(&stored(Phase::Aborted), &spec("pool=green")), Ok(false));
        assert_eq!(goes_on(&stored(Phase::Blocked), &spec("pool=red")), Ok(false));
    }

    #[test]
    fn a_finished_run_goes_on_once_it_is_asked_to_roll_back() {
        let asked = Migration { generation: 2, ..stored(Phase::Done) };
        assert_eq!(goes_on(&asked, &spec("pool=green")), Ok(true));
    }
}
