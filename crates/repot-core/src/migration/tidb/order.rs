//! Whose turn it is within a database, and the gate before each PD member and store.

use repot_api::migration::Remedy;
use repot_api::tidb::Component;
use repot_api::{Finding, Name, Reason};

use crate::migration::checks::Health;
use crate::migration::flight::Flight;
use crate::migration::group::Member;
use crate::migration::limits::Limit;
use crate::migration::obstacles::Obstacle;
use crate::migration::visit::Visit;
use crate::model::Key;
use crate::prose::{count, list};
use crate::tidb::{Excused, unrest};

impl<'p> Visit<'_, 'p> {
    /// After the survey, and before anything is decided.
    pub(in crate::migration) fn examine(&mut self) {
        if self.group.database.is_some() {
            self.bedside.sole_unwell = self.sole_unwell();
            self.bedside.barriers = self.barriers();
            self.bedside.gate = self.watch_gate().map(Into::into);
            let limits = self.component_limits();
            self.limits.0.extend(limits);
        }
    }

    /// One member of a component at a time, however many objects it is spread over. Where an extra TiDB stands in,
    /// none of the declared ones may be missing. For a zone of stores, the gate is the limit.
    fn component_limits(&self) -> Vec<Limit<'p>> {
        let mut limits = Vec::new();
        for (index, share) in self.shares().iter().enumerate() {
            let component = share.part.component;
            if component == Component::Tidb && self.wants_extra() {
                limits.push(Limit::among(
                    self.members_of_share(share),
                    share.declared(),
                    share.declared() - u32::from(self.has_extra(share)),
                ));
            } else if index == 0 || self.shares()[index - 1].part.component != component {
                let size = self.declared(component);
                let in_batches = component == Component::Tikv && self.bedside.zone_label.is_some();
                let floor = if in_batches { 0 } else { size.saturating_sub(1).max(size.min(1)) };
                limits.push(Limit::among(self.members_in(component), size, floor));
            }
        }
        limits
    }

    fn component_of(&self, flight: &Flight) -> Option<Component> {
        let controller = self.group.controllers.iter().find(|controller| controller.object == flight.intent.owner)?;
        Some(self.shares().get(controller.share?)?.part.component)
    }

    /// Well, or let stay down by an exception.
    pub(super) fn counts(&self, member: &Member) -> bool {
        let excused =
            || member.health.is_unwell() && self.excepts(member.pod, Reason::BrokenBeforeRun, Remedy::AllowDowntime);
        member.health == Health::Well || excused()
    }

    /// It is over only when all its declared replicas are there, so finding no pods is never done.
    fn is_over(&self, component: Component) -> bool {
        let counting = self.members_in(component).filter(|member| self.counts(member)).count();
        !self.members_in(component).any(|member| self.is_to_move(member))
            && counting >= self.declared(component) as usize
            && !self.flights().any(|flight| self.component_of(flight) == Some(component))
            && (component != Component::Tidb || self.share_with_extra().is_none())
    }

    pub(super) fn due(&self) -> Option<Component> {
        let mut components: Vec<Component> = self.shares().iter().map(|share| share.part.component).collect();
        components.dedup();
        components.into_iter().find(|component| self.pass.spec.tidb.covers(*component) && !self.is_over(*component))
    }

    /// The stores of the moves under way, and the only unwell member.
    fn excused(&self) -> Excused {
        let mut excused = Excused::default();
        for flight in self.flights() {
            excused.stores.extend(flight.intent.store.iter().map(|store| store.id));
            let old = self.pass.world.pods().exactly(&Key::of(&flight.intent.pod), &flight.intent.uid);
            excused.stopped |= flight.intent.store.is_some() && old.is_none_or(|pod| !pod.is_live());
        }
        if let Some((member, report)) = self.sole_member().zip(self.bedside.report()) {
            excused.member = report.member_of(member.pod).map(|found| found.name.clone());
            excused.stores.extend(report.store_of(member.pod).map(|store| store.id));
        }
        excused
    }

    /// PD reads a dead store as Up for a while, so the pods must agree with it. Those that `overlook` names need not.
    fn absent_members(&self, overlook: &dyn Fn(&Name) -> bool, on_the_move: usize) -> Option<String> {
        let gated = || self.group.members.iter().filter(|member| member.component.is_some_and(Component::is_gated));
        let down =
            list(gated().filter(|m| m.health.is_unwell() && !overlook(&m.pod.key.name)).map(|m| &m.pod.key.name));
        let declared: u32 = [Component::Pd, Component::Tikv, Component::Tiflash]
            .map(|c| self.declared(c))
            .into_iter()
            .fold(0, u32::saturating_add);
        let missing =
            (declared as usize).saturating_sub(gated().filter(|m| !overlook(&m.pod.key.name)).count() + on_the_move);
        (!down.is_empty())
            .then(|| format!("{down} is not well"))
            .or((missing > 0).then(|| format!("it lacks {} of PD or its stores", count(missing, "pod"))))
    }

    fn sole_member(&self) -> Option<&Member<'p>> {
        self.group.members.iter().find(|member| Some(&member.pod.uid) == self.bedside.sole_unwell.as_ref())
    }

    /// Whether a PD member or store that is not on the move is down.
    pub(super) fn has_other_casualties(&self) -> bool {
        let moving = |name: &Name| self.flights().any(|flight| flight.intent.pod.name == *name);
        self.absent_members(&moving, self.flights().count()).is_some()
    }

    /// Just before a stop, with no settle time.
    pub(super) fn last_look_at_gate(&self) -> Option<Finding> {
        let why = match &self.bedside.answer {
            Some(Ok(report)) => unrest(report, &self.excused(), self.pass.spec.tidb.max_pending_peers())?,
            Some(Err(why)) => format!("PD does not answer: {why}"),
            None => "PD has not answered yet".into(),
        };
        Some(self.unwell_database(&why))
    }

    fn unwell_database(&self, why: &str) -> Finding {
        let fix = "no PD member or store stops until that is over; if it lasts, see pd-ctl";
        Finding::new(Reason::DatabaseUnwell, self.group.key.clone(), why, fix)
    }

    /// Keeps the time for which the database has been at rest. It runs on while a moved store gets its leaders back.
    fn watch_gate(&mut self) -> Option<Finding> {
        let (last_stop, now, settle) = (self.summary.last_stop, self.pass.now, self.pass.spec.tidb.settle());
        let excused = if self.flights().next().is_some() { Excused::default() } else { self.excused() };
        let sole = self.sole_member().filter(|member| member.component.is_some_and(Component::is_gated));
        let sole = sole.map(|member| &member.pod.key.name);
        let why = match self.bedside.answer.as_ref() {
            Some(Ok(report)) => unrest(report, &excused, self.pass.spec.tidb.max_pending_peers())
                .or_else(|| self.absent_members(&|name| Some(name) == sole, sole.iter().len())),
            Some(Err(why)) => Some(format!("PD does not answer: {why}")),
            None => return Some(self.unwell_database("PD has not answered yet")),
        };
        let chart = self.chart();
        let came = chart.current(last_stop, now).map_or(now, |answer| answer.came);
        let since = chart
            .calm
            .take()
            .filter(|(same, since)| *same == excused && *since >= last_stop)
            .map_or(came, |(_, since)| since);
        chart.calm = why.is_none().then_some((excused, since));
        let settling = || {
            let message = format!("PD shows it well, but has not for {settle} yet");
            (came < since + settle)
                .then(|| Finding::new(Reason::Settling, self.group.key.clone(), message, "none needed"))
        };
        why.map(|why| self.unwell_database(&why)).or_else(settling)
    }

    fn zone_of(&self, store: Option<u64>) -> Option<&Name> {
        self.bedside.report()?.store(store?).filter(|store| store.is_tikv())?.labels.get(self.bedside.zone_label?)
    }

    /// A batch is the well stores of one zone that begin in one pass, on one look at the gate.
    fn joins_batch(&self, member: &Member) -> bool {
        let zone =
            self.zone_of(self.bedside.report().and_then(|report| report.store_of(member.pod)).map(|store| store.id));
        zone.is_some()
            && self.flights().all(|flight| {
                !flight.recorded
                    && flight.began == self.pass.now
                    && !flight.intent.was_unwell
                    && self.zone_of(flight.intent.store.as_ref().map(|store| store.id)) == zone
            })
    }

    pub(in crate::migration) fn has_followers_to_move(&self, leader: &Member) -> bool {
        let peers = self.group.members.iter().filter(|other| other.component == leader.component);
        peers.filter(|other| other.pod.uid != leader.pod.uid).any(|other| self.is_to_move(other))
    }

    /// An `Err` holds the wait to report, if there is one to report.
    pub(in crate::migration) fn is_members_turn(&self, member: &Member) -> Result<(), Option<Obstacle>> {
        let Some(component) = member.component else { return Ok(()) };
        let goes_first = Some(&member.pod.uid) == self.bedside.sole_unwell.as_ref();
        let alone = self.flights().next().is_none();
        let waits_as_leader = member.leads && !member.health.is_unwell() && self.has_followers_to_move(member);
        if !(alone || self.joins_batch(member))
            || waits_as_leader
            || !(goes_first || self.bedside.due == Some(component))
        {
            return Err(None);
        }
        // The gate overlooks the only unwell member for its own move, and for no other.
        if self.bedside.sole_unwell.is_some() && !goes_first {
            return Err(None);
        }
        match &self.bedside.gate {
            Some(closed) if component.is_gated() => Err(Some(closed.clone())),
            _ => self.is_shares_turn(member),
        }
    }
}
