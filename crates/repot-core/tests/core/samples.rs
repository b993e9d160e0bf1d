//! The objects of `samples.yaml`.

use repot_core::model::{Kind, Object};
use repot_core::wire::{self, DecodeError};
use serde_json::Value;

pub fn all() -> Vec<(Kind, Value)> {
    let objects: Vec<Value> = serde_saphyr::from_multiple(include_str!("samples.yaml")).expect("the samples are YAML");
    let kind = |object: &Value| Kind::identify(object["apiVersion"].as_str()?, object["kind"].as_str()?);
    objects.into_iter().map(|object| (kind(&object).expect("repot reads every sample's kind"), object)).collect()
}

/// The first sample of a kind.
pub fn of(kind: Kind) -> Value {
    all().into_iter().find(|(found, _)| *found == kind).expect("every kind has a sample").1
}

pub fn decode(kind: Kind, object: &Value) -> Result<Object, DecodeError> {
    wire::decode(kind, &object.to_string())
}

pub fn reduce(kind: Kind, object: &Value) -> Result<Value, DecodeError> {
    wire::reduce(kind, &object.to_string())
}
