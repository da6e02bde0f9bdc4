//! From a back end's name to the back end.

use sandbox_config::Config;
use sandbox_core::{Backend, Error, ErrorKind, Result};

/// The back end that the settings choose. It runs before every command, so it contacts nothing.
pub fn choose(config: &Config) -> Result<Box<dyn Backend>> {
    Ok(match config.backend() {
        "docker" => Box::new(sandbox_docker::DockerBackend::from_env()),
        name => return Err(left_out(name)),
    })
}

fn left_out(name: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this build of sandbox has no {name} back end"))
        .with_hint("install it with the default cargo features, or set `backend` to another")
}
