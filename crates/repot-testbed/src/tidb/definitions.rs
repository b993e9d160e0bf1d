//! The operators' CustomResourceDefinitions: small ones that take any field, or the upstream ones from a folder.

use std::path::Path;

use anyhow::{Result, ensure};
use repot_core::model::Kind;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::Testbed;
use crate::testbed::must;

/// Names a folder that has the upstream definitions in `crds/tidb-v1` and `crds/tidb-v2`.
const UPSTREAM: &str = "REPOT_TIDB_UPSTREAM";

pub(super) fn kinds() -> impl Iterator<Item = Kind> {
    Kind::ALL.iter().copied().filter(|kind| kind.is_tidb())
}

pub(super) async fn install(testbed: &Testbed) {
    if let Some(folder) = std::env::var_os(UPSTREAM) {
        must(&format!("installing the definitions in {UPSTREAM}"), install_from(testbed, Path::new(&folder)).await);
    } else {
        for kind in kinds() {
            testbed.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition(kind)).await;
        }
    }
    for kind in kinds() {
        let group = format!("/apis/{}", kind.api_version());
        let lists =
            |served: Value| served["resources"].as_array().into_iter().flatten().any(|it| it["name"] == kind.plural());
        testbed.wait_for(kind.plural(), async || testbed.try_get(&group).await.is_some_and(lists)).await;
    }
}

async fn install_from(testbed: &Testbed, folder: &Path) -> Result<()> {
    let mut kubectl = Command::new(testbed.kubectl());
    kubectl.env_clear().env("HOME", testbed.folder()).env("KUBECONFIG", &testbed.control_plane.admin_kubeconfig);
    kubectl.arg("create").kill_on_drop(true);
    for version in ["tidb-v1", "tidb-v2"] {
        kubectl.arg("-f").arg(folder.join("crds").join(version));
    }
    let output = kubectl.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

fn definition(kind: Kind) -> Value {
    // Operator v1 has no status subresource, so each of its status writes raises the generation.
    let subresources = if kind.group() == "pingcap.com" { json!({}) } else { json!({"status": {}}) };
    json!({
        "metadata": {"name": format!("{}.{}", kind.plural(), kind.group())},
        "spec": {
            "group": kind.group(),
            "scope": "Namespaced",
            "names": {"kind": kind.name(), "plural": kind.plural()},
            "versions": [{
                "name": "v1alpha1", "served": true, "storage": true, "subresources": subresources,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
            }],
        },
    })
}
