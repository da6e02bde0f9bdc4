//! Judges a history.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::history::{Call, Container, End, History};
use crate::schedule::{Fault, WEIGHTS};
use crate::work::{Route, Work};

/// The reaper spares a private container that is not running for two minutes.
const REAPED_AFTER: Duration = Duration::from_secs(130);
/// Any other kind of error from `exec` says that the command never started, and invites a retry.
const MAY_HAVE_RUN: [&str; 2] = ["outcome_unknown", "interrupted"];

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    RanTwice(u64),
    RanThoughRefused(u64),
    NeverRanThoughDone(u64),
    LostWrite(u64),
    GarbledOutput(u64),
    /// No fault of the soak's makes a guest break the protocol.
    BrokenProtocol(u64),
    Hang(u64),
    Panic(u64),
    GuestPanic(String),
    Duplicate {
        task: String,
        names: Vec<String>,
    },
    Leak {
        name: String,
        state: String,
    },
    Wedged(Route, Work),
    /// Fewer calls succeeded among the faults than there were faults.
    TooLittleWork,
    /// No write on this route was acknowledged among the faults.
    NoWrite(Route),
    TooFewFaults,
    NeverDealt(Fault),
}

impl Breach {
    /// The call that shows it.
    pub fn call(&self) -> Option<u64> {
        match *self {
            Self::RanTwice(id)
            | Self::RanThoughRefused(id)
            | Self::NeverRanThoughDone(id)
            | Self::LostWrite(id)
            | Self::GarbledOutput(id)
            | Self::BrokenProtocol(id)
            | Self::Hang(id)
            | Self::Panic(id) => Some(id),
            _ => None,
        }
    }
}

/// Every broken promise, and every reason why the run proves too little. Empty is a pass.
pub fn breaches(history: &History) -> BTreeSet<Breach> {
    let mut runs = BTreeMap::new();
    for &id in &history.runs {
        *runs.entry(id).or_default() += 1;
    }
    let of_call = |call: &Call| {
        let is_stored = history.stored.get(&call.route).is_some_and(|marks| marks.contains(&call.id));
        of_call(call, runs.get(&call.id).copied().unwrap_or(0), is_stored)
    };
    let mut all: BTreeSet<_> = history.calls.iter().flat_map(of_call).collect();
    all.extend(history.guest_lines.iter().filter(|line| is_panic(line)).cloned().map(Breach::GuestPanic));
    all.extend(history.censuses.iter().flat_map(|census| duplicates(census)));
    let leaked = history.left.iter().filter(|container| !awaits_reaper(container));
    all.extend(leaked.map(|one| Breach::Leak { name: one.name.clone(), state: one.state.clone() }));
    all.extend(history.wedged.iter().map(|&(route, work)| Breach::Wedged(route, work)));
    all.extend(shortfalls(history));
    all
}

/// Whether it is a private container with no process to end its lease, and too young to be reaped.
pub fn awaits_reaper(container: &Container) -> bool {
    let is_idle = matches!(container.state.as_str(), "created" | "exited");
    container.is_private && is_idle && container.age < REAPED_AFTER
}

fn of_call(call: &Call, runs: usize, is_stored: bool) -> impl Iterator<Item = Breach> + use<> {
    let (id, is_done) = (call.id, call.end == End::Done);
    let error = if let End::Error(kind) = &call.end { Some(kind.as_str()) } else { None };
    let is_refused = error.is_some_and(|kind| !MAY_HAVE_RUN.contains(&kind));
    [
        (runs > 1, Breach::RanTwice(id)),
        (runs > 0 && is_refused, Breach::RanThoughRefused(id)),
        (runs == 0 && is_done && call.work.is_witnessed(), Breach::NeverRanThoughDone(id)),
        (is_done && call.work.writes() && !is_stored, Breach::LostWrite(id)),
        (call.end == End::Garbled, Breach::GarbledOutput(id)),
        (error == Some("protocol"), Breach::BrokenProtocol(id)),
        (call.end == End::Hung, Breach::Hang(id)),
        (matches!(call.end, End::Crashed(_)) || is_panic(&call.said), Breach::Panic(id)),
    ]
    .into_iter()
    .filter_map(|(holds, breach)| holds.then_some(breach))
}

fn is_panic(text: &str) -> bool {
    text.contains("panicked at")
}

/// Whether it was set aside for the one way in which the soak can break one for good: by killing the
/// engine while it starts it. The engine is asked, since the client may be killed before it tells.
fn is_ruined(container: &Container) -> bool {
    container.error.contains("already exists")
}

/// Whether `sandbox reset` has stopped it, and keeps it until the new one runs.
fn is_retired(container: &Container) -> bool {
    container.name.contains("-replaced-") && !matches!(container.state.as_str(), "running" | "paused")
}

/// One that was set aside for any other reason counts.
fn duplicates(census: &[Container]) -> impl Iterator<Item = Breach> + use<> {
    let mut by_task: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for container in census.iter().filter(|container| !is_retired(container) && !is_ruined(container)) {
        by_task.entry(container.task.clone()).or_default().push(container.name.clone());
    }
    by_task
        .into_iter()
        .filter(|(_, names)| names.len() > 1)
        .map(|(task, names)| Breach::Duplicate { task, names })
}

fn shortfalls(history: &History) -> Vec<Breach> {
    let done = || history.calls.iter().filter(|call| call.in_storm && call.end == End::Done);
    let has_write = |route: &Route| done().any(|call| call.route == *route && call.work.writes());
    let kinds = WEIGHTS.iter().map(|&(fault, _)| fault);
    let mut all: Vec<_> =
        kinds.filter(|fault| !history.faults.contains(fault)).map(Breach::NeverDealt).collect();
    all.extend(Route::ALL.into_iter().filter(|route| !has_write(route)).map(Breach::NoWrite));
    all.extend((done().count() < history.faults.len()).then_some(Breach::TooLittleWork));
    all.extend((history.faults.len() < history.planned_faults).then_some(Breach::TooFewFaults));
    all
}
