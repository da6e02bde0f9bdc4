//! Engines, images and scratch folders for the tests, the demo and the benchmarks.
//!
//! The rig drives engines through the `docker` program and shares no code with the product, so what
//! it reports is an independent witness.

mod engine;
mod image;
mod run;
mod scratch;
mod wait;
mod workspace;

pub use engine::Engine;
pub use image::Image;
pub use run::{Ran, Run, Running};
pub use scratch::Scratch;
pub use wait::{PATIENCE, poll};
pub use workspace::{cache_dir, cargo, find_program, lock, target_dir, workspace_dir};

/// The rig's failures are only ever shown to a person.
pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
