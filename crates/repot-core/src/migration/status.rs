//! What a run says of itself.

use std::collections::BTreeMap;

use repot_api::journal::Outcome as Ending;
use repot_api::migration::{
    DatabaseProgress, LISTED_DATABASES, LISTED_WAITS, NodeMigrationSpec, NodeMigrationStatus, Phase, PhaseProgress,
    Wait,
};
use repot_api::tidb::PHASES;
use repot_api::window::{Calendar, Window};
use repot_api::{Condition, Finding, Name, ObjectRef, Reason, Span, Time};

use super::admission::one_of_each;
use super::board::{CRITICAL, Summary, WORKLOADS};
use super::obstacles::Obstacle;
use super::planner::{Planner, Run};
use super::run::{FAILURES_TO_HALT, State};
use crate::fit::Shortfall;
use crate::model::Key;
use crate::prose::{count, list};
use crate::waits::remember;
use crate::world::World;

impl Planner {
    fn state(&self, name: &Name) -> Option<&State> {
        self.runs.get(name)?.state.as_ref()
    }

    pub fn phase(&self, name: &Name) -> Option<Phase> {
        let run = self.runs.get(name)?;
        match (&run.state, &run.migration.spec) {
            (Some(state), Ok(spec)) => Some(state.phase(spec)),
            (Some(state), Err(_)) if state.log.record.ended.is_some() => {
                Some(state.phase(&NodeMigrationSpec::default()))
            }
            (_, Err(_)) => Some(Phase::Blocked),
            (None, _) => None,
        }
    }

    pub fn shortfall(&self, world: &World) -> Vec<Shortfall> {
        self.ledger.shortfall(world)
    }

    /// Everything that the run is waiting for, sorted.
    pub fn waits(&self, world: &World, name: &Name) -> Vec<Obstacle> {
        let Some(run) = self.runs.get(name) else { return Vec::new() };
        let mut waits = run.waits(name);
        let homeless = |wait: &Obstacle| wait.finding.reason == Reason::NowhereToLand;
        let shortfall = if waits.iter().any(homeless) { self.shortfall(world) } else { Vec::new() };
        if !shortfall.is_empty() {
            let zones: Vec<String> = shortfall.iter().map(Shortfall::to_string).collect();
            for wait in waits.iter_mut().filter(|wait| homeless(wait) && wait.finding.fix.starts_with("add nodes")) {
                wait.finding.fix = format!("{}; in all it lacks {}", wait.finding.fix, zones.join(", "));
            }
        }
        waits.sort_by(|a, b| a.finding.cmp(&b.finding));
        waits.dedup_by(|a, b| a.finding == b.finding);
        tell_once(world, waits)
    }

    /// Warnings that only the planner can give: which pods its exceptions leave behind or take down.
    pub fn exceptions_in_force(&self, name: &Name) -> Vec<Finding> {
        let groups = self.state(name).map_or_else(Vec::new, |state| state.board.summaries());
        let each = groups.into_iter().flat_map(|(_, group)| {
            let left = group.left.iter().map(|(pod, reason)| {
                if *reason == Reason::OutOfScope {
                    let message = "the run is limited to other components, so it stays on its old node";
                    return Finding::new(
                        *reason,
                        pod.object(),
                        message,
                        "move it with another run before that node is deleted",
                    );
                }
                let message = format!("an exception for {reason} leaves it on its old node, to go down with it");
                Finding::new(Reason::LeftBehind, pod.object(), message, "remove the exception to have it moved")
            });
            left.chain(group.downtime.iter().map(|pod| {
                Finding::new(
                    Reason::DowntimeAllowed,
                    pod.object(),
                    "nothing serves in its place while it moves",
                    "add a replica to avoid that",
                )
            }))
        });
        each.collect()
    }

    /// When the next wait becomes overdue, so that the status changes although nothing else has.
    pub fn next_deadline(&self, now: Time) -> Option<Time> {
        let deadlines = self.runs.values().flat_map(|run| {
            let patience = run.migration.spec.as_ref().map_or(Span::ZERO, NodeMigrationSpec::stall_after);
            run.ages.iter().filter(|((reason, _), _)| reason.can_stall()).map(move |(_, since)| *since + patience)
        });
        deadlines.filter(|deadline| *deadline > now).min()
    }

