//! A database's part in a run: from when it is enlisted to when it is whole on the new nodes.

use repot_api::journal::Event;
use repot_api::migration::DatabasePhase;
use repot_api::tidb::{Component, PHASES};
use repot_api::{Finding, Name, Reason, Span};

use crate::migration::checks::Health;
use crate::migration::group::Member;
use crate::migration::visit::Visit;
use crate::prose::count;
use crate::tidb::Share;

impl Visit<'_, '_> {
    /// The end of a visit to a database.
    pub(in crate::migration) fn attend(&mut self) {
        let (database, now) = (self.group.key.clone(), self.pass.now);
        let suspended = self.check_suspended();
        let has_moves = self.summary.pending > 0 || self.flights().next().is_some();
        let has_moved = self.state.log.record.databases.get(&database).copied();
        if (has_moves || suspended) && has_moved != Some(false) {
            self.state.log.note(Event::DatabaseEnlisted { database: database.clone() }, now);
        } else if has_moved.is_none() {
            return;
        }
        if self.summary.is_asleep {
            self.tend_extra();
        } else if has_moves || suspended || has_moved == Some(false) {
            self.tend_extra();
            self.ask_database();
            self.bedside.due = self.due();
            match self.bedside.due {
                Some(due) => self.await_component(due),
                None if suspended || has_moves => {}
                None => self.state.log.note(Event::DatabaseMoved { database }, now),
            }
        }
        self.chart().progress = self.progress();
    }

    /// Where nothing of the component is left to move, says what keeps it from being over.
    fn await_component(&mut self, due: Component) {
        self.summary.lingering += 1;
        let is_moving = self.flights().next().is_some() || self.members_in(due).any(|member| self.is_to_move(member));
        let unwell = self.members_in(due).find(|member| !self.counts(member));
        let missing = (self.declared(due) as usize).saturating_sub(self.members_in(due).count());
        let wait = match unwell {
            _ if is_moving => return,
            Some(member) if member.health.is_unwell() => {
                Finding { reason: Reason::DatabaseUnwell, ..self.unavailable(member) }
            }
            Some(member) => self.unavailable(member),
            None if missing == 0 => return,
            None => {
                let message = format!("its {due} lacks {}", count(missing, "pod"));
                Finding::new(Reason::DatabaseUnwell, self.group.key.clone(), message, "if it lasts, see its operator")
            }
        };
        self.wait(wait);
    }

    fn progress(&self) -> Vec<DatabasePhase> {
        let is_done = self.state.log.record.databases.get(&self.group.key) == Some(&true);
        let phase = |name: &str| {
            let mut phase = DatabasePhase { name: name.into(), ..DatabasePhase::default() };
            let covered = |share: &&Share| {
                share.part.component.phase() == name && self.pass.spec.tidb.covers(share.part.component)
            };
            for share in self.shares().iter().filter(covered) {
                let total =
                    share.part.replicas.saturating_add(share.part.failover_replicas) - u32::from(self.has_extra(share));
                let members = || self.members_of_share(share);
                let tally = |test: &dyn Fn(&&Member) -> bool| {
                    if is_done || share.is_suspended() {
                        total
                    } else {
                        total.min(members().filter(test).count() as u32)
                    }
                };
                let unasked =
                    members().filter(|m| m.on_old && self.state.flights.get(&m.pod.uid).is_none()).count() as u32;
                let asked = total.saturating_sub(unasked);
                let add = |sum: &mut u32, part: u32| *sum = sum.saturating_add(part);
                add(&mut phase.total, total);
                add(&mut phase.asked, asked);
                add(&mut phase.moved, asked.min(tally(&|m| !m.on_old && m.pod.node.is_some())));
                // An answer that is being renewed is no change, and must not show as one.
                add(
                    &mut phase.healthy,
                    asked.min(tally(&|m| !m.on_old && !m.health.is_unwell() && !self.is_unproven(m))),
                );
            }
            phase
        };
        PHASES.into_iter().map(phase).filter(|phase| phase.total > 0).collect()
    }

    fn is_unproven(&self, member: &Member) -> bool {
        member.health != Health::Well && self.flights().any(|flight| flight.intent.pod.name == member.pod.key.name)
    }

    pub(in crate::migration) fn database_settle(&self, member: &Member) -> Span {
        if member.component.is_some_and(Component::is_gated) { self.pass.spec.tidb.settle() } else { Span::ZERO }
    }

    /// Without the extra TiDB.
    pub(in crate::migration) fn usual_size(&self, component: Component) -> u32 {
        let extras = self.shares().iter().filter(|share| share.part.component == component && self.has_extra(share));
        self.declared(component).saturating_sub(extras.count() as u32)
    }

    /// The moves that are left in each phase, and how long they take one after another.
    pub(in crate::migration) fn database_work(&self) -> (Vec<(Name, u32)>, Span) {
        let waiting =
            || self.group.members.iter().filter(|m| self.is_to_move(m) && self.state.flights.get(&m.pod.uid).is_none());
        let pending = waiting().filter_map(|member| Some((Name::new_static(member.component?.phase()), 1)));
        let phases = pending.chain(self.flights().map(|flight| (flight.intent.phase.clone(), 1))).collect();

        let mut zones = std::collections::BTreeSet::new();
        let takes_a_round = |member: &&Member| {
            let node = member.pod.node.as_ref().and_then(|node| self.pass.world.node(node));
            self.bedside.zone_label.is_none()
                || member.component != Some(Component::Tikv)
                || zones.insert(node.and_then(|node| node.zone()))
        };
        (
            phases,
            waiting()
                .filter(takes_a_round)
                .map(|member| self.move_estimate(member) + self.database_settle(member))
                .sum(),
        )
    }
}
