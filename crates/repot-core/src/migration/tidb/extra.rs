//! The extra TiDB that keeps up the SQL capacity. Each group of TiDB has it in turn, since each may have its own clients.
//!
//! It is added and removed by the replica count alone. Both kinds of StatefulSet then remove the top ordinal, which
//! is the one that was added, so delete-slots are never needed.

use std::sync::Arc;

use repot_api::journal::Event;
use repot_api::marks::ExtraMark;
use repot_api::tidb::Component;
use repot_api::{Finding, Name, Reason};

use super::Chart;
use crate::fit::Want;
use crate::migration::group::Member;
use crate::migration::obstacles::Obstacle;
use crate::migration::outbox::Pass;
use crate::migration::run::State;
use crate::migration::visit::Visit;
use crate::migration::write::Write;
use crate::model::{ADVANCED_STATEFUL_SET, GitOps, Key, Part, Pod};
use crate::protocol::Action;
use crate::tidb::{Database, Share};

pub(super) fn is_raised(part: &Part) -> bool {
    part.extra.as_ref().is_some_and(|mark| part.replicas > mark.from)
}

fn hold_for(part: &Part) -> Name {
    format!("extra-of-{}", part.object()).into()
}

/// The setting that lets the count be.
pub(super) fn git_ops_fix(part: &Part) -> String {
    let pointer = part.replicas_path().join("/");
    match part.git_ops {
        Some(GitOps::ArgoCd) => format!(
            "give its Application `ignoreDifferences: [{{group: {}, kind: {}, jsonPointers: [/{pointer}]}}]` and the sync option RespectIgnoreDifferences=true",
            part.kind.group(),
            part.kind.name()
        ),
        Some(GitOps::FluxKustomize) => {
            "annotate it with kustomize.toolkit.fluxcd.io/reconcile: disabled for the run".into()
        }
        Some(GitOps::FluxHelm) => {
            format!("give its HelmRelease `driftDetection: {{ignore: [{{paths: [/{pointer}]}}]}}`")
        }
        None => "keep whatever sets the count from doing so".into(),
    }
}

impl Chart {
    /// Returns the write, for its retry and its error.
    fn scale(&mut self, pass: &mut Pass, part: &Arc<Part>, replicas: u32, mark: Option<ExtraMark>) -> &Write {
        let write = self.scaling.entry((part.object(), mark.is_some())).or_default();
        if write.begin(Some(&part.resource_version), pass.now) {
            pass.out.act(Action::Scale { part: part.clone(), replicas, mark });
        }
        write
    }

    pub(super) fn remove_extra(&mut self, pass: &mut Pass, part: &Arc<Part>) -> &Write {
        self.scaling.remove(&(part.object(), true));
        let untouched = part.extra.as_ref().is_some_and(|mark| part.replicas.checked_sub(1) == Some(mark.from));
        self.scale(pass, part, part.replicas - u32::from(untouched), None)
    }
}

impl State {
    /// Adds the extra TiDB before any move, for one that has a pool of its own. Returns what keeps it from that.
    pub(in crate::migration) fn raise_early(&mut self, pass: &mut Pass, share: &Share) -> Option<Finding> {
        let (part, database) = (share.part, Database::around(pass.world, &share.part.installation)?.key);
        if self.log.record.databases.get(&database) != Some(&false) {
            self.log.note(Event::DatabaseEnlisted { database: database.clone() }, pass.now);
        }
        let chart = self.charts.entry(database).or_default();
        let landed = chart.scaling.get(&(part.object(), true)).filter(|write| write.has_landed());
        // Sent again after it has landed, it would fight whoever took it back.
        if let Some(write) = landed {
            let message = "something has put its count of TiDB replicas back, so there is no extra one to stand in";
            let fix = format!("{}, then start `repot run` afresh", git_ops_fix(part));
            let is_reverted = !write.is_ahead_of(Some(&part.resource_version));
            return is_reverted.then(|| Finding::new(Reason::ReplicaCountReverted, part.object(), message, fix));
        }
        let mark = ExtraMark { run: pass.out.run.clone(), from: part.replicas };
        let write = chart.scale(pass, part, part.replicas.saturating_add(1), Some(mark));
        pass.out.wake(write.next_try());
        scale_failed(part, write)
    }
}

