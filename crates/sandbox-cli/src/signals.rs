//! Ctrl-C and the other signals that ask the program to end.
//!
//! By default the first one drops the subcommand's future. A subcommand that must wind down holds a
//! [`SignalGuard`] and watches [`Signals::first`]. Cleanup follows either way.

use std::io;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio::time::Instant;

use crate::exit::Exit;

/// One keypress can arrive twice, from the terminal and from a parent that passes it on.
const DUPLICATE_WINDOW: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, Copy)]
pub struct Signal(SignalKind);

impl Signal {
    pub fn exit(self) -> Exit {
        Exit::of(128 + self.0.as_raw_value())
    }
}

#[derive(Default)]
struct Seen {
    first: Option<(Signal, Instant)>,
    repeated: bool,
}

pub struct Signals {
    seen: watch::Sender<Seen>,
    handlers: watch::Sender<()>,
}

/// While this lives, a signal leaves the subcommand running.
#[must_use]
pub struct SignalGuard {
    _receiver: watch::Receiver<()>,
}

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let seen = watch::Sender::new(Seen::default());
        let hangup = (!ignores_hangup()).then_some(SignalKind::hangup());
        for kind in
            [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::quit()].into_iter().chain(hangup)
        {
            let (mut arrivals, seen) = (signal(kind)?, seen.clone());
            tokio::spawn(async move {
                while arrivals.recv().await.is_some() {
                    seen.send_modify(|seen| {
                        let (_, at) = seen.first.get_or_insert((Signal(kind), Instant::now()));
                        seen.repeated |= kind == SignalKind::interrupt() && at.elapsed() > DUPLICATE_WINDOW;
                    });
                }
            });
        }
        Ok(Self { seen, handlers: watch::Sender::new(()) })
    }

    pub fn handle(&self) -> SignalGuard {
        SignalGuard { _receiver: self.handlers.subscribe() }
    }

    pub fn received(&self) -> Option<Signal> {
        self.seen.borrow().first.map(|(signal, _)| signal)
    }

    /// Waits for the first signal. Later calls return the same one at once.
    pub async fn first(&self) -> Signal {
        let mut changes = self.seen.subscribe();
        loop {
            if let Some(signal) = self.received() {
                return signal;
            }
            let _ = changes.changed().await;
        }
    }

    /// Waits until there has been a signal and nobody is handling it.
    pub async fn unhandled(&self) -> Signal {
        let signal = self.first().await;
        self.handlers.closed().await;
        signal
    }

    /// Waits for a signal, and then for `grace` or a second Ctrl-C.
    pub async fn grace_expired(&self, grace: Duration) -> Signal {
        let signal = self.first().await;
        let _ = tokio::time::timeout(grace, self.seen.subscribe().wait_for(|seen| seen.repeated)).await;
        signal
    }
}

/// Whether SIGHUP is ignored, as under `nohup`; a handler would undo that. Without `unsafe`, only Linux can tell.
fn ignores_hangup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    mask.is_some_and(|mask| mask & 1 != 0)
}
