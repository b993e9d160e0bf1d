//! The uncached reads that come just before an eviction.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::{try_join_all, try_join3};
use repot_core::model::{Key, Kind, Node, Object, Pod};
use repot_core::protocol::Guard;
use repot_core::wire;

use crate::api::{Api, CallError, kind_path, object_path};
use crate::probe::decode_pod;

/// For more peers than this, one list is cheaper.
const MOST_GETS: usize = 8;

/// How many requests [`holds`] makes at once.
pub(super) fn reads(guard: &Guard) -> u32 {
    let peers = if guard.peers.len() > MOST_GETS { 1 } else { guard.peers.len() };
    1 + peers as u32 + u32::from(guard.landing.is_some())
}

pub(super) async fn holds(api: &Api, guard: &Guard) -> Result<bool, CallError> {
    let (pod, peers, landing) =
        try_join3(get_pod(api, &guard.pod.key), peers(api, &guard.peers), landing(api, guard)).await?;
    let fresh: HashMap<Key, Arc<Pod>> = peers.into_iter().chain(pod).map(|pod| (pod.key.clone(), pod)).collect();
    Ok(guard.holds(|key| fresh.get(key).cloned(), landing.as_deref()))
}

async fn get_pod(api: &Api, key: &Key) -> Result<Option<Arc<Pod>>, CallError> {
    api.find(&object_path(Kind::Pod, key)).await?.as_deref().map(decode_pod).transpose()
}

async fn landing(api: &Api, guard: &Guard) -> Result<Option<Arc<Node>>, CallError> {
    let Some(node) = &guard.landing else { return Ok(None) };
    let json = api.find(&object_path(Kind::Node, &Key::global(&node.name))).await?;
    match json.map(|json| wire::decode(Kind::Node, &json)).transpose().map_err(CallError::garbled)? {
        Some(Object::Node(node)) => Ok(Some(node)),
        _ => Ok(None),
    }
}

async fn peers(api: &Api, peers: &[Arc<Pod>]) -> Result<Vec<Arc<Pod>>, CallError> {
    if peers.len() <= MOST_GETS {
        let found = try_join_all(peers.iter().map(|peer| get_pod(api, &peer.key))).await?;
        return Ok(found.into_iter().flatten().collect());
    }
    // A peer that has lost one of these labels since is not found, and counts as lost.
    let first = &peers[0];
    let shared = first.labels.iter().filter(|(key, value)| peers.iter().all(|peer| peer.labels.has(key, value)));
    let selector = shared.map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
    let together = peers.iter().all(|peer| peer.key.namespace == first.key.namespace);
    let collection = kind_path(Kind::Pod, if together { &first.key.namespace } else { "" });
    let mut found = Vec::new();
    api.list(&collection, ("labelSelector", &selector), |json| decode_pod(json).map(|pod| found.push(pod))).await?;
    Ok(found)
}
