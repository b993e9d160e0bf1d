//! A real PostgreSQL primary with two streaming standbys, moved under a writer.

use repot_testbed::{Postgres, Testbed};
use serde_json::json;

use crate::stage::Stage;

#[tokio::test]
async fn no_acknowledged_write_is_lost_a_synchronous_standby_is_always_there_and_the_primary_changes_once() {
    let testbed = Testbed::start().await;
    testbed.add_pool("blue", &["a", "b", "c"]).await;
    let postgres = Postgres::deploy(&testbed).await;
    testbed.add_pool("green", &["a", "b", "c"]).await;
    let (stage, writer) = (Stage::on(testbed, []).await, postgres.writer().await);
    stage.run(json!({"workloads": [Postgres::rule()]})).exits(0).await;
    let report = writer.finish().await;
    assert!(report.acknowledged > 10 && report.missing.is_empty(), "{report:?}");
    assert_eq!((postgres.least_standbys(), postgres.switchovers(), stage.stops("postgres")), (1, 1, 3));
    assert!(stage.testbed.lives("postgres").iter().all(|life| life.stopped.is_some() == life.node.starts_with("blue")));
}
