//! The Prometheus endpoint. Each scrape is worked out from what exists at that moment, so no series outlives its object.

mod databases;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use prometheus_client::registry::Registry;
use repot_api::database::DatabaseStatus;
use repot_core::model::Key;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const LONGEST_CONNECTION: Duration = Duration::from_secs(30);

pub type Statuses = Vec<(Key, Arc<DatabaseStatus>)>;
/// Asks the controller's loop for its statuses.
pub type Scraper = mpsc::Sender<oneshot::Sender<Statuses>>;

pub fn render(statuses: &Statuses) -> String {
    let (mut registry, mut text) = (Registry::with_prefix("repot"), String::new());
    databases::register(registry.sub_registry_with_prefix("database"), statuses);
    // Writing to a String does not fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

pub async fn serve(listener: TcpListener, scraper: Scraper) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            // Out of file descriptors, most likely.
            sleep(Duration::from_secs(1)).await;
            continue;
        };
        let scraper = scraper.clone();
        let service = hyper::service::service_fn(move |request| answer(request, scraper.clone()));
        let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
        tokio::spawn(timeout(LONGEST_CONNECTION, connection));
    }
}

async fn answer<B>(request: Request<B>, scraper: Scraper) -> Result<Response<String>, Infallible> {
    let mut response = Response::default();
    let (reply, statuses) = oneshot::channel();
    if request.uri().path() != "/metrics" {
        *response.status_mut() = StatusCode::NOT_FOUND;
    } else if let (Ok(()), Ok(statuses)) = (scraper.send(reply).await, statuses.await) {
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(OPEN_METRICS));
        *response.body_mut() = render(&statuses);
    } else {
        *response.status_mut() = StatusCode::SERVICE_UNAVAILABLE;
    }
    Ok(response)
}
