//! `repot plan` on snapshots of TiDB, in the shapes that the operators' guides lead to.

use serde_json::{Value, json};

use crate::program::Home;
use crate::samples::{list, pool, stateful_set};

const BLUE: [&str; 3] = ["blue-a", "blue-b", "blue-c"];

/// A TidbCluster with its StatefulSets. Each pod keeps away from the others of its set.
fn installation(name: &str, mut spec: Value, parts: &[(&str, usize)]) -> Vec<Value> {
    let mut objects = Vec::new();
    for &(component, replicas) in parts {
        let set = format!("{name}-{component}");
        let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": set}}});
        let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        objects.extend(stateful_set(&set, &BLUE[..replicas], json!({"affinity": apart})));
        spec[component] = json!({"replicas": replicas, "maxFailoverCount": 0, "config": {}});
    }
    let metadata = json!({"name": name, "namespace": "prod", "annotations": null});
    let own = json!({"apiVersion": "pingcap.com/v1alpha1", "kind": "TidbCluster", "metadata": metadata, "spec": spec});
    [vec![own], objects].concat()
}

fn basic(tidbs: usize) -> Vec<Value> {
    installation("db", json!({}), &[("pd", 3), ("tikv", 3), ("tidb", tidbs)])
}

fn joining(parts: &[(&str, usize)]) -> Vec<Value> {
    installation("db-more", json!({"cluster": {"name": "db"}}), parts)
}

fn plan(objects: Vec<Value>, tidb: Value, code: i32) -> Value {
    let (home, zones) = (Home::new(), ["a", "b", "c"]);
    let pools = json!([{"from": {"selector": "pool=blue"}, "to": {"selector": "pool=green"}}]);
    let run = json!({"apiVersion": "repot.dev/v1alpha1", "kind": "NodeMigration", "metadata": {"name": "move"},
        "spec": {"pools": pools, "tidb": tidb}});
    home.write("run.json", run.to_string());
    home.write("cluster.json", list(&[pool("blue", &zones), pool("green", &zones), objects].concat()).to_string());
    home.repot("plan -f run.json --snapshot cluster.json -o json").expect(code).json()
}

fn moved(plan: &Value) -> Vec<&str> {
    plan["moves"].as_array().unwrap().iter().map(|planned| planned["pod"].as_str().unwrap()).collect()
}

#[test]
fn each_object_of_a_heterogeneous_cluster_has_its_extra_tidb_in_turn() {
    let plan = plan([basic(2), joining(&[("tikv", 1), ("tidb", 1)])].concat(), json!({}), 0);
    assert_eq!(moved(&plan)[7..], ["db-tidb-0", "db-tidb-1", "db-more-tidb-0"]);
    assert!(plan["notChecked"].to_string().contains("PD was not asked"), "{plan:#}");
}

#[test]
fn a_slot_that_an_advanced_stateful_set_leaves_out_is_not_a_store_that_is_down() {
    let mut objects = basic(2);
    objects[0]["metadata"]["annotations"] = json!({"tikv.tidb.pingcap.com/delete-slots": "[1]"});
    for object in &mut objects[1..] {
        match object["kind"].as_str() {
            Some("Pod") => object["metadata"]["ownerReferences"][0]["apiVersion"] = "apps.pingcap.com/v1".into(),
            _ => object["apiVersion"] = "apps.pingcap.com/v1".into(),
        }
        if object["metadata"]["name"] == "db-tikv-1" {
            object["metadata"]["name"] = "db-tikv-3".into();
        }
    }
    let plan = plan(objects, json!({}), 0);
    assert_eq!((moved(&plan).len(), &plan["warnings"]), (8, &json!([])), "{plan:#}");
}

#[test]
fn a_new_pool_that_lacks_room_only_for_the_extra_tidb_is_told_so() {
    let blockers = plan(basic(3), json!({}), 3)["blockers"].to_string();
    assert!(blockers.contains("NowhereToLand") && blockers.contains("tidb.extraReplica"), "{blockers}");
    assert_eq!(moved(&plan(basic(3), json!({"extraReplica": false}), 0)).len(), 9);
}

#[test]
fn where_pd_runs_elsewhere_the_stores_are_blocked_and_the_rest_can_move() {
    let objects = || joining(&[("tikv", 3), ("tidb", 2)]);
    let blockers = plan(objects(), json!({}), 3)["blockers"].to_string();
    assert!(blockers.contains("its PD does not run in this Kubernetes cluster"), "{blockers}");
    assert_eq!(moved(&plan(objects(), json!({"components": ["tidb"]}), 0)), ["db-more-tidb-0", "db-more-tidb-1"]);
}
