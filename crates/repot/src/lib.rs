//! repot's edges: the command line, the files that it reads and the cluster that it talks to.
//!
//! Nothing here decides what moves or when. That is `repot-core`'s.

pub mod cli;
pub mod cluster;
pub mod input;
