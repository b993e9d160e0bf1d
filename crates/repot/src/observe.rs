//! Keeps a World in step with a cluster, by one list and watch for each kind.

mod feed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use repot_core::model::{Key, Kind, Version};
use repot_core::wire::DecodeError;
use repot_core::world::{Change, Delta, World};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;

use crate::api::Api;
use crate::cluster::{Catalogue, ClusterError};

/// A full queue holds the feeds back, so a long pass does not pile up a second copy of the cluster.
const QUEUE: usize = 4096;

#[derive(Debug)]
pub enum Sighting {
    Delta(Delta),
    Unreadable(Kind, Key, DecodeError),
    /// The control plane may have been upgraded while it was away.
    ServerVersion(Version),
    /// The kind is listed and watched.
    InStep(Kind),
    /// The user may not list the kind, which only a run that meets its operator's pods needs.
    Withheld(Kind),
    /// The kind is being listed again, or cannot be watched.
    Behind(Kind, Option<ClusterError>),
}

pub struct Observer {
    world: World,
    behind: BTreeSet<Kind>,
    failing: BTreeMap<Kind, ClusterError>,
    unreadable: BTreeMap<(Kind, Key), DecodeError>,
    sightings: mpsc::Receiver<Sighting>,
    reconnect: watch::Sender<()>,
    _feeds: JoinSet<()>,
}

impl Observer {
    /// Returns once every kind is in step. A fault at the start is an error, and any later one is waited out.
    pub async fn start(api: &Api) -> Result<Self, ClusterError> {
        let mut world = World::default();
        world.server_version = Version::parse(&api.cluster().server_version);
        let (sender, sightings) = mpsc::channel(QUEUE);
        let (reconnect, mut _feeds) = (watch::Sender::new(()), JoinSet::new());
        let catalogue = Arc::new(Catalogue::default());
        for &kind in Kind::ALL {
            let feed = feed::Feed::new(api.clone(), catalogue.clone(), kind, sender.clone(), reconnect.subscribe());
            _feeds.spawn(feed.run());
        }
        let (behind, (failing, unreadable)) = (Kind::ALL.iter().copied().collect(), Default::default());
        let mut observer = Self { world, behind, failing, unreadable, sightings, reconnect, _feeds };
        while observer.behind.iter().any(|kind| !observer.failing.contains_key(kind)) {
            let sighting = observer.next().await;
            observer.take(sighting);
        }
        let fault = std::mem::take(&mut observer.failing).into_values().reduce(ClusterError::and);
        fault.or_else(|| observer.blind_spot()).map_or(Ok(observer), Err)
    }

    pub fn world(&self) -> &World {
        &self.world
    }

    pub fn is_in_step(&self) -> bool {
        self.behind.is_empty()
    }

    /// Why the World is out of step, unless it is just catching up.
    pub fn fault(&self) -> Option<&ClusterError> {
        self.failing.values().next()
    }

    /// An object that the World lacks, or has an old version of, because it cannot be decoded.
    pub fn blind_spot(&self) -> Option<ClusterError> {
        let ((kind, key), error) = self.unreadable.first_key_value()?;
        Some(ClusterError::Unreadable { what: key.as_kind(*kind).to_string(), problem: error.to_string() })
    }

    /// Reopens every watch from where it was: after a partition a connection may be dead without saying so, and
    /// after an installation a kind may have appeared.
    pub fn reconnect(&self) {
        self.reconnect.send_replace(());
    }

    /// Cancel-safe. Hand the result to [`Self::take`].
    pub async fn next(&mut self) -> Sighting {
        match self.sightings.recv().await {
            Some(sighting) => sighting,
            None => std::future::pending().await,
        }
    }

    pub fn take(&mut self, sighting: Sighting) -> Option<Change> {
        match sighting {
            Sighting::Delta(delta) => {
                if !self.unreadable.is_empty() {
                    self.unreadable.remove(&match &delta {
                        Delta::Put(object) => object.identity(),
                        Delta::Remove(kind, key) => (*kind, key.clone()),
                    });
                }
                return Some(self.world.apply(delta));
            }
            Sighting::Unreadable(kind, key, error) => drop(self.unreadable.insert((kind, key), error)),
            Sighting::ServerVersion(version) => self.world.server_version = Some(version),
            Sighting::InStep(kind) => {
                self.behind.remove(&kind);
                self.failing.remove(&kind);
                self.world.known_kinds.insert(kind);
            }
            Sighting::Withheld(kind) => {
                self.behind.remove(&kind);
                self.failing.remove(&kind);
                self.world.known_kinds.remove(&kind);
            }
            Sighting::Behind(kind, error) => {
                self.behind.insert(kind);
                self.failing.extend(error.map(|error| (kind, error)));
            }
        }
        None
    }

    /// Takes what is waiting, and no more, so that a busy cluster cannot starve the caller.
    pub fn drain(&mut self, mut notice: impl FnMut(&World, &Change)) {
        for _ in 0..self.sightings.len() {
            let Ok(sighting) = self.sightings.try_recv() else { break };
            self.take(sighting).iter().for_each(|change| notice(&self.world, change));
        }
    }

    pub async fn until(&mut self, holds: impl Fn(&World) -> bool) {
        while !holds(&self.world) {
            let sighting = self.next().await;
            self.take(sighting);
        }
    }

    /// Keeps the World current while `work` runs.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                result = &mut work => return result,
                sighting = self.next() => drop(self.take(sighting)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_cannot_be_decoded_is_a_blind_spot_until_it_can() {
        let (world, behind, failing, unreadable, _feeds) = Default::default();
        let (sightings, reconnect) = (mpsc::channel(1).1, watch::Sender::new(()));
        let mut observer = Observer { world, behind, failing, unreadable, sightings, reconnect, _feeds };
        let mut see = |spec: &str| {
            let json = format!(r#"{{"metadata": {{"name": "blue-1"}}, "spec": {spec}}}"#);
            observer.take(feed::sight(Kind::Node, &json).unwrap().1);
            observer.blind_spot().map(|error| error.to_string())
        };
        assert!(see(r#"{"taints": 7}"#).unwrap().starts_with("cannot read Node blue-1 from the cluster: spec.taints"));
        assert_eq!(see("{}"), None);
    }
}
