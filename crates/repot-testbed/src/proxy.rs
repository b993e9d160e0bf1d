//! Stands between the tool and the API server, and lets the way between them fail.

use std::collections::HashSet;
use std::convert::Infallible;
use std::future::pending;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use http::{Method, Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use crate::Testbed;
use crate::api::Api;
use crate::testbed::must;

/// Just within the five seconds after which the API server gives up one of repot's writes.
const LATE: Duration = Duration::from_secs(4);

type Body = UnsyncBoxBody<Bytes, Infallible>;

/// Each chance is from 0 to 1.
#[derive(Clone, Copy, Debug, Default)]
pub struct Weather {
    /// That a write lands, and its connection breaks.
    pub lost_reply: f64,
    /// That a request gets a 429 or a 500. After a 500, a write may have landed.
    pub refusal: f64,
    /// That a request is never answered. A write may then land late.
    pub timeout: f64,
    /// That an event is replaced by the watch's expiry.
    pub watch_expiry: f64,
    /// The most by which a watch trails the cluster.
    pub watch_delay: Duration,
    /// Once a write that is unlike any before it has landed, nothing is answered until [`Proxy::mend`].
    pub cuts_after_writes: bool,
}

/// It passes on plain HTTP as the user `tool`, and no port-forward.
#[derive(Clone)]
pub struct Proxy {
    pub kubeconfig: PathBuf,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    weather: Weather,
    dice: fastrand::Rng,
    faults: usize,
    writes: usize,
    seen: HashSet<String>,
    /// Whether the write that made the cut has landed.
    cut: Option<bool>,
}

enum Fate {
    Pass,
    Refuse { code: u16, lands: bool },
    LoseReply,
    Hang { lands: bool },
    Cut,
}

impl State {
    fn befalls(&mut self, chance: f64) -> bool {
        let does = self.dice.f64() < chance;
        self.faults += usize::from(does);
        does
    }

    fn fate(&mut self, request: &Request<Bytes>) -> Fate {
        let (weather, uri) = (self.weather, request.uri().to_string());
        let is_write = request.method() != Method::GET && !uri.contains("reviews") && !uri.contains("dryRun");
        self.writes += usize::from(is_write && !uri.contains("/leases"));
        if self.cut.is_some() {
            Fate::Hang { lands: false }
        } else if weather.cuts_after_writes && is_write && self.seen.insert(likeness(request)) {
            (self.cut, self.faults) = (Some(false), self.faults + 1);
            Fate::Cut
        } else if is_write && self.befalls(weather.lost_reply) {
            Fate::LoseReply
        } else if self.befalls(weather.refusal) {
            let code = if self.dice.bool() { 429 } else { 500 };
            Fate::Refuse { code, lands: code == 500 && self.dice.bool() }
        } else if self.befalls(weather.timeout) {
            Fate::Hang { lands: is_write && self.dice.bool() }
        } else {
            Fate::Pass
        }
    }
}

/// Every new process writes the Lease, its own name and a status with new times. Cut at each, none would get further.
fn likeness(request: &Request<Bytes>) -> String {
    let (path, body) = (request.uri().path(), serde_json::from_slice::<Value>(request.body()).unwrap_or_default());
    let status = &body[1]["value"];
    let states = status["steps"].as_array().into_iter().flatten().map(|step| &step["state"]);
    let gist = match path {
        _ if path.contains("/leases") => Value::Null,
        _ if path.ends_with("/status") => json!([status["phase"], status["progress"], Vec::from_iter(states)]),
        _ if path.contains("/nodemigrations") => json!([body["spec"], body["metadata"]["finalizers"]]),
        _ => body.clone(),
    };
    format!("{} {path} {gist}", request.method())
}

impl Proxy {
    pub fn start(testbed: &Testbed, seed: u64) -> Self {
        let state = Arc::new(Mutex::new(State { dice: fastrand::Rng::with_seed(seed), ..State::default() }));
        let proxy = Self { kubeconfig: testbed.folder().join("proxy.kubeconfig"), state };
        must("starting the proxy", proxy.listen(testbed));
        proxy
    }

    pub fn set(&self, weather: Weather) {
        self.state().weather = weather;
    }

    /// How often it has interfered.
    pub fn faults(&self) -> usize {
        self.state().faults
    }

    /// Those that it was sent, the Lease's aside.
    pub fn writes(&self) -> usize {
        self.state().writes
    }

    pub fn is_cut(&self) -> bool {
        self.state().cut == Some(true)
    }

    pub fn mend(&self) {
        self.state().cut = None;
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn listen(&self, testbed: &Testbed) -> Result<()> {
        let listener = std::net::TcpListener::bind((testbed.kubelets.network.host(), 0))?;
        listener.set_nonblocking(true)?;
        let config = json!({
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
        });
        std::fs::write(&self.kubeconfig, config.to_string())?;
        let (proxy, upstream) = (self.clone(), testbed.kubeconfig().to_owned());
        testbed.background.tasks.spawn(async move {
            let (listener, api) = (TcpListener::from_std(listener)?, Api::connect(&upstream).await?);
            loop {
                let (proxy, api, caller) = (proxy.clone(), api.clone(), listener.accept().await?.0);
                caller.set_nodelay(true)?;
                let service = hyper::service::service_fn(move |request| proxy.clone().answer(api.clone(), request));
                tokio::spawn(
                    hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(caller), service),
                );
            }
        });
        Ok(())
    }

    /// An error breaks the connection.
    async fn answer(self, api: Api, request: Request<Incoming>) -> Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let request = Request::from_parts(head, body.collect().await?.to_bytes());
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch="));
        let fate = self.state().fate(&request);
        let forward = async move { api.client.send(request.map(Into::into)).await };
        match fate {
            Fate::Pass if is_watch => Ok(forward.await?.map(|body| self.watch(body))),
            Fate::Pass => {
                let (head, body) = forward.await?.into_parts();
                Ok(Response::from_parts(head, Full::new(body.collect().await?.to_bytes()).boxed_unsync()))
            }
            Fate::Refuse { code, lands } => {
                if lands {
                    forward.await?;
                }
                let body = Full::from(failure(code, "the proxy refuses it").to_string()).boxed_unsync();
                Ok(Response::builder().status(code).header(header::RETRY_AFTER, "1").body(body)?)
            }
            Fate::LoseReply => bail!("{} is lost", forward.await?.status()),
            Fate::Hang { lands } => {
                if lands {
                    tokio::spawn(async { (sleep(LATE).await, forward.await.is_ok()) });
                }
                pending().await
            }
            Fate::Cut => {
                // In a task, since the caller may give up first.
                tokio::spawn(async move {
                    let _ = forward.await;
                    self.state().cut = Some(true);
                });
                pending().await
            }
        }
    }

    fn watch(self, mut upstream: kube::client::Body) -> Body {
        let (sender, events) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            let mut text = Vec::new();
            while let Some(Ok(frame)) =
                tokio::select! { frame = upstream.frame() => frame, () = sender.closed() => None }
            {
                text.extend_from_slice(&frame.into_data().unwrap_or_default());
                while let Some(end) = text.iter().position(|byte| *byte == b'\n') {
                    let (event, mut state) = (Bytes::from_iter(text.drain(..=end)), self.state());
                    let Weather { watch_delay, watch_expiry, .. } = state.weather;
                    let due = Instant::now() + watch_delay.mul_f64(state.dice.f64());
                    if state.befalls(watch_expiry) {
                        let expiry = json!({"type": "ERROR", "object": failure(410, "too old resource version")});
                        return drop(sender.send((due, format!("{expiry}\n").into())));
                    }
                    let _ = sender.send((due, event));
                }
            }
        });
        let next = async |mut events: mpsc::UnboundedReceiver<(Instant, Bytes)>| {
            let (due, event) = events.recv().await?;
            sleep_until(due).await;
            Some((event, events))
        };
        StreamBody::new(stream::unfold(events, next).map(|event| Ok(Frame::data(event)))).boxed_unsync()
    }
}

fn failure(code: u16, message: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": message})
}
