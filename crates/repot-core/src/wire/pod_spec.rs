//! Pod specs on the wire, in pods and in templates.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use repot_api::{Labels, Name, Operator, Requirement, Selector, Span};

use super::meta::{LabelSelector, Present};
use super::tidb::Release;
use super::views;
use crate::model::{HostPort, NodeRules, NodeSelector, PodSpec, PodTerm, Quantity, Resources, Spread, Toleration};

/// The priority of `system-cluster-critical`.
const CRITICAL_PRIORITY: i64 = 2_000_000_000;

views! {
    pub(super) struct SpecView {
        node_name: Option<Name>,
        node_selector: Labels,
        affinity: Option<Box<Affinity>>,
        tolerations: Vec<Toleration>,
        topology_spread_constraints: Vec<SpreadView>,
        init_containers: Vec<Container>,
        containers: Vec<Container>,
        resources: Option<Box<Requirements>>,
        overhead: Option<Resources>,
        volumes: Vec<VolumeView>,
        host_network: bool,
        priority: Option<i64>,
        priority_class_name: Option<Name>,
        scheduler_name: Option<Name>,
        readiness_gates: Vec<ReadinessGate>,
        resource_claims: Vec<Present>,
        termination_grace_period_seconds: Option<i64>,
    }

    pub(super) struct Container {
        name: Name,
        image: Release,
        resources: Requirements,
        ports: Vec<Port>,
        restart_policy: Option<Name>,
    }

    pub(super) struct Requirements {
        // Not `Resources`, in which a request of zero is the same as none.
        requests: Option<BTreeMap<Name, Quantity>>,
        limits: Option<BTreeMap<Name, Quantity>>,
    }

    pub(super) struct Port {
        container_port: u16,
        host_port: Option<u16>,
        #[serde(rename = "hostIP")]
        host_ip: Option<Name>,
        protocol: Option<Name>,
    }

    pub(super) struct VolumeView {
        name: Name,
        persistent_volume_claim: Option<ClaimSource>,
        empty_dir: Option<Present>,
        host_path: Option<Present>,
        ephemeral: Option<Present>,
        aws_elastic_block_store: Option<Present>,
        gce_persistent_disk: Option<Present>,
    }

    pub(super) struct ClaimSource {
        claim_name: Name,
    }

    pub(super) struct ReadinessGate {
        condition_type: Name,
    }

    pub(super) struct Affinity {
        node_affinity: Option<NodeAffinity>,
        pod_affinity: Option<PodAffinity>,
        pod_anti_affinity: Option<PodAffinity>,
    }

    pub(super) struct NodeAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Option<NodeSelector>,
    }

    pub(super) struct PodAffinity {
        #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
        required: Vec<TermView>,
    }

    pub(super) struct TermView {
        topology_key: Name,
        label_selector: Option<LabelSelector>,
        namespaces: Vec<Name>,
        namespace_selector: Option<LabelSelector>,
        match_label_keys: Vec<Name>,
        mismatch_label_keys: Vec<Name>,
    }

    pub(super) struct SpreadView {
        topology_key: Name,
        max_skew: u32,
        min_domains: Option<u32>,
        when_unsatisfiable: Name,
        label_selector: Option<LabelSelector>,
        match_label_keys: Vec<Name>,
        node_affinity_policy: Option<Name>,
        node_taints_policy: Option<Name>,
    }
}

impl SpecView {
    pub(super) fn claims(&self) -> Vec<Name> {
        let sources = self.volumes.iter().filter_map(|volume| volume.persistent_volume_claim.as_ref());
        let distinct: BTreeSet<&Name> = sources.map(|source| &source.claim_name).collect();
        distinct.into_iter().cloned().collect()
    }

    /// The API server merges an affinity term's label keys into its selector when it stores a pod. A label that
    /// changes later does not change the term.
    pub(super) fn forget_merged_label_keys(&mut self) {
        let Some(affinity) = &mut self.affinity else { return };
        let both = affinity.pod_affinity.iter_mut().chain(&mut affinity.pod_anti_affinity);
        for term in both.flat_map(|affinity| &mut affinity.required) {
            term.match_label_keys.clear();
            term.mismatch_label_keys.clear();
        }
    }

    pub(super) fn into_model(self, labels: &Labels) -> PodSpec {
        let (requests, host_ports, unmodelled) = (self.requests(), self.host_ports(), self.unmodelled());
        let affinity = self.affinity.map_or_else(Affinity::default, |affinity| *affinity);
        let terms = |affinity: Option<PodAffinity>| {
            affinity.into_iter().flat_map(|affinity| affinity.required).map(|term| term.into_model(labels)).collect()
        };
        let hard = self.topology_spread_constraints.into_iter().filter(|s| s.when_unsatisfiable != "ScheduleAnyway");
        PodSpec {
            rules: Arc::new(NodeRules {
                selector: Selector::of(&self.node_selector),
                affinity: affinity.node_affinity.and_then(|affinity| affinity.required),
                tolerations: self.tolerations,
            }),
            requests,
            host_ports,
            affinity: terms(affinity.pod_affinity),
            anti_affinity: terms(affinity.pod_anti_affinity),
            spread: hard.map(|spread| spread.into_model(labels)).collect(),
            system_critical: self.priority >= Some(CRITICAL_PRIORITY)
                || matches!(
                    self.priority_class_name.as_deref(),
                    Some("system-cluster-critical" | "system-node-critical")
                ),
            readiness_gates: !self.readiness_gates.is_empty(),
            empty_dir: self.volumes.iter().any(|volume| volume.empty_dir.is_some()),
            host_path: self.volumes.iter().any(|volume| volume.host_path.is_some()),
            grace: Span::seconds(self.termination_grace_period_seconds.unwrap_or(30).max(0).unsigned_abs()),
            unmodelled,
            release: self.containers.iter().find_map(|container| container.image.0.clone()),
        }
    }

