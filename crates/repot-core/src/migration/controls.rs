//! From what a run wants of a node to the node's new controls, changing only what is repot's own.

use repot_api::Name;
use repot_api::marks::{AUTOSCALER_HOLDS, FENCE_TAINT, NodeMarks};

use crate::model::{NodeControls, Taint};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Wish {
    pub hold: bool,
    pub cordon: bool,
    pub taint: bool,
    /// The cordon is that of a new node which does not count yet.
    pub warming: bool,
}

pub(super) fn granted(current: &NodeControls, run: &Name, wish: Wish) -> NodeControls {
    let mut next = current.clone();
    let mut marks = match &current.marks {
        Some(marks) if marks.run == *run => marks.clone(),
        _ if wish == Wish::default() => return next,
        // A run that is over left these. Its fence stays, since its owner counts on it; the rest is litter.
        Some(stale) => {
            NodeMarks { run: run.clone(), cordoned: stale.cordoned && stale.warming, tainted: false, ..stale.clone() }
        }
        None => NodeMarks { run: run.clone(), ..NodeMarks::default() },
    };

    next.unschedulable = wish.cordon || (current.unschedulable && !marks.cordoned);
    marks.cordoned = wish.cordon && (marks.cordoned || !current.unschedulable);
    marks.warming = wish.warming;

    if wish.taint && !current.has_fence_taint() {
        next.taints.push(Taint::FENCE);
        marks.tainted = true;
    } else if !wish.taint && std::mem::take(&mut marks.tainted) {
        next.taints.retain(|taint| taint.key != FENCE_TAINT);
    }

    for (key, value) in AUTOSCALER_HOLDS.into_iter().zip(&mut next.holds) {
        let ours = marks.holds.iter().position(|(held, _)| held == key);
        let holding = value.as_deref() == Some("true");
        match ours {
            None if wish.hold && !holding => marks.holds.push((key.into(), value.replace("true".into()))),
            Some(_) if wish.hold => *value = Some("true".into()),
            // If someone has set another value since, theirs stands.
            Some(index) => {
                let (_, before) = marks.holds.remove(index);
                if holding {
                    *value = before;
                }
            }
            None => {}
        }
    }

    next.marks = (wish.hold || marks.cordoned || marks.tainted).then_some(marks);
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    const FENCE: Wish = Wish { hold: true, cordon: true, taint: true, warming: false };

    #[test]
    fn undoing_returns_a_node_to_what_it_was() {
        let run = Name::from("run");
        let theirs = NodeControls {
            unschedulable: true,
            taints: vec![Taint::no_schedule("dedicated")],
            holds: [Some("true".into()), Some("false".into())],
            marks: None,
        };
        for before in [NodeControls::default(), theirs] {
            let fenced = granted(&before, &run, FENCE);
            assert!(fenced.unschedulable && fenced.has_fence_taint());
            assert_eq!(fenced.holds, [Some("true".into()), Some("true".into())]);
            assert_eq!(granted(&fenced, &run, FENCE), fenced);
            assert_eq!(granted(&fenced, &run, Wish::default()), before);
        }
    }

    #[test]
    fn the_fence_of_an_earlier_run_outlives_an_abort() {
        let done = granted(&NodeControls::default(), &"first".into(), Wish { cordon: true, ..Wish::default() });
        assert_eq!(granted(&done, &"second".into(), Wish::default()), done);
        let taken_over = granted(&done, &"second".into(), FENCE);
        assert!(granted(&taken_over, &"second".into(), Wish::default()).unschedulable);
    }
}
