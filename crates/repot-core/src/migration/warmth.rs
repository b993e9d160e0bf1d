//! Whether a new node counts yet.

use repot_api::migration::NodeMigrationSpec;
use repot_api::{Finding, ObjectRef, Reason};

use super::pools::{Role, role_of};
use crate::model::{Node, Workload};
use crate::prose::list;
use crate::world::World;

/// Why the node does not count, if it does not.
pub(super) fn warming(world: &World, spec: &NodeMigrationSpec, backward: bool, node: &Node) -> Option<Finding> {
    if !node.ready {
        let fix = "wait for it to join, or look at its kubelet";
        return Some(Finding::new(Reason::NodeNotReady, node.object(), "this new node is not Ready", fix));
    }
    let daemons: Vec<_> =
        world.pods().on(&node.name).filter(|pod| pod.is_owned_by("DaemonSet") && pod.is_live()).collect();
    let absent = world.daemon_sets().filter(|set| set.runs_on(node)).map(|set| set.object());
    let absent = absent.filter(|set| !daemons.iter().any(|pod| pod.owner.as_ref() == Some(set)));
    let unready = daemons.iter().filter(|pod| !pod.is_ready()).filter_map(|pod| pod.owner.clone());
    let is_old = |node: &Node| matches!(role_of(spec, backward, node), Ok(Some(Role::Old(_))));
    let mut starting: Vec<_> = absent.chain(unready).filter(|set| !broken_already(world, set, &is_old)).collect();
    starting.sort();
    (!starting.is_empty()).then(|| {
        let message = format!("this new node takes no pod until it has a Ready pod of {}", list(&starting));
        Finding::new(Reason::NodeWarming, node.object(), message, "wait, or find out why that pod does not start")
    })
}

/// A DaemonSet that works on no old node either is no reason to keep off the new ones.
fn broken_already(world: &World, set: &ObjectRef, is_old: &dyn Fn(&Node) -> bool) -> bool {
    let on_old = |pod: &&std::sync::Arc<crate::model::Pod>| {
        pod.node.as_ref().and_then(|name| world.node(name)).is_some_and(|n| is_old(n))
    };
    let mut old = world.pods().owned_by(set).filter(on_old).peekable();
    old.peek().is_some() && old.all(|pod| !pod.is_ready())
}

impl Workload {
    /// For a DaemonSet. Its controller adds tolerations for the taints that reflect a node's condition.
    pub fn runs_on(&self, node: &Node) -> bool {
        self.template.as_ref().is_some_and(|template| {
            let rules = &template.spec.rules;
            rules.selects(node)
                && node.controls.taints.iter().all(|taint| taint.is_transient() || rules.tolerates(taint))
        })
    }
}
