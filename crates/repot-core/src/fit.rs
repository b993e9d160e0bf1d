//! Where a pod can run: a model of the scheduler's filters, and a ledger of the room promised to pods on the move.

mod berth;
mod class;
mod contention;
mod explain;
mod ledger;
mod misfit;
mod neighbours;
mod placing;

pub use contention::Contest;
pub use explain::{Homeless, Shortfall};
pub use ledger::{Ledger, Standing, Want};
pub use misfit::Misfit;
pub use placing::Refusal;

use crate::model::{Node, Pod};
use crate::world::World;

/// The scheduler's filters for one pod against the cluster as it is.
pub struct Fit<'a> {
    world: &'a World,
    pod: &'a Pod,
    needs: class::Needs,
    neighbours: neighbours::Neighbours,
}

impl<'a> Fit<'a> {
    pub fn new(world: &'a World, pod: &'a Pod) -> Self {
        let neighbours = Ledger::default().neighbours(world, pod, &pod.spec, false, neighbours::View::Present);
        Self { world, pod, needs: class::Needs::of(world, pod, &pod.spec), neighbours }
    }

    /// Why the scheduler would not bind the pod to the node.
    pub fn misfit(&self, node: &Node) -> Option<Misfit> {
        let others =
            || self.world.pods().on(&node.name).filter(|other| other.uid != self.pod.uid).map(|other| &**other);
        let room = || berth::Room::of(self.world, node, others(), self.needs.drivers());
        (self.needs.misfit(node))
            .or_else(|| room().misfit(&self.needs.demand, &self.pod.spec.host_ports))
            .or_else(|| self.neighbours.misfit(node))
    }

    /// Whether the node's labels suit the pod and its volumes, whatever its taints and load.
    pub fn suits(world: &World, pod: &Pod, node: &Node) -> bool {
        pod.spec.rules.selects(node)
            && world.volumes_of(pod).flat_map(|volume| &volume.topology).all(|at| at.matches(node))
    }
}
