//! The operator's HTTP endpoints: `/metrics`, `/healthz` and `/readyz`.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::{Response, StatusCode};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot, watch};

use super::http::{ask, empty, listen, metrics};
use super::metrics::{Instruments, Scrape};

/// The loop turns every second, but for a long pass over a large cluster.
const WEDGED_AFTER: Duration = Duration::from_secs(120);

/// What the controller's loop last said of itself.
#[derive(Clone, Copy)]
pub struct Pulse {
    pub at: Instant,
    /// Its caches follow the cluster, so it could take over. A standby is ready too.
    pub is_ready: bool,
}

#[derive(Clone)]
pub struct Endpoints {
    pub instruments: Arc<Instruments>,
    /// `None` until the cluster has been read.
    pub pulse: watch::Receiver<Option<Pulse>>,
    pub scraper: mpsc::Sender<oneshot::Sender<Scrape>>,
}

impl Endpoints {
    pub async fn serve(self, listener: TcpListener) {
        listen(listener, self, |endpoints, path| async move { endpoints.answer(&path).await }).await;
    }

    async fn answer(&self, path: &str) -> Response<String> {
        let pulse = *self.pulse.borrow();
        let is_alive = pulse.is_none_or(|pulse| pulse.at.elapsed() < WEDGED_AFTER);
        let verdict =
            |is_well| if is_well { Response::new("ok\n".into()) } else { empty(StatusCode::SERVICE_UNAVAILABLE) };
        match path {
            "/healthz" => verdict(is_alive),
            "/readyz" => verdict(is_alive && pulse.is_some_and(|pulse| pulse.is_ready)),
            "/metrics" => {
                let scrape = if pulse.is_some() { ask(&self.scraper).await } else { Some(Scrape::default()) };
                metrics(scrape.map(|scrape| self.instruments.render(&scrape)))
            }
            _ => empty(StatusCode::NOT_FOUND),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_start_is_alive_and_not_ready_and_a_loop_that_has_stopped_is_neither() {
        let codes = async |pulse| {
            let endpoints =
                Endpoints { instruments: Arc::default(), pulse: watch::channel(pulse).1, scraper: mpsc::channel(1).0 };
            (endpoints.answer("/healthz").await.status().as_u16(), endpoints.answer("/readyz").await.status().as_u16())
        };
        let now = Instant::now();
        assert_eq!(codes(None).await, (200, 503));
        assert_eq!(codes(Some(Pulse { at: now, is_ready: true })).await, (200, 200));
        assert_eq!(codes(Some(Pulse { at: now, is_ready: false })).await, (200, 503));
        assert_eq!(codes(Some(Pulse { at: now - WEDGED_AFTER, is_ready: true })).await, (503, 503));
    }
}
