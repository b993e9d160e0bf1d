use std::time::Duration;

use repot_testbed::{NodeSpec, Testbed, Workload};
use serde_json::json;

#[tokio::test]
async fn pods_follow_their_zonal_disks_and_a_double_outage_is_measured() {
    let testbed = Testbed::start().await;
    testbed.add_pool("blue", &["a", "b", "c"]).await;
    testbed.apply(Workload::stateful_set("db", 3).zonal_disk().one_per_host().json()).await;
    testbed.wait_serving("db", 3).await;
    testbed.add_pool("green", &["a", "b", "c"]).await;
    for zone in ["a", "b", "c"] {
        testbed.patch(&format!("/api/v1/nodes/blue-{zone}"), json!({"spec": {"unschedulable": true}})).await;
    }
    let since = testbed.settle();
    assert_eq!(testbed.least_serving("db", since), 3);

    testbed.set_detach_delay(Duration::MAX);
    for pod in ["db-0", "db-1"] {
        assert_eq!(testbed.evict(pod).await.code, 201);
    }
    testbed
        .wait_for("two replacements, and two disks asked to detach", async || {
            let attachments = testbed.list("/apis/storage.k8s.io/v1/volumeattachments").await;
            let leaving = attachments.iter().filter(|found| found["metadata"]["deletionTimestamp"].is_string());
            leaving.count() == 2 && testbed.lives("db").len() == 5
        })
        .await;
    assert_eq!(testbed.get("/api/v1/namespaces/default/pods/db-0").await["status"]["phase"], "Pending");
    testbed.set_detach_delay(Duration::ZERO);
    testbed.wait_serving("db", 3).await;

    assert_eq!(testbed.least_serving("db", since), 1);
    let lives = testbed.lives("db");
    for new in &lives[3..] {
        let old = lives.iter().find(|old| old.name == new.name).unwrap();
        assert_eq!(new.node, old.node.replace("blue", "green"));
        assert!(testbed.get(&format!("/api/v1/nodes/{}", old.node)).await["status"]["volumesAttached"].is_null());
    }
}

#[tokio::test]
async fn attach_limits_and_local_disks_bind_the_scheduler() {
    let testbed = Testbed::start().await;
    testbed.add_node(NodeSpec::new("small", "blue", "a").attach_limit(1)).await;
    testbed.apply(Workload::stateful_set("cache", 1).local_disk().json()).await;
    testbed.apply(Workload::stateful_set("db", 2).zonal_disk().ordered().json()).await;
    testbed.wait_serving("cache", 1).await;
    testbed
        .wait_for("the second disk to be refused", async || {
            let pod = testbed.try_get("/api/v1/namespaces/default/pods/db-1").await.unwrap_or_default();
            pod["status"]["conditions"].to_string().contains("exceed max volume count")
        })
        .await;
    let volumes = testbed.list("/api/v1/persistentvolumes").await;
    let local = volumes.iter().find(|volume| volume["spec"]["storageClassName"] == "local").unwrap();
    let place = &local["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"][0]["matchExpressions"][0];
    assert_eq!(*place, json!({"key": "kubernetes.io/hostname", "operator": "In", "values": ["small"]}));
}
