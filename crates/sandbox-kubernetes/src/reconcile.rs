//! Gets from whatever the cluster has to one running pod.
//!
//! Other clients may be doing the same, and the pod may be deleted or evicted at any moment. So
//! each round looks afresh and takes one step.

use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, PersistentVolumeClaim};
use sandbox_core::backend::OwnerLock;
use sandbox_core::{Error, ErrorKind, Identity, NextStep, NoticeKind, Result};

use tokio::time::Instant;

use crate::drift::Drift;
use crate::environment::review_and_delete;
use crate::install::Installed;
use crate::namespace::Namespace;
use crate::object::{Object, text};
use crate::pod::{Phase, Pod, STATUS_LAG};
use crate::settings::image_of;
use crate::trial::try_new_settings;
use crate::{claim, home, install, labels, manifest, reaper, settings, startup};

/// How long to wait for a pod's creator to install the guest before doing it ourselves.
const CREATOR_GRACE: Duration = Duration::from_secs(10);
/// Most pods start within this time, so their events are never read.
const READ_EVENTS_AFTER: Duration = Duration::from_secs(5);
const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// Bounds the pods tried, as when two clients' settings keep replacing each other's.
const MAX_CREATES: u32 = 6;

/// One run of the loop.
pub(crate) struct Reconciler<'a> {
    namespace: &'a Namespace,
    identity: &'a Identity,
    /// The image of the pod that is being replaced. It is kept unless another is named.
    earlier_image: Option<String>,
    /// What became of the pod that is being replaced.
    loss: Option<String>,
    /// Whether the last pod was deleted on purpose, by a reset or for drift.
    is_replacement: bool,
    /// The id of the pod that a live handle had.
    earlier_id: Option<String>,
    /// The `RUN` label of the pod that this loop made last.
    made: Option<String>,
    creates: u32,
    new_claim: Option<Box<PersistentVolumeClaim>>,
    /// The pod that is starting, and since when it has been seen in its phase.
    awaited: Option<(Pod, Instant)>,
    /// The uid of the pod in which this loop has installed the guest.
    released: Option<String>,
    /// Whether a pod has shown where its user's home is, which is then `home`.
    knows_home: bool,
    home: Option<String>,
}

impl<'a> Reconciler<'a> {
    pub(crate) fn new(namespace: &'a Namespace, identity: &'a Identity) -> Self {
        Self {
            namespace,
            identity,
            earlier_image: None,
            loss: None,
            is_replacement: false,
            earlier_id: None,
            made: None,
            creates: 0,
            new_claim: None,
            awaited: None,
            released: None,
            knows_home: false,
            home: None,
        }
    }

    /// Says whether the caller has just deleted the task's pod, which is then no loss to report.
    pub(crate) fn replacing(mut self, is_replacement: bool) -> Self {
        self.is_replacement = is_replacement;
        self
    }

    /// Gives a notice if the pod that it ends with is not `earlier`.
    pub(crate) fn recovering(mut self, earlier: &Pod) -> Self {
        self.earlier_id = Some(earlier.uid().to_owned());
        self.earlier_image = image_of(earlier);
        self
    }

