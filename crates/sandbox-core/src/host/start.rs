//! Starts a sandbox under its shim, and ends it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::fs::{Mode, OFlags};
use tokio::process::{Child, Command};

use super::cgroup::Cgroup;
use super::reconcile::{Attachment, Task};
use super::record::Record;
use super::store::RunDir;
use super::{Launch, Launcher, Mount, home_files, unsupervised};
use super::{directories, layout, limits};
use crate::backend::guest::{Binary, Link, Serve, make_fifo};
use crate::backend::mounts::{self, GUEST_DIR};
use crate::backend::process::last_words;
use crate::backend::{Backoff, cannot_write, erase, write_atomically};
use crate::{DriverChoice, Error, ErrorKind, NextStep, Result};

const START_TIMEOUT: Duration = Duration::from_mins(1);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);
/// The shim kills what is left after 10 s.
pub(super) const STOP_TIMEOUT: Duration = Duration::from_secs(20);

impl<L: Launcher> Task<L> {
    /// The guest is the only way into an isolated sandbox, so there even the plain driver needs it.
    pub(super) fn binary(&self) -> Result<Option<Binary>> {
        let mut spec = self.spec.clone();
        if L::ISOLATED {
            spec.driver = DriverChoice::Auto;
        }
        let machine = if cfg!(target_os = "linux") { std::env::consts::ARCH } else { std::env::consts::OS };
        let binary = Binary::select(&spec, machine)?;
        if L::ISOLATED && binary.is_none() {
            let message = format!(
                "the {} back end needs Linux and a guest, and this build has none for {machine}",
                L::NAME
            );
            return Err(Error::new(ErrorKind::Unsupported, message)
                .with_hint("use the docker back end, or on Linux set `guest_path`"));
        }
        Ok(binary)
    }

    /// Nothing of the sandbox may be running, and the caller holds the task's lock.
    pub(super) async fn start(
        &self,
        run: RunDir,
        record: Record,
        binary: Option<Binary>,
    ) -> Result<Attachment> {
        erase(&run.0.join("live")).await?;
        let set_up = || {
            fs::create_dir_all(run.scratch())?;
            let alive = File::create(run.live("alive"))?;
            alive.lock()?;
            run.write(&record)?;
            Ok(alive)
        };
        let alive = set_up().map_err(|cause| cannot_write(&run.0, &cause))?;
        let Some(binary) = binary else {
            let ownership = record.private.then_some(alive);
            return Ok(Attachment { run, record, link: None, ownership });
        };
        run.doorbell().install()?;
        let fill_guest_dir = || {
            let variables = self.spec.env.iter().flat_map(|(name, value)| [name, "=", value, "\0"]);
            write_atomically(
                &run.guest_dir().join("variables"),
                variables.collect::<String>().as_bytes(),
                0o600,
            )?;
            self.store.link_guest(&binary, &run.guest_dir().join("guest"))
        };
        fill_guest_dir().map_err(|cause| cannot_write(&run.guest_dir(), &cause))?;
        self.restore(&record.settings.mounts, &run, false).await?;
        let cgroup = self.make_cgroup(&run, &record)?;
        let launch = self.launch(&run, &record, cgroup.as_ref())?;
        self.launcher.prepare_mounts(&launch, &self.notices).await?;
        let command = self.launcher.command(&launch)?;
        let link = self.start_shim(&run, &record, &command, cgroup.as_ref(), alive).await?;
        Ok(Attachment { run, record, link: Some(link), ownership: None })
    }

    pub(super) fn layer(&self, run: &RunDir, record: &Record) -> PathBuf {
        if record.has_task_layer { self.dir.path() } else { run.0.clone() }.join("layer")
    }