    /// Each init container runs beside the sidecars declared before it, and the main containers beside them all.
    fn requests(&self) -> Resources {
        let (mut running, mut peak) = (Resources::default(), Resources::default());
        for container in &self.init_containers {
            let mut with_it = container.resources.effective();
            with_it.add(&running);
            peak.raise_to(&with_it);
            if container.is_sidecar() {
                running = with_it;
            }
        }
        self.containers.iter().for_each(|container| running.add(&container.resources.effective()));
        peak.raise_to(&running);
        if let Some(pod_level) = &self.resources {
            // A pod-level limit stands in for the request only where no container asks for the resource.
            let containers = || self.init_containers.iter().chain(&self.containers);
            let unasked =
                |name: &Name| containers().flat_map(|c| c.resources.amounts()).all(|(asked, _)| asked != name);
            let limits = pod_level.limits.iter().flatten().filter(|(name, _)| unasked(name));
            limits.chain(pod_level.requests.iter().flatten()).for_each(|(name, amount)| peak.set(name, amount.0));
        }
        self.overhead.iter().for_each(|overhead| peak.add(overhead));
        peak.set("pods", Quantity::units(1).0);
        peak
    }

    fn host_ports(&self) -> Vec<HostPort> {
        let lasting = self.init_containers.iter().filter(|container| container.is_sidecar()).chain(&self.containers);
        let bound = |port: &Port| {
            Some(HostPort {
                port: port.host_port.filter(|port| *port != 0).or(self.host_network.then_some(port.container_port))?,
                protocol: port.protocol.clone().unwrap_or(Name::new_static("TCP")),
                address: port.host_ip.clone().filter(|address| !matches!(address.as_str(), "" | "0.0.0.0")),
            })
        };
        lasting.flat_map(|container| &container.ports).filter_map(bound).collect()
    }

    fn unmodelled(&self) -> Vec<&'static str> {
        let any_volume = |test: fn(&VolumeView) -> bool| self.volumes.iter().any(test);
        [
            (self.scheduler_name.as_ref().is_some_and(|name| name != "default-scheduler"), "a scheduler of their own"),
            (!self.resource_claims.is_empty(), "dynamically allocated devices"),
            (any_volume(|volume| volume.ephemeral.is_some()), "ephemeral volumes, which are provisioned afresh"),
            (
                any_volume(|v| v.aws_elastic_block_store.is_some() || v.gce_persistent_disk.is_some()),
                "inline cloud disks",
            ),
        ]
        .into_iter()
        .filter_map(|(used, rule)| used.then_some(rule))
        .collect()
    }
}

impl Container {
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Requirements {
    /// Limits, then the requests that override them.
    fn amounts(&self) -> impl Iterator<Item = (&Name, &Quantity)> {
        self.limits.iter().chain(&self.requests).flatten()
    }

    /// The API server copies each limit to an absent request in pods, but not in templates.
    fn effective(&self) -> Resources {
        self.amounts().map(|(name, amount)| (name.as_str(), *amount)).collect()
    }
}

/// Narrows a selector to the pod's own values of some labels. The API server may have done so already.
fn narrowed(selector: Option<LabelSelector>, keys: &[(&[Name], Operator)], labels: &Labels) -> Option<Selector> {
    let mut selector = Selector::from(selector?);
    for (keys, operator) in keys {
        let own = |key: &Name| {
            Some(Requirement { key: key.clone(), operator: *operator, values: vec![labels.get(key)?.clone()] })
        };
        selector.0.extend(keys.iter().filter_map(own));
    }
    Some(selector)
}

impl TermView {
    fn into_model(self, labels: &Labels) -> PodTerm {
        let keys = [(&self.match_label_keys[..], Operator::In), (&self.mismatch_label_keys[..], Operator::NotIn)];
        PodTerm {
            topology_key: self.topology_key,
            selector: narrowed(self.label_selector, &keys, labels),
            namespaces: self.namespaces,
            namespace_selector: self.namespace_selector.map(Selector::from),
        }
    }
}

impl SpreadView {
    fn into_model(self, labels: &Labels) -> Spread {
        Spread {
            topology_key: self.topology_key,
            max_skew: self.max_skew,
            min_domains: self.min_domains.unwrap_or(1),
            selector: narrowed(self.label_selector, &[(&self.match_label_keys, Operator::In)], labels),
            honours_affinity: self.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: self.node_taints_policy.as_deref() == Some("Honor"),
        }
    }
}
