//! Providers' pools: what a provider is asked and told, and what repot plans to do with its pools.

mod talk;

pub use talk::*;