    /// `None` while the run's journal is still being read. Only progress changes the result, never time alone,
    /// except that a wait's deadline passes.
    pub fn status(
        &mut self,
        world: &World,
        name: &Name,
        previous: &NodeMigrationStatus,
        now: Time,
    ) -> Option<NodeMigrationStatus> {
        let findings: Vec<Finding> = self.waits(world, name).into_iter().map(|wait| wait.finding).collect();
        // Until its pools have been read again a resumed run sees no pod, which must not pass for progress.
        let is_blind = previous.started_at.is_some()
            && self.state(name).is_some_and(|it| it.is_active() && !it.log.record.aborting && !it.estate.is_known());
        let phase = self.phase(name).filter(|_| !is_blind).or((!findings.is_empty()).then_some(previous.phase))?;
        let active = self.state(name).filter(|state| state.is_active() && !is_blind);
        let leftovers = active.map(|state| match state.board.left.len() {
            0 => Vec::new(),
            _ => self.exceptions_in_force(name),
        });
        let run = self.runs.get_mut(name)?;
        let waits = run.age(findings, now);
        let mut status = match (&run.state, &run.migration.spec) {
            _ if is_blind => previous.clone(),
            (Some(state), Ok(spec)) if state.is_active() => state.progress(spec, previous),
            (Some(state), Ok(_)) => state.final_progress(previous),
            _ => previous.clone(),
        };
        if let (Some(state), Ok(spec), false) = (&run.state, &run.migration.spec, is_blind) {
            (status.pools, status.irreversible) = (state.pool_progress(spec), state.log.record.pools.is_irreversible());
        }
        let deadline = run.migration.spec.as_ref().map_or(Span::ZERO, NodeMigrationSpec::stall_after);
        let overdue = |wait: &&Wait| match wait.finding.reason {
            Reason::TooManyFailures
            | Reason::WindowTooShort
            | Reason::InvalidSpec
            | Reason::PoolFailed
            | Reason::NameTaken => true,
            Reason::LandingContested if status.in_flight > 0 => false,
            reason => phase == Phase::Blocked || (reason.can_stall() && now - wait.since >= deadline),
        };
        let stalled = waits.iter().find(overdue).map(|wait| wait.finding.clone());
        (status.phase, status.observed_generation, status.wait_count) =
            (phase, run.migration.generation, waits.len() as u32);
        status.past_waits = remember(&previous.past_waits, &previous.waits, &waits, now);
        status.waits = waits.into_iter().take(LISTED_WAITS).collect();
        if let Some(all) = leftovers {
            status.leftovers =
                all.into_iter().filter(|it| it.reason != Reason::DowntimeAllowed).take(LISTED_WAITS).collect();
        }
        date(&mut status, previous, run.migration.spec.as_ref().map_or(&[], |spec| &spec.windows), now);
        status.conditions =
            conditions(&status, stalled, now).into_iter().map(|new| new.after(&previous.conditions)).collect();
        Some(status)
    }
}

/// The times move only with something else, or a run at rest would write its status for ever.
fn date(status: &mut NodeMigrationStatus, previous: &NodeMigrationStatus, windows: &[Window], now: Time) {
    let counts = |it: &NodeMigrationStatus| (it.phase, it.phases.iter().map(|phase| phase.done).collect::<Vec<_>>());
    let is_still = counts(status) == counts(previous) && status.pools == previous.pools;
    status.last_progress_at = previous.last_progress_at.filter(|_| is_still).or(Some(now.whole_seconds()));
    let basis = |it: &NodeMigrationStatus| (it.remaining_seconds, it.observed_generation, it.waits.clone());
    let has_end = !windows.is_empty() && status.remaining_seconds > 0;
    let end = || Calendar::new(windows, now.whole_seconds()).end_of(Span::seconds(status.remaining_seconds));
    status.expected_end =
        has_end.then(|| previous.expected_end.filter(|_| basis(status) == basis(previous)).unwrap_or_else(end));
}

