//! Finds and signals processes by system call alone, since at the pids limit nothing can fork.

use std::collections::HashSet;
use std::ffi::CStr;
use std::fs;

use rustix::io::Errno;
use rustix::process::{DumpableBehavior, Pid, Signal, Uid};

pub const OWN_NAME: &CStr = c"sandbox-guest";

pub struct Process {
    pub pid: Pid,
    parent: Option<Pid>,
    /// The guest, a keeper or a relay.
    pub is_ours: bool,
    is_zombie: bool,
}

/// Every process in `/proc`.
pub struct Table(Vec<Process>);

impl Table {
    pub fn read() -> Self {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?));
        Self(
            pids.filter_map(|pid| Process::parse(pid, &fs::read(format!("/proc/{pid}/stat")).ok()?))
                .collect(),
        )
    }

    /// The living descendants of `root`, each after its parent.
    pub fn under(&self, root: Pid) -> Vec<&Process> {
        let mut found: Vec<&Process> = Vec::new();
        let mut parents = HashSet::from([root]);
        while !parents.is_empty() && found.len() < self.0.len() {
            let known = found.len();
            found.extend(
                self.0.iter().filter(|one| one.parent.is_some_and(|parent| parents.contains(&parent))),
            );
            parents = found[known..].iter().map(|one| one.pid).collect();
        }
        found.retain(|one| !one.is_zombie);
        found
    }

    /// Every living process but those that only keep a container up: the guest's ancestors, the
    /// init process, and the `sleep infinity` of a container that another program made.
    pub fn all_but_machinery(&self) -> Vec<&Process> {
        let parent_of = |pid: &Pid| self.0.iter().find(|one| one.pid == *pid)?.parent;
        let ancestors: Vec<Pid> =
            std::iter::successors(Some(rustix::process::getpid()), parent_of).take(self.0.len()).collect();
        let is_own_container = rustix::process::getpid().is_init();
        let only_sleeps = |pid: Pid| {
            !is_own_container
                && fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line == b"sleep\0infinity\0")
        };
        let counts = |one: &&Process| {
            !(one.is_zombie || one.pid.is_init() || ancestors.contains(&one.pid) || only_sleeps(one.pid))
        };
        self.0.iter().filter(counts).collect()
    }
}

impl Process {
    /// A `stat` line is `pid (name) state parent …`, and the name may hold any character.
    fn parse(pid: Pid, line: &[u8]) -> Option<Self> {
        let start = line.iter().position(|&byte| byte == b'(')?;
        let end = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<&str> = str::from_utf8(&line[end + 1..]).ok()?.split_whitespace().collect();
        // A process whose first thread has ended shows as a zombie while its others run on.
        let is_zombie = *fields.first()? == "Z" && fields.get(17) == Some(&"1");
        let parent = Pid::from_raw(fields.get(1)?.parse().ok()?);
        Some(Self { pid, parent, is_ours: line.get(start + 1..end)? == OWN_NAME.to_bytes(), is_zombie })
    }
}

/// Without `CAP_KILL`, root may signal another user's process only as that user.
pub fn signal(pid: Pid, signal: Signal) {
    if rustix::process::kill_process(pid, signal) != Err(Errno::PERM) {
        return;
    }
    let own = rustix::process::geteuid();
    if real_user(pid).is_some_and(|user| rustix::thread::set_thread_res_uid(None, user, None).is_ok()) {
        let _ = rustix::process::kill_process(pid, signal);
        // The real and saved ids are unchanged, so the way back is always open.
        let _ = rustix::thread::set_thread_res_uid(None, own, None);
        // A change of user closes /proc/<guest>/fd, where shells find their files.
        let _ = rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable);
    }
}

fn real_user(pid: Pid) -> Option<Uid> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
    Some(Uid::from_raw_unchecked(ids.split_whitespace().next()?.parse().ok()?))
}

/// Stops them all before killing any, so that none can fork into the room that another leaves.
pub fn kill_all(pids: &[Pid]) {
    for next in [Signal::STOP, Signal::KILL] {
        for &pid in pids {
            signal(pid, next);
        }
    }
}

/// Sends TERM, and wakes those that are stopped so that they can act on it.
pub fn terminate_all(pids: &[Pid]) {
    for next in [Signal::TERM, Signal::CONT] {
        for &pid in pids {
            signal(pid, next);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_pass_for_the_fields_after_it() {
        let process = Process::parse(Pid::INIT, b"7 (a) Z 1 (\xff) S 42 7 7 0").unwrap();
        assert_eq!((process.parent, process.is_zombie, process.is_ours), (Pid::from_raw(42), false, false));
    }
}
