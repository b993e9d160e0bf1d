//! The indexes over the objects of TiDB's operators.

use std::collections::BTreeMap;
use std::sync::Arc;

use repot_api::{Name, ObjectRef};

use super::index::Index;
use super::keep;
use crate::model::{Installation, Instance, Key, Object, Part};

#[derive(Clone, Debug, Default)]
pub struct TidbObjects {
    installations: BTreeMap<ObjectRef, Arc<Installation>>,
    groups: BTreeMap<ObjectRef, Arc<Part>>,
    instances: BTreeMap<ObjectRef, Arc<Instance>>,
    /// A v2 Cluster's groups, and a group's instances.
    children: Index<ObjectRef, ObjectRef>,
    /// From a controller of pods, a group or an installation to the installation.
    homes: Index<ObjectRef, ObjectRef>,
    /// By namespace and instance label.
    claims: Index<Key, Key>,
}

impl TidbObjects {
    pub(super) fn file(&mut self, object: &Object, present: bool) {
        match object {
            Object::TidbInstallation(installation) => {
                let home = installation.object();
                let controllers = installation.parts.iter().flat_map(|part| part.v1_controllers());
                controllers.chain([home.clone()]).for_each(|object| self.homes.set(&object, &home, present));
                keep(&mut self.installations, home, installation, present);
            }
            Object::TidbGroup(group) => {
                self.children.set(&group.installation, &group.object(), present);
                self.homes.set(&group.object(), &group.installation, present);
                keep(&mut self.groups, group.object(), group, present);
            }
            Object::TidbInstance(instance) => {
                self.children.set(&instance.group, &instance.object(), present);
                self.homes.set(&instance.object(), &instance.cluster, present);
                keep(&mut self.instances, instance.object(), instance, present);
            }
            Object::Claim(claim) => {
                let owners = claim.tidb.iter().map(|owner| Key::new(&claim.key.namespace, &owner.instance));
                owners.for_each(|owner| self.claims.set(&owner, &claim.key, present));
            }
            _ => {}
        }
    }

    /// Sorted.
    pub fn installations(&self) -> impl Iterator<Item = &Arc<Installation>> {
        self.installations.values()
    }

    pub fn installation(&self, object: &ObjectRef) -> Option<&Arc<Installation>> {
        self.installations.get(object)
    }

    /// The installation that a controller of pods, a group or an installation belongs to.
    pub fn home_of(&self, object: &ObjectRef) -> Option<&Arc<Installation>> {
        self.homes.get(object).find_map(|home| self.installation(home))
    }

    pub fn parts_of<'a>(&'a self, installation: &'a Installation) -> impl Iterator<Item = &'a Arc<Part>> {
        let groups = self.children.get(&installation.object()).filter_map(|group| self.groups.get(group));
        installation.parts.iter().chain(groups)
    }

    pub fn instance(&self, object: &ObjectRef) -> Option<&Arc<Instance>> {
        self.instances.get(object)
    }

    pub fn instances_of<'a>(&'a self, group: &Part) -> impl Iterator<Item = &'a Arc<Instance>> + use<'a> {
        self.children.get(&group.object()).filter_map(|instance| self.instance(instance))
    }

    pub fn claims_of<'a>(&'a self, namespace: &Name, instance: &Name) -> impl Iterator<Item = &'a Key> + use<'a> {
        self.claims.get(&Key::new(namespace, instance))
    }
}
