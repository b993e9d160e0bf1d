//! What the owner of a plan should know although it blocks nothing: warnings, and what was not checked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use repot_api::migration::{NodeMigrationSpec, WorkloadRule};
use repot_api::{Finding, Name, ObjectRef, Reason};

use super::admission::one_of_each;
use super::group::{Group, rule_key};
use super::pools::{Role, role_of};
use super::tidb::database_advice;
use super::warmth::warming;
use crate::model::{Kind, Node, Pod};
use crate::prose::{count, list};
use crate::world::World;

#[derive(Debug, Default)]
pub struct Advice {
    pub warnings: Vec<Finding>,
    pub not_checked: Vec<String>,
}

pub fn advise(world: &World, name: &Name, spec: &NodeMigrationSpec, backward: bool) -> Advice {
    let role = |node: &Node| role_of(spec, backward, node).ok().flatten();
    let old = world.nodes().filter(|node| matches!(role(node), Some(Role::Old(_))));
    let pods = old.flat_map(|node| world.pods().on(&node.name)).filter(|pod| pod.is_live() && !pod.belongs_to_node());
    let pods: Vec<&Arc<Pod>> = pods.collect();
    let new = world.nodes().filter(|node| matches!(role(node), Some(Role::New(_))));

    let mut warnings: BTreeSet<Finding> = pods.iter().flat_map(|pod| about_pod(world, pod)).collect();
    warnings.extend(one_of_each(new.filter_map(|node| warming(world, spec, backward, node))));
    warnings.extend(about_rules(world, spec));
    let databases = database_advice(world, spec, &pods);
    warnings.extend(databases.warnings);
    Advice {
        warnings: warnings.into_iter().collect(),
        not_checked: [databases.not_checked, not_checked(world, name, &pods)].concat(),
    }
}

/// They name the controller, so that a hundred replicas make one warning.
fn about_pod(world: &World, pod: &Pod) -> Vec<Finding> {
    let mut warnings = Vec::new();
    let mut warn =
        |reason, message: &str, fix: &str| warnings.push(Finding::new(reason, world.controller_of(pod), message, fix));
    if pod.is_owned_by("Job") {
        warn(
            Reason::JobRunning,
            "the run waits for it to finish, which the estimate leaves out",
            "to end sooner, leave it with an exception",
        );
        return warnings;
    }
    if pod.spec.empty_dir {
        warn(
            Reason::EmptyDir,
            "the contents of its emptyDir volumes are lost in the move",
            "none needed if they are scratch space",
        );
    }
    if pod.spec.host_path {
        warn(
            Reason::HostPath,
            "the contents of its hostPath volumes stay on the old node",
            "none needed if new nodes have them too",
        );
    }
    if let Some(mark) = pod.do_not_evict {
        warn(
            Reason::DoNotEvict,
            &format!("its {mark} annotation holds off autoscalers, but not repot"),
            "none needed if it may restart",
        );
    }
    if !pod.finalizers.is_empty() {
        let message = format!("each move waits for the finalizer {}", list(&pod.finalizers));
        warn(Reason::Finalizer, &message, "make sure that the finalizer's controller is running");
    }
    if !pod.is_ready() && pod.owner.is_some() {
        let message = "it has a pod that is not Ready. That pod moves first, and if it stays unwell the run waits for it at the end";
        warn(Reason::BrokenBeforeRun, message, "repair it first, or allow its downtime with an exception");
    }
    warnings
}

fn about_rules(world: &World, spec: &NodeMigrationSpec) -> Vec<Finding> {
    let about = |rule: &WorkloadRule| {
        let group = Group::of_rule(world, spec, rule, &Default::default());
        if world.pods().matching(&rule.namespace, &rule.selector).all(|pod| !pod.is_live()) && group.members.is_empty()
        {
            let message =
                format!("no pod in {} matches {}, so the rule protects nothing", rule.namespace, rule.selector);
            return Some(Finding::new(
                Reason::RuleMatchesNothing,
                rule_key(rule),
                message,
                "check its namespace and selector",
            ));
        }
        let leader =
            rule.leader.as_ref().filter(|_| !group.members.iter().any(|member| group.application.leads(member.pod)))?;
        let message = format!("no member matches {}, so none is kept for last", leader.selector);
        Some(Finding::new(Reason::NoLeader, rule_key(rule), message, "check the leader's selector"))
    };
    spec.workloads.iter().filter_map(about).collect()
}

fn not_checked(world: &World, name: &Name, pods: &[&Arc<Pod>]) -> Vec<String> {
    let missing = Kind::ALL
        .iter()
        .filter(|kind| !world.known_kinds.contains(kind) && !kind.is_tidb() && kind.bears_on_migrations());
    let mut notes: Vec<String> =
        missing.map(|kind| format!("{}: the snapshot has no {}", kind.decides(), kind.name())).collect();
    if world.server_version.is_none() {
        notes.push("version skew: the API server's version is not known".into());
    }
    let mut unmodelled = BTreeMap::<&str, BTreeSet<ObjectRef>>::new();
    for pod in pods {
        let unplaced = world.volumes_of(pod).count() < pod.claims.len();
        for rule in pod.spec.unmodelled.iter().copied().chain(unplaced.then_some("claims whose volume is not known")) {
            unmodelled.entry(rule).or_default().insert(world.controller_of(pod));
        }
    }
    notes
        .extend(unmodelled.iter().map(|(rule, users)| format!("the landing of pods that use {rule}: {}", list(users))));
    let untimed = pods.iter().filter(|pod| pod.startup.is_none()).count();
    if untimed > 0 {
        notes.push(format!("the start-up time of {}, for which the estimate assumes 30s", count(untimed, "pod")));
    }
    let others = world.migrations().filter(|run| run.name != *name && run.is_under_way()).map(|run| &run.name);
    notes.extend(
        Some(list(others))
            .filter(|runs| !runs.is_empty())
            .map(|runs| format!("the room that other runs have yet to take: {runs}")),
    );
    notes.push("that replacements start: images, quotas and admission webhooks are not tried".into());
    notes
}
