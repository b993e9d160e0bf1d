//! Tests of reading objects and of keeping them in a World.

mod database;
mod hostile;
mod reduce;
mod samples;
mod world;
