//! The kinds of object that repot reads.

macro_rules! kinds {
    ($($variant:ident: $name:literal, $api_version:literal, $plural:literal, $decides:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind {
            $($variant),*
        }

        impl Kind {
            pub const ALL: &[Kind] = &[$(Kind::$variant),*];

            pub const fn name(self) -> &'static str {
                match self { $(Kind::$variant => $name),* }
            }

            pub const fn api_version(self) -> &'static str {
                match self { $(Kind::$variant => $api_version),* }
            }

            pub const fn plural(self) -> &'static str {
                match self { $(Kind::$variant => $plural),* }
            }

            /// What a plan cannot check without this kind.
            pub const fn decides(self) -> &'static str {
                match self { $(Kind::$variant => $decides),* }
            }

            pub fn named(name: &str) -> Option<Kind> {
                match name { $($name => Some(Kind::$variant),)* _ => None }
            }
        }
    };
}

kinds! {
    Node: "Node", "v1", "nodes", "the pools";
    Pod: "Pod", "v1", "pods", "what has to move";
    Namespace: "Namespace", "v1", "namespaces", "affinity terms that select namespaces by label";
    Deployment: "Deployment", "apps/v1", "deployments", "rollout budgets and spare replicas";
    ReplicaSet: "ReplicaSet", "apps/v1", "replicasets", "which pods belong to which Deployment";
    StatefulSet: "StatefulSet", "apps/v1", "statefulsets", "members that are missing already";
    DaemonSet: "DaemonSet", "apps/v1", "daemonsets", "DaemonSet pods that a new node still lacks";
    PodDisruptionBudget: "PodDisruptionBudget", "policy/v1", "poddisruptionbudgets", "disruption budgets";
    PersistentVolumeClaim: "PersistentVolumeClaim", "v1", "persistentvolumeclaims", "where volumes can attach";
    PersistentVolume: "PersistentVolume", "v1", "persistentvolumes", "the zones and hosts of volumes";
    CsiNode: "CSINode", "storage.k8s.io/v1", "csinodes", "attach limits";
    VolumeAttachment: "VolumeAttachment", "storage.k8s.io/v1", "volumeattachments", "volumes left attached";
    Service: "Service", "v1", "services", "load balancer and webhook backends";
    ValidatingWebhooks: "ValidatingWebhookConfiguration", "admissionregistration.k8s.io/v1",
        "validatingwebhookconfigurations", "which validating webhooks fail closed";
    MutatingWebhooks: "MutatingWebhookConfiguration", "admissionregistration.k8s.io/v1",
        "mutatingwebhookconfigurations", "which mutating webhooks fail closed";
    NodeMigration: "NodeMigration", "repot.dev/v1alpha1", "nodemigrations", "pools that another run holds";
}

impl Kind {
    /// Empty for the core group.
    pub fn group(self) -> &'static str {
        group_of(self.api_version())
    }

    /// Other projects reuse names such as `StatefulSet` and `Service` in groups of their own.
    pub fn identify(api_version: &str, name: &str) -> Option<Kind> {
        Self::named(name).filter(|kind| kind.group() == group_of(api_version))
    }

    /// Whether a cluster serves it only once a CustomResourceDefinition is installed.
    pub fn is_custom(self) -> bool {
        self.group().contains('.') && !self.group().ends_with(".k8s.io")
    }
}

fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}
