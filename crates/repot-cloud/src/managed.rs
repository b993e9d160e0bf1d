//! A provider's control plane and its add-ons. No call waits for an operation to end.

use repot_api::Name;
use repot_api::upgrade::{Addon, ControlPlane, EksCluster};
use repot_core::cloud::Objection;

use crate::CloudError;
use crate::aws::{Aws, EksPlane};
use crate::gke::{Access, GkePlane};

/// How an upgrade stands after one look.
#[derive(Clone, Debug, PartialEq)]
pub enum Course {
    Arrived,
    UnderWay(String),
    /// Nothing is under way, and it has yet to be asked for.
    Due,
}

#[derive(Debug, Default)]
pub struct PlaneOutlook {
    pub version: String,
    pub endpoint: Option<String>,
    /// How many minors a kubelet may be behind.
    pub skew: u16,
    /// The pools that must be at the present version first.
    pub lagging: Vec<Name>,
    pub objections: Vec<Objection>,
    pub warnings: Vec<Objection>,
    pub not_checked: Vec<String>,
}

#[derive(Debug)]
pub struct AddonOutlook {
    pub installed: String,
    pub wanted: String,
}

enum Plane {
    Eks(Box<EksPlane>),
    Gke(Box<GkePlane>),
}

/// One cluster at its provider.
pub struct Managed(Plane);

impl Managed {
    pub async fn eks(cluster: &EksCluster) -> Self {
        Self(Plane::Eks(EksPlane::new(Aws::connect(&cluster.region).await, &cluster.cluster).into()))
    }

    pub async fn connect(plane: &ControlPlane) -> Result<Self, CloudError> {
        match (&plane.eks, &plane.gke) {
            (Some(cluster), _) => Ok(Self::eks(cluster).await),
            (_, Some(cluster)) => Ok(Self(Plane::Gke(GkePlane::new(Access::from_environment()?, cluster).into()))),
            _ => Err(CloudError::Refused("the step names no cluster".into())),
        }
    }

    pub async fn foresee(&self, version: &str) -> Result<PlaneOutlook, CloudError> {
        match &self.0 {
            Plane::Eks(eks) => eks.foresee(version).await,
            Plane::Gke(gke) => gke.foresee(version).await,
        }
    }

    /// An operation that this process began, and that has failed, is [`CloudError::Refused`].
    pub async fn course(&mut self, version: &str) -> Result<Course, CloudError> {
        match &mut self.0 {
            Plane::Eks(eks) => eks.course(version).await,
            Plane::Gke(gke) => gke.course(version).await,
        }
    }

    /// Safe to repeat with the same token.
    pub async fn upgrade(&mut self, version: &str, token: &str, force: bool) -> Result<(), CloudError> {
        match &mut self.0 {
            Plane::Eks(eks) => eks.upgrade(version, token, force).await,
            Plane::Gke(gke) => gke.upgrade(version).await,
        }
    }

    /// Keeps the provider from upgrading anything by itself, or lets it again. Returns whether that is in force.
    pub async fn hold(
        &self,
        run: &str,
        until: Option<repot_api::Time>,
        now: repot_api::Time,
    ) -> Result<bool, CloudError> {
        match &self.0 {
            Plane::Eks(_) => Ok(true),
            Plane::Gke(gke) => gke.hold(run, until, now).await,
        }
    }

    fn with_addons(&mut self) -> Result<&mut EksPlane, CloudError> {
        match &mut self.0 {
            Plane::Eks(eks) => Ok(eks),
            Plane::Gke(_) => Err(CloudError::Refused("GKE upgrades its add-ons with its control plane".into())),
        }
    }

    /// `None` if it is not installed. `kubernetes` is the cluster's minor.
    pub async fn foresee_addon(
        &mut self,
        name: &str,
        wanted: Option<&str>,
        kubernetes: &str,
    ) -> Result<Option<AddonOutlook>, CloudError> {
        self.with_addons()?.foresee_addon(name, wanted, kubernetes).await
    }

    pub async fn addon_course(&mut self, name: &str, version: &str) -> Result<Course, CloudError> {
        self.with_addons()?.addon_course(name, version).await
    }

    pub async fn upgrade_addon(&mut self, addon: &Addon, version: &str, token: &str) -> Result<(), CloudError> {
        self.with_addons()?.upgrade_addon(addon, version, token).await
    }
}
