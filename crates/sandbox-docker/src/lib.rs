//! The Docker and Podman back end.

mod engine;
mod run_flags;

pub use engine::HostEnv;
