//! TidbCluster and DMCluster.

use std::collections::BTreeMap;
use std::sync::Arc;

use repot_api::tidb::Component;
use repot_api::{Labels, Name, Selector};
use serde::{Deserialize, Serialize};

use super::{INSTANCE, Reference, Switch};
use crate::model::{Activity, Installation, Key, Kind, Object, Part};
use crate::wire::meta::Meta;
use crate::wire::{View, views};

views! {
    pub(in crate::wire) struct InstallationView {
        metadata: Meta,
        spec: Spec,
        status: Status,
    }

    pub(in crate::wire) struct Spec {
        paused: bool,
        suspend_action: Option<Suspend>,
        tls_cluster: Option<Switch>,
        cluster: Option<Reference>,
        pd_addresses: Vec<Name>,
        node_selector: Labels,
        pd: Option<PartSpec>,
        pdms: Vec<PartSpec>,
        tikv: Option<PartSpec>,
        tiflash: Option<PartSpec>,
        tidb: Option<PartSpec>,
        tiproxy: Option<PartSpec>,
        pump: Option<PartSpec>,
        ticdc: Option<PartSpec>,
        master: Option<PartSpec>,
        worker: Option<PartSpec>,
    }

    pub(in crate::wire) struct Suspend {
        suspend_stateful_set: bool,
    }

    pub(in crate::wire) struct PartSpec {
        name: Option<Name>,
        replicas: u32,
        max_failover_count: Option<u32>,
        suspend_action: Option<Suspend>,
        node_selector: Labels,
    }

    pub(in crate::wire) struct Status {
        #[serde(rename = "clusterID")]
        cluster_id: Option<Name>,
        pd: Option<PartStatus>,
        pdms: BTreeMap<Name, PartStatus>,
        tikv: Option<PartStatus>,
        tiflash: Option<PartStatus>,
        tidb: Option<PartStatus>,
        tiproxy: Option<PartStatus>,
        pump: Option<PartStatus>,
        ticdc: Option<PartStatus>,
        master: Option<PartStatus>,
        worker: Option<PartStatus>,
    }

    pub(in crate::wire) struct PartStatus {
        phase: Name,
        stateful_set: Option<SetStatus>,
        leader: Option<Member>,
        members: Option<Members>,
        stores: BTreeMap<Name, Member>,
        captures: BTreeMap<Name, Member>,
        failure_members: BTreeMap<Name, Member>,
        failure_stores: BTreeMap<Name, Member>,
        vol_replace_in_progress: bool,
    }

    pub(in crate::wire) struct SetStatus {
        replicas: u32,
        updated_replicas: u32,
        current_revision: Name,
        update_revision: Name,
    }

    pub(in crate::wire) struct Member {
        name: Option<Name>,
        pod_name: Option<Name>,
        health: Option<bool>,
        ready: Option<bool>,
        state: Option<Name>,
        stage: Option<Name>,
        is_owner: Option<bool>,
        member_deleted: Option<bool>,
    }
}

/// Most components list their members by name. Pump has a list of objects, and a PD microservice one of addresses.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(in crate::wire) enum Members {
    Named(BTreeMap<Name, Member>),
    Listed(Vec<Member>),
    Addresses(Vec<Name>),
}

/// A member's name is its pod's, or a host name that begins with it.
fn pod_name(name: &str) -> Name {
    name.split('.').next().unwrap_or_default().into()
}

impl PartStatus {
    fn members(&self) -> impl Iterator<Item = (Name, &Member)> {
        let named = if let Some(Members::Named(members)) = &self.members { Some(members) } else { None };
        let all = named.into_iter().flatten().chain(&self.stores).chain(&self.captures);
        all.map(|(name, member)| (member.pod_name.clone().unwrap_or_else(|| pod_name(name)), member))
    }

    fn unwell(&self) -> Vec<Name> {
        let is_unwell = |member: &Member| {
            member.health.or(member.ready) == Some(false)
                || member.state.as_ref().is_some_and(|state| state != "Up")
                || member.stage.as_deref() == Some("offline")
        };
        self.members().filter(|(_, member)| is_unwell(member)).map(|(pod, _)| pod).collect()
    }

    fn leader(&self) -> Option<Name> {
        let named = self.leader.as_ref().and_then(|leader| leader.name.as_deref()).filter(|name| !name.is_empty());
        named
            .map(pod_name)
            .or_else(|| self.members().find(|(_, member)| member.is_owner == Some(true)).map(|(pod, _)| pod))
    }

    /// The phase can read Normal while a rollout waits for its turn.
    fn activity(&self) -> Option<Activity> {
        let outdated =
            |set: &SetStatus| set.current_revision != set.update_revision && set.updated_replicas < set.replicas;
        if !(self.failure_members.is_empty() && self.failure_stores.is_empty()) {
            Some(Activity::Failover)
        } else if self.phase == "Upgrade"
            || self.vol_replace_in_progress
            || self.stateful_set.as_ref().is_some_and(outdated)
        {
            Some(Activity::Rollout)
        } else {
            (self.phase == "Scale").then_some(Activity::Scaling)
        }
    }

