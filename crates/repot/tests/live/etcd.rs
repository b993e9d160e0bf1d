//! Real etcd members as a StatefulSet's pods, moved under a writer.

use repot_testbed::{EtcdCluster, Testbed};
use serde_json::json;

use crate::stage::Stage;

async fn stage() -> (Stage, EtcdCluster) {
    let testbed = Testbed::start().await;
    testbed.add_pool("blue", &["a", "b", "c"]).await;
    let etcd = EtcdCluster::deploy(&testbed, "etcd", 3).await;
    testbed.add_pool("green", &["a", "b", "c"]).await;
    (Stage::on(testbed, []).await, etcd)
}

async fn assert_unharmed(stage: &Stage, etcd: &EtcdCluster, writer: repot_testbed::Writer) {
    let report = writer.finish().await;
    assert!(report.acknowledged > 10 && report.missing.is_empty(), "{report:?}");
    assert_eq!((etcd.least_running(), etcd.lost_quorum(), stage.stops("etcd")), (2, false, 3));
    let pods = stage.testbed.list("/api/v1/namespaces/default/pods").await;
    assert!(pods.len() == 3 && pods.iter().all(|pod| pod["spec"]["nodeName"].as_str().unwrap().starts_with("green")));
}

#[tokio::test]
async fn with_no_rule_and_no_budget_quorum_holds_and_every_acknowledged_write_reads_back() {
    let (stage, etcd) = stage().await;
    let writer = etcd.writer().await;
    stage.repot("run --from pool=blue --to pool=green --yes", 0).await;
    assert_unharmed(&stage, &etcd, writer).await;
}

#[tokio::test]
async fn with_a_rule_the_leader_goes_last_also_when_repot_is_killed_midway() {
    let (stage, etcd) = stage().await;
    let spec = json!({"workloads": [{
        "name": "etcd", "namespace": "default", "selector": "app=etcd",
        "leader": {"selector": "role=leader"}, "health": {"http": {"port": 2379, "path": "/health"}},
    }]});
    let writer = etcd.writer().await;
    let first = stage.run(spec.clone());
    stage.wait_stops("etcd", 1).await;
    drop(first);
    stage.run(spec).exits(0).await;
    assert_unharmed(&stage, &etcd, writer).await;
    assert_eq!(etcd.leader_changes(), 1);
}
