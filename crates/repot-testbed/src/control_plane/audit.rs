//! What the tool under test asked of the API server, from the audit log.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

pub(super) const LOG: &str = "audit.log";

/// One request. Fields that do not apply to it are empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ToolCall {
    pub user: String,
    /// As in RBAC rules: `get`, `list`, `watch`, `create` and so on.
    pub verb: String,
    pub group: String,
    pub resource: String,
    pub subresource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u16,
    /// Whether it asked for a change, granted or not. Dry runs and access reviews ask for none.
    pub is_write: bool,
}

pub(super) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "rules": [{"level": "None", "users": [super::OWN_USER, "system:apiserver"]}, {"level": "Metadata"}],
    })
}

pub(super) fn read(folder: &Path) -> Result<Vec<ToolCall>> {
    let log = fs::read_to_string(folder.join(LOG))?;
    // A line may be half written, now or when the API server was killed.
    let events = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    // Watches and proxied calls are logged when they start and again when they end.
    let mut seen = HashSet::new();
    Ok(events.filter(|event| seen.insert(event["auditID"].to_string())).map(|event| parse(&event)).collect())
}

fn parse(event: &Value) -> ToolCall {
    let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
    let (verb, group, uri) = (text("/verb"), text("/objectRef/apiGroup"), text("/requestURI"));
    let is_write = ["create", "update", "patch", "delete", "deletecollection"].contains(&&*verb)
        && !["authorization.k8s.io", "authentication.k8s.io"].contains(&&*group)
        && !uri.contains("dryRun=All");
    ToolCall {
        user: text("/user/username"),
        resource: text("/objectRef/resource"),
        subresource: text("/objectRef/subresource"),
        namespace: text("/objectRef/namespace"),
        name: text("/objectRef/name"),
        code: event["responseStatus"]["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or_default(),
        verb,
        group,
        uri,
        is_write,
    }
}
