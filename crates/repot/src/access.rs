//! Who the user is, and whether they may do all that a run does. Asking changes nothing.

use futures::future::try_join_all;
use repot_api::migration::NodeMigrationSpec;
use serde_json::{Value, json};

use crate::api::{Api, CallError, Verb, parse};
use crate::cluster::ClusterError;
use crate::lease;

/// Verbs, API group and resource. Listing and watching show by themselves, before anything is changed.
const NEEDS: [(&[&str], &str, &str); 7] = [
    (&["get", "patch"], "", "nodes"),
    (&["get", "patch"], "", "pods"),
    (&["create"], "", "pods/eviction"),
    (&["get", "list", "watch", "create", "update", "patch"], "repot.dev", "nodemigrations"),
    (&["patch"], "repot.dev", "nodemigrations/status"),
    (&["list", "create", "update"], "repot.dev", "journalpages"),
    (&["get", "create", "update", "delete"], "coordination.k8s.io", "leases"),
];

/// `None` on a cluster too old to say, or one that will not.
pub async fn user_name(api: &Api) -> Option<String> {
    let review = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"});
    let answer = api.write(Verb::Create, "/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).await.ok()?;
    parse::<Value>(&answer).ok()?["status"]["userInfo"]["username"].as_str().map(Into::into)
}

/// What a run of `spec` does and the user may not, each like `get, patch nodes`.
pub async fn lacking(api: &Api, spec: &NodeMigrationSpec) -> Result<Vec<String>, ClusterError> {
    let placeholders = spec.placeholders.as_ref().map(|_| (&["create"][..], "", "pods"));
    let needs = NEEDS.into_iter().chain(placeholders);
    let lacks = try_join_all(needs.map(|(verbs, group, resource)| lacking_on(api, verbs, group, resource))).await;
    Ok(lacks.map_err(|error| api.explain("review permissions", error))?.into_iter().flatten().collect())
}

async fn lacking_on(api: &Api, verbs: &[&str], group: &str, resource: &str) -> Result<Option<String>, CallError> {
    let is_lease = resource == "leases";
    let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
    let mut denied = Vec::new();
    for &verb in verbs {
        let attributes = json!({
            "verb": verb,
            "group": group,
            "resource": plural,
            "subresource": subresource,
            "namespace": is_lease.then_some(lease::NAMESPACE),
            // A role may be limited to the one Lease, except for creating it.
            "name": (is_lease && verb != "create").then_some(lease::NAME),
        });
        denied.extend((!is_allowed(api, attributes).await?).then_some(verb));
    }
    let place = if is_lease { format!(" in {}", lease::NAMESPACE) } else { String::new() };
    Ok((!denied.is_empty()).then(|| format!("{} {resource}{place}", denied.join(", "))))
}

async fn is_allowed(api: &Api, attributes: Value) -> Result<bool, CallError> {
    let review = json!({
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": attributes},
    });
    let answer = api.write(Verb::Create, "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", &review).await?;
    Ok(parse::<Value>(&answer)?["status"]["allowed"] == true)
}