pub(super) fn scale_failed(part: &Part, write: &Write) -> Option<Finding> {
    let message = format!("its count of TiDB replicas cannot be changed: {}", write.error.as_ref()?);
    Some(Finding::new(Reason::WriteFailed, part.object(), message, "let repot patch it"))
}

impl<'p> Visit<'_, 'p> {
    pub(super) fn wants_extra(&self) -> bool {
        !self.state.log.record.without_extra_replica
    }

    /// One that a run left behind when it was deleted is taken over.
    fn is_marked(&self, share: &Share) -> bool {
        let is_under_way = |run: &Name| self.pass.world.migration(run).is_some_and(|run| run.is_under_way());
        share.part.extra.as_ref().is_some_and(|mark| mark.run == self.pass.out.run || !is_under_way(&mark.run))
    }

    pub(super) fn has_extra(&self, share: &Share) -> bool {
        is_raised(share.part) && !share.is_suspended()
    }

    pub(super) fn has_scaled(&self, share: &Share) -> bool {
        let chart = self.state.charts.get(&self.group.key);
        share.part.extra.is_some()
            || chart.is_some_and(|chart| chart.scaling.contains_key(&(share.part.object(), false)))
    }

    /// The group whose extra member has not gone yet.
    pub(super) fn share_with_extra(&self) -> Option<&Share<'p>> {
        let has_one = |share: &&Share| self.is_marked(share) || share.pods.len() > share.declared() as usize;
        self.shares()
            .iter()
            .filter(|share| share.part.component == Component::Tidb && !share.is_suspended())
            .find(has_one)
    }

    pub(in crate::migration) fn lacks_extra(&self, member: &Member) -> bool {
        let needs_one =
            member.component == Some(Component::Tidb) && self.wants_extra() && !member.health.is_known_unwell();
        needs_one && self.share_of(member).is_some_and(|share| !self.has_extra(share))
    }

    pub(super) fn is_shares_turn(&self, member: &Member) -> Result<(), Option<Obstacle>> {
        let is_own = |share: &Share| self.share_of(member).is_some_and(|own| own.part.object() == share.part.object());
        let elsewhere = match self.share_with_extra() {
            Some(has) => !is_own(has) || has.part.extra.is_none(),
            None => !self.next_share().is_some_and(is_own),
        };
        if self.lacks_extra(member) && elsewhere { Err(None) } else { Ok(()) }
    }

    pub(super) fn bars_extra(&self, share: &Share) -> Option<Finding> {
        let (part, object) = (share.part, share.part.object());
        let is_advanced = share.pods.iter().any(|pod| pod.is_owned_by(ADVANCED_STATEFUL_SET));
        if !is_advanced && part.delete_slots.iter().any(|slot| *slot <= part.replicas) {
            let message = "it has TiDB delete-slots without Advanced StatefulSet, so its operator would lose track of an extra TiDB";
            return Some(Finding::new(
                Reason::DatabaseChanging,
                object,
                message,
                "remove that annotation, or set tidb.extraReplica: false",
            ));
        }
        // A tool that replaces the whole object takes the mark away too.
        let write = self.state.charts.get(&self.group.key).and_then(|chart| chart.scaling.get(&(object.clone(), true)));
        let was_raised = write.is_some_and(|write| {
            write.has_landed()
                && !write.is_ahead_of(Some(&part.resource_version))
                && write.next_try() <= Some(self.pass.now)
        });
        let reverted = if part.extra.is_some() { !is_raised(part) } else { was_raised };
        reverted.then(|| {
            let message = "something has put its count of TiDB replicas back, so there is no extra one to stand in";
            let own = format!(
                "raise the count to {} yourself",
                part.extra.as_ref().map_or(part.replicas, |mark| mark.from).saturating_add(1)
            );
            let then = if part.extra.is_some() { own } else { "start `repot run` afresh".into() };
            Finding::new(Reason::ReplicaCountReverted, object, message, format!("{}, then {then}", git_ops_fix(part)))
        })
    }

    pub(super) fn add_extra(&mut self, member: usize) {
        let Some(part) = self.share_of(&self.group.members[member]).map(|share| share.part) else { return };
        self.summary.parked = true;
        let uid = hold_for(part);
        if self.pass.ledger.land(self.pass.world, &uid, &|_| false).is_err() {
            let message = "no node can take the extra TiDB at present";
            return self
                .summary
                .held
                .push(Finding::new(Reason::NowhereToLand, part.object(), message, "add nodes to the new pool").into());
        }
        self.pass.ledger.set_promised(&uid, true);
        let mark = ExtraMark { run: self.pass.out.run.clone(), from: part.replicas };
        let chart = self.state.charts.entry(self.group.key.clone()).or_default();
        // Sent again after it has landed, it would fight whoever took it back.
        let has_landed = chart.scaling.get(&(part.object(), true)).is_some_and(Write::has_landed);
        let write = if has_landed {
            &chart.scaling[&(part.object(), true)]
        } else {
            chart.scale(self.pass, part, part.replicas.saturating_add(1), Some(mark))
        };
        let (retry, failure) = (write.next_try(), scale_failed(part, write));
        self.wake(retry);
        let starting = Finding::new(Reason::ExtraReplica, part.object(), "an extra TiDB is being added", "none needed");
        self.summary.held.push(failure.unwrap_or(starting).into());
    }

    fn has_tidb_to_move(&self, share: &Share) -> bool {
        share.part.component == Component::Tidb
            && (self.members_of_share(share).any(|member| self.is_to_move(member))
                || self.flights().any(|flight| share.controllers.contains(&flight.intent.owner)))
    }

    /// The group whose extra member has a place held for it.
    fn next_share(&self) -> Option<&Share<'p>> {
        self.share_with_extra().into_iter().chain(self.shares()).find(|share| self.has_tidb_to_move(share))
    }

    /// Holds a place for the next extra member, and removes one that has done its work.
    pub(super) fn tend_extra(&mut self) {
        if let Some(share) = self.next_share().filter(|_| self.wants_extra()).cloned() {
            self.hold_place_for_extra(&share);
        }
        let Some(share) = self.share_with_extra().filter(|share| !self.has_tidb_to_move(share)).cloned() else {
            return;
        };
        self.summary.lingering += 1;
        let serving = self.members_of_share(&share).filter(|member| self.counts(member));
        let (part, is_whole) = (share.part, serving.count() >= share.declared() as usize);
        let mut failure = None;
        if self.is_marked(&share) && (is_whole || !is_raised(part)) && !self.pass.spec.paused {
            let write = self.state.charts.entry(self.group.key.clone()).or_default().remove_extra(self.pass, part);
            let retry = write.next_try();
            failure = scale_failed(part, write);
            self.wake(retry);
        }
        let leaving = Finding::new(
            Reason::ExtraReplica,
            part.object(),
            "its extra TiDB has yet to go",
            "if it lasts, see that all its members are well",
        );
        self.wait(failure.unwrap_or(leaving));
    }

    fn hold_place_for_extra(&mut self, share: &Share) {
        let (part, bound) = (share.part, share.pods.iter().filter(|pod| pod.node.is_some()).count());
        let raised = self.has_extra(share);
        // While a member is on the move, the pod that is missing is that one.
        let is_placed = raised && (bound >= share.declared() as usize || self.flights().next().is_some());
        let Some(like) = share.pods.first().filter(|_| !is_placed) else { return };
        // The name sorts last, so that the members find their places first.
        let (key, uid) = (Key::new(&part.key.namespace, &format!("~{}", part.prefix()).into()), hold_for(part));
        let pod = Arc::new(Pod { key, uid: uid.clone(), claims: Vec::new(), ..(***like).clone() });
        self.pass.ledger.want(self.pass.world, Want { spec: pod.spec.clone(), pod, beside: false });
        if raised {
            self.pass.ledger.set_promised(&uid, true);
        }
        if let Some(homeless) =
            self.pass.ledger.homeless(&uid).filter(|homeless| homeless.reason == Reason::NowhereToLand)
        {
            let message = format!(
                "no node can take the extra TiDB that keeps up its capacity (tidb.extraReplica): {}",
                homeless.cause
            );
            self.wait(Finding::new(Reason::NowhereToLand, part.object(), message, &homeless.fix));
        }
        self.summary.holds.push(uid);
    }
}
