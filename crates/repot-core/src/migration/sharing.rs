//! A group whose members are spread over the pools of two runs. Neither run counts the other's moves, so they take
//! turns.

use repot_api::{Finding, Name, Reason};

use super::visit::Visit;

impl Visit<'_, '_> {
    /// The other run that has a move under way in this group.
    pub(super) fn other_mover(&self) -> Option<Name> {
        let controllers = || self.group.controllers.iter().map(|controller| &controller.object);
        let mut others = self.pass.others.iter();
        let (run, _) = others.find(|(_, flights)| controllers().any(|it| flights.of(it).next().is_some()))?;
        Some((*run).clone())
    }

    pub(super) fn give_way(&mut self, run: &Name) {
        let message = format!("the run {run} is moving one of its members");
        let fix = format!("if it lasts, see `repot status {run}`");
        self.summary.held.push(Finding::new(Reason::Budget, self.group.subject(), message, fix).into());
        self.summary.parked = true;
    }
}
