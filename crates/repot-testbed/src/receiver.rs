//! A server that keeps the JSON that is posted to it.

use std::net::TcpListener;

use anyhow::Result;
use serde_json::Value;
use tokio::io::{AsyncWriteExt, BufReader};
use tokio::sync::watch;

use crate::Testbed;
use crate::network::http::read_request;
use crate::testbed::must;

pub struct Receiver {
    /// Without a path.
    pub url: String,
    bodies: watch::Receiver<Vec<Value>>,
}

impl Receiver {
    /// It answers with `status`, such as `200 OK`. With none it keeps the caller waiting.
    pub fn start(testbed: &Testbed, status: Option<&'static str>) -> Self {
        let listen = || -> Result<_> {
            let listener = TcpListener::bind((testbed.kubelets.network.host(), 0))?;
            listener.set_nonblocking(true)?;
            Ok((listener.local_addr()?, listener))
        };
        let ((address, listener), (keep, bodies)) = (must("listening", listen()), watch::channel(Vec::new()));
        testbed.background.tasks.spawn(async move {
            let (listener, mut callers) = (tokio::net::TcpListener::from_std(listener)?, Vec::new());
            loop {
                let mut caller = BufReader::new(listener.accept().await?.0);
                // A caller may be killed halfway.
                let Ok((.., body)) = read_request(&mut caller).await else { continue };
                let body = serde_json::from_slice(&body)?;
                keep.send_modify(|bodies| bodies.push(body));
                match status {
                    Some(status) => drop(
                        caller.write_all(format!("HTTP/1.1 {status}\r\nConnection: close\r\n\r\n").as_bytes()).await,
                    ),
                    None => callers.push(caller),
                }
            }
        });
        Self { url: format!("http://{address}"), bodies }
    }

    pub fn bodies(&self) -> Vec<Value> {
        self.bodies.borrow().clone()
    }
}
