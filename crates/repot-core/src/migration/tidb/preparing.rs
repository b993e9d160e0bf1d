//! What a member is asked to do before it stops, and the undoing of that afterwards.

use repot_api::journal::StoreIntent;
use repot_api::tidb::Component;
use repot_api::{Finding, Name, Reason, Time};

use crate::migration::checks::Health;
use crate::migration::group::Member;
use crate::migration::outbox::Pass;
use crate::migration::run::State;
use crate::migration::visit::Visit;
use crate::model::Key;
use crate::protocol::Action;
use crate::tidb::{Database, Order};

impl Visit<'_, '_> {
    /// The PD leader and the TiCDC owner give up their role before their move begins.
    pub(in crate::migration) fn must_step_down(&self, member: &Member) -> bool {
        member.leads
            && matches!(member.component, Some(Component::Pd | Component::Ticdc))
            && self.heir(member).is_some()
    }

    /// One that has moved, so that the role changes hands once.
    fn heir(&self, leader: &Member) -> Option<&Member<'_>> {
        let able =
            self.members_in(leader.component?).filter(|peer| peer.is_available() && peer.pod.uid != leader.pod.uid);
        able.filter(|_| !leader.health.is_unwell()).min_by_key(|peer| self.is_to_move(peer))
    }

    /// Returns whether the member needs something before its move can begin, and asks for it.
    pub(in crate::migration) fn make_ready(&mut self, index: usize) -> bool {
        let member = &self.group.members[index];
        if self.lacks_extra(member) {
            self.add_extra(index);
            return true;
        }
        if !self.must_step_down(member) {
            return false;
        }
        let (pod, now) = (member.pod, self.pass.now);
        let heir = self.heir(member).and_then(|heir| self.bedside.report()?.member_of(heir.pod));
        let order = heir.map_or(Order::Resign, |heir| Order::TransferLeader(heir.name.clone()));
        if self.chart().handover.begin(None, now) {
            self.order(index, order);
        }
        let (retry, error) = (self.chart().handover.next_try(), self.chart().handover.error.clone());
        self.wake(retry);
        let message = error.map_or("it has been asked to hand over, and still leads".into(), |why| {
            format!("it cannot be made to hand over: {why}")
        });
        let fix = "if it lasts, move the lead with the database's own tools";
        self.summary.held.push(Finding::new(Reason::LeaderHandover, pod.object(), message, fix).into());
        true
    }

    fn order(&mut self, index: usize, order: Order) {
        let (Some(database), mover) = (&self.group.database, self.group.members[index].pod.uid.clone()) else { return };
        let to_ticdc = matches!(order, Order::Resign | Order::Drain(_));
        let mut endpoints = database.endpoints(if to_ticdc { Component::Ticdc } else { Component::Pd });
        endpoints.sort_by_key(|endpoint| !self.group.members.iter().any(|m| m.leads && m.pod.uid == endpoint.pod.uid));
        self.pass.out.act(Action::Order { database: database.key.clone(), mover, endpoints, order });
    }

    /// Operator v2 removes schedulers that it did not add, and sheds a store's leaders itself when its pod is evicted.
    pub(in crate::migration) fn store_intent(&self, member: &Member) -> Option<StoreIntent> {
        let (report, share) =
            (self.bedside.report()?, self.share_of(member).filter(|share| share.part.component.is_store())?);
        let store = report.store_of(member.pod)?;
        let sheds = store.is_tikv()
            && store.is_up()
            && !share.part.is_v2()
            && report.tikv_stores().count() > 1
            && report.max_replicas > 1;
        Some(StoreIntent { id: store.id, started: store.started.clone(), leaders: store.leaders, sheds })
    }

    /// Whether a move that has begun should be given up, because the member is no longer the one to go next.
    pub(in crate::migration) fn is_overtaken(&self, member: &Member) -> bool {
        let undone = self.state.flights.get(&member.pod.uid).is_some_and(|flight| flight.undoing.was_tried());
        let is_gated = member.component.is_some_and(Component::is_gated);
        undone
            || self.must_step_down(member)
            || (is_gated && self.bedside.report().is_some() && self.has_other_casualties())
    }

    /// Returns whether the member may stop now.
    pub(in crate::migration) fn prepare(&mut self, index: usize) -> bool {
        let member = &self.group.members[index];
        let closed = member.component.filter(|component| component.is_gated()).and_then(|_| self.last_look_at_gate());
        if let Some(closed) = closed {
            self.wait(closed);
            return false;
        }
        let (pod, now) = (member.pod, self.pass.now);
        let Some((order, is_needed, message)) = self.outstanding(member) else { return true };
        let Some(flight) = self.state.flights.get_mut(&pod.uid) else { return false };
        let is_due = is_needed && flight.preparation.begin(None, now);
        let (retry, error) = (flight.preparation.next_try(), flight.preparation.error.clone());
        if is_due {
            self.order(index, order);
        }
        self.wake(retry);
        let message = error.map_or(message.into(), |why| format!("{message}, and cannot be told to: {why}"));
        self.wait(Finding::new(
            Reason::Draining,
            pod.object(),
            message,
            "if it lasts, see the log of PD or of the TiCDC owner",
        ));
        false
    }

    /// The order that the member has yet to fulfil, whether it must be sent, and what is being waited for.
    fn outstanding(&self, member: &Member) -> Option<(Order, bool, &'static str)> {
        let flight = self.state.flights.get(&member.pod.uid)?;
        if let Some(intent) = flight.intent.store.as_ref().filter(|intent| intent.sheds) {
            let report = self.bedside.report()?;
            let (store, shedding) =
                (report.store(intent.id).filter(|store| store.is_up())?, report.shedding.contains(&intent.id));
            let is_shed = shedding && store.leaders == 0 && self.bedside.shows_orders;
            return (!is_shed).then_some((
                Order::ShedLeaders(intent.id),
                !shedding,
                "its store has yet to shed its leaders",
            ));
        }
        let drains = member.component == Some(Component::Ticdc)
            && self.heir(member).is_some()
            && !flight.preparation.has_landed();
        let role = self.state.checks.role(&member.pod.uid).filter(|_| drains)?;
        Some((Order::Drain(role.id.clone()), true, "it has yet to hand its tables to other captures"))
    }

    /// Returns whether the move has no scheduler left.
    pub(in crate::migration) fn has_undone(&mut self, uid: &Name) -> bool {
        let Err(retry) = self.state.admit_leaders(self.pass, uid) else { return true };
        self.wake(retry);
        self.state.flights.get(uid).map(|flight| flight.undoing_wait()).into_iter().for_each(|wait| self.wait(wait));
        false
    }

    /// For a move whose replacement is well. The scheduler stays until then, or leaders would drift back too soon.
    pub(in crate::migration) fn has_recovered(&mut self, uid: &Name, replacement: Option<usize>) -> bool {
        if !self.has_undone(uid) {
            return false;
        }
        let intent = self.state.flights.get(uid).and_then(|flight| flight.intent.store.as_ref());
        let well = replacement.map(|index| &self.group.members[index]).filter(|member| member.health == Health::Well);
        let Some(((intent, member), report)) = intent.zip(well).zip(self.bedside.report()) else { return true };
        let message = match report.store(intent.id).filter(|store| store.is_tikv()) {
            Some(store) if report.shedding.contains(&store.id) => "its store still has an evict-leader scheduler",
            Some(store) if store.leaders < report.leaders_owed(intent.leaders) => {
                "its store has not got its leaders back yet"
            }
            _ => return true,
        };
        self.wait(Finding::new(
            Reason::Rebalancing,
            member.pod.object(),
            message,
            "if it lasts, see `pd-ctl scheduler show`",
        ));
        false
    }
}

