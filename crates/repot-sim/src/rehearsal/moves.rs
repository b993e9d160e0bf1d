//! The moves in a journal, whether a rehearsal or a run wrote it.

use repot_api::journal::{Availability, Entry, Event, Method};
use repot_api::tidb::Component;
use repot_api::{Name, ObjectRef, Time};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PlannedMove {
    pub namespace: Name,
    pub pod: Name,
    pub from: Name,
    pub to: Name,
    pub method: Method,
    pub group: ObjectRef,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub component: Option<Component>,
    pub phase: Name,
    /// From the start of the run.
    pub start_seconds: u64,
    /// `None` while it is under way.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_seconds: Option<u64>,
    /// The lowest of its group, or of its component of a database, while it moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub availability: Option<Availability>,
}

/// In the order in which they began, without those that were withdrawn.
pub fn moves<'a>(entries: impl Iterator<Item = &'a Entry>, began: Time) -> Vec<PlannedMove> {
    let (mut moves, mut by_uid) = (Vec::new(), rustc_hash::FxHashMap::default());
    for entry in entries {
        let seconds = (entry.at - began).as_seconds();
        match &entry.event {
            Event::MoveBegan(intent) => {
                by_uid.insert(&intent.uid, moves.len());
                moves.push(Some(PlannedMove {
                    namespace: intent.pod.namespace.clone(),
                    pod: intent.pod.name.clone(),
                    from: intent.from.clone(),
                    to: intent.to.clone(),
                    method: intent.method,
                    group: intent.group.clone(),
                    component: intent.component,
                    phase: intent.phase.clone(),
                    start_seconds: seconds,
                    end_seconds: None,
                    availability: intent.availability,
                }));
            }
            Event::MoveEnded(end) => {
                let Some(slot) = by_uid.get(&end.uid).map(|index| &mut moves[*index]) else { continue };
                slot.take_if(|_| end.withdrawn);
                if let Some(made) = slot {
                    (made.end_seconds, made.availability) = (Some(seconds), end.lowest.or(made.availability));
                    end.node.iter().for_each(|node| made.to = node.clone());
                }
            }
            _ => {}
        }
    }
    moves.into_iter().flatten().collect()
}
