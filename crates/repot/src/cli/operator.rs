//! `repot operator`.

use std::net::SocketAddr;

use clap::Args;
use repot_api::Span;
use tokio::net::TcpListener;
use tokio::sync::mpsc;

use super::drive::halt;
use super::{Connection, Failure, output};
use crate::api::Api;
use crate::controller::Controller;
use crate::lease::Lease;
use crate::metrics;
use crate::observe::Observer;

const DETAILS: &str = "\
It acts only while it holds the Lease kube-system/repot, so several may run. It stops on SIGTERM or Ctrl-C.

Examples:
  repot install --crds-only && repot operator --metrics-address 127.0.0.1:9090";

/// Drive every NodeMigration and Upgrade, and keep the status of every Database
#[derive(Args)]
#[command(after_help = DETAILS)]
pub struct Operator {
    /// Serve Prometheus metrics at /metrics on this address, such as 0.0.0.0:9090
    #[arg(long, value_name = "ADDRESS")]
    metrics_address: Option<SocketAddr>,
    /// The least time between two writes of one Database's status
    #[arg(long, value_name = "DURATION", default_value = "5s")]
    status_interval: Span,
}

impl Operator {
    pub async fn run(self, connection: &Connection) -> Result<(), Failure> {
        let mut halt = std::pin::pin!(halt(None)?);
        let (scraper, mut scrapes) = mpsc::channel(4);
        if let Some(address) = self.metrics_address {
            let refused = |error| Failure::Failed(format!("cannot serve metrics on {address}: {error}"));
            let listener = TcpListener::bind(address).await.map_err(refused)?;
            output::note(format!("Serving metrics on http://{}/metrics", listener.local_addr().map_err(refused)?));
            tokio::spawn(metrics::serve(listener, scraper));
        }
        let mut controller = tokio::select! {
            controller = self.start(connection) => controller?,
            _ = &mut halt => return Ok(()),
        };
        let mut said = String::new();
        loop {
            tokio::select! {
                () = controller.turn() => {}
                Some(reply) = scrapes.recv() => drop(reply.send(controller.database_statuses())),
                _ = &mut halt => break,
            }
            if let Some(standing) = standing(&controller).filter(|standing| *standing != said) {
                output::note(&standing);
                said = standing;
            }
        }
        controller.stop().await;
        Ok(())
    }

    async fn start(&self, connection: &Connection) -> Result<Controller, Failure> {
        let api = Api::new(connection.connect().await?);
        let lease = Lease::watch(&api);
        let observer = Observer::of_kinds(&api, |_| true).await?;
        let mut controller = Controller::new(api, observer, lease);
        controller.serve(self.status_interval);
        Ok(controller)
    }
}

fn standing(controller: &Controller) -> Option<String> {
    let trouble = controller.trouble().map(|trouble| format!("Waiting: {trouble}."));
    let rival = || Some(format!("Standing by: {} holds the Lease.", controller.rival()?.holder.identity));
    trouble.or_else(|| controller.holds_lease().then(|| "In charge.".into())).or_else(rival)
}
