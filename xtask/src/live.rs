//! `cargo xtask live`: builds and runs `sandbox-live`, which checks its own arguments.

use sandbox_rig::{Result, cargo, target_dir};

use crate::{Words, child};

pub fn run(words: Words) -> Result<bool> {
    child::run(cargo().args(["build", "--package=sandbox-live"]))?;
    Ok(std::process::Command::new(target_dir().join("debug/sandbox-live")).args(words.0).status()?.success())
}
