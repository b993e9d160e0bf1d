//! Volumes, their claims and their attachments.

use repot_api::Name;

use super::{ClaimOwner, Key, NodeSelector};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Claim {
    pub key: Key,
    pub volume: Option<Name>,
    /// It can be mounted on one node at a time.
    pub exclusive: bool,
    pub tidb: Option<Box<ClaimOwner>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Volume {
    pub name: Name,
    pub claim: Option<Key>,
    /// Its node affinity and zone labels. A node must match them all.
    pub topology: Vec<NodeSelector>,
    /// The CSI driver that attaches it.
    pub driver: Option<Name>,
}

/// A CSINode: how many volumes each driver can attach there.
#[derive(Clone, Debug, PartialEq)]
pub struct AttachLimits {
    pub node: Name,
    pub limits: Vec<(Name, u32)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    pub name: Name,
    pub node: Name,
    pub volume: Option<Name>,
    pub detach_error: Option<String>,
}
