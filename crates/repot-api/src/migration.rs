//! The NodeMigration resource.

mod pools;
mod spec;
mod status;
mod validate;

pub use pools::*;
pub use spec::*;
pub use status::*;

pub use crate::invalid::{Invalid, validate_name};
