//! Whether an object has become what its spec asks for, by the conventions of kstatus.

use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Health {
    Current,
    InProgress(String),
    /// Its controller has given up.
    Failed(String),
}

fn find<'a>(object: &'a Value, kind: &str) -> Option<&'a Value> {
    object["status"]["conditions"].as_array()?.iter().find(|condition| condition["type"] == kind)
}

fn words(condition: &Value) -> String {
    let text = |field: &str| condition[field].as_str().filter(|text| !text.is_empty());
    let state = format!("{}={}", text("type").unwrap_or_default(), text("status").unwrap_or("Unknown"));
    text("message").or(text("reason")).map_or(state.clone(), |why| format!("{state}: {why}"))
}

fn when(object: &Value, kind: &str, status: &str) -> Option<String> {
    find(object, kind).filter(|condition| condition["status"] == status).map(words)
}

fn is_behind(object: &Value, observed: &Value) -> bool {
    observed.as_i64().zip(object["metadata"]["generation"].as_i64()).is_some_and(|(seen, current)| seen < current)
}

const UNSEEN: &str = "its controller has not seen its latest spec";

/// `wanted` reads like `Ready` or `Degraded=False`. A condition from before the last change of the spec does not count.
pub fn condition(object: &Value, wanted: &str) -> Health {
    let (kind, status) = wanted.split_once('=').unwrap_or((wanted, "True"));
    let Some(found) = find(object, kind) else { return Health::InProgress(format!("it has no condition {kind}")) };
    let observed = found.get("observedGeneration").unwrap_or(&object["status"]["observedGeneration"]);
    match found["status"].as_str() {
        _ if is_behind(object, observed) => Health::InProgress(UNSEEN.into()),
        Some(found) if found.eq_ignore_ascii_case(status) => Health::Current,
        _ => Health::InProgress(words(found)),
    }
}

pub fn of(object: &Value) -> Health {
    let (spec, status) = (&object["spec"], &object["status"]);
    let (group, kind) = super::objects::group_and_kind(object);
    let must_report = group == "apps" && kind != "ControllerRevision";
    let observed = &status["observedGeneration"];
    if object["metadata"]["deletionTimestamp"].is_string() {
        return Health::InProgress("it is being deleted".into());
    }
    if is_behind(object, observed) || (must_report && observed.is_null()) {
        return Health::InProgress(UNSEEN.into());
    }
    let (count, replicas) = (|field: &str| status[field].as_i64().unwrap_or(0), spec["replicas"].as_i64().unwrap_or(1));
    let lack = |field: &str, wanted: i64, state: &str| {
        (count(field) < wanted).then(|| format!("{} of {wanted} pods are {state}", count(field)))
    };
    let surplus = || (count("replicas") > replicas).then(|| "old pods are still running".to_owned());
    let rolls = spec["updateStrategy"]["type"] != "OnDelete";
    let unless = |holds: bool, why: &str| (!holds).then(|| why.to_owned());
    let (failure, progress) = match (group, kind) {
        ("apps", "Deployment") => (
            find(object, "Progressing").filter(|it| it["reason"] == "ProgressDeadlineExceeded").map(words),
            when(object, "ReplicaFailure", "True")
                .or_else(|| lack("updatedReplicas", replicas, "updated"))
                .or_else(|| lack("availableReplicas", replicas, "available"))
                .or_else(surplus),
        ),
        ("apps", "StatefulSet") => {
            let kept = spec["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
            let updated = lack("updatedReplicas", replicas.saturating_sub(kept), "updated").filter(|_| rolls);
            (None, updated.or_else(|| lack("readyReplicas", replicas, "ready")).or_else(surplus))
        }
        ("apps", "DaemonSet") => {
            let wanted = count("desiredNumberScheduled");
            let updated = lack("updatedNumberScheduled", wanted, "updated").filter(|_| rolls);
            (None, updated.or_else(|| lack("numberAvailable", wanted, "available")))
        }
        ("apps", "ReplicaSet") => (None, lack("availableReplicas", replicas, "available").or_else(surplus)),
        ("batch", "Job") => {
            (when(object, "Failed", "True"), unless(when(object, "Complete", "True").is_some(), "it has not completed"))
        }
        ("", "Pod") => {
            let is_well = status["phase"] == "Succeeded" || when(object, "Ready", "True").is_some();
            (unless(status["phase"] != "Failed", "it has failed"), unless(is_well, "it is not Ready"))
        }
        ("", "PersistentVolumeClaim") => (None, unless(status["phase"] == "Bound", "it is not Bound")),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => (
            when(object, "NamesAccepted", "False"),
            unless(when(object, "Established", "True").is_some(), "it is not Established"),
        ),
        ("apiregistration.k8s.io", "APIService") => return condition(object, "Available"),
        _ => {
            let ready = find(object, "Ready").map(|_| condition(object, "Ready"));
            let unready = ready.and_then(|it| if let Health::InProgress(why) = it { Some(why) } else { None });
            (when(object, "Stalled", "True"), when(object, "Reconciling", "True").or(unready))
        }
    };
    failure.map(Health::Failed).or(progress.map(Health::InProgress)).unwrap_or(Health::Current)
}
