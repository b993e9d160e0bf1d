//! The first item of what `repot snapshot` writes.

use repot_api::{API_VERSION, Time};
use repot_core::model::Kind;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Problem;

/// Raised when an older repot would misread a snapshot. New fields and kinds do not raise it.
const VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SnapshotInfo {
    api_version: String,
    kind: String,
    version: u64,
    pub(super) server_version: String,
    pub(super) taken_at: Time,
    /// The kinds that were listed, even if the cluster had none.
    pub(super) kinds: Vec<String>,
}

impl SnapshotInfo {
    pub(super) const KIND: &str = "SnapshotInfo";

    pub fn new(server_version: &str, taken_at: Time, kinds: impl IntoIterator<Item = Kind>) -> Self {
        Self {
            api_version: API_VERSION.into(),
            kind: Self::KIND.into(),
            version: VERSION,
            server_version: server_version.into(),
            taken_at,
            kinds: kinds.into_iter().map(|kind| kind.name().into()).collect(),
        }
    }

    pub(super) fn read(json: &str) -> Result<Self, Problem> {
        let fields: Value = serde_json::from_str(json).map_err(|error| Problem::new(error.to_string()))?;
        if let Some(version) = fields["version"].as_u64().filter(|version| *version > VERSION) {
            let problem = format!("the snapshot has version {version}, and this repot reads up to {VERSION}");
            return Err(Problem::new(format!("{problem}: use a newer repot, or take the snapshot with this one")));
        }
        serde_path_to_error::deserialize(fields).map_err(|error| Problem::new(error.to_string()))
    }
}
