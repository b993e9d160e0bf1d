use std::time::Duration;

use repot_testbed::{EtcdCluster, Testbed};
use serde_json::json;

const PODS: &str = "/api/v1/namespaces/default/pods";

#[tokio::test]
async fn one_member_may_leave_but_two_lose_quorum() {
    let testbed = Testbed::start().await;
    testbed.add_pool("blue", &["a", "b", "c"]).await;
    let etcd = EtcdCluster::deploy(&testbed, "etcd", 3).await;
    assert_eq!(testbed.get(&format!("{PODS}/etcd-0:2379/proxy/health")).await["health"], "true");
    testbed.settle();

    let writer = etcd.writer().await;
    let former = etcd.leader();
    assert_eq!(testbed.evict(&former).await.code, 201);
    testbed.wait_serving("etcd", 3).await;
    testbed
        .wait_for("the label to be on the new leader alone", async || {
            let labelled = testbed.list(&format!("{PODS}?labelSelector=role%3Dleader")).await;
            etcd.leader_changes() > 0 && labelled.len() == 1 && labelled[0]["metadata"]["name"] == etcd.leader()
        })
        .await;
    let report = writer.finish().await;
    assert_eq!((etcd.least_running(), etcd.lost_quorum()), (2, false));
    assert!(report.acknowledged > 1 && report.missing.is_empty(), "{report:?}");

    let writer = etcd.writer().await;
    let (first, second) = tokio::join!(testbed.evict("etcd-0"), testbed.evict("etcd-1"));
    assert_eq!((first.code, second.code), (201, 201));
    testbed.wait_serving("etcd", 3).await;
    let report = writer.finish().await;
    assert_eq!((etcd.least_running(), etcd.lost_quorum()), (1, true));
    assert!(report.failed_attempts > 0 && report.longest_gap > Duration::from_millis(500), "{report:?}");
    assert_eq!(report.missing, [0; 0]);

    // A range from the zero byte to the zero byte is every key.
    let writer = etcd.writer().await;
    etcd.call("/v3/kv/deleterange", json!({"key": "AA==", "range_end": "AA=="})).await;
    assert!(!writer.finish().await.missing.is_empty(), "lost writes went unnoticed");
}
