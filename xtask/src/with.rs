//! `cargo xtask with`: one command beside a private engine.

use sandbox_rig::{Result, as_cargo};

use crate::stage::Stage;
use crate::{Words, child};

pub fn run(mut words: Words) -> Result<bool> {
    let (engine, program) = (words.first(), words.first());
    let (stage, program) = match (engine.as_deref(), program) {
        (Some("docker"), Some(program)) => (Stage::docker(true)?, program),
        (Some("podman"), Some(program)) => (Stage::podman()?, program),
        _ => return Err("name `docker` or `podman`, and then a command".into()),
    };
    let stage = stage.with_images(crate::test::IMAGES)?;
    child::run(as_cargo(stage.command(program)).args(words.0))?;
    Ok(true)
}
