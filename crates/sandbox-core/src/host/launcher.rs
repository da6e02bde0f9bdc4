//! The trait that such a back end implements.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use async_trait::async_trait;

use super::{Mount, Overlay, OwnDirectory};
use crate::{Check, Error, ErrorKind, Feature, NextStep, Notices, Result, Setting, Spec};

/// Says how to start a sandbox on this machine. Each is a [`Backend`](crate::Backend).
#[async_trait]
pub trait Launcher: Clone + Send + Sync + 'static {
    /// The back end's name, and that of its directory in [`Spec::sandbox_dir`].
    const NAME: &'static str;
    /// What it can honour.
    const FEATURES: &'static [Feature];
    /// Whether the sandbox has a file system of its own, made of [`Launch::mounts`]. If not, an
    /// open gives a notice that nothing is isolated.
    const ISOLATED: bool;
    /// Whether it has [snapshots](crate::Snapshots). Say so only if all that a sandbox can change
    /// and keep lies in [`Launch::mounts`], or is saved by [`Launcher::save_layer`].
    const SNAPSHOTS: bool = false;

    /// Whether [`Launch::layer`] is kept with the task's persistent directories. If not, it outlives a
    /// stop and goes with the sandbox, as a container's files do.
    const KEEPS_LAYER: bool = true;

    /// Whether the limits on processors, memory and processes that the user has named are held through
    /// cgroups, where this machine lets the user make those.
    const CGROUPS: bool = false;

    /// Whether it copies the image's files into a directory that has a [`Mount::fill_marker`], and then
    /// deletes the marker.
    const FILLS: bool = false;

    /// The program that runs [`Launch::argv`] in a new sandbox, and lasts for as long as that does.
    ///
    /// Only its program, arguments and variables count. It inherits no variable.
    fn command(&self, launch: &Launch<'_>) -> Result<Command>;

    /// Finds or fetches what `command` needs. It comes before anything is made or replaced.
    async fn prepare(&self, _spec: &Spec, _notices: &Notices) -> Result<()> {
        Ok(())
    }

    /// Readies the sources of [`Launch::mounts`]. It comes just before `command`.
    async fn prepare_mounts(&self, _launch: &Launch<'_>, _notices: &Notices) -> Result<()> {
        Ok(())
    }

    /// Brings the copies of the host's files in [`Launch::scratch`] up to date. It is called before each command.
    fn refresh(&self, _scratch: &Path) {}

    /// The error for a program that said `stderr` and ended before the guest answered.
    fn explain(&self, stderr: &str) -> Error {
        Error::new(ErrorKind::Backend, format!("cannot start the {} sandbox: {stderr}", Self::NAME))
            .with_hint(NextStep::Diagnose)
    }

    /// Checks what `prepare` needs, and fetches nothing. If all is well, a sandbox is then tried.
    async fn check(&self, _spec: &Spec) -> Vec<Check> {
        Vec::new()
    }

    /// The image that `spec` asks for. An empty name is no image.
    fn image(&self, spec: &Spec) -> Setting<String> {
        spec.image.clone()
    }

    /// Whether [`Launcher::save_layer`] can save the directory. If not, it is copied through the sandbox.
    async fn can_save(&self, _spec: &Spec, _directory: &OwnDirectory) -> bool {
        false
    }

    /// Saves the [`Launch::layer`] of a running sandbox, and `directories`, for the snapshot `key`.
    async fn save_layer(
        &self,
        _spec: &Spec,
        _layer: &Path,
        _directories: &[OwnDirectory],
        _key: &str,
    ) -> Result<()> {
        Ok(())
    }

    /// The directories that were saved for `key` and are whole, by target, each with the bytes that it added.
    fn saved_directories(&self, _spec: &Spec, _key: &str) -> Result<BTreeMap<String, u64>> {
        Ok(BTreeMap::new())
    }

    /// Makes `directories`, which lie side by side, ready for a start. With a `snapshot`, it replaces the files
    /// of those that were saved for that key: all of them, or none. One that is not persistent, and is not made
    /// here, is a tmpfs.
    async fn restore(
        &self,
        _spec: &Spec,
        _directories: &[OwnDirectory],
        _snapshot: Option<&str>,
    ) -> Result<()> {
        Ok(())
    }

    /// What lies under the directory, if it is an overlay's upper one.
    fn overlay(&self, _spec: &Spec, _directory: &OwnDirectory) -> Result<Option<Overlay>> {
        Ok(None)
    }

    /// The settings for a new sandbox that starts from what was saved for `key`, or `None` if part
    /// of that is missing.
    async fn with_saved_layer(&self, spec: &Spec, _key: &str) -> Result<Option<Spec>> {
        Ok(Some(spec.clone()))
    }

    /// Lets go of what was saved for `key`, if anything was.
    async fn delete_saved_layer(&self, _spec: &Spec, _key: &str) -> Result<()> {
        Ok(())
    }

    /// Deletes what was saved, and is no longer needed by any snapshot or sandbox.
    async fn delete_unused_layers(&self, _spec: &Spec) -> Result<()> {
        Ok(())
    }

    /// The `WORKDIR` of the image under the sandbox whose [`Launch::layer`] this is.
    fn working_dir_of_layer(&self, _spec: &Spec, _layer: &Path) -> Result<Option<String>> {
        Ok(None)
    }

    /// Where a new shell session starts when the settings name no place.
    fn default_cwd(&self, spec: &Spec) -> String {
        if spec.workspace.is_some() { "/workspace" } else { "/root" }.to_owned()
    }
}

/// One start of a sandbox.
#[derive(Debug)]
#[non_exhaustive]
pub struct Launch<'a> {
    /// The settings.
    pub spec: &'a Spec,
    /// What is to run inside.
    pub argv: Vec<String>,
    /// What to mount, each after the mount that it lies in. Every source exists, except for a cgroup
    /// that is made as the sandbox starts.
    pub mounts: Vec<Mount>,
    /// A private host directory that is empty at each start, and goes with the sandbox.
    pub scratch: PathBuf,
    /// A host directory, which may not exist, for changes to the image's files. No other running
    /// sandbox has it. Where files are [kept](Launcher::KEEPS_LAYER) it outlives the sandbox, until a
    /// reset or a purge.
    pub layer: PathBuf,
}
