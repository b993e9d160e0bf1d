//! What repot knows of an application: who leads, how health is told, and how a member leaves.
//!
//! This is the seam between the planner and applications. Knowledge comes from the user's rules, or is built in.

use repot_api::Span;
use repot_api::migration::{NodeMigrationSpec, WorkloadRule};

use crate::model::Pod;
use crate::protocol::Check;

/// CloudNativePG switches over as soon as its primary's node is cordoned, and its budget refuses the primary's
/// eviction until it has.
pub const CNPG_ROLE: &str = "cnpg.io/instanceRole";

#[derive(Clone, Copy)]
pub(super) enum Application<'a> {
    Unknown,
    Ruled(&'a WorkloadRule),
}

impl<'a> Application<'a> {
    pub fn rule(self) -> Option<&'a WorkloadRule> {
        match self {
            Self::Ruled(rule) => Some(rule),
            Self::Unknown => None,
        }
    }

    pub fn leads(self, pod: &Pod) -> bool {
        match self.rule().and_then(|rule| rule.leader.as_ref()) {
            Some(leader) => leader.selector.matches(&pod.labels),
            None => pod.labels.has(CNPG_ROLE, "primary"),
        }
    }

    pub fn fails_over_on_cordon(self, pod: &Pod) -> bool {
        self.rule().is_some_and(|rule| rule.fails_over_on_cordon) || pod.labels.get(CNPG_ROLE).is_some()
    }

    pub fn has_check(self) -> bool {
        self.rule().is_some_and(|rule| rule.health.is_some())
    }

    pub fn check(self) -> Option<Check> {
        let health = self.rule()?.health.as_ref()?;
        let http = health
            .http
            .as_ref()
            .map(|http| Check::Http { port: http.port, path: http.path.clone().unwrap_or("/".into()) });
        http.or_else(|| health.condition.clone().map(Check::Condition))
    }

    pub fn settle(self) -> Span {
        self.rule().and_then(|rule| rule.health.as_ref()?.settle).unwrap_or_default()
    }

    /// By the pod's own labels, where its group is not at hand.
    pub fn of(spec: &'a NodeMigrationSpec, pod: &Pod) -> Self {
        let matches = |rule: &&WorkloadRule| rule.namespace == pod.key.namespace && rule.selector.matches(&pod.labels);
        spec.workloads.iter().find(matches).map_or(Self::Unknown, Self::Ruled)
    }
}

pub(super) fn fails_over_on_cordon(spec: &NodeMigrationSpec, pod: &Pod) -> bool {
    Application::of(spec, pod).fails_over_on_cordon(pod)
}
