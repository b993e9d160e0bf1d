//! Tests of reading objects and of keeping them in a World.
#![allow(clippy::unwrap_used)]

mod database;
mod graph;
mod hostile;
mod reduce;
mod samples;
mod world;