/// Where many pods of one controller are barred alike, the first speaks for them all.
fn tell_once(world: &World, waits: Vec<Obstacle>) -> Vec<Obstacle> {
    const TOLD_SINGLY: usize = 3;
    let mut alike = BTreeMap::<_, Vec<Obstacle>>::new();
    for wait in waits {
        let Finding { reason, object, message, .. } = &wait.finding;
        let pod = world.pods().get(&Key::of(object)).filter(|_| object.kind == "Pod" && reason.blocks());
        let subject = pod.map_or_else(|| object.clone(), |pod| world.controller_of(pod));
        alike.entry((*reason, subject, message.clone())).or_default().push(wait);
    }
    let told = alike.into_iter().flat_map(|((_, subject, _), mut waits)| {
        if waits.len() > TOLD_SINGLY {
            let others = count(waits.drain(1..).len(), "other pod");
            waits[0].finding.message += &format!(" (also {others} of {subject})");
        }
        waits
    });
    let mut told: Vec<Obstacle> = told.collect();
    told.sort_by(|a, b| a.finding.cmp(&b.finding));
    told
}

fn conditions(status: &NodeMigrationStatus, stalled: Option<Finding>, now: Time) -> Vec<Condition> {
    let (phase, progress) = (status.phase.to_string(), &status.progress);
    let make = |kind, holds, reason: &str, message: &str| {
        Condition::new(kind, holds, reason, message, status.observed_generation, now)
    };
    let (other, reason, message) = match (status.phase, stalled) {
        (Phase::Done | Phase::RolledBack, _) => {
            return vec![make("Ready", true, &phase, &format!("{progress} pods moved"))];
        }
        (Phase::Aborted, _) => ("Stalled", phase, "the run was aborted, and repot's changes were taken back".into()),
        (_, Some(wait)) => ("Stalled", wait.reason.to_string(), format!("{}: {}", wait.object, wait.message)),
        (_, None) => ("Reconciling", phase, format!("{progress} pods moved")),
    };
    vec![make("Ready", false, &reason, &message), make(other, true, &reason, &message)]
}

impl Run {
    fn age(&mut self, findings: Vec<Finding>, now: Time) -> Vec<Wait> {
        let key = |finding: &Finding| (finding.reason, finding.object.clone());
        let since = |finding: &Finding| self.ages.get(&key(finding)).copied().unwrap_or(now.whole_seconds());
        let mut waits: Vec<Wait> =
            findings.into_iter().map(|finding| Wait { since: since(&finding), finding }).collect();
        self.ages = waits.iter().map(|wait| (key(&wait.finding), wait.since)).collect();
        waits.sort();
        waits
    }

    fn waits(&self, name: &Name) -> Vec<Obstacle> {
        let object = || ObjectRef::global("NodeMigration", name);
        let failed = |what: &str, error: &Option<String>| {
            let fix = "check that the API server is reachable and that repot may use it";
            error.as_ref().map(|error| Finding::new(Reason::WriteFailed, object(), format!("{what}: {error}"), fix))
        };
        let (state, spec) = match (&self.state, &self.migration.spec) {
            (Some(state), Err(_)) if state.log.record.ended.is_some() => return Vec::new(),
            (_, Err(why)) => return vec![Finding::new(Reason::InvalidSpec, object(), why, "correct the spec").into()],
            (None, _) => {
                return failed("its journal cannot be read", &self.loading.error).into_iter().map(Into::into).collect();
            }
            (Some(state), Ok(spec)) => (state, state.estate.spec().map_or(spec, |resolved| resolved)),
        };
        let mut findings: Vec<Finding> =
            failed("its journal cannot be written", &state.log.write.error).into_iter().collect();
        findings.extend(failed("the old nodes cannot be read afresh", &state.last_look.error));
        findings.extend(failed("it cannot be rehearsed", &state.rehearsal.error));
        let phase = state.phase(spec);
        findings.extend(match phase {
            Phase::Paused => {
                Some(Finding::new(Reason::Paused, object(), "it is paused", format!("repot resume {name}")))
            }
            Phase::AwaitingApproval if state.log.record.pools.emptied.is_none() => {
                let message = state
                    .board
                    .canary
                    .as_ref()
                    .map_or("no group can be the canary".into(), |group| format!("the canary, {group}, has moved"));
                Some(Finding::new(Reason::ApprovalNeeded, object(), message, format!("repot approve {name}")))
            }
            _ => None,
        });
        if phase == Phase::Blocked {
            findings.extend(state.blockers.iter().flatten().cloned());
        }
        if !state.is_active() {
            findings.extend(state.awaited_window.clone().filter(|_| phase == Phase::Pending));
            return findings.into_iter().map(Into::into).collect();
        }
        findings.extend(state.chores.waits());
        findings.extend(state.estate.waits.iter().cloned());
        findings.extend(state.pools.waits());
        let winding_down = phase == Phase::Aborting || (spec.rollback && !state.log.record.backward);
        if winding_down {
            findings.retain(|finding| finding.reason != Reason::VolumeAttached);
            findings.extend(state.winding_down.iter().cloned());
            return findings.into_iter().map(Into::into).collect();
        }
        findings.extend(if state.is_furnished() { state.run_wide_waits(object()) } else { Vec::new() });
        let groups = state.board.summaries().into_iter().flat_map(|(_, group)| group.waits.iter().chain(&group.held));
        findings.into_iter().map(Into::into).chain(groups.cloned()).collect()
    }
}

