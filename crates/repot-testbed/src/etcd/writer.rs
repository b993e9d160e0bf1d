//! A client that keeps writing, and afterwards checks what it was promised.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use tokio::sync::watch;

use super::Cluster;
use crate::background::Owned;
use crate::network::http;
use crate::testbed::{PATIENCE, must};

/// Writes a new key every 20 ms or so, and turns to the next member when one fails.
pub struct Writer {
    cluster: Arc<Cluster>,
    prefix: String,
    log: watch::Receiver<Log>,
    task: Owned<()>,
}

#[derive(Clone, Debug)]
pub struct WriteReport {
    pub acknowledged: usize,
    /// Some are normal: the member in use may be the one that moves.
    pub failed_attempts: usize,
    /// The longest time without an acknowledgement, the time after the last one included.
    pub longest_gap: Duration,
    /// Keys that were acknowledged, but do not read back with their value.
    pub missing: Vec<String>,
}

#[derive(Clone, Default)]
struct Log {
    acknowledged: Vec<(String, Instant)>,
    failed_attempts: usize,
}

impl Writer {
    pub(super) async fn start(cluster: Arc<Cluster>) -> Self {
        let prefix = format!("writer-{:016x}", fastrand::u64(..));
        let (sender, mut log) = watch::channel(Log::default());
        let task = Owned(cluster.tasks.handle.spawn(write(cluster.clone(), prefix.clone(), sender)));
        let first = async { log.wait_for(|log| !log.acknowledged.is_empty()).await.is_ok() };
        assert!(tokio::time::timeout(PATIENCE, first).await == Ok(true), "etcd took no write within {PATIENCE:?}");
        Self { cluster, prefix, log, task }
    }

    /// The number of writes acknowledged so far.
    pub fn acknowledged(&self) -> usize {
        self.log.borrow().acknowledged.len()
    }

    /// Stops, and reads every acknowledged key back. That needs a quorum, which it waits for.
    pub async fn finish(self) -> WriteReport {
        drop(self.task);
        let log = self.log.borrow().clone();
        let moments: Vec<Instant> = log.acknowledged.iter().map(|(_, at)| *at).chain([Instant::now()]).collect();
        // '0' follows '/', so the range is everything under the prefix.
        let [key, end] = ['/', '0'].map(|last| BASE64_STANDARD.encode(format!("{}{last}", self.prefix)));
        let found =
            must("reading back", self.cluster.call("/v3/kv/range", &json!({"key": key, "range_end": end})).await);
        let intact = found["kvs"].as_array().into_iter().flatten().filter(|pair| pair["key"] == pair["value"]);
        let intact: HashSet<&str> = intact.filter_map(|pair| pair["key"].as_str()).collect();
        let keys = log.acknowledged.iter().map(|(key, _)| key);
        WriteReport {
            acknowledged: log.acknowledged.len(),
            failed_attempts: log.failed_attempts,
            longest_gap: moments.windows(2).map(|pair| pair[1] - pair[0]).max().unwrap_or_default(),
            missing: keys.filter(|key| !intact.contains(&*BASE64_STANDARD.encode(key))).cloned().collect(),
        }
    }
}

async fn write(cluster: Arc<Cluster>, prefix: String, log: watch::Sender<Log>) {
    let mut member = 0;
    // A failed write may still have been applied, so no key is tried twice.
    for number in 0u64.. {
        let key = format!("{prefix}/{number}");
        let encoded = BASE64_STANDARD.encode(&key);
        let put = json!({"key": encoded, "value": encoded});
        if http::call(cluster.members[member].client, "/v3/kv/put", Some(&put), Duration::from_secs(1)).await.is_ok() {
            log.send_modify(|log| log.acknowledged.push((key, Instant::now())));
        } else {
            log.send_modify(|log| log.failed_attempts += 1);
            member = (member + 1) % cluster.members.len();
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}
