//! Each rule of a database's status, under both operators.

mod keeping;
mod placement;
mod scene;
mod states;
mod storage;
