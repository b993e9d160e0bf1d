//! The manifest of a placeholder pod.

use repot_api::marks::PLACEHOLDER;
use repot_core::model::{HOSTNAME, NodeRules, NodeSelector, NodeTerm, Quantity};
use repot_core::protocol::Placeholder;
use serde_json::{Map, Value, json};

use crate::journal::owner_reference;

const IMAGE: &str = "registry.k8s.io/pause:3.10";
const APART: &str = "repot.dev/apart";

/// It meets the restricted Pod Security Standard, so that every namespace admits it.
pub(super) fn pod(wanted: &Placeholder, run: &str, owner_uid: Option<&str>) -> Value {
    let requests = wanted.like.requests.iter().filter(|(name, _)| *name != "pods");
    let requests: Map<String, Value> = requests.map(|(name, amount)| (name.into(), json!(Quantity(amount)))).collect();
    let mut pod = json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "namespace": wanted.key.namespace,
            "name": wanted.key.name,
            "labels": {PLACEHOLDER: run},
            "ownerReferences": owner_uid.map(|uid| [owner_reference(run, uid)]),
        },
        "spec": {
            "containers": [{
                "name": "placeholder",
                "image": wanted.settings.image.as_deref().unwrap_or(IMAGE),
                // Extended resources and some quotas demand limits, and a LimitRange's default may be too low.
                "resources": {"requests": requests, "limits": requests},
                "securityContext": {
                    "allowPrivilegeEscalation": false,
                    "readOnlyRootFilesystem": true,
                    "capabilities": {"drop": ["ALL"]},
                },
            }],
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "terminationGracePeriodSeconds": 0,
            "priorityClassName": wanted.settings.priority_class_name,
            "tolerations": wanted.rules.tolerations,
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": nodes(&wanted.rules)}},
        },
    });
    if let Some(apart) = &wanted.apart {
        let term = json!({"topologyKey": HOSTNAME, "labelSelector": {"matchLabels": {APART: apart}}});
        pod["metadata"]["labels"][APART] = json!(apart);
        pod["spec"]["affinity"]["podAntiAffinity"] = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
    }
    pod
}

/// The node selector and the required affinity as one.
fn nodes(rules: &NodeRules) -> Option<NodeSelector> {
    let any = || (!rules.selector.0.is_empty()).then(|| NodeSelector { terms: vec![NodeTerm::default()] });
    let mut nodes = rules.affinity.clone().or_else(any)?;
    nodes.terms.iter_mut().for_each(|term| term.match_expressions.extend(rules.selector.0.iter().cloned()));
    Some(nodes)
}
