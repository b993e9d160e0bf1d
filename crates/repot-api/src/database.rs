//! The Database resource.

mod placement;
mod spec;
mod status;

pub use placement::*;
pub use spec::*;
pub use status::*;
