//! What repot knows of TiDB: which objects make one database, what its members can be asked and told, and what PD's
//! answers mean.

mod database;
mod gate;
mod talk;
mod zones;

pub use database::{Database, Share};
pub use gate::{Excused, unrest};
pub use talk::*;
pub use zones::zone_label;
