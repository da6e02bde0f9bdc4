//! The `local` back end: commands run on this machine, as this user, with **no isolation**.
//!
//! They get the rest of a sandbox: shell sessions, jobs and timeouts that outlive the client. They
//! inherit the environment of the process that made the sandbox, less the model providers' secrets.
//!
//! ```no_run
//! use sandbox_core::{Identity, Sandbox, Spec};
//! use sandbox_local::LocalBackend;
//!
//! # async fn example() -> sandbox_core::Result<()> {
//! let spec = Spec::new(Identity::new("/var/lib/agent", "default", "my-task"));
//! let sandbox = Sandbox::open(&LocalBackend::from_env(), spec).await?;
//! sandbox.execute("git status").await?;
//! sandbox.cleanup(false).await
//! # }
//! ```

use std::path::PathBuf;
use std::process::Command;

use sandbox_core::host::{Launch, Launcher};
use sandbox_core::{Error, ErrorKind, Feature, Forwarded, Result, Spec, Variables};

/// Runs commands on this machine.
#[derive(Debug, Clone)]
pub struct LocalBackend {
    variables: Variables,
    directory: Option<PathBuf>,
}

impl LocalBackend {
    /// Commands inherit this process's variables, and a new sandbox starts in its directory.
    #[must_use]
    pub fn from_env() -> Self {
        Self { variables: Variables::from_env(), directory: std::env::current_dir().ok() }
    }

    /// Commands inherit `variables`, and a new sandbox starts in the `HOME` that they name.
    #[must_use]
    pub fn new(variables: Variables) -> Self {
        Self { variables, directory: None }
    }
}

impl Launcher for LocalBackend {
    const NAME: &'static str = "local";
    const FEATURES: &'static [Feature] = &[Feature::Variables, Feature::HostUser];
    const ISOLATED: bool = false;

    fn command(&self, launch: &Launch<'_>) -> Result<Command> {
        let Some((program, arguments)) = launch.argv.split_first() else {
            return Err(Error::new(ErrorKind::InvalidInput, "no program was named"));
        };
        // A forwarded value is read for each command, and must not linger in the daemon.
        let is_withheld = |name: &str| {
            Forwarded::is_provider_secret(name) || launch.spec.forwarded.names().iter().any(|one| one == name)
        };
        let mut command = Command::new(program);
        command.args(arguments);
        command.envs(self.variables.iter().filter(|(name, _)| !is_withheld(&name.to_string_lossy())));
        Ok(command)
    }

    fn default_cwd(&self, _: &Spec) -> String {
        self.directory.as_deref().and_then(|path| path.to_str()).unwrap_or("~").to_owned()
    }
}
