//! One open sandbox at Daytona.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use sandbox_core::guest::{Link, install_and_connect};
use sandbox_core::{Description, Environment, Error, ErrorKind, Notices, Process, Result, Spawn, Spec};
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use crate::api::Api;
use crate::process::{self, Role};
use crate::remote::Remote;
use crate::tenure::Tenure;
use crate::toolbox::Toolbox;
use crate::{directory, lifetime, reconcile};

/// On the sandbox's disk, so the guest is uploaded once and not after each stop.
pub(crate) const RUNTIME_DIR: &str = "~/.local/state/sandbox/daytona-1";
/// A sandbox that stops ends the stream of output, so a ping is only for a network that went silent.
const PROBE_AFTER: Duration = Duration::from_secs(30);
const FAREWELL_LIMIT: Duration = Duration::from_secs(3);

pub(crate) struct DaytonaEnvironment {
    api: Api,
    spec: Spec,
    notices: Notices,
    relays: TaskTracker,
    state: Mutex<State>,
    /// Held while the sandbox is recovered or let go.
    changing: tokio::sync::Mutex<()>,
}

struct State {
    toolbox: Arc<Toolbox>,
    keeper: Option<AbortOnDropHandle<()>>,
    /// `None` once the sandbox has been stopped or deleted.
    tenure: Option<Tenure>,
    is_cleaned_up: bool,
}

impl DaytonaEnvironment {
    /// For a sandbox that runs.
    pub async fn new(
        api: &Api,
        remote: &Remote,
        spec: &Spec,
        notices: &Notices,
        tenure: Tenure,
    ) -> Result<Self> {
        let toolbox = Arc::new(Toolbox::new(api, remote)?);
        let keeper = Some(lifetime::keep(api, remote, spec, notices, Arc::clone(&toolbox.usage)).await);
        Ok(Self {
            api: api.clone(),
            spec: spec.clone(),
            notices: notices.clone(),
            relays: TaskTracker::new(),
            state: Mutex::new(State { toolbox, keeper, tenure: Some(tenure), is_cleaned_up: false }),
            changing: tokio::sync::Mutex::default(),
        })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn start(&self, request: &Spawn, role: Role) -> Result<Process> {
        let toolbox = {
            let state = self.state();
            state.tenure.as_ref().map(|_| Arc::clone(&state.toolbox)).ok_or_else(closed)?
        };
        let (process, carry) = process::start(toolbox, request, role).await?;
        match role {
            Role::Relay => self.relays.spawn(carry),
            Role::Task => tokio::spawn(carry),
        };
        Ok(process)
    }
}

#[async_trait]
impl Environment for DaytonaEnvironment {
    fn describe(&self) -> Description {
        let mut description = Description::new(crate::NAME, &self.state().toolbox.sandbox_id, RUNTIME_DIR);
        description.capabilities.force_remove = true;
        description.capabilities.isolated = true;
        description.capabilities.needs_file_sync = true;
        description
    }

    async fn spawn(&self, request: Spawn) -> Result<Process> {
        self.start(&request, Role::Task).await
    }

    async fn cleanup(&self, force_remove: bool) -> Result<()> {
        let _turn = self.changing.lock().await;
        let (id, deletes, stops) = {
            let mut state = self.state();
            (state.keeper, state.is_cleaned_up) = (None, true);
            let deletes = force_remove || matches!(state.tenure, Some(Tenure::Private));
            (state.toolbox.sandbox_id.clone(), deletes, matches!(state.tenure, Some(Tenure::Turn { .. })))
        };
        if deletes {
            directory::delete(&self.api, &self.spec, &id).await?;
        } else if stops {
            self.api.stop(&id).await?;
        } else {
            // Nothing closes a relay's input when this process exits, so its last write must go out.
            self.relays.close();
            let _ = tokio::time::timeout(FAREWELL_LIMIT, self.relays.wait()).await;
            return Ok(());
        }
        self.state().tenure = None;
        Ok(())
    }

    async fn connect(&self, spec: &Spec) -> Result<Option<Link>> {
        Ok(install_and_connect(&Relaying(self), spec)
            .await?
            .map(|link| link.probe_after(Some(PROBE_AFTER)).batch_closes()))
    }

    async fn recover(&self) -> Result<()> {
        let _turn = self.changing.lock().await;
        let id = {
            let state = self.state();
            (!state.is_cleaned_up).then(|| state.toolbox.sandbox_id.clone()).ok_or_else(closed)?
        };
        let remote = reconcile::reach(&self.api, &self.spec, &self.notices, Some(&id)).await?.remote;
        let mut toolbox = Toolbox::new(&self.api, &remote)?;
        toolbox.usage = Arc::clone(&self.state().toolbox.usage);
        let keeper =
            lifetime::keep(&self.api, &remote, &self.spec, &self.notices, Arc::clone(&toolbox.usage)).await;
        let mut state = self.state();
        (state.toolbox, state.keeper) = (Arc::new(toolbox), Some(keeper));
        Ok(())
    }
}

/// The same sandbox, for the processes that install the guest and lead to it.
struct Relaying<'a>(&'a DaytonaEnvironment);

#[async_trait]
impl Environment for Relaying<'_> {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    async fn spawn(&self, request: Spawn) -> Result<Process> {
        self.0.start(&request, Role::Relay).await
    }

    async fn cleanup(&self, force_remove: bool) -> Result<()> {
        self.0.cleanup(force_remove).await
    }
}

fn closed() -> Error {
    Error::new(ErrorKind::Closed, "this sandbox was let go").with_hint("open it again")
}
