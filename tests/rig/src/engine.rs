//! A Docker or Podman engine, as the `docker` program sees it.

use std::ffi::OsStr;
use std::process::Command;
use std::time::Duration;

use crate::{Result, Run};

/// An engine that answered.
#[derive(Debug, Clone)]
pub struct Engine {
    host: String,
    podman: bool,
}

impl Engine {
    /// The one that `docker` would use: `DOCKER_HOST`, or else the current context.
    pub fn from_env() -> Result<Self> {
        let format = "{{.Endpoints.docker.Host}}";
        Self::at(match std::env::var("DOCKER_HOST") {
            Ok(host) if !host.is_empty() => host,
            _ => Command::new("docker").args(["context", "inspect", "--format", format]).read()?,
        })
    }

    /// The one at `host`, a value of `DOCKER_HOST`.
    pub fn at(host: impl Into<String>) -> Result<Self> {
        let mut engine = Self { host: host.into(), podman: false };
        let asked = engine.docker(["version", "--format", "{{json .Server.Components}}"]).start()?;
        engine.podman = asked.finish_within(Duration::from_secs(30))?.checked()?.contains("Podman");
        Ok(engine)
    }

    /// Its address, as a value of `DOCKER_HOST`.
    #[must_use]
    pub fn host(&self) -> &str {
        &self.host
    }

    /// Whether it is Podman's Docker-compatible service.
    #[must_use]
    pub fn is_podman(&self) -> bool {
        self.podman
    }

    /// The `docker` program, aimed at this engine.
    pub fn docker(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new("docker");
        command.env("DOCKER_HOST", &self.host).env_remove("DOCKER_CONTEXT").args(args);
        command
    }

    /// The full ids of the containers, in any state, whose profile or name starts with `prefix`.
    pub fn containers(&self, prefix: &str) -> Result<Vec<String>> {
        self.owned(&["ps", "--all", "--no-trunc"], "{{.ID}} {{.Names}}", prefix)
    }

    /// The names of the volumes whose profile or name starts with `prefix`.
    pub fn volumes(&self, prefix: &str) -> Result<Vec<String>> {
        self.owned(&["volume", "ls"], "{{.Name}}", prefix)
    }

    /// Removes the containers and volumes whose profile or name starts with `prefix`.
    pub(crate) fn sweep(&self, prefix: &str) -> Result<()> {
        // Hundreds at once would outlast the limit on one call.
        for containers in self.containers(prefix)?.chunks(16) {
            // Podman would wait for a container to stop, and refuses to remove a paused one.
            if self.podman {
                self.docker(["unpause"]).args(containers).run()?;
                self.docker(["kill"]).args(containers).run()?;
            }
            // This fails for a container that is removing itself, so the list is the judge.
            let removal = self.docker(["rm", "--force", "--volumes"]).args(containers).run()?;
            let gone =
                || self.containers(prefix).ok().filter(|left| !containers.iter().any(|id| left.contains(id)));
            if !removal.status.success() && crate::poll(Duration::from_secs(30), gone).is_none() {
                return Err(removal.to_string().into());
            }
        }
        let volumes = self.volumes(prefix)?;
        if !volumes.is_empty() {
            self.docker(["volume", "rm", "--force"]).args(volumes).read()?;
        }
        Ok(())
    }

    /// The first of `columns`, in each row where one of them or the profile starts with `prefix`.
    fn owned(&self, list: &[&str], columns: &str, prefix: &str) -> Result<Vec<String>> {
        let format = format!(r#"{columns} {{{{.Label "hermes-profile"}}}}"#);
        // Podman fails a whole list when one of its containers goes meanwhile.
        let list = || self.docker(list).args(["--format", &format]).read();
        let rows = list().or_else(|_| list()).or_else(|_| list())?;
        let ours = rows.lines().filter(|row| row.split(' ').any(|cell| cell.starts_with(prefix)));
        Ok(ours.filter_map(|row| row.split(' ').next()).map(str::to_owned).collect())
    }
}
