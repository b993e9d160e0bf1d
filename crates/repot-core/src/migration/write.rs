//! The pacing of requests about one object: one at a time, remembered until the cache shows it, with backoff.

use repot_api::{Name, Span, Time};

use crate::prose::excerpt;
use crate::protocol::Outcome;

const FIRST_RETRY: Span = Span::millis(100);
const SLOWEST_RETRY: Span = Span::seconds(5);
/// How long the cache gets to show a write before it is sent again.
const CACHE_PATIENCE: Span = Span::seconds(10);
/// How long a write that got no answer is feared to land yet.
pub(super) const DOUBT: Span = Span::seconds(10);
/// Past this many tries something is undoing the write, and a fight must not become a hot loop.
const PERSISTENT: u32 = 8;

#[derive(Clone, Debug, Default)]
pub(super) struct Write {
    in_flight: bool,
    tries: u32,
    not_before: Time,
    /// The resource version that the last try was based on. A newer one is reason to look again at once.
    based_on: Option<Name>,
    landed: bool,
    pub doubt_until: Time,
    pub error: Option<String>,
}

impl Write {
    /// Claims the next try, if it is due.
    pub fn begin(&mut self, version: Option<&Name>, now: Time) -> bool {
        let newer = self.based_on.is_some() && self.based_on.as_ref() != version;
        let due =
            !self.in_flight && (now >= self.not_before || (newer && self.error.is_none() && self.tries < PERSISTENT));
        if due {
            (self.in_flight, self.landed, self.based_on) = (true, false, version.cloned());
            self.tries += 1;
        }
        due
    }

    pub fn finish(&mut self, outcome: &Outcome, now: Time) {
        let backoff = (FIRST_RETRY * (1 << self.tries.min(8).saturating_sub(1))).min(SLOWEST_RETRY);
        self.in_flight = false;
        self.landed = matches!(outcome, Outcome::Done(_));
        self.not_before = now + if self.landed { CACHE_PATIENCE } else { backoff };
        self.error = match outcome {
            Outcome::Done(_) | Outcome::Stale => None,
            Outcome::Refused(why) | Outcome::Unknown(why) => Some(excerpt(why, 400)),
        };
        if matches!(outcome, Outcome::Unknown(_)) {
            self.doubt_until = now + DOUBT;
        }
    }

    /// Whether the object may already differ from its cached `version` because of this write.
    pub fn is_ahead_of(&self, version: Option<&Name>) -> bool {
        self.in_flight || (self.landed && self.based_on.as_ref() == version)
    }

    pub fn has_landed(&self) -> bool {
        self.landed
    }

    pub fn was_tried(&self) -> bool {
        self.tries > 0
    }

    pub fn is_contested(&self) -> bool {
        self.tries >= PERSISTENT
    }

    pub fn start_afresh(&mut self) {
        self.tries = 0;
    }

    pub fn next_try(&self) -> Option<Time> {
        (!self.in_flight).then_some(self.not_before)
    }

    /// For a read that is to be repeated after a pause.
    pub fn rest(&mut self, until: Time) {
        *self = Self { not_before: until, ..Self::default() };
    }
}