impl State {
    fn phase(&self, spec: &NodeMigrationSpec) -> Phase {
        let (record, spec) = (&self.log.record, self.estate.spec().map_or(spec, |resolved| resolved));
        let canary_has_moved =
            || self.board.canary.as_ref().and_then(|key| self.board.summary(key)).is_none_or(|g| g.moves() == 0);
        match record.ended {
            Some((Ending::Done, _)) if spec.rollback => Phase::RollingBack,
            Some((Ending::Done, _)) => Phase::Done,
            Some((Ending::RolledBack, _)) => Phase::RolledBack,
            Some((Ending::Aborted, _)) => Phase::Aborted,
            None if record.aborting || spec.abort => Phase::Aborting,
            None if spec.paused => Phase::Paused,
            None if record.started.is_none() && self.blockers.as_ref().is_some_and(|found| !found.is_empty()) => {
                Phase::Blocked
            }
            None if record.started.is_none() => Phase::Pending,
            None if record.backward || spec.rollback => Phase::RollingBack,
            None if let Some(phase) = self.pool_phase(spec) => phase,
            None if !record.fencing => Phase::Preparing,
            None if !self.pools.unfenced.is_empty() && record.first_group.is_none() => Phase::Fencing,
            None if self.board.moves == 0 => Phase::Emptying,
            None if self.board.awaits_canary(spec) && self.is_fenced() && canary_has_moved() => Phase::AwaitingApproval,
            None => Phase::Moving,
        }
    }

    fn run_wide_waits(&self, run: ObjectRef) -> Vec<Finding> {
        let mut waits = Vec::new();
        if self.board.homeless > 0 || !self.log.record.fencing {
            waits.extend(one_of_each(self.pools.warming.values().cloned()));
        }
        if self.pools.new.is_empty()
            && !self.log.record.fencing
            && self.chores.placeholders.is_empty()
            && self.board.moves > 0
        {
            waits.push(Finding::new(
                Reason::NoMatchingNodes,
                run.clone(),
                "the pool to move to has no node",
                "add nodes to it",
            ));
        }
        if !self.chores.placeholders.is_empty() {
            let message =
                format!("{} ask the autoscaler for room", count(self.chores.placeholders.len(), "placeholder pod"));
            waits.push(Finding::new(
                Reason::PoolGrowing,
                run.clone(),
                message,
                "if it lasts, see the events of those that are Pending",
            ));
        }
        if self.flights.failed.len() >= FAILURES_TO_HALT {
            let mut pods: Vec<_> = self.flights.failed.values().collect();
            pods.sort();
            let message = format!("nothing new starts, because the replacements of {} are failing", list(pods));
            waits.push(Finding::new(
                Reason::TooManyFailures,
                run,
                message,
                "repair them or the new pool, or roll back",
            ));
        }
        waits
    }