impl State {
    /// Takes back the move's evict-leader scheduler, if it may have one. An `Err` says when to look again.
    pub(in crate::migration) fn admit_leaders(&mut self, pass: &mut Pass, uid: &Name) -> Result<(), Option<Time>> {
        let Some(flight) = self.flights.get_mut(uid).filter(|flight| flight.recorded && !flight.undoing.has_landed())
        else {
            return Ok(());
        };
        let store = flight.intent.store.as_ref().filter(|store| store.sheds);
        let Some((store, database)) =
            store.and_then(|store| Some((store.id, Database::around(pass.world, &flight.intent.group)?)))
        else {
            return Ok(());
        };
        // An order that lands after its undoing would leave the store without leaders for good.
        if flight.preparation.next_try().is_none() || flight.preparation.doubt_until > pass.now {
            return Err(Some(flight.preparation.doubt_until));
        }
        // Leaders would come back to a store that is about to stop.
        let is_running = pass.world.pods().exactly(&Key::of(&flight.intent.pod), uid).is_some_and(|pod| pod.is_live());
        if is_running && (flight.eviction.is_ahead_of(None) || flight.eviction.doubt_until > pass.now) {
            return Err(Some(flight.eviction.doubt_until));
        }
        if flight.undoing.begin(None, pass.now) {
            let (endpoints, order) = (database.endpoints(Component::Pd), Order::AdmitLeaders(store));
            pass.out.act(Action::Order { database: database.key, mover: uid.clone(), endpoints, order });
        }
        Err(flight.undoing.next_try())
    }
}

impl crate::migration::flight::Flight {
    pub(in crate::migration) fn undoing_wait(&self) -> Finding {
        let why = self.undoing.error.as_ref().map_or_else(String::new, |why| format!(": {why}"));
        let message = format!("its store's evict-leader scheduler has yet to be removed{why}");
        Finding::new(Reason::Rebalancing, self.intent.pod.clone(), message, "if it lasts, let repot reach PD")
    }
}
