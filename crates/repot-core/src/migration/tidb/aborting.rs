//! Taking back the extra TiDB when a run is aborted.

use std::sync::Arc;

use repot_api::tidb::Component;
use repot_api::{Finding, Reason, Span, Time};

use super::extra::{is_raised, scale_failed};
use crate::migration::checks::Health;
use crate::migration::outbox::Pass;
use crate::migration::run::State;
use crate::migration::write::Write;
use crate::model::{ADVANCED_STATEFUL_SET, Pod};
use crate::protocol::Check;
use crate::tidb::{Database, Share};
use crate::world::World;

/// The pods among which the operator chooses when the count drops by one.
fn next_to_go<'a>(world: &World, share: &Share<'a>) -> Vec<&'a Arc<Pod>> {
    let (part, mut pods) = (share.part, share.pods.clone());
    if part.is_v2() {
        let instances = || world.tidb().instances_of(part).filter(|instance| !instance.leaving);
        let is_surplus = instances().count() >= part.replicas as usize;
        let chosen = || instances().filter(|instance| !instance.ready || instances().all(|other| other.ready));
        pods.retain(|pod| is_surplus && chosen().any(|instance| pod.owner == Some(instance.object())));
    } else {
        pods.retain(|pod| {
            let skipped = |ordinal| part.delete_slots.iter().filter(|slot| **slot < ordinal).count() as u32;
            let is_advanced = pod.is_owned_by(ADVANCED_STATEFUL_SET);
            let rank = pod.ordinal().map(|own| own.saturating_sub(if is_advanced { skipped(own) } else { 0 }));
            rank >= part.replicas.checked_sub(1)
        });
    }
    pods
}

impl State {
    /// Returns what is still being waited for. Until `is_quiet`, an eviction may land yet.
    pub(in crate::migration) fn remove_extras(&mut self, pass: &mut Pass, is_quiet: bool) -> Vec<Finding> {
        let mut waits = Vec::new();
        for database in Database::all(pass.world) {
            for share in database.of(Component::Tidb) {
                let part = share.part;
                let waiting =
                    |message: &str, fix: &str| Finding::new(Reason::ExtraReplica, part.object(), message, fix);
                let mark = part.extra.as_ref().filter(|mark| mark.run == pass.out.run);
                if let Some(mark) =
                    mark.filter(|mark| is_raised(part) && (!is_quiet || self.leans_on_extra(pass, share, mark.from)))
                {
                    let fix = format!("bring that member back, or lower the count to {} yourself", mark.from);
                    waits.push(waiting("its extra TiDB stays while it stands in for a member that is not well", &fix));
                    continue;
                }
                let chart = self.charts.entry(database.key.clone()).or_default();
                let may_appear =
                    |write: &&Write| write.is_ahead_of(Some(&part.resource_version)) || write.doubt_until > pass.now;
                let (retry, failure) = match chart.scaling.get(&(part.object(), true)).filter(may_appear) {
                    _ if mark.is_some() => {
                        let write = chart.remove_extra(pass, part);
                        (write.next_try(), scale_failed(part, write))
                    }
                    Some(write) => (Some(write.doubt_until), None),
                    None => continue,
                };
                pass.out.wake(retry);
                waits.push(failure.unwrap_or(waiting("its extra TiDB has yet to go", "none needed")));
            }
        }
        waits
    }

    /// Whether lowering the count could stop a member that serves, and leave fewer than `declared` that do.
    fn leans_on_extra(&mut self, pass: &mut Pass, share: &Share, declared: u32) -> bool {
        let mut well = Vec::new();
        for (pod, endpoint) in
            share.pods.iter().filter(|pod| pod.is_ready()).filter_map(|pod| Some((pod, share.endpoint(pod)?)))
        {
            let next = self.checks.ask(pod, &Check::Tidb(endpoint), Time::default(), &mut pass.out);
            pass.out.wake(next);
            well.extend(
                (self.checks.health(pod, Span::ZERO, Time::default(), pass.now) == Health::Well).then_some(&pod.uid),
            );
        }
        let is_needed =
            |pod: &Pod| pod.is_ready() && well.iter().filter(|uid| ***uid != pod.uid).count() < declared as usize;
        next_to_go(pass.world, share).into_iter().any(|pod| is_needed(pod))
    }
}
