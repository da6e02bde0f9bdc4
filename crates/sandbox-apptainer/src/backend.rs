//! The back end's entry points.

use std::ffi::OsStr;
use std::process::Command;

use async_trait::async_trait;
use sandbox_core::host::{Launch, Launcher};
use sandbox_core::{Check, Error, ErrorKind, Feature, Hint, NextStep, Notices, Result, Spec, Variables};

use crate::image::Image;
use crate::{arguments, fill};

/// Sandboxes that are Apptainer or Singularity containers.
#[derive(Debug, Clone)]
pub struct ApptainerBackend {
    variables: Variables,
}

impl ApptainerBackend {
    /// Uses the program on this process's `PATH`, and pulls with its variables.
    #[must_use]
    pub fn from_env() -> Self {
        Self::new(Variables::from_env())
    }

    /// Uses the program on the `PATH` of `variables`, and pulls with them. None gets into a sandbox.
    #[must_use]
    pub fn new(variables: Variables) -> Self {
        Self { variables }
    }

    fn program(&self) -> Result<Command> {
        let found =
            ["apptainer", "singularity"].into_iter().find_map(|name| self.variables.find_program(name));
        found.map(Command::new).ok_or_else(|| {
            Error::new(ErrorKind::NotInstalled, "neither `apptainer` nor `singularity` is on PATH")
                .with_hint("install Apptainer, or load its module")
        })
    }
}

/// Other variables, such as `APPTAINER_BIND` and `APPTAINERENV_*`, would open a container up.
fn is_for_exec(name: &OsStr) -> bool {
    ["PATH", "HOME", "LD_LIBRARY_PATH"].map(OsStr::new).contains(&name)
}

#[async_trait]
impl Launcher for ApptainerBackend {
    const NAME: &'static str = "singularity";
    const FEATURES: &'static [Feature] = &[
        Feature::Image,
        Feature::NetworkOff,
        Feature::Mounts,
        Feature::Ephemeral,
        Feature::Variables,
        Feature::HostUser,
    ];
    const ISOLATED: bool = true;
    const FILLS: bool = true;

    async fn prepare(&self, spec: &Spec, notices: &Notices) -> Result<()> {
        let (mut program, image) = (self.program()?, Image::of(spec)?);
        program.env_clear();
        // A fetch needs the user's credentials and proxies.
        program.envs(self.variables.iter().filter(|(name, _)| !image.stays_packed() || is_for_exec(name)));
        image.obtain(program, notices).await
    }

    async fn prepare_mounts(&self, launch: &Launch<'_>, notices: &Notices) -> Result<()> {
        fill::own_directories(launch, &Image::of(launch.spec)?, notices).await
    }

    fn command(&self, launch: &Launch<'_>) -> Result<Command> {
        let mut program = self.program()?;
        program.envs(self.variables.iter().filter(|(name, _)| is_for_exec(name)));
        arguments::add(&mut program, launch, &Image::of(launch.spec)?)?;
        Ok(program)
    }

    fn explain(&self, stderr: &str) -> Error {
        let says = |signs: &[&str]| signs.iter().any(|sign| stderr.contains(sign));
        let (kind, hint): (_, Hint) = if says(&["namespace"]) {
            (
                ErrorKind::PermissionDenied,
                "allow user namespaces, or install Apptainer's setuid starter".into(),
            )
        } else if says(&["overlay"]) {
            (ErrorKind::Backend, "set `sandbox_dir` to a directory on a local disk".into())
        } else if says(&["image", "/bin/sh", "exec format"]) {
            (ErrorKind::Image, "check `singularity_image`".into())
        } else {
            (ErrorKind::Backend, NextStep::Diagnose.into())
        };
        Error::new(kind, format!("Apptainer cannot start the sandbox: {stderr}")).with_hint(hint)
    }

    async fn check(&self, spec: &Spec) -> Vec<Check> {
        let program = match self.program() {
            Ok(program) => Check::ok("apptainer", program.get_program().to_string_lossy()),
            Err(error) => Check::failed("apptainer", &error),
        };
        let image = match Image::of(spec) {
            Ok(image) if image.root.exists() => Check::ok("image", spec.image.get()),
            Ok(_) => {
                let message = format!("{} is not in the cache yet", spec.image.get());
                Check::warning("image", message, "the first command fetches it")
            }
            Err(error) => Check::failed("image", &error),
        };
        vec![program, image]
    }
}
