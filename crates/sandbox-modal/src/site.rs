//! The place of one sandbox: its name, its records and the service that runs it.

use std::sync::Arc;

use sandbox_core::{Notices, Result, Sharing, Spec, labels};
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::mode::Mode;
use crate::service::{Found, Service};
use crate::store::{Lock, Record, Store};

/// [`crate::opening`] and [`crate::ending`] hold what is done here.
pub(crate) struct Site {
    pub service: Arc<dyn Service>,
    pub mode: Mode,
    pub store: Store,
    pub spec: Spec,
    pub notices: Notices,
    /// The sandbox's name, which for a private one nobody else has.
    pub name: String,
    /// The name of the task's shared sandbox, under which its files are saved.
    pub task_name: String,
    own_turn: Arc<Mutex<()>>,
}

pub(crate) type Turn = (OwnedMutexGuard<()>, Option<Lock>);

impl Site {
    pub fn shared(service: Arc<dyn Service>, mode: Mode, spec: &Spec, notices: &Notices) -> Self {
        let (mut spec, name) = (spec.clone(), labels::name(&spec.identity));
        spec.sharing = Sharing::Shared;
        let (store, notices) = (Store::new(&spec, mode), notices.clone());
        Self { service, mode, store, spec, notices, task_name: name.clone(), name, own_turn: Arc::default() }
    }

    /// As shared or private as `spec` says.
    pub fn new(service: Arc<dyn Service>, mode: Mode, spec: &Spec, notices: &Notices) -> Self {
        let mut site = Self::shared(service, mode, spec, notices);
        if spec.sharing != Sharing::Shared {
            (site.name, site.spec.sharing) = (labels::name(&spec.identity.unique()), spec.sharing);
        }
        site
    }

    pub fn is_private(&self) -> bool {
        self.spec.sharing != Sharing::Shared
    }

    /// The right to make, end or record the sandbox. A private one with files of its own waits for
    /// no other.
    pub async fn turn(&self) -> Result<Turn> {
        let own = Arc::clone(&self.own_turn).lock_owned().await;
        let is_alone = self.is_private() && !self.spec.keeps_files();
        Ok((own, if is_alone { None } else { Some(self.store.turn(&self.task_name).await?) }))
    }

    /// What the host remembers, and what runs.
    pub async fn look(&self) -> Result<(Option<Record>, Option<Found>)> {
        let record = self.store.record(&self.name)?;
        let found = self.service.find(&self.name, record.as_ref()).await?;
        Ok((record, found))
    }
}
