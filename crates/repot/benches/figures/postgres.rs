//! What a client of PostgreSQL sees of a move, by repot and by a drain.

use repot_testbed::{Postgres, Testbed, pdb_max_unavailable};
use serde_json::json;

use crate::tools;

pub async fn measure() {
    for (label, drains, has_budget) in
        [("repot", None, false), ("a drain", Some(1), false), ("a drain with a budget", Some(1), true)]
    {
        let testbed = Testbed::start().await;
        testbed.add_pool("blue", &["a", "b", "c"]).await;
        let postgres = Postgres::deploy(&testbed).await;
        testbed.add_pool("green", &["a", "b", "c"]).await;
        if has_budget {
            testbed.apply(pdb_max_unavailable("postgres", 1)).await;
        }
        let (writer, _) = (postgres.writer().await, testbed.settle());
        match drains {
            Some(at_once) => tools::drain(&testbed, at_once).await,
            None => tools::run(&testbed, &tools::blue_to_green(json!({"workloads": [Postgres::rule()]}))),
        };
        testbed.wait_serving("postgres", 3).await;
        let report = writer.finish().await;
        println!(
            "  {label}: {} client errors, longest gap {:.1?}, {} of {} writes lost, {} switchovers, fewest standbys {}",
            report.failed_attempts,
            report.longest_gap,
            report.missing.len(),
            report.acknowledged,
            postgres.switchovers(),
            postgres.least_standbys(),
        );
    }
}
