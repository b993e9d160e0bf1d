use repot_api::tidb::Component::{Pd, Tidb, Tikv};
use repot_sim::tidb::{Flavour, Harm, Sample};
use repot_testbed::{Testbed, TidbOperators};
use serde_json::json;

const V1: &str = "/apis/pingcap.com/v1alpha1/namespaces/prod/tidbclusters/one";
const V2: &str = "/apis/core.pingcap.com/v1alpha1/namespaces/prod";

#[tokio::test]
async fn both_operators_follow_counts_and_suspension_and_a_plain_drain_does_harm() {
    let testbed = Testbed::start().await;
    testbed.add_pool("blue", &["a", "b", "c", "d"]).await;
    let operators = TidbOperators::install(&testbed).await;
    operators.deploy(&testbed, &[Sample::basic(Flavour::V1, "one"), Sample::basic(Flavour::V2, "two")]).await;
    let stores = async || testbed.get("/api/v1/namespaces/prod/pods/one-pd-0:2379/proxy/pd/api/v1/stores").await;
    assert_eq!(stores().await["count"], 3);

    testbed.patch(V1, json!({"spec": {"tikv": {"replicas": 4}, "tidb": {"replicas": 1}}})).await;
    testbed.patch(&format!("{V2}/tikvgroups/two"), json!({"spec": {"replicas": 4}})).await;
    testbed.patch(&format!("{V2}/tidbgroups/two"), json!({"spec": {"replicas": 1}})).await;
    for (app, count) in [("one-tikv", 4), ("two-tikv", 4), ("one-tidb", 1), ("two-tidb", 1)] {
        testbed.wait_serving(app, count).await;
    }
    let shows = async || testbed.get(V1).await["status"]["tikv"]["stores"].as_object().is_some_and(|it| it.len() == 4);
    testbed.wait_for("the status to show the new store", shows).await;
    assert_eq!(stores().await["count"], 4);
    assert_eq!(operators.database("one", |database| database.record.harms.clone()), []);

    tokio::join!(testbed.evict("prod/one-tikv-0"), testbed.evict("prod/one-tikv-1"));
    let is_loss = |harm: &Harm| matches!(harm, Harm::RegionBelowMajority(_));
    let has_lost = async || operators.database("one", |database| database.record.harms.iter().any(is_loss));
    testbed.wait_for("a region to lose its majority", has_lost).await;

    for (suspended, counts) in [(true, [0; 3]), (false, [3, 4, 1])] {
        testbed.patch(V1, json!({"spec": {"suspendAction": {"suspendStatefulSet": suspended}}})).await;
        testbed
            .patch(&format!("{V2}/clusters/two"), json!({"spec": {"suspendAction": {"suspendCompute": suspended}}}))
            .await;
        for (component, count) in [Pd, Tikv, Tidb].into_iter().zip(counts) {
            testbed.wait_serving(&format!("one-{component}"), count).await;
            testbed.wait_serving(&format!("two-{component}"), count).await;
        }
        let phase = if suspended { "Suspend" } else { "Normal" };
        testbed.wait_for(phase, async || testbed.get(V1).await["status"]["pd"]["phase"] == phase).await;
    }
}
