//! Functions that programs may call, in the form in which they were released. The binary itself needs few of them.

use std::collections::BTreeMap;
use std::sync::Arc;

use repot::api::Api;
use repot::controller::Controller;
use repot::databases::Databases;
use repot::execute::Executor;
use repot::lease::{Lease, Tenure};
use repot::observe::Observer;
use repot::upgrade::Upgrades;
use repot::upgrade::action::Site;
use repot::upgrade::preview::Outlook;
use repot::upgrade::sources::{self, Texts};
use repot::{journal, metrics};
use repot_api::journal::JournalPageSpec;
use repot_api::upgrade::Manifests;
use repot_api::{Name, Span, Time};
use repot_core::graph::Graph;
use repot_core::model::{Key, Migration};
use repot_core::protocol::{Action, Page, Request};
use repot_core::world::World;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

type Files = BTreeMap<usize, Texts>;

// The tests do not compile once one of these signatures changes.
const _: () = {
    let _: fn(Api, Observer, Lease) -> Controller = Controller::new;
    let _: fn(&mut Controller, Span) = Controller::serve;
    let _: fn(&Controller) -> metrics::Statuses = Controller::database_statuses;
    let _: fn(&Migration) -> bool = repot::controller::has_ended;
    let _: fn(Api, Tenure, &World, Span) -> Databases = Databases::new;
    let _: fn(Api, Tenure, Name, Option<Name>) -> Upgrades = Upgrades::start;
    let _: fn(Option<Site>, World, Time, Name, Arc<Graph>, Files) -> Outlook = Outlook::new;
    let _ = async |executor: Executor, request: Request<Action>| executor.execute(&request).await;
};

#[test]
fn a_page_belongs_to_its_run_unless_the_finalizer_holds_that() {
    let spec = JournalPageSpec { version: 1, run: "move".into(), number: 0, entries: Vec::new() };
    let page = Page { spec, resource_version: None };
    assert_eq!(journal::page_write(&page, "uid").2["metadata"]["ownerReferences"][0]["uid"], "uid");
    assert!(journal::held_page_write(&page, "uid").2["metadata"]["ownerReferences"].is_null());
}

#[tokio::test]
async fn inline_manifests_are_read_without_a_cluster() {
    let source = Manifests { inline: Some("kind: Namespace".into()), ..Manifests::default() };
    assert_eq!(sources::read(None, "up", &source).await.unwrap(), [("inline".into(), "kind: Namespace".into())]);
}

#[tokio::test]
async fn a_program_serves_the_metrics_of_its_databases_and_no_others() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (scraper, mut scrapes)) = (listener.local_addr().unwrap(), tokio::sync::mpsc::channel(1));
    tokio::spawn(metrics::serve(listener, scraper));
    tokio::spawn(async move {
        let statuses = vec![(Key::new(&"shop".into(), &"orders".into()), Arc::default())];
        scrapes.recv().await.unwrap().send(statuses).unwrap();
    });
    let get = async |path: &str| {
        let (mut stream, mut reply) = (TcpStream::connect(address).await.unwrap(), String::new());
        stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: repot\r\n\r\n").as_bytes()).await.unwrap();
        stream.read_to_string(&mut reply).await.unwrap();
        reply
    };
    let reply = get("/metrics").await;
    assert!(reply.contains(r#"repot_database_healthy{namespace="shop",name="orders"}"#), "{reply}");
    assert!(!reply.contains("repot_leader"), "{reply}");
    assert!(get("/other").await.starts_with("HTTP/1.1 404"));
    assert!(get("/metrics").await.starts_with("HTTP/1.1 503"));
}
