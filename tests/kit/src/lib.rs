//! Test and demo support.

pub mod model;
