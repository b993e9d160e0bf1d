//! The real planner on the simulated cluster.
#![allow(clippy::unwrap_used)]

mod backstops;
mod blockers;
mod field_reports;
mod generated;
mod moves;
mod pools;
mod properties;
mod sharing;
mod steering;
mod tidb;
mod trial;
mod windows;