    /// A failed PD or DM master gets its stand-in only once it has been removed.
    fn failover_replicas(&self, component: Component) -> u32 {
        let counts = |member: &&Member| {
            !matches!(component, Component::Pd | Component::DmMaster) || member.member_deleted == Some(true)
        };
        (self.failure_members.values().filter(counts).count() + self.failure_stores.len()) as u32
    }
}

impl InstallationView {
    fn specs(&self) -> impl Iterator<Item = (Component, &PartSpec, Option<&PartStatus>)> {
        let (spec, status) = (&self.spec, &self.status);
        let fixed = [
            (Component::Pd, &spec.pd, &status.pd),
            (Component::Tikv, &spec.tikv, &status.tikv),
            (Component::Tiflash, &spec.tiflash, &status.tiflash),
            (Component::Tidb, &spec.tidb, &status.tidb),
            (Component::Tiproxy, &spec.tiproxy, &status.tiproxy),
            (Component::Pump, &spec.pump, &status.pump),
            (Component::Ticdc, &spec.ticdc, &status.ticdc),
            (Component::DmMaster, &spec.master, &status.master),
            (Component::DmWorker, &spec.worker, &status.worker),
        ];
        let services = spec.pdms.iter().filter_map(|service| {
            let name = service.name.as_ref()?;
            let component = [Component::Tso, Component::Scheduling].into_iter().find(|known| known.label() == name)?;
            Some((component, service, status.pdms.get(name)))
        });
        fixed
            .into_iter()
            .filter_map(|(component, spec, status)| Some((component, spec.as_ref()?, status.as_ref())))
            .chain(services)
    }

    fn part(&self, kind: Kind, component: Component, spec: &PartSpec, status: Option<&PartStatus>) -> Part {
        let (key, notes) = (self.metadata.key(), self.metadata.annotations.as_deref());
        let suspend = spec.suspend_action.as_ref().or(self.spec.suspend_action.as_ref());
        let selector = spec
            .node_selector
            .iter()
            .fold(self.spec.node_selector.clone(), |all, (key, value)| all.with(key, Some(value)));
        let slots = notes.and_then(|notes| match component {
            Component::Tidb => notes.tidb_delete_slots.as_ref(),
            // For these, a pod that is left out must not be taken for a member that is down.
            Component::Pd => notes.pd_delete_slots.as_ref(),
            Component::Tikv => notes.tikv_delete_slots.as_ref(),
            Component::Tiflash => notes.tiflash_delete_slots.as_ref(),
            Component::DmMaster => notes.dm_master_delete_slots.as_ref(),
            _ => None,
        });
        Part {
            installation: key.as_kind(kind),
            kind,
            key,
            resource_version: self.metadata.resource_version.clone(),
            component,
            replicas: spec.replicas,
            failover_replicas: status.map_or(0, |status| status.failover_replicas(component)),
            fails_over: spec.max_failover_count != Some(0),
            suspended: suspend.is_some_and(|suspend| suspend.suspend_stateful_set) && component != Component::Discovery,
            activity: status.and_then(PartStatus::activity),
            node_selector: Selector::of(&selector),
            delete_slots: slots.and_then(|slots| serde_json::from_str(slots).ok()).unwrap_or_default(),
            extra: self.metadata.extra().filter(|_| component == Component::Tidb),
            git_ops: self.metadata.git_ops(),
            leader: status.and_then(PartStatus::leader),
            unwell: status.map(PartStatus::unwell).unwrap_or_default(),
        }
    }
}

impl View for InstallationView {
    fn into_object(self, kind: Kind) -> Object {
        let (key, discovery) = (self.metadata.key(), PartSpec::default());
        let specs = self.specs().chain([(Component::Discovery, &discovery, None)]);
        let parts = specs.map(|(component, spec, status)| Arc::new(self.part(kind, component, spec, status))).collect();
        let secret = if kind == Kind::DmCluster { "dm-client-secret" } else { "cluster-client-secret" };
        let joined = self.spec.cluster.as_ref().filter(|cluster| !cluster.name.is_empty());
        let namespace = |cluster: &Reference| {
            cluster.namespace.clone().filter(|name| !name.is_empty()).unwrap_or(key.namespace.clone())
        };
        Object::TidbInstallation(Arc::new(Installation {
            kind,
            instance: self.metadata.labels.get(INSTANCE).unwrap_or(&key.name).clone(),
            paused: self.spec.paused,
            suspended: false,
            client_secret: self
                .spec
                .tls_cluster
                .as_ref()
                .filter(|tls| tls.enabled)
                .map(|_| format!("{}-{secret}", key.name).into()),
            joins: joined.map(|cluster| Key::new(&namespace(cluster), &cluster.name)),
            borrows_pd: !self.spec.pd_addresses.is_empty(),
            cluster_id: self.status.cluster_id.clone().filter(|id| !id.is_empty()),
            parts,
            key,
        }))
    }
}
