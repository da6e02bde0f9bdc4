//! Opens, lists and removes sandboxes on Modal.

use std::sync::Arc;

use async_trait::async_trait;
use sandbox_core::{
    Backend, Check, Environment, Notices, Reaped, Result, Spec, Status, Summary, Variables, labels,
    review_synced_files,
};

use crate::direct::Direct;
use crate::environment::ModalEnvironment;
use crate::managed::{Gateway, access};
use crate::mode::{Evidence, Mode};
use crate::service::Service;
use crate::site::Site;
use crate::store::{Phase, Record, Store};
use crate::{NAME, doctor, report};

/// Sandboxes on Modal. In direct mode, a back end and its clones share one Python process.
#[derive(Debug, Clone)]
pub struct ModalBackend {
    variables: Variables,
    direct: Arc<Direct>,
}

impl ModalBackend {
    /// The variables that hold credentials, or say where they are used.
    pub const VARIABLES: &[&str] = &[
        "MODAL_ENVIRONMENT",
        "MODAL_GATEWAY_URL",
        "MODAL_PROFILE",
        "MODAL_TOKEN_ID",
        "MODAL_TOKEN_SECRET",
        "TOOL_GATEWAY_DOMAIN",
        "TOOL_GATEWAY_SCHEME",
        "TOOL_GATEWAY_USER_TOKEN",
    ];

    /// Finds credentials and Python in this process's environment. It contacts nothing.
    #[must_use]
    pub fn from_env() -> Self {
        Self::new(Variables::from_env())
    }

    /// Finds credentials and Python with `variables` alone, such as `PATH`, `HOME` and `MODAL_TOKEN_ID`.
    #[must_use]
    pub fn new(variables: Variables) -> Self {
        Self { direct: Arc::new(Direct::new(variables.clone())), variables }
    }

    fn mode(&self, spec: &Spec) -> Result<Mode> {
        if let Some(mode) = Mode::named(spec)? {
            return Ok(mode);
        }
        let name = labels::name(&spec.identity);
        Mode::choose(Evidence {
            trace: Mode::ALL.into_iter().find(|&mode| Store::new(spec, mode).has_trace(&name)),
            has_gateway_token: self.variables.get(access::TOKEN).is_some(),
            has_own_credentials: self.direct.has_credentials(),
            has_hermes_login: access::has_hermes_login(spec),
        })
    }

    fn service(&self, mode: Mode, spec: &Spec) -> Result<Arc<dyn Service>> {
        Ok(match mode {
            Mode::Direct => self.direct.clone(),
            Mode::Managed => Arc::new(Gateway::new(&self.variables, spec)?),
        })
    }

    fn shared_site(&self, spec: &Spec, notices: &Notices) -> Result<Site> {
        let mode = self.mode(spec)?;
        Ok(Site::shared(self.service(mode, spec)?, mode, spec, notices))
    }

    /// The chosen mode, and under `auto` also the other if this home has sandboxes there.
    fn modes_in_use(&self, spec: &Spec) -> Result<Vec<Mode>> {
        let (chosen, is_auto) = (self.mode(spec)?, Mode::named(spec)?.is_none());
        let is_used = |mode| is_auto && !Store::new(spec, mode).records(spec).is_empty();
        Ok(Mode::ALL.into_iter().filter(|&mode| mode == chosen || is_used(mode)).collect())
    }

    /// Fetches the synced files that changed, before the sandbox goes.
    async fn review(&self, spec: &Spec, notices: &Notices) {
        if !spec.home_files.is_empty()
            && let Ok(Some(environment)) = self.attach(spec, notices).await
        {
            review_synced_files(&environment, spec, notices).await;
        }
    }
}

/// The sandbox's record, running or not. It needs the turn.
async fn present(site: &Site) -> Result<Option<Record>> {
    match site.look().await? {
        (record, Some(found)) => site.adopt(found, record).await.map(Some),
        (record, None) => Ok(record.map(|record| Record { phase: Phase::Stopped, ..record })),
    }
}

