//! Runs `sandbox` processes, and keeps what became of each.

use std::collections::BTreeMap;
use std::io::Write;
use std::os::fd::OwnedFd;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::{fs, thread};

use fastrand::Rng;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use sandbox_rig::{Ran, Result, Run};
use serde_json::Value;

use crate::ground::{Ground, locked};
use crate::history::{Call, End};
use crate::work::{Route, Work, mark};

/// A process, held by a descriptor, so that a signal can never reach a later one of its id.
pub struct Victim {
    process: OwnedFd,
    is_struck: AtomicBool,
}

impl Victim {
    pub fn of(id: u32) -> Result<Self> {
        let id = Pid::from_raw(id.try_into()?).ok_or("no process has that id")?;
        Ok(Self { process: pidfd_open(id, PidfdFlags::empty())?, is_struck: AtomicBool::new(false) })
    }

    /// False if it has gone.
    pub fn signal(&self, signal: Signal) -> bool {
        self.is_struck.fetch_or(![Signal::STOP, Signal::CONT].contains(&signal), SeqCst);
        pidfd_send_signal(&self.process, signal).is_ok()
    }
}

pub struct Clients<'a> {
    pub ground: &'a Ground,
    pub calls: Mutex<Vec<Call>>,
    pub in_storm: AtomicBool,
    /// How many writes each route has acknowledged.
    writes: [AtomicUsize; Route::ALL.len()],
    live: Mutex<BTreeMap<u64, Arc<Victim>>>,
    next_id: AtomicU64,
}

impl<'a> Clients<'a> {
    pub fn new(ground: &'a Ground) -> Self {
        Self {
            ground,
            calls: Mutex::default(),
            in_storm: AtomicBool::new(false),
            writes: Default::default(),
            live: Mutex::default(),
            next_id: AtomicU64::new(0),
        }
    }

    /// Runs one process to its end. Gives that, and the command's output.
    pub fn call(&self, route: Route, work: Work) -> Result<(End, String)> {
        let (id, in_storm) = (self.next_id.fetch_add(1, SeqCst), self.in_storm.load(SeqCst));
        let upload = self.ground.work_dir().join(format!("up-{id}"));
        if work == Work::Upload {
            fs::write(&upload, mark(id))?;
        }
        let mut command = self.ground.sandbox(route);
        if work == Work::Private {
            command.env("TERMINAL_DOCKER_PERSIST_ACROSS_PROCESSES", "false");
        }
        let mut running = command.arg("-v").args(work.arguments(id)).start()?;
        let victim = Arc::new(Victim::of(running.id())?);
        locked(&self.live).insert(id, Arc::clone(&victim));
        let (stdin, input) = (running.stdin.take(), work.input(id));
        thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(input.as_bytes())));
        let finished = running.finish();
        locked(&self.live).remove(&id);
        let _ = fs::remove_file(upload);

        let ((end, output), said) = match finished {
            Ok(ran) => (read_end(work, id, &ran, victim.is_struck.load(SeqCst)), ran.stderr),
            Err(too_long) => ((End::Hung, String::new()), too_long.to_string()),
        };
        if end == End::Done && work.writes() {
            self.writes[route as usize].fetch_add(1, SeqCst);
        }
        locked(&self.calls).push(Call { id, route, work, in_storm, end: end.clone(), said });
        Ok((end, output))
    }

    pub fn writes(&self, route: Route) -> usize {
        self.writes[route as usize].load(SeqCst)
    }

    /// One of the processes that are running now.
    pub fn choose(&self, rng: &mut Rng) -> Option<Arc<Victim>> {
        rng.choice(locked(&self.live).values()).cloned()
    }
}

fn read_end(work: Work, id: u64, ran: &Ran, is_struck: bool) -> (End, String) {
    let printed: Value = serde_json::from_str(&ran.stdout).unwrap_or_default();
    let output = printed["stdout"].as_str().unwrap_or_default();
    let end = match (ran.status.code(), printed["error"]["kind"].as_str()) {
        (None, _) if is_struck => End::Struck,
        (None, _) => End::Crashed(ran.status.signal().unwrap_or_default()),
        (_, Some(kind)) => End::Error(kind.to_owned()),
        (Some(status), _) if status != work.status() => End::Status(status),
        _ if work.output(id).is_some_and(|due| due != output) => End::Garbled,
        _ => End::Done,
    };
    (end, output.to_owned())
}
