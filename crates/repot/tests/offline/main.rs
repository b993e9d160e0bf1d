//! Tests that need no cluster.
#![allow(clippy::unwrap_used)]

mod command_line;
mod documents;
mod limits;
mod plans;
mod program;
mod samples;
mod snapshots;
