//! Keeping a run to its maintenance windows. What has begun is seen through, and an abort never waits.

use repot_api::window::Calendar;
use repot_api::{Finding, ObjectRef, Span};

use super::outbox::Pass;
use super::visit::{Candidate, Visit};
use crate::waits::{outside_window, window_too_short};

impl Pass<'_> {
    fn calendar(&self) -> Calendar<'_> {
        Calendar::new(&self.spec.windows, self.now)
    }

    fn subject(&self) -> ObjectRef {
        ObjectRef::global("NodeMigration", &self.out.run)
    }

    pub fn is_outside_windows(&self) -> bool {
        self.calendar().closed_until().is_some()
    }

    /// `None` while a window is open. Otherwise the run is woken when the next one is.
    pub fn await_window(&mut self) -> Option<Finding> {
        let opens = self.calendar().closed_until()?;
        self.out.wake(Some(opens));
        Some(outside_window(self.subject(), opens))
    }
}

impl Visit<'_, '_> {
    /// Keeps the candidates whose move would end within the window that is open.
    pub(super) fn keep_to_windows(&mut self, candidates: &mut Vec<Candidate>) {
        let (spec, now) = (self.pass.spec, self.pass.now);
        if spec.windows.is_empty() || candidates.is_empty() {
            return;
        }
        let (calendar, mut openings, mut too_long) = (Calendar::new(&spec.windows, now), Vec::new(), None::<Span>);
        candidates.retain(|candidate| {
            let member = &self.group.members[candidate.member];
            let length = self.move_estimate(member) + self.database_settle(member);
            let start = calendar.next_start(length);
            openings.extend(start.filter(|start| *start > now));
            too_long = too_long.max(start.is_none().then_some(length));
            start == Some(now)
        });
        let (opens, is_idle) = (openings.into_iter().min(), self.flights().next().is_none());
        self.wake(opens);
        self.summary.is_asleep = is_idle && candidates.is_empty();
        self.summary.stuck |= too_long.is_some();
        let closed = opens.filter(|_| is_idle).map(|opens| outside_window(self.pass.subject(), opens));
        let cramped = too_long.map(|length| {
            let finding = window_too_short(self.group.subject(), length);
            Finding { message: format!("one of its moves: {}", finding.message), ..finding }
        });
        closed.into_iter().chain(cramped).for_each(|finding| self.wait(finding));
    }
}
