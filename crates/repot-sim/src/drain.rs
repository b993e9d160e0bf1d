//! What `kubectl drain` in a loop does, for comparison: it trusts PodDisruptionBudgets and nothing else.

use repot_api::{Name, Selector, Span};

use crate::Cluster;

const RETRY: Span = Span::seconds(5);

/// Cordons the whole pool, which is the careful way, then drains it node by node. Returns the nodes on which it
/// gave up after `timeout`.
pub fn drain(cluster: &mut Cluster, pool: &Selector, timeout: Span) -> Vec<Name> {
    let nodes: Vec<Name> =
        cluster.world.nodes().filter(|node| pool.matches(&node.labels)).map(|node| node.name.clone()).collect();
    for node in &nodes {
        cluster.edit_node(node, |node| node.controls.unschedulable = true);
    }
    nodes.into_iter().filter(|node| !drain_node(cluster, node, timeout)).collect()
}

fn drain_node(cluster: &mut Cluster, node: &Name, timeout: Span) -> bool {
    let (deadline, mut retry_at) = (cluster.now + timeout, cluster.now);
    while cluster.now < deadline {
        let mut pods = cluster.pods_on(node);
        pods.retain(|pod| !pod.belongs_to_node());
        if pods.is_empty() {
            return true;
        }
        if cluster.now >= retry_at {
            pods.iter().for_each(|pod| drop(cluster.evict(pod)));
            retry_at = cluster.now + RETRY;
        }
        cluster.advance(cluster.now + Span::seconds(1));
    }
    false
}
