//! The files that users give to repot.

use std::path::Path;

use repot_api::migration::{NodeMigration, validate_name};
use repot_core::model::Kind;

#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
pub struct InputError {
    file: String,
    problem: String,
}

/// What `-f` holds.
#[derive(Clone, Debug)]
pub enum Document {
    NodeMigration(NodeMigration),
}

pub fn is_stdin(path: &Path) -> bool {
    path == "-"
}

pub fn read_document(path: &Path) -> Result<Document, InputError> {
    let fail = |problem: String| InputError { file: path.display().to_string(), problem };
    let text = if is_stdin(path) { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    let text = text.map_err(|error| fail(error.to_string()))?;
    let run: NodeMigration = serde_saphyr::from_str(&text).map_err(|error| fail(error.to_string()))?;
    let name = run.metadata.name.as_deref().unwrap_or_default();
    validate_name(name).and_then(|()| run.spec.validate()).map_err(|invalid| fail(invalid.to_string()))?;
    Ok(Document::NodeMigration(run))
}

/// `Pod prod/db-0`, or as much of that as an object that does not decode gives away.
pub(crate) fn describe(kind: Kind, json: &str) -> String {
    let object: serde_json::Value = serde_json::from_str(json).unwrap_or_default();
    match (object["metadata"]["namespace"].as_str(), object["metadata"]["name"].as_str()) {
        (Some(namespace), Some(name)) => format!("{} {namespace}/{name}", kind.name()),
        (None, Some(name)) => format!("{} {name}", kind.name()),
        (_, None) => format!("a {}", kind.name()),
    }
}
