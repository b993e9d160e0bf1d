//! EKS managed node groups and self-managed Auto Scaling groups, and the AMIs and user data that both need.

mod connection;
mod ec2;
mod failure;
pub(crate) mod flavour;
pub(crate) mod images;
pub(crate) mod labels;
pub(crate) mod user_data;

pub(crate) use connection::Aws;
use repot_api::Reason;
use repot_core::cloud::Objection;

fn objection(reason: Reason, message: impl Into<String>, fix: impl Into<String>) -> Objection {
    Objection { reason, message: message.into(), fix: fix.into() }
}
