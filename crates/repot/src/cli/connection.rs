//! kubectl's connection flags.

use std::path::PathBuf;

use clap::Args;
use repot_api::{Span, SpanError};

use super::Failure;
use crate::cluster::{Cluster, Options};

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Connection, as in kubectl")]
pub struct Connection {
    /// The kubeconfig to use, in place of KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use
    #[arg(long, global = true, value_name = "NAME")]
    context: Option<String>,
    /// The kubeconfig's cluster to use
    #[arg(long, global = true, value_name = "NAME")]
    cluster: Option<String>,
    /// The kubeconfig's user to use
    #[arg(long, global = true, value_name = "NAME")]
    user: Option<String>,
    /// The address of the API server
    #[arg(short, long, global = true, value_name = "URL")]
    server: Option<String>,
    /// A bearer token for the API server
    #[arg(long, global = true)]
    token: Option<String>,
    /// The user to impersonate
    #[arg(long = "as", global = true, value_name = "USER")]
    as_user: Option<String>,
    /// A group to impersonate; may be repeated
    #[arg(long = "as-group", global = true, value_name = "GROUP")]
    as_groups: Vec<String>,
    /// How long to wait for one request, such as 10s
    #[arg(long, global = true, value_name = "DURATION", value_parser = seconds_or_span)]
    request_timeout: Option<Span>,
    /// Do not check the server's certificate
    #[arg(long, global = true, value_name = "BOOL", num_args = 0..=1, require_equals = true)]
    #[arg(default_missing_value = "true", hide_possible_values = true)]
    insecure_skip_tls_verify: Option<bool>,
    /// The certificate of the authority that signed the server's
    #[arg(long, global = true, value_name = "FILE")]
    certificate_authority: Option<PathBuf>,
}

impl Connection {
    pub async fn connect(&self) -> Result<Cluster, Failure> {
        let flags = self.clone();
        let options = Options {
            kubeconfig: flags.kubeconfig,
            context: flags.context,
            cluster: flags.cluster,
            user: flags.user,
            server: flags.server,
            token: flags.token,
            as_user: flags.as_user,
            as_groups: flags.as_groups,
            request_timeout: flags.request_timeout.map(Into::into),
            insecure_skip_tls_verify: flags.insecure_skip_tls_verify.unwrap_or(false),
            certificate_authority: flags.certificate_authority,
        };
        Ok(Cluster::connect(&options).await?)
    }
}

/// kubectl reads a bare number here as seconds.
fn seconds_or_span(text: &str) -> Result<Span, SpanError> {
    text.parse::<u32>().map_or_else(|_| text.parse(), |seconds| Ok(Span::seconds(seconds.into())))
}