#[async_trait]
impl Backend for ModalBackend {
    fn name(&self) -> &'static str {
        NAME
    }

    async fn open(&self, spec: &Spec, notices: &Notices) -> Result<Arc<dyn Environment>> {
        let mode = self.mode(spec)?;
        mode.check(spec)?;
        let site = Site::new(self.service(mode, spec)?, mode, spec, notices);
        let _turn = site.turn().await?;
        let id = if site.is_private() { site.create(None, None).await? } else { site.ensure().await? };
        Ok(Arc::new(ModalEnvironment::new(site, id)?))
    }

    async fn attach(&self, spec: &Spec, notices: &Notices) -> Result<Option<Arc<dyn Environment>>> {
        let site = self.shared_site(spec, notices)?;
        let _turn = site.turn().await?;
        let (record, Some(found)) = site.look().await? else { return Ok(None) };
        let id = site.adopt(found, record).await?.id;
        Ok(Some(Arc::new(ModalEnvironment::new(site, id)?)))
    }

    async fn list(&self, spec: &Spec) -> Result<Vec<Summary>> {
        let mut all = Vec::new();
        for mode in self.modes_in_use(spec)? {
            all.extend(report::list(&*self.service(mode, spec)?, mode, spec).await?);
        }
        all.sort_by(|one, other| (&one.profile, &one.task).cmp(&(&other.profile, &other.task)));
        Ok(all)
    }

    async fn status(&self, spec: &Spec) -> Result<Option<Status>> {
        report::status(&self.shared_site(spec, &Notices::default())?).await
    }

    async fn remove(&self, spec: &Spec, purge: bool, notices: &Notices) -> Result<bool> {
        let site = self.shared_site(spec, notices)?;
        self.review(spec, notices).await;
        let _turn = site.turn().await?;
        if purge {
            return site.purge().await;
        }
        let Some(record) = present(&site).await? else { return Ok(false) };
        site.end(&record).await?;
        site.store.remove_record(&site.name)
    }

    async fn stop(&self, spec: &Spec) -> Result<bool> {
        let site = self.shared_site(spec, &Notices::default())?;
        if !spec.keeps_files() {
            self.review(spec, &site.notices).await;
        }
        let _turn = site.turn().await?;
        match site.look().await? {
            (record, Some(found)) => site.stop(site.adopt(found, record).await?).await.map(|()| true),
            // One that the service ended keeps its phase, so that the next open says what was lost.
            (Some(record), None) if record.phase == Phase::Running => Ok(record.shape.keeps_files),
            (Some(record), None) => site.stop(record).await.map(|()| true),
            (None, None) => Ok(false),
        }
    }

    async fn reset(&self, spec: &Spec, notices: &Notices) -> Result<Arc<dyn Environment>> {
        let site = self.shared_site(spec, notices)?;
        if spec.sharing != site.spec.sharing {
            self.remove(spec, false, notices).await?;
            return self.open(spec, notices).await;
        }
        self.review(spec, notices).await;
        let _turn = site.turn().await?;
        let id = site.replace(present(&site).await?.as_ref()).await?;
        Ok(Arc::new(ModalEnvironment::new(site, id)?))
    }

    async fn reap(&self, spec: &Spec, dry_run: bool) -> Result<Vec<Reaped>> {
        let mut all = Vec::new();
        for mode in self.modes_in_use(spec)? {
            all.extend(report::reap(&*self.service(mode, spec)?, mode, spec, dry_run).await?);
        }
        Ok(all)
    }

    async fn diagnose(&self, spec: &Spec) -> Vec<Check> {
        match self.mode(spec).and_then(|mode| Ok((mode, self.service(mode, spec)?))) {
            Ok((mode, service)) => doctor::checks(&*service, mode, spec).await,
            Err(error) => vec![Check::failed("account", &error)],
        }
    }
}
