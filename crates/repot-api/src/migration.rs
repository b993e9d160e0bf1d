//! The NodeMigration resource.

mod spec;
mod status;
mod validate;

pub use spec::*;
pub use status::*;

pub use crate::invalid::{Invalid, validate_name};
