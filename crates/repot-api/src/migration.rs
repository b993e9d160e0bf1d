//! The NodeMigration resource.

mod spec;
mod status;
mod validate;

pub use spec::*;
pub use status::*;
pub use validate::{Invalid, validate_name};
