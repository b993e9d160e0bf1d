//! How many of a group serve while one of them moves. It is for the run's record: no decision reads it.

use repot_api::journal::Availability;
use repot_api::tidb::Component;

use super::checks::Health;
use super::group::Member;
use super::visit::Visit;

impl Visit<'_, '_> {
    /// Among those of `component`, where the group is a database. `counts` may rule further members out.
    pub(super) fn availability(&self, component: Option<Component>, counts: impl Fn(&Member) -> bool) -> Availability {
        // An answer lapses at each stop in the group, which says nothing of a member that was well before.
        let serves = |member: &&Member| match member.health {
            Health::Well => true,
            Health::Unknown | Health::Settling(_) => !self.flights().any(|flight| flight.is_replaced_by(member.pod)),
            Health::Failing(_) | Health::NotReady => false,
        };
        let members = self.group.members.iter().filter(|member| member.component == component && counts(member));
        // Discovery has no declared count.
        let of = component.map_or_else(|| self.group.size(), |component| self.usual_size(component).max(1));
        Availability { serving: (members.filter(serves).count() as u32).min(of), of }
    }

    pub(super) fn note_availability(&mut self) {
        let moving: Vec<_> =
            self.flights().map(|flight| (flight.intent.component, flight.intent.uid.clone())).collect();
        let mut known = std::collections::BTreeMap::new();
        for (component, uid) in moving {
            let seen = *known.entry(component).or_insert_with(|| self.availability(component, |_| true));
            if let Some(flight) = self.state.flights.get_mut(&uid)
                && flight.lowest.or(flight.intent.availability).is_none_or(|lowest| seen.serving < lowest.serving)
            {
                flight.lowest = Some(seen);
            }
        }
    }
}
