//! The peers that are written in Python. They time themselves, so the pipe to them costs nothing.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};
use std::time::Duration;

use sandbox_rig::{Need, Result, needs, workspace_dir};

use crate::bench::Bench;

pub struct Peer {
    child: Child,
    answers: BufReader<ChildStdout>,
}

impl Peer {
    /// Hermes Agent's Docker back end. Its container gets this home's profile, and so goes with it.
    pub fn hermes(bench: &Bench) -> Result<Self> {
        Self::start(bench, needs::HERMES, "hermes")
    }

    /// The same, with the plugin in its place.
    pub fn hermes_with_plugin(bench: &Bench) -> Result<Self> {
        Self::start(bench, needs::HERMES, "plugin")
    }

    /// A shell session of SWE-ReX, in its own process and with no container: its quickest way.
    pub fn swe_rex(bench: &Bench) -> Result<Self> {
        Self::start(bench, needs::SWE_REX, "swe-rex")
    }

    fn start(bench: &Bench, need: Need, name: &str) -> Result<Self> {
        let mut python = bench.scratch.command(need.program("python")?);
        python
            .args(["-c", include_str!("peer.py"), name, &bench.image])
            .env("HERMES_HOME", bench.scratch.path())
            .env("PYTHONPATH", workspace_dir().join("integrations/hermes/src"))
            .env("SANDBOX_BINARY", &bench.binary);
        let mut child = python.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let answers = BufReader::new(child.stdout.take().ok_or("the peer has no output")?);
        let mut peer = Self { child, answers };
        peer.time_true()?;
        Ok(peer)
    }

    pub fn time_true(&mut self) -> Result<Duration> {
        writeln!(self.child.stdin.as_ref().ok_or("the peer has no input")?)?;
        let mut seconds = String::new();
        self.answers.read_line(&mut seconds)?;
        Ok(Duration::try_from_secs_f64(seconds.trim().parse().map_err(|_| "a peer failed; see above")?)?)
    }
}

impl Drop for Peer {
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
