//! Reading whole kinds, a page at a time.

use futures::future::join_all;
use kube::api::ListParams;
use repot_core::model::{Kind, Version};
use repot_core::wire::{self, DecodeError};
use repot_core::world::World;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Cluster, ClusterError};

const PAGE_SIZE: u32 = 500;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

/// The URL path of a kind across all namespaces.
pub fn collection_path(kind: Kind) -> String {
    format!("{}/{}", group_path(kind), kind.plural())
}

fn group_path(kind: Kind) -> String {
    format!("/{}/{}", if kind.group().is_empty() { "api" } else { "apis" }, kind.api_version())
}

impl Cluster {
    /// Hands over each item's JSON, and returns the resourceVersion to watch from. A custom kind that is not
    /// installed has no items and no version.
    pub async fn list(
        &self,
        kind: Kind,
        mut each: impl FnMut(&RawValue) -> Result<(), DecodeError>,
    ) -> Result<Option<String>, ClusterError> {
        let mut params = ListParams::default().limit(PAGE_SIZE);
        loop {
            let Some(text) = self.page(kind, &params).await? else { return Ok(None) };
            let page: Page = serde_json::from_str(&text).map_err(|error| unreadable(kind.plural().into(), error))?;
            for item in page.items.unwrap_or_default() {
                each(item).map_err(|error| unreadable(crate::input::describe(kind, item.get()), error))?;
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(Some(page.metadata.resource_version));
            }
            params.continue_token = Some(page.metadata.r#continue);
        }
    }

    /// Every object of every kind as `convert` leaves it, in the order of [`Kind::ALL`].
    pub async fn list_all<T>(
        &self,
        convert: impl Fn(Kind, &str) -> Result<T, DecodeError>,
    ) -> Result<impl Iterator<Item = T>, ClusterError> {
        let convert = &convert;
        let lists = join_all(Kind::ALL.iter().map(|&kind| async move {
            let mut items = Vec::new();
            self.list(kind, |json| convert(kind, json.get()).map(|item| items.push(item))).await?;
            Ok(items)
        }));
        let (mut done, mut errors) = (Vec::new(), Vec::new());
        for list in lists.await {
            list.map_or_else(|error| errors.push(error), |items| done.push(items));
        }
        errors.into_iter().reduce(ClusterError::and).map_or_else(|| Ok(done.into_iter().flatten()), Err)
    }

    pub async fn read_world(&self) -> Result<World, ClusterError> {
        let mut world = World::default();
        world.extend(self.list_all(wire::decode).await?);
        world.server_version = Version::parse(&self.server_version);
        world.known_kinds = Kind::ALL.iter().copied().collect();
        Ok(world)
    }

    async fn page(&self, kind: Kind, params: &ListParams) -> Result<Option<String>, ClusterError> {
        let doing = format!("list {}", kind.plural());
        let request = kube::core::Request::new(collection_path(kind)).list(params);
        let request = request.map_err(|error| unreadable(kind.plural().into(), error))?;
        let may_be_absent = kind.is_custom() && params.continue_token.is_none();
        match self.get(&doing, &request.uri().to_string()).await {
            Err(ClusterError::Refused { code: 404, .. }) if may_be_absent => Ok(None),
            // Permissions are checked first, so a kind that does not exist can be forbidden too.
            Err(ClusterError::Forbidden(_)) if may_be_absent && self.lacks_group(kind).await => Ok(None),
            reply => reply.map(Some),
        }
    }

    async fn lacks_group(&self, kind: Kind) -> bool {
        matches!(self.get("list its kinds", &group_path(kind)).await, Err(ClusterError::Refused { code: 404, .. }))
    }
}

fn unreadable(what: String, problem: impl ToString) -> ClusterError {
    ClusterError::Unreadable { what, problem: problem.to_string() }
}
