//! Carrying out Upgrades. When a step runs is `repot_core::graph`'s to say.

pub mod action;
mod driver;
pub mod preview;
pub mod site;
pub mod sources;
pub mod store;
mod template;

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::StreamExt;
use kube::runtime::watcher::Event;
use repot_api::Name;
use tokio::sync::watch;
use tokio::task::{AbortHandle, JoinSet};

use crate::api::Api;
use crate::lease::Tenure;
use crate::telemetry::{Glance, Telemetry};
use driver::Post;
use site::Site;

/// Drives Upgrades until it is dropped.
pub struct Upgrades {
    trouble: watch::Receiver<Option<String>>,
    glances: watch::Receiver<BTreeMap<Name, Glance>>,
    _task: JoinSet<()>,
}

struct Driven {
    uid: Name,
    generation: watch::Sender<i64>,
    task: AbortHandle,
}

impl Upgrades {
    /// `only` names the one to drive, and `None` means all. `holder` is this process's name on the Lease.
    pub fn start(api: Api, tenure: Tenure, holder: Name, only: Option<Name>) -> Self {
        Self::start_telling(Telemetry::default(), api, tenure, holder, only)
    }

    pub fn start_telling(telemetry: Telemetry, api: Api, tenure: Tenure, holder: Name, only: Option<Name>) -> Self {
        let ((report, trouble), (publish, glances), mut task) =
            (watch::channel(None), watch::channel(BTreeMap::new()), JoinSet::new());
        let home = Arc::new(Site::new(api, Some((tenure, holder))));
        task.spawn(supervise(Post { home, telemetry, is_operator: only.is_none(), trouble: report }, only, publish));
        Self { trouble, glances, _task: task }
    }

    pub fn glances(&self) -> Vec<Glance> {
        self.glances.borrow().values().cloned().collect()
    }

    /// Why a status cannot be stored.
    pub fn trouble(&self) -> Option<String> {
        self.trouble.borrow().clone()
    }
}

async fn supervise(post: Post, only: Option<Name>, glances: watch::Sender<BTreeMap<Name, Glance>>) {
    let mut events = std::pin::pin!(store::follow(&post.home.api, only.as_ref()));
    let (mut driven, mut tasks) = (BTreeMap::<Name, Driven>::new(), JoinSet::new());
    while let Some(event) = events.next().await {
        while let Some(result) = tasks.try_join_next() {
            if let Some(panic) = result.err().and_then(|error| error.try_into_panic().ok()) {
                std::panic::resume_unwind(panic);
            }
        }
        let (stored, is_gone) = match event {
            Ok(Event::Apply(stored) | Event::InitApply(stored)) => (stored, false),
            Ok(Event::Delete(stored)) => (stored, true),
            Ok(Event::Init) => {
                glances.send_modify(BTreeMap::clear);
                continue;
            }
            _ => continue,
        };
        glances.send_modify(|all| {
            drop(if is_gone { all.remove(&stored.name) } else { all.insert(stored.name.clone(), stored.glance()) })
        });
        if driven.get(&stored.name).is_some_and(|it| is_gone || it.uid != stored.uid) {
            driven.remove(&stored.name).inspect(|it| it.task.abort());
        }
        if let Some(known) = driven.get(&stored.name) {
            known.generation.send_if_modified(|it| std::mem::replace(it, stored.generation) != stored.generation);
        } else if !is_gone && !stored.is_over() {
            let (generation, changes) = watch::channel(stored.generation);
            let (name, uid) = (stored.name.clone(), stored.uid.clone());
            let task = tasks.spawn(driver::drive(post.clone(), stored, changes));
            driven.insert(name, Driven { uid, generation, task });
        }
    }
}