    fn launch(&self, run: &RunDir, record: &Record, cgroup: Option<&Cgroup>) -> Result<Launch<'_>> {
        let mut mounts = layout::from_plan(&record.settings.mounts);
        if L::ISOLATED {
            let own = directories::own(&record.settings.mounts, run);
            self.add_layers(&mut mounts, &own)?;
            self.mark_to_fill(&mut mounts, &own, !self.layer(run, record).exists())?;
            mounts.push(Mount::new(run.guest_dir(), GUEST_DIR, true));
            mounts.extend(home_files::mounts(&self.spec, run)?);
            mounts.sort_by(|a, b| a.target.cmp(&b.target));
            mounts::report_missing_sources(&self.spec, &self.notices);
            layout::make(&mounts)?;
        }
        let door = if L::ISOLATED { GUEST_DIR.to_owned() } else { text(&run.guest_dir())? };
        let serve = Serve::new(format!("{door}/guest"), format!("@sandbox-{}", record.id))
            .variables(format!("{door}/variables"))
            .lease(self.spec.lease())
            .doorbell(door);
        // The guest reads the counters there, to tell when a limit has been hit.
        let serve = if cgroup.is_some() { serve.own_cgroup() } else { serve };
        mounts.extend(cgroup.into_iter().flat_map(Cgroup::mounts));
        let layer = self.layer(run, record);
        Ok(Launch { spec: &self.spec, argv: serve.argv(), mounts, scratch: run.scratch(), layer })
    }

    /// Runs `program` under a shim, and waits for the guest's first call or the program's end.
    async fn start_shim(
        &self,
        run: &RunDir,
        record: &Record,
        program: &std::process::Command,
        cgroup: Option<&Cgroup>,
        alive: File,
    ) -> Result<Link> {
        let mut shim = Command::new(run.guest_dir().join("guest"));
        shim.arg("ward");
        if record.private {
            shim.arg("--erase").arg(&run.0);
        }
        shim.args(cgroup.map_or_else(|| vec!["--".into()], Cgroup::shim_arguments))
            .arg(program.get_program())
            .args(program.get_args())
            .current_dir("/");
        shim.env_clear().envs(program.get_envs().filter_map(|(name, value)| Some((name, value?))));
        let doorbell = run.doorbell();
        let set_up = || {
            make_fifo(&run.live("stop"))?;
            shim.stdin(File::options().read(true).write(true).open(run.live("stop"))?);
            shim.stdout(alive).stderr(File::create(run.live("log"))?);
            Ok((File::open(run.live("log"))?, doorbell.hold_calls()?))
        };
        let (log, _held) = set_up().map_err(|cause| cannot_write(&run.0, &cause))?;
        let mut shim = spawn(shim).await?;
        let called = tokio::select! {
            called = doorbell.ring(START_TIMEOUT) => called,
            _ = shim.wait() => Ok(None),
        };
        // The shim of a private sandbox that cannot start deletes the doorbell, so the call may fail first.
        if !matches!(called, Ok(Some(_))) && tokio::time::timeout(EXIT_TIMEOUT, shim.wait()).await.is_ok() {
            let said = last_words(io::read_to_string(log).unwrap_or_default().as_bytes());
            return Err(self.launcher.explain(if said.is_empty() {
                "it ended with no message"
            } else {
                &said
            }));
        }
        // A program that lives on must not collect zombies.
        tokio::spawn(async move { shim.wait().await });
        called?.ok_or_else(|| {
            Error::new(ErrorKind::NoAnswer, format!("the sandbox did not start in {START_TIMEOUT:?}"))
                .with_hint(NextStep::Diagnose)
        })
    }
}

/// It takes the command so as to drop it, and with it this process's hold on the shim's lock.
async fn spawn(mut shim: Command) -> Result<Child> {
    // A child that another thread has forked may still have the newly written program open.
    let attempt = || match shim.spawn() {
        Err(cause) if cause.kind() == io::ErrorKind::ExecutableFileBusy => None,
        other => Some(other),
    };
    let spawned = Backoff::new(Duration::from_secs(5)).until(attempt).await;
    spawned.unwrap_or_else(|| Err(io::ErrorKind::ExecutableFileBusy.into())).map_err(|cause| {
        Error::io(format_args!("run {}", shim.as_std().get_program().display()), &cause)
            .with_hint("set `sandbox_dir` to a directory from which programs may run")
    })
}

/// Ends every process of the sandbox, and waits for that.
pub(super) async fn end(run: &RunDir) -> Result<()> {
    if let Ok(Some(record)) = run.read()
        && !record.supervised
    {
        unsupervised::end(&record.id).await?;
    } else if let Some(alive) = run.held_lock() {
        let flags = OFlags::WRONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        if let Ok(stop) = rustix::fs::open(run.live("stop"), flags, Mode::empty()) {
            let _ = File::from(stop).write_all(b"\n");
        }
        Backoff::new(STOP_TIMEOUT).until(|| alive.try_lock_shared().ok()).await.ok_or_else(|| {
            Error::new(ErrorKind::NoAnswer, format!("the sandbox did not stop in {STOP_TIMEOUT:?}")).with_hint(
                "if another machine shares `sandbox_dir`, stop it there; else look for a process stuck on a disk",
            )
        })?;
    }
    // The shim does that too, unless it was killed.
    limits::cgroup_of(run).inspect(Cgroup::remove);
    erase(&run.0.join("live")).await
}

pub(super) fn text(path: &Path) -> Result<String> {
    path.to_str().map(str::to_owned).ok_or_else(|| {
        Error::new(ErrorKind::Config, format!("the path {} is not UTF-8", path.display()))
            .with_hint("set `sandbox_dir` to another directory")
    })
}
