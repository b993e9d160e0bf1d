//! A rehearsal that is told what only a live cluster can say.

use futures::future::join_all;
use repot_api::Name;
use repot_api::migration::NodeMigrationSpec;
use repot_core::migration::first_checks;
use repot_core::world::World;
use repot_sim::{Rehearsal, Scenario, rehearse};

use super::Prober;
use crate::api::Api;
use crate::cluster::{Cluster, ClusterError};
use crate::{clock, journal};

/// Tries the health checks, and resumes the stored run of that name if it has the same pools. It writes nothing.
pub async fn rehearse_live(
    cluster: &Cluster,
    world: World,
    name: &Name,
    spec: &NodeMigrationSpec,
    lost_zone: Option<Name>,
) -> Result<Rehearsal, ClusterError> {
    let api = Api::new(cluster.clone());
    let stored = world.migration(name).filter(|run| run.spec.as_ref().map_or(true, |it| it.pools == spec.pools));
    let journal = match stored {
        Some(run) => journal::read(&api, &run.uid).await.map_err(|error| api.explain("list the journal", error))?,
        None => Vec::new(),
    };
    let prober = &Prober::new(api);
    let checks = first_checks(&world, spec).into_iter();
    let verdicts =
        join_all(checks.map(async |(pod, check)| (pod.uid.clone(), prober.health(&pod, &check).await))).await;
    let scenario = Scenario { verdicts: Some(verdicts.into_iter().collect()), journal, lost_zone, ..Scenario::at(clock::now()) };
    let (name, spec) = (name.clone(), spec.clone());
    let rehearsal = tokio::task::spawn_blocking(move || rehearse(world, &name, &spec, scenario)).await;
    Ok(rehearsal.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())))
}
