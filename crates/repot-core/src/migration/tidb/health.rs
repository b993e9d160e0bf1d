//! Who is well and who leads, by the database's own account.

use repot_api::tidb::Component;
use repot_api::{Name, Span};

use super::Bedside;
use crate::migration::checks::Health;
use crate::migration::group::Member;
use crate::migration::visit::Visit;
use crate::protocol::{Check, Verdict};
use crate::tidb::{PdReport, zone_label};

impl Visit<'_, '_> {
    pub(in crate::migration) fn read_chart(&mut self) {
        let (last_stop, now) = (self.summary.last_stop, self.pass.now);
        let Some(chart) = self.state.charts.get(&self.group.key) else { return };
        let Some(answer) = chart.current(last_stop, now) else { return };
        let batches = answer.report.as_ref().ok().filter(|_| self.pass.spec.tidb.zone_at_a_time);
        self.bedside = Bedside {
            answer: Some(answer.report.clone()),
            shows_orders: answer.asked >= chart.ordered_at,
            zone_label: batches.and_then(|report| zone_label(report).ok()),
            ..Bedside::default()
        };
    }

    /// PD is needed only where the run covers PD or a store.
    pub(super) fn asks_pd(&self) -> bool {
        let covers = |component: Component| component.is_gated() && self.pass.spec.tidb.covers(component);
        self.shares().iter().any(|share| covers(share.part.component) && !share.pods.is_empty())
    }

    fn check_of(&self, member: &Member) -> Option<Check> {
        self.share_of(member).filter(|_| !self.is_out_of_scope(member))?.endpoint(member.pod).map(Check::Tidb)
    }

    /// For a member that is Ready.
    pub(in crate::migration) fn own_account(&self, member: &Member) -> Health {
        let own = match self.check_of(member) {
            Some(_) => self.state.checks.health(member.pod, Span::ZERO, self.summary.last_stop, self.pass.now),
            None => Health::Well,
        };
        match &self.bedside.answer {
            _ if own != Health::Well || !member.component.is_some_and(Component::is_gated) || !self.asks_pd() => own,
            None => Health::Unknown,
            Some(Err(why)) => Health::Failing(Verdict::Unreachable(why.clone())),
            Some(Ok(report)) => {
                self.fault_by_pd(member, report).map_or(Health::Well, |why| Health::Failing(Verdict::Fail(why)))
            }
        }
    }

    fn fault_by_pd(&self, member: &Member, report: &PdReport) -> Option<String> {
        let pod = member.pod;
        if member.component == Some(Component::Pd) {
            let Some(found) = report.member_of(pod) else { return Some("PD does not list it as a member".into()) };
            return (!found.healthy).then(|| "PD says that it is unhealthy".into());
        }
        let Some(store) = report.store_of(pod) else { return Some("PD knows no store of it".into()) };
        let mut before = self
            .flights()
            .filter(|flight| flight.intent.uid != pod.uid)
            .filter_map(|flight| flight.intent.store.as_ref());
        if before.any(|before| before.id == store.id && before.started == store.started) {
            return Some("PD has not seen its store restart yet".into());
        }
        (!store.is_up()).then(|| format!("PD says that its store is {}", store.state))
    }

    pub(in crate::migration) fn leads_component(&self, member: &Member) -> bool {
        match (member.component, self.bedside.report()) {
            (Some(Component::Pd), Some(report)) => {
                report.member_of(member.pod).is_some_and(|found| Some(&found.name) == report.leader.as_ref())
            }
            _ => self.state.checks.role(&member.pod.uid).is_some_and(|role| role.leads),
        }
    }

    pub(super) fn sole_unwell(&self) -> Option<Name> {
        let mut unwell = self.group.members.iter().filter(|member| member.health.is_unwell());
        let only = unwell.next().filter(|only| unwell.next().is_none() && self.is_to_move(only))?;
        let is_present = |component| self.members_in(component).count() >= self.declared(component) as usize;
        self.shares().iter().all(|share| is_present(share.part.component)).then(|| only.pod.uid.clone())
    }

    pub(super) fn ask_database(&mut self) {
        let last_stop = self.summary.last_stop;
        for index in 0..self.group.members.len() {
            let member = &self.group.members[index];
            if let Some(check) = self.check_of(member).filter(|_| member.pod.is_ready()) {
                let next = self.state.checks.ask(member.pod, &check, last_stop, &mut self.pass.out);
                self.wake(next);
            }
        }
        if let Some(database) = self.group.database.as_ref().filter(|_| self.asks_pd()) {
            let next =
                self.state.charts.entry(database.key.clone()).or_default().ask(database, last_stop, &mut self.pass.out);
            self.wake(next);
        }
    }
}
