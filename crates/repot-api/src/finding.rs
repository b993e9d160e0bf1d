//! One thing that stands in a run's way, or that its owner should know.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{ObjectRef, Reason};

/// A blocker, a warning or a wait. The text holds no age or other figure that changes with time alone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    #[schemars(with = "String")]
    pub reason: Reason,
    pub object: ObjectRef,
    pub message: String,
    pub fix: String,
}

impl Finding {
    pub fn new(reason: Reason, object: ObjectRef, message: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { reason, object, message: message.into(), fix: fix.into() }
    }
}
