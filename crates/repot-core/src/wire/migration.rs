//! NodeMigrations on the wire.

use std::sync::Arc;

use repot_api::migration::NodeMigrationSpec;
use serde_json::{Map, Value};

use super::meta::Meta;
use super::{View, own_spec, prune, views};
use crate::model::{Kind, Migration, Object};

views! {
    pub(super) struct MigrationView {
        metadata: Meta,
        spec: Map<String, Value>,
        status: Value,
    }
}

impl View for MigrationView {
    fn into_object(self, _: Kind) -> Object {
        let (mut spec, mut status) = (Value::Object(self.spec), self.status);
        prune(&mut spec);
        prune(&mut status);
        let abort = spec["abort"] == true;
        let spec = own_spec(spec, NodeMigrationSpec::validate)
            // An abort needs nothing else from the spec, and must work when the rest is broken.
            .or_else(|error| if abort { Ok(NodeMigrationSpec { abort, ..Default::default() }) } else { Err(error) });
        Object::Migration(Arc::new(Migration {
            name: self.metadata.name,
            uid: self.metadata.uid,
            generation: self.metadata.generation.unwrap_or(1),
            driver: self.metadata.annotations.and_then(|notes| notes.driver),
            spec,
            // Status is derived, so one that cannot be read is worked out again.
            status: serde_json::from_value(status).unwrap_or_default(),
        }))
    }
}
