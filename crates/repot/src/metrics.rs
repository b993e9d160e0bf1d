//! The databases' metrics alone, for a program that embeds the controller. [`crate::telemetry`] has the operator's.

use http::StatusCode;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use crate::telemetry::http::{ask, empty, listen, metrics};
pub use crate::telemetry::metrics::{Statuses, render_databases as render};

/// Asks the controller's loop for its statuses.
pub type Scraper = mpsc::Sender<oneshot::Sender<Statuses>>;

pub async fn serve(listener: TcpListener, scraper: Scraper) {
    let answer = |scraper: Scraper, path: String| async move {
        match path.as_str() {
            "/metrics" => metrics(ask(&scraper).await.as_ref().map(render)),
            _ => empty(StatusCode::NOT_FOUND),
        }
    };
    listen(listener, scraper, answer).await;
}
