//! Whole upgrades of EKS and GKE clusters, whose API server really changes its version.

use std::fs;

use repot_testbed::{AwsAccount, Gke, Options, Testbed, Workload};
use serde_json::json;

use super::{UPGRADE, states};
use crate::stage::{LEASE, Stage};

const RUN: &str = "run -f up.yaml --yes";

fn database() -> Workload {
    Workload::stateful_set("store", 3).zonal_disk().one_per_host().start(0.3)
}

/// Writes the example as `up.yaml`, for the stand-in's cluster and with no soak.
fn adopt(stage: &Stage, example: &str, changes: &[(&str, &str)]) {
    let changes = changes.iter().chain(&[("to-1-34", "up"), ("soak: 1h", "soak: 0s")]);
    let text = changes.fold(example.to_owned(), |text, (old, new)| {
        assert!(text.contains(old), "the example has no `{old}`");
        text.replace(old, new)
    });
    fs::write(stage.testbed.folder().join("up.yaml"), text).unwrap();
}

#[tokio::test]
async fn eks_goes_up_two_minors_with_its_add_ons_and_a_database_through_a_failure_and_kills() {
    let testbed = Testbed::start_with(Options { minor: Some(32), ..Options::default() }).await;
    let aws = AwsAccount::on(&testbed);
    aws.set_version("1.32");
    aws.add_node_group("databases", &["a", "b", "c"], json!({"version": "1.32"}));
    ["coredns", "kube-proxy"].iter().for_each(|name| aws.add_addon(name, "v1.32.0-eksbuild.9"));
    let mut stage = Stage::on(testbed, [database()]).await;
    stage.environment = aws.environment();
    let testbed = &stage.testbed;
    let drafted = stage.repot("init --to 1.34", 0).await;
    let drafted =
        drafted.split("Read it").next().unwrap().replace("REGION", AwsAccount::REGION).replace("CLUSTER", "prod");
    fs::write(testbed.folder().join("first.yaml"), drafted).unwrap();
    let plan = stage.repot("plan -f first.yaml", 0).await;
    assert!(
        plan.contains("control-plane-33 -> kube-proxy-33 -> nodes-33 -> control-plane-34")
            && plan.contains("moves 3 pods"),
        "{plan}"
    );

    adopt(&stage, include_str!("../../../../../examples/upgrade-eks.yaml"), &[]);
    aws.set_insight("Deprecated APIs", "ERROR");
    assert!(stage.repot(RUN, 3).await.contains("Deprecated APIs: it was seen"));
    assert_eq!(aws.front.writes().iter().filter(|write| !write.ends_with("/insights")).count(), 0);
    aws.set_insight("Deprecated APIs", "PASSING");
    let run = stage.spawn(RUN);
    aws.serve_upgrade(testbed, false).await;
    assert!(run.exits(1).await.contains("has ended as Failed: No free IPs"));

    let run = stage.spawn(RUN);
    testbed.wait_for("the order", async || aws.ordered_version().is_some()).await;
    drop(run);
    testbed.delete(LEASE).await;
    let run = stage.spawn(RUN);
    run.wait_to_say("control-plane-33 is Running").await;
    aws.serve_upgrade(testbed, true).await;
    run.wait_to_say("nodes-33 is Running").await;
    stage.wait_stops("store", 2).await;
    drop(run);
    testbed.delete(LEASE).await;
    let run = stage.spawn("run --name up --yes");
    aws.serve_upgrade(testbed, true).await;
    run.exits(0).await;

    let groups = Vec::from_iter(aws.node_groups().into_keys());
    assert!(groups.len() == 1 && groups[0].starts_with("databases-v1-34-"), "{groups:?}");
    assert_eq!(
        (testbed.get("/version").await["minor"].as_str(), aws.addon_version("coredns").as_str()),
        (Some("34"), "v1.34.0-eksbuild.9")
    );
    stage.assert_arrived("store", &format!("eks-{}", groups[0]), 2);
    assert_eq!((aws.killed_pods(), testbed.get(UPGRADE).await["status"]["phase"].as_str()), (vec![], Some("Done")));
    assert_eq!(testbed.get("/api/v1/namespaces/default/configmaps/cluster-version").await["data"]["version"], "1.34");
}

#[tokio::test]
async fn gke_is_kept_from_its_own_upgrades_until_the_run_ends() {
    let testbed = Testbed::start_with(Options { minor: Some(33), ..Options::default() }).await;
    let gke = Gke::on(&testbed).await;
    let theirs = json!({"holidays": {"endTime": "2020-01-01T00:00:00Z"}});
    gke.patch_cluster(json!({"currentMasterVersion": Gke::OLD_VERSION, "maintenancePolicy": {"window": {"maintenanceExclusions": theirs}}}));
    gke.add_pool("databases", json!({}));
    let mut stage = Stage::on(testbed, [database()]).await;
    stage.environment = gke.environment();
    adopt(
        &stage,
        include_str!("../../../../../examples/upgrade-gke.yaml"),
        &[("us-central1", Gke::LOCATION), ("\"1.34\"", "1.34.3-gke.200")],
    );
    let (run, exclusions) =
        (stage.spawn(RUN), || gke.cluster()["maintenancePolicy"]["window"]["maintenanceExclusions"].clone());
    stage.testbed.wait_for("the control plane", async || gke.cluster()["currentMasterVersion"] == Gke::VERSION).await;
    assert_eq!(states(&stage).await, "Running Pending Pending");
    stage.testbed.upgrade_api_server(34).await;
    run.wait_to_say("repot approve up").await;
    assert_eq!(exclusions()["repot-up"]["maintenanceExclusionOptions"]["scope"], "NO_MINOR_OR_NODE_UPGRADES");
    stage.repot("approve up", 0).await;
    run.exits(0).await;
    let pools = Vec::from_iter(gke.pools().into_keys());
    assert!(pools.len() == 1 && pools[0].starts_with("databases-v1-34-"), "{pools:?}");
    assert_eq!((exclusions(), gke.killed_pods(), stage.stops("store")), (theirs, vec![], 3));
}