    fn progress(&self, spec: &NodeMigrationSpec, previous: &NodeMigrationStatus) -> NodeMigrationStatus {
        let (pools, record, groups) = (&self.pools, &self.log.record, self.board.summaries());
        if record.aborting {
            return NodeMigrationStatus {
                in_flight: self.flights.len() as u32,
                remaining_seconds: 0,
                ..previous.clone()
            };
        }
        let mut to_move = BTreeMap::<&Name, u32>::new();
        groups
            .iter()
            .flat_map(|(_, group)| &group.by_phase)
            .for_each(|(phase, moves)| *to_move.entry(phase).or_default() += moves);
        let step = |name: &str, total: usize, open: usize| PhaseProgress {
            name: name.into(),
            done: (total - open) as u32,
            total: total as u32,
        };
        let names = [CRITICAL].into_iter().chain(PHASES.map(Name::new_static)).chain([WORKLOADS]);
        let moves = names.map(|name| {
            let (done, open) = (record.done.get(&name).copied().unwrap_or(0), to_move.get(&name).copied().unwrap_or(0));
            step(&name, (done + open) as usize, open as usize)
        });
        let unfenced = if record.fencing { pools.unfenced.len() } else { pools.old.len() };
        let mut phases = vec![
            step("Preparing", pools.new.len(), pools.warming.len()),
            step("Fencing", pools.old.len(), unfenced.min(pools.old.len())),
        ];
        phases.extend(moves.filter(|phase| phase.total > 0));
        phases.push(step("Emptying", pools.old.len(), pools.occupied.len().min(pools.old.len())));
        let done: u32 = record.done.values().sum();
        NodeMigrationStatus {
            progress: format!("{done}/{}", done + self.board.moves),
            phases,
            databases: self.databases(),
            in_flight: self.flights.len() as u32,
            left_behind: self.board.left.len() as u32,
            remaining_seconds: self.remaining(spec, &groups, (done + self.board.moves) as usize).as_seconds(),
            started_at: record.started.map(Time::whole_seconds),
            ..NodeMigrationStatus::default()
        }
    }

    fn databases(&self) -> Vec<DatabaseProgress> {
        let mut enlisted: Vec<_> = self.log.record.databases.iter().collect();
        enlisted.sort_by_key(|(_, has_moved)| **has_moved);
        let progress = |database: &ObjectRef| {
            Some(DatabaseProgress { database: database.clone(), phases: self.charts.get(database)?.progress.clone() })
        };
        enlisted.into_iter().filter_map(|(database, _)| progress(database)).take(LISTED_DATABASES).collect()
    }

    /// Before the start and after the end there are no groups to count, so the last figures stand.
    fn final_progress(&self, previous: &NodeMigrationStatus) -> NodeMigrationStatus {
        let record = &self.log.record;
        let mut status = NodeMigrationStatus { in_flight: 0, remaining_seconds: 0, ..previous.clone() };
        (status.started_at, status.finished_at) =
            (record.started.map(Time::whole_seconds), record.ended.map(|(_, at)| at.whole_seconds()));
        if matches!(record.ended, Some((Ending::Done | Ending::RolledBack, _))) || status.progress.is_empty() {
            status.progress = format!("{0}/{0}", record.done.values().sum::<u32>());
            for phase in &mut status.phases {
                phase.total = record.done.get(phase.name.as_str()).copied().unwrap_or(phase.total);
                phase.done = phase.total;
            }
            status.databases = Some(self.databases()).filter(|known| !known.is_empty()).unwrap_or(status.databases);
        }
        status
    }

    /// Each wave takes as long as its longest chain of groups, or as its work spread over the parallel moves.
    fn remaining(&self, spec: &NodeMigrationSpec, groups: &[(&ObjectRef, &Summary)], total: usize) -> Span {
        let chain =
            |group: &Summary| group.remaining + self.board.waits_for(group, spec).iter().map(|g| g.remaining).sum();
        let wave = |which: (bool, bool)| {
            let groups = || {
                groups
                    .iter()
                    .map(|(_, group)| *group)
                    .filter(|group| (group.phase == CRITICAL, group.goes_last) == which)
            };
            let spread = groups().map(|group| group.work).sum::<Span>().as_millis() / spec.max_parallel(total) as u64;
            groups().map(chain).max().unwrap_or_default().max(Span::millis(spread))
        };
        [(true, false), (false, false), (false, true)].into_iter().map(wave).sum()
    }
}
