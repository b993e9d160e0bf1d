//! `plan --snapshot` at Kubernetes' size limit, beside the time that Python takes just to parse the file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use repot_testbed::{Workload, pdb_max_unavailable};
use serde_json::{Value, json};

use crate::tools::{REPOT, Running, command, median};

const PODS_ON_A_NODE: usize = 60;
const ZONE: &str = "topology.kubernetes.io/zone";

pub fn measure() {
    let folder = tempfile::tempdir().unwrap();
    let [small, large] = [15_000, 150_000].map(|pods| {
        let path = folder.path().join("cluster.json");
        write(&path, pods);
        let thrice = |program, arguments: &[&str]| {
            let costs = [(); 3].map(|()| Running::start(command(program, "").args(arguments).arg(&path)).finish());
            (median(costs.iter().map(|cost| cost.seconds).collect()), costs[0].peak_megabytes)
        };
        let (seconds, megabytes) =
            thrice(REPOT, &["plan", "--from", "pool=blue", "--to", "pool=green", "-o", "json", "--snapshot"]);
        let (python, _) = thrice("python3", &["-c", "import json, sys; json.load(open(sys.argv[1]))"]);
        let size = path.metadata().unwrap().len() / 1_000_000;
        println!(
            "  {pods} pods in {size} MB: {seconds:.2} s and {megabytes:.0} MB; {:.2} times json.load's {python:.2} s",
            seconds / python
        );
        seconds
    });
    println!("  ten times the pods take {:.1} times as long", large / small);
}

/// Half the pods are in stores of three on zonal disks, and half in Deployments of fifteen. Each has a budget.
fn write(path: &Path, pods: usize) {
    let (mut file, mut separator) =
        (BufWriter::new(File::create(path).unwrap()), r#"{"apiVersion": "v1", "kind": "List", "items": ["#);
    let mut put = |mut object: Value| {
        object["metadata"]["uid"] = json!(format!("{:032x}", fastrand::u128(..)));
        writeln!(file, "{}{object}", std::mem::replace(&mut separator, ",")).unwrap();
    };
    let nodes = pods / PODS_ON_A_NODE;
    for (pool, number) in ["blue", "green"].into_iter().flat_map(|pool| (0..nodes).map(move |number| (pool, number))) {
        let name = format!("{pool}-{number}");
        let labels = json!({"pool": pool, ZONE: zone(number), "kubernetes.io/hostname": name});
        let status = json!({"allocatable": {"cpu": "32", "memory": "128Gi", "pods": "110"}, "conditions": ready()});
        put(
            json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}, "status": status}),
        );
    }
    let mut first = 0;
    while first < pods {
        let size = if first % 30 < 15 { 3 } else { 15 };
        application(first, (first..first + size).map(|pod| pod % nodes).collect(), &mut put);
        first += size;
    }
    writeln!(file, "]}}").unwrap();
}

fn zone(node: usize) -> String {
    format!("zone-{}", node % 3)
}

fn ready() -> Value {
    let holds = |kind| json!({"type": kind, "status": "True", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    ["PodScheduled", "Initialized", "Ready"].map(holds).into()
}

fn application(number: usize, nodes: Vec<usize>, put: &mut impl FnMut(Value)) {
    let (name, namespace, is_store) = (format!("app-{number}"), format!("space-{}", number / 600), nodes.len() == 3);
    let metadata = |name: &str| json!({"name": name, "namespace": namespace});
    let owned_by = |kind| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "controller": true}]);
    let workload =
        if is_store { Workload::stateful_set(&name, 3).one_per_host() } else { Workload::deployment(&name, 15) };
    let env = Vec::from_iter(
        (0..8).map(|n| json!({"name": format!("VARIABLE_{n}"), "value": "what repot has to read past"})),
    );
    let mut controller = workload.namespace(&namespace).cpu("250m").container(json!({"env": env})).json();
    if !is_store {
        put(controller.clone());
        (controller["kind"], controller["metadata"]["ownerReferences"]) = (json!("ReplicaSet"), owned_by("Deployment"));
    }
    let mut budget = pdb_max_unavailable(&name, nodes.len() / 3);
    budget["metadata"] = metadata(&name);
    for (ordinal, node) in nodes.into_iter().enumerate() {
        let (own, mut pod) = (format!("{name}-{ordinal}"), controller["spec"]["template"].clone());
        (pod["apiVersion"], pod["kind"], pod["spec"]["nodeName"]) =
            (json!("v1"), json!("Pod"), json!(format!("blue-{node}")));
        (pod["metadata"]["name"], pod["metadata"]["namespace"]) = (json!(own), json!(namespace));
        pod["metadata"]["ownerReferences"] = owned_by(if is_store { "StatefulSet" } else { "ReplicaSet" });
        pod["status"] = json!({"phase": "Running", "conditions": ready()});
        if is_store {
            pod["spec"]["volumes"] = json!([{"name": "data", "persistentVolumeClaim": {"claimName": own}}]);
            let claim = json!({"volumeName": own, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Ti"}}});
            put(
                json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata(&own), "spec": claim}),
            );
            let place = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone(node)]}]}]});
            let volume = json!({"claimRef": metadata(&own), "csi": {"driver": "disk.example"}, "nodeAffinity": {"required": place}});
            put(json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": own}, "spec": volume}));
        }
        put(pod);
    }
    [controller, budget].into_iter().for_each(put);
}
