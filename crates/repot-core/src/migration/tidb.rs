//! How a TiDB database moves. The whole database is one group, so its order and its gates are decided in one visit.
//!
//! The visit calls in here at each point where a database differs from any other group.

mod aborting;
mod advice;
mod barriers;
mod chart;
mod extra;
mod health;
mod order;
mod preparing;
mod progress;

use std::sync::Arc;

pub(super) use advice::{database_advice, member_checks};
pub use advice::{first_reports, tidb_advice};
pub(super) use chart::Chart;
use repot_api::Name;
use repot_api::tidb::Component;

use super::group::Member;
use super::obstacles::Obstacle;
use super::visit::Visit;
use crate::tidb::{PdReport, Share};

/// What one visit knows of its database.
#[derive(Default)]
pub(super) struct Bedside {
    /// PD's current answer, or why there is none. `None` until it has been asked.
    answer: Option<Result<Arc<PdReport>, String>>,
    /// The answer was asked for after the last order.
    shows_orders: bool,
    /// What bars every member.
    barriers: Vec<Obstacle>,
    /// The UID of the only unwell member, if it has yet to move.
    sole_unwell: Option<Name>,
    /// The store label that tells zones apart, if they may move one at a time.
    zone_label: Option<&'static str>,
    /// What keeps the next PD member or store from beginning its move.
    gate: Option<Obstacle>,
    /// The first component that is not over.
    due: Option<Component>,
}

impl Bedside {
    fn report(&self) -> Option<&Arc<PdReport>> {
        self.answer.as_ref()?.as_ref().ok()
    }
}

impl<'p> Visit<'_, 'p> {
    fn shares(&self) -> &[Share<'p>] {
        self.group.database.as_ref().map_or(&[], |database| &database.shares)
    }

    fn share_of(&self, member: &Member) -> Option<&Share<'p>> {
        self.shares().get(self.group.controllers[member.controller].share?)
    }

    fn members_of_share(&self, share: &Share) -> impl Iterator<Item = &Member<'p>> {
        let index = self.shares().iter().position(|own| Arc::ptr_eq(own.part, share.part));
        self.group.members.iter().filter(move |member| self.group.controllers[member.controller].share == index)
    }

    fn members_in(&self, component: Component) -> impl Iterator<Item = &Member<'p>> {
        self.group.members.iter().filter(move |member| member.component == Some(component))
    }

    fn declared(&self, component: Component) -> u32 {
        self.group.database.as_ref().map_or(0, |database| database.declared(component))
    }

    fn chart(&mut self) -> &mut Chart {
        self.state.charts.entry(self.group.key.clone()).or_default()
    }

    pub(super) fn is_out_of_scope(&self, member: &Member) -> bool {
        member.component.is_some_and(|component| !self.pass.spec.tidb.covers(component))
    }

    /// On an old node, and not to be left there.
    fn is_to_move(&self, member: &Member) -> bool {
        let is_left = || self.summary.left.iter().any(|(pod, _)| pod.uid == member.pod.uid);
        self.has_yet_to_move(member) && !self.is_out_of_scope(member) && !is_left()
    }
}
