//! The deadline at which Daytona itself ends a sandbox, which is put off while the sandbox is used.
//!
//! Daytona's idle expiry would not do: it counts a running process as activity, and a killed
//! client leaves one behind.

use std::sync::Arc;
use std::time::Duration;

use chrono::Utc;
use sandbox_core::{NoticeKind, Notices, Result, Sharing, Spec};
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::api::Api;
use crate::remote::{Phase, Remote};

/// What a renewal adds to the lifetime, and so the time between two of them.
const SLACK: Duration = Duration::from_mins(1);
/// A shorter lifetime would not outlast a renewal that has to be tried again.
const SHORTEST: Duration = Duration::from_mins(1);
const AFTER_FAILURE: Duration = Duration::from_secs(5);

/// How long the sandbox must outlive its last use.
pub(crate) fn of(spec: &Spec) -> Duration {
    spec.lease().unwrap_or(spec.lifetime).max(SHORTEST)
}

pub(crate) fn policy(lifetime: Duration, is_persistent: bool) -> Value {
    json!({
        "timeout_seconds": lifetime.saturating_add(SLACK).as_secs().min(i32::MAX.unsigned_abs().into()),
        "on_timeout": if is_persistent { "stop" } else { "delete" },
    })
}

/// Signs that a sandbox is in use.
#[derive(Default)]
pub(crate) struct Use {
    touched: Notify,
    holds: Arc<()>,
}

impl Use {
    pub fn touch(&self) {
        self.touched.notify_one();
    }

    /// It is in use until the result is dropped.
    pub fn hold(&self) -> Arc<()> {
        self.touch();
        Arc::clone(&self.holds)
    }

    async fn next(&self) {
        if Arc::strong_count(&self.holds) == 1 {
            self.touched.notified().await;
        }
    }
}

/// Renews the deadline if that is due, and goes on doing so until the result is dropped: for a
/// private sandbox always, and for a shared one while it is used.
pub(crate) async fn keep(
    api: &Api,
    remote: &Remote,
    spec: &Spec,
    notices: &Notices,
    usage: Arc<Use>,
) -> AbortOnDropHandle<()> {
    let (api, id, lifetime) = (api.clone(), remote.id.clone(), of(spec));
    let is_owned = spec.sharing != Sharing::Shared;
    let notices = notices.clone();
    let mut has_warned = false;
    let mut pause_after = move |renewed: Result<Duration>| {
        let has_warned = std::mem::replace(&mut has_warned, renewed.is_err());
        renewed.unwrap_or_else(|error| {
            if !has_warned {
                notices.push(NoticeKind::Degraded, format!("Daytona may end the sandbox early: {error}"));
            }
            AFTER_FAILURE
        })
    };
    let mut pause = pause_after(renew(&api, remote, lifetime).await);
    AbortOnDropHandle::new(tokio::spawn(async move {
        let _owner = is_owned.then(|| usage.hold());
        loop {
            sleep(pause).await;
            usage.next().await;
            pause = pause_after(match api.get(&id).await {
                Ok(Some(remote)) if remote.status == Phase::Running => renew(&api, &remote, lifetime).await,
                other => other.map(|_| SLACK),
            });
        }
    }))
}

/// Gives the time until the next look. A later deadline, which another client set, is left alone.
async fn renew(api: &Api, remote: &Remote, lifetime: Duration) -> Result<Duration> {
    let deadline = remote.lifecycle_policy.as_ref().and_then(|policy| policy.timeout_at);
    let left = deadline.and_then(|deadline| (deadline - Utc::now()).to_std().ok());
    if let Some(spare) = left.and_then(|left| left.checked_sub(lifetime)) {
        return Ok(spare.clamp(Duration::from_secs(1), SLACK));
    }
    api.set_policy(&remote.id, &policy(lifetime, remote.is_persistent())).await?;
    Ok(SLACK)
}
