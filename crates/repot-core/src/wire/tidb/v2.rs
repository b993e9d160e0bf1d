//! Operator v2's Cluster, groups and instances.

use std::sync::Arc;

use repot_api::tidb::Component;
use repot_api::{Labels, Name, ObjectRef, Selector};

use super::{Reference, Switch};
use crate::model::{Activity, Installation, Instance, Key, Kind, Object, Part, v2_cluster};
use crate::wire::meta::{ConditionView, Meta, condition};
use crate::wire::{View, views};

views! {
    pub(in crate::wire) struct ClusterView {
        metadata: Meta,
        spec: ClusterSpec,
        status: ClusterStatus,
    }

    pub(in crate::wire) struct ClusterSpec {
        paused: bool,
        suspend_action: Suspend,
        tls_cluster: Switch,
    }

    pub(in crate::wire) struct Suspend {
        suspend_compute: bool,
    }

    pub(in crate::wire) struct ClusterStatus {
        id: Option<Name>,
    }

    pub(in crate::wire) struct GroupView {
        metadata: Meta,
        spec: GroupSpec,
        status: Option<GroupStatus>,
    }

    pub(in crate::wire) struct GroupSpec {
        cluster: Reference,
        replicas: u32,
        template: Template,
    }

    pub(in crate::wire) struct Template {
        spec: TemplateSpec,
    }

    pub(in crate::wire) struct TemplateSpec {
        overlay: Option<Overlay>,
    }

    pub(in crate::wire) struct Overlay {
        pod: OverlayPod,
    }

    pub(in crate::wire) struct OverlayPod {
        spec: OverlaySpec,
    }

    pub(in crate::wire) struct OverlaySpec {
        node_selector: Labels,
    }

    pub(in crate::wire) struct GroupStatus {
        observed_generation: Option<i64>,
        replicas: u32,
        updated_replicas: u32,
        current_revision: Name,
        update_revision: Name,
    }

    pub(in crate::wire) struct InstanceView {
        metadata: Meta,
        spec: InstanceSpec,
        status: InstanceStatus,
    }

    pub(in crate::wire) struct InstanceSpec {
        cluster: Reference,
        offline: Option<bool>,
        topology: Labels,
    }

    pub(in crate::wire) struct InstanceStatus {
        conditions: Vec<ConditionView>,
        is_leader: Option<bool>,
        is_owner: Option<bool>,
        is_default_primary: Option<bool>,
    }
}

impl View for ClusterView {
    fn into_object(self, kind: Kind) -> Object {
        let key = self.metadata.key();
        Object::TidbInstallation(Arc::new(Installation {
            kind,
            instance: key.name.clone(),
            paused: self.spec.paused,
            suspended: self.spec.suspend_action.suspend_compute,
            client_secret: self.spec.tls_cluster.enabled.then(|| format!("{}-cluster-client-secret", key.name).into()),
            joins: None,
            borrows_pd: false,
            cluster_id: self.status.id.filter(|id| !id.is_empty()),
            parts: Vec::new(),
            key,
        }))
    }
}

impl GroupView {
    fn activity(&self) -> Option<Activity> {
        let status = self.status.as_ref()?;
        if status.observed_generation.zip(self.metadata.generation).is_some_and(|(seen, latest)| seen < latest) {
            Some(Activity::Unobserved)
        } else if status.current_revision != status.update_revision && status.updated_replicas < status.replicas {
            Some(Activity::Rollout)
        } else {
            (status.replicas != self.spec.replicas).then_some(Activity::Scaling)
        }
    }
}

impl View for GroupView {
    fn into_object(self, kind: Kind) -> Object {
        let (key, overlay) = (self.metadata.key(), self.spec.template.spec.overlay.as_ref());
        Object::TidbGroup(Arc::new(Part {
            kind,
            installation: v2_cluster(&Key::new(&key.namespace, &self.spec.cluster.name)),
            key,
            resource_version: self.metadata.resource_version.clone(),
            component: kind.tidb_component().unwrap_or(Component::Tidb),
            replicas: self.spec.replicas,
            failover_replicas: 0,
            fails_over: false,
            suspended: false,
            activity: self.activity(),
            node_selector: overlay.map(|overlay| Selector::of(&overlay.pod.spec.node_selector)).unwrap_or_default(),
            delete_slots: Vec::new(),
            extra: self.metadata.extra(),
            git_ops: self.metadata.git_ops(),
            leader: None,
            unwell: Vec::new(),
        }))
    }
}

impl View for InstanceView {
    fn into_object(self, kind: Kind) -> Object {
        let Self { metadata, spec, status } = self;
        let key = metadata.key();
        let labelled = metadata.labels.get("pingcap.com/group").cloned().unwrap_or_default();
        let group = metadata.controller().map_or(labelled, |owner| owner.name);
        Object::TidbInstance(Arc::new(Instance {
            kind,
            group: ObjectRef::new(&format!("{}Group", kind.name()), &key.namespace, &group),
            cluster: v2_cluster(&Key::new(&key.namespace, &spec.cluster.name)),
            key,
            leaving: spec.offline == Some(true) || metadata.deletion_timestamp.is_some(),
            ready: condition(&status.conditions, "Ready").is_some_and(ConditionView::holds),
            leads: status.is_leader.or(status.is_owner).or(status.is_default_primary) == Some(true),
            topology: spec.topology,
        }))
    }
}
