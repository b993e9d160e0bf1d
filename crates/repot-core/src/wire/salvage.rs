//! What can still be told of an object that does not decode.

use repot_api::tidb::Component;
use repot_api::{Name, ObjectRef};
use serde_json::Value;

use super::{DecodeError, decode};
use crate::model::{Key, Kind, Object, v2_cluster};

#[derive(Clone, Debug, PartialEq)]
pub struct Unreadable {
    pub kind: Kind,
    pub key: Key,
    pub error: DecodeError,
    /// For the objects of TiDB's operators, as far as they say: whose it is, and which of its groups it bears on.
    pub installation: Option<ObjectRef>,
    pub group: Option<(Component, Name)>,
}

const V1_COMPONENTS: [Component; 7] = [
    Component::Pd,
    Component::Tikv,
    Component::Tiflash,
    Component::Tidb,
    Component::Tiproxy,
    Component::Pump,
    Component::Ticdc,
];

/// With the rest of a TidbCluster, if the fault lies within one component. That is for reports, and not to act on.
pub fn salvage(kind: Kind, json: &str, error: DecodeError) -> (Unreadable, Option<Object>) {
    let mut object: Value = serde_json::from_str(json).unwrap_or_default();
    let text = |pointer: &str| object.pointer(pointer).and_then(Value::as_str).map(Name::from);
    let key = Key {
        namespace: text("/metadata/namespace").or(kind.is_tidb().then(|| "default".into())).unwrap_or_default(),
        name: text("/metadata/name").unwrap_or_default(),
    };
    let mut unreadable = Unreadable { kind, key: key.clone(), error, installation: None, group: None };
    if let Some(component) = kind.tidb_component() {
        let cluster = text("/spec/cluster/name").or_else(|| text("/metadata/labels/pingcap.com~1cluster"));
        let owner = || text("/metadata/ownerReferences/0/name").or_else(|| text("/metadata/labels/pingcap.com~1group"));
        let group = if kind.name().ends_with("Group") { Some(key.name.clone()) } else { owner() };
        unreadable.installation = cluster.map(|name| v2_cluster(&Key::new(&key.namespace, &name)));
        unreadable.group = group.map(|group| (component, group));
    } else if kind == Kind::TidbV2Cluster {
        unreadable.installation = Some(v2_cluster(&key));
    } else if kind == Kind::TidbCluster {
        unreadable.installation = Some(key.as_kind(kind));
        let section = unreadable.error.field.split(['.', '[']).nth(1);
        if let Some(component) = V1_COMPONENTS.into_iter().find(|component| section == Some(component.label())) {
            for parent in ["spec", "status"] {
                object.get_mut(parent).and_then(Value::as_object_mut).map(|fields| fields.remove(component.label()));
            }
            let rest = decode(kind, &object.to_string()).ok();
            unreadable.group = rest.is_some().then_some((component, key.name));
            return (unreadable, rest);
        }
    }
    (unreadable, None)
}