    /// The future is boxed because it is large.
    pub(crate) fn run(mut self) -> futures_util::future::BoxFuture<'a, Result<Pod>> {
        Box::pin(async move {
            // Until a private pod runs it has no lease, so this lock shows whether its owner lives.
            let spec = &self.namespace.spec;
            let _owner = spec.lease().and_then(|_| OwnerLock::acquire(spec, crate::NAME, self.identity));
            let pod = match self.reconcile().await {
                Ok(pod) => pod,
                Err(error) => {
                    let _ = self.undo().await.inspect_err(|error| tracing::debug!(%error, "cannot clear up"));
                    return Err(error);
                }
            };
            self.report_loss(&pod);
            Ok(pod)
        })
    }

    /// Tells the user if `pod` has taken the place of one that was lost, and records `pod` on the host.
    fn report_loss(&self, pod: &Pod) {
        let (last, notices) = (self.namespace.last_sandbox(), &self.namespace.notices);
        let image = image_of(pod);
        let has_old_claim = self.namespace.spec.keeps_files() && self.new_claim.is_none();
        let is_another = self.earlier_id.as_ref().is_some_and(|earlier| earlier != pod.uid());
        if let Some(why) = self.loss.as_deref().or(is_another.then_some("it was deleted or evicted")) {
            let kept = if has_old_claim { "only /root and /workspace are" } else { "nothing is" };
            let message =
                format!("the sandbox's pod was lost ({why}) and this is a fresh one: {kept} left of it");
            notices.push(NoticeKind::Replaced, message);
        } else if !self.is_replacement {
            last.opened(
                pod.uid(),
                image.as_deref(),
                has_old_claim.then_some("/root and /workspace"),
                notices,
            );
            return;
        }
        last.record(pod.uid(), image.as_deref());
    }

    async fn reconcile(&mut self) -> Result<Pod> {
        let namespace = self.namespace;
        loop {
            let Some(pod) = namespace.find(self.identity).await? else {
                self.create().await?;
                continue;
            };
            if pod.is_private() && namespace.spec.lease().is_none() {
                return Err(Error::new(
                    ErrorKind::AlreadyExists,
                    "that task is another process's private sandbox",
                )
                .with_hint(NextStep::UseAnotherTask));
            }
            let is_mine = self.made.as_deref() == Some(pod.label(labels::RUN));
            tracing::debug!(phase = ?pod.phase(), is_mine, "reconciling");
            match pod.phase() {
                Phase::Running if is_mine => return Ok(pod),
                Phase::Running => {
                    self.awaited = None;
                    if !Drift::of(namespace, &pod).await?.apply(namespace, &pod).await? {
                        return Ok(pod);
                    }
                    (self.earlier_image, self.is_replacement) = (image_of(&pod), true);
                    try_new_settings(namespace, &pod).await?;
                    namespace.remember(&pod);
                    review_and_delete(namespace, &pod).await?;
                }
                Phase::Ended if is_mine => {
                    let error = startup::startup_exit(&pod);
                    self.awaited = Some((pod, Instant::now()));
                    return Err(error);
                }
                Phase::Ended | Phase::Removing => {
                    if pod.was_usable() {
                        (self.loss, self.earlier_image) =
                            (Some(namespace.end_reason(&pod).await), image_of(&pod));
                        namespace.remember(&pod);
                    }
                    namespace.delete_and_wait(&pod).await?;
                }
                Phase::Pending | Phase::Installing => self.advance(pod, is_mine).await?,
            }
        }
    }

    async fn create(&mut self) -> Result<()> {
        let (namespace, spec) = (self.namespace, &self.namespace.spec);
        self.creates += 1;
        if self.creates > MAX_CREATES {
            let message =
                format!("the pod {} does not settle in a running state", labels::name(self.identity));
            return Err(Error::new(ErrorKind::NoAnswer, message).with_hint("see what else is deleting it"));
        }
        if let Some(skipped) = settings::check(spec)? {
            namespace.notices.push(skipped.kind, skipped.message);
        }
        if spec.keeps_files() {
            self.new_claim = claim::ensure(namespace).await?.or(self.new_claim.take());
        }
        let earlier_image = self.earlier_image.clone().or_else(|| namespace.last_sandbox().image());
        let image = spec.image.named().or(earlier_image.as_ref()).unwrap_or(spec.image.get());
        let run = self.made.insert(format!("{:012x}", fastrand::u64(..1 << 48)));
        self.awaited = None;
        let home = if self.knows_home { self.home.clone() } else { home::remembered(spec, image) };
        // Whoever won, the next round finds the pod.
        namespace.api.create(&*manifest::pod(spec, self.identity, image, run, home.as_deref())).await?;
        reaper::sweep_once(namespace, self.identity).await;
        Ok(())
    }

    /// Takes one step with a pod that is starting.
    async fn advance(&mut self, pod: Pod, is_mine: bool) -> Result<()> {
        let namespace = self.namespace;
        let seen =
            self.awaited.take().filter(|(seen, _)| seen.uid() == pod.uid() && seen.phase() == pod.phase());
        let since = seen.map_or_else(Instant::now, |(_, since)| since);
        self.awaited = Some((pod.clone(), since));
        let waited = since.elapsed();
        let matches = async || Ok::<_, Error>(Drift::of(namespace, &pod).await?.sentences().is_empty());

        let needs_install = pod.phase() == Phase::Installing && self.released.as_deref() != Some(pod.uid());
        // The network check connects before and after it creates the policy, so only one client can run it.
        if needs_install
            && (is_mine || (waited > CREATOR_GRACE && namespace.spec.network && matches().await?))
        {
            match install::install(namespace, &pod).await {
                Ok(Installed::Released) => self.released = Some(pod.uid().to_owned()),
                Ok(Installed::NeedsHome(home)) => {
                    home::remember(&namespace.spec, &image_of(&pod).unwrap_or_default(), home.as_deref());
                    (self.knows_home, self.home) = (true, home);
                    return namespace.delete_and_wait(&pod).await;
                }
                // Another client may have finished first, which kills this one's process in the init
                // container. With the network off there is no other.
                Err(error) => {
                    let timeout = if namespace.spec.network { STATUS_LAG } else { Duration::ZERO };
                    return if self.leaves_installing(&pod, timeout).await? { Ok(()) } else { Err(error) };
                }
            }
        }
        let events = if waited > READ_EVENTS_AFTER { self.events(&pod).await } else { Vec::new() };
        match startup::start_failure(&pod, &events, waited) {
            None => namespace.api.wait_for_change(&*pod, POLL_INTERVAL).await,
            Some(error) if is_mine || matches().await? => return Err(error),
            // The pod never ran, and the current settings may work where its own did not.
            Some(_) => namespace.delete_and_wait(&pod).await?,
        }
        Ok(())
    }

    /// Whether the cluster reports within `timeout` that the init container of `pod` no longer runs.
    async fn leaves_installing(&self, pod: &Pod, timeout: Duration) -> Result<bool> {
        let started = Instant::now();
        let is_installing = |now: &Pod| now.uid() == pod.uid() && now.phase() == Phase::Installing;
        while let Some(now) = self.namespace.find(self.identity).await?.filter(is_installing) {
            if started.elapsed() >= timeout {
                return Ok(false);
            }
            self.namespace.api.wait_for_change(&*now, POLL_INTERVAL).await;
        }
        Ok(true)
    }

    /// The events of `pod`, and of its claim while that is unbound.
    async fn events(&self, pod: &Pod) -> Vec<Event> {
        let (api, name) = (&self.namespace.api, pod.label(labels::CLAIM));
        let claim =
            if name.is_empty() { None } else { api.get::<PersistentVolumeClaim>(name).await.ok().flatten() };
        let is_bound = |claim: &PersistentVolumeClaim| {
            claim.status.as_ref().is_some_and(|status| text(status.phase.as_ref()) == "Bound")
        };
        let mut events = match claim.filter(|claim| !is_bound(claim)) {
            Some(unbound) => self.namespace.events(unbound.uid()).await,
            None => Vec::new(),
        };
        events.extend(self.namespace.events(pod.uid()).await);
        events
    }

    /// Removes what a failed run made. A pod that has begun to run may be in another client's use.
    async fn undo(&self) -> Result<()> {
        if self.made.is_none() && self.new_claim.is_none() {
            return Ok(());
        }
        let namespace = self.namespace;
        let is_mine = |pod: &Pod| self.made.as_deref() == Some(pod.label(labels::RUN));
        let is_unused = |pod: &Pod| pod.is_private() || !pod.was_usable() || pod.phase() == Phase::Ended;
        let failed = namespace.find(self.identity).await?.filter(|pod| is_mine(pod) && is_unused(pod));
        // The claim goes first, while the pod keeps anybody from making another that uses it.
        if let Some(claim) = &self.new_claim {
            claim::delete_if_unused(namespace, claim, failed.as_ref()).await?;
        }
        match failed {
            Some(pod) => namespace.delete_and_wait(&pod).await,
            None => Ok(()),
        }
    }
}
