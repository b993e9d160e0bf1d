//! Why a provider did not do as it was asked. The words are the provider's own, and hold no credential or user data.

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum CloudError {
    /// It said no, and would again until a person acts: no credentials, no permission, a quota, an invalid request.
    #[error("{0}")]
    Refused(String),
    /// It throttled the call, failed inside or did not answer. A write may have landed.
    #[error("{0}")]
    Passing(String),
}
