//! What the cluster says of a pod.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use chrono::{DateTime, Utc};
use k8s_openapi::api::core::v1::{
    self, Container, ContainerState, ContainerStateTerminated, ContainerStatus, PodCondition,
    ResourceRequirements,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use sandbox_core::{State, Summary};

use crate::failure::first_line;
use crate::object::{Object, text};
use crate::{labels, programs};

pub(crate) const INIT_CONTAINER: &str = "install";
/// How long the cluster may keep reporting a dead container as running.
pub(crate) const STATUS_LAG: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The cluster has yet to place it, pull its image or start one of its containers.
    Pending,
    /// The init container is waiting for the guest.
    Installing,
    Running,
    /// The pod has exited, and can never run again.
    Ended,
    Removing,
}

/// A sandbox's pod, as the cluster last reported it.
#[derive(Debug, Clone)]
pub(crate) struct Pod(Arc<v1::Pod>);

impl Deref for Pod {
    type Target = v1::Pod;

    fn deref(&self) -> &v1::Pod {
        &self.0
    }
}

/// An exec addresses a pod by name alone. The run id in the container's name keeps an exec out of a later
/// pod of that name, whose settings may differ.
pub(crate) fn container_name(run: &str) -> String {
    format!("sandbox-{run}")
}

impl Pod {
    pub(crate) fn new(pod: Box<v1::Pod>) -> Self {
        Self(pod.into())
    }

    pub(crate) fn is_private(&self) -> bool {
        self.label(labels::PRIVATE) == "true"
    }

    pub(crate) fn container_name(&self) -> String {
        container_name(self.label(labels::RUN))
    }

    /// The sandbox's own container, among any that the cluster has added.
    pub(crate) fn container(&self) -> Option<&Container> {
        let name = self.container_name();
        self.spec.as_ref()?.containers.iter().find(|container| container.name == name)
    }

    /// The limits in the pod's spec.
    pub(crate) fn requested_resources(&self) -> Option<&ResourceRequirements> {
        self.container()?.resources.as_ref()
    }

    /// The limits that the node has applied, which lag behind the spec during a resize.
    pub(crate) fn applied_resources(&self) -> Option<&ResourceRequirements> {
        self.main_status()?.resources.as_ref()
    }

    fn main_status(&self) -> Option<&ContainerStatus> {
        let name = self.container_name();
        self.status.as_ref()?.container_statuses.as_ref()?.iter().find(|status| status.name == name)
    }

    pub(crate) fn main_state(&self) -> Option<&ContainerState> {
        self.main_status()?.state.as_ref()
    }

    pub(crate) fn init_state(&self) -> Option<&ContainerState> {
        let all = self.status.as_ref()?.init_container_statuses.as_ref()?;
        all.iter().find(|status| status.name == INIT_CONTAINER)?.state.as_ref()
    }

    fn init_termination(&self) -> Option<&ContainerStateTerminated> {
        self.init_state()?.terminated.as_ref()
    }

    pub(crate) fn condition(&self, kind: &str) -> Option<&PodCondition> {
        self.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == kind)
    }

    pub(crate) fn meets(&self, condition: &str) -> bool {
        self.condition(condition).is_some_and(|condition| condition.status == "True")
    }

    pub(crate) fn phase(&self) -> Phase {
        let reported = self.status.as_ref().and_then(|status| status.phase.as_deref());
        let runs = |state: Option<&ContainerState>| state.is_some_and(|state| state.running.is_some());
        if self.is_terminating() {
            Phase::Removing
        } else if matches!(reported, Some("Failed" | "Succeeded")) || self.termination().is_some() {
            Phase::Ended
        } else if runs(self.main_state()) {
            Phase::Running
        } else if runs(self.init_state()) {
            Phase::Installing
        } else {
            Phase::Pending
        }
    }

    /// Whether a command may ever have run in the pod.
    pub(crate) fn was_usable(&self) -> bool {
        self.init_termination().is_some_and(|init| init.exit_code == 0)
            || self.status.as_ref().is_some_and(|status| text(status.reason.as_ref()) == "Evicted")
    }

    pub(crate) fn has_guest(&self) -> bool {
        self.init_termination().is_some_and(|init| text(init.message.as_ref()).trim() == programs::WITH_GUEST)
    }

    /// The exit that ended the pod: a failed init container's, or else the main container's.
    fn termination(&self) -> Option<&ContainerStateTerminated> {
        let failed_init = self.init_termination().filter(|init| init.exit_code != 0);
        failed_init.or_else(|| self.main_state()?.terminated.as_ref())
    }

    pub(crate) fn exit_code(&self) -> Option<i32> {
        self.termination().map(|termination| termination.exit_code)
    }

    pub(crate) fn created(&self) -> Option<DateTime<Utc>> {
        time(self.metadata.creation_timestamp.as_ref()?)
    }

    pub(crate) fn finished(&self) -> Option<DateTime<Utc>> {
        time(self.termination()?.finished_at.as_ref()?)
    }

    /// Why the pod has ended or is being removed, in the cluster's words.
    pub(crate) fn end_reason(&self) -> String {
        let status = self.status.as_ref().map(|status| (&status.reason, &status.message));
        let disruption = self.condition("DisruptionTarget").map(|one| (&one.reason, &one.message));
        let reported = status.into_iter().chain(disruption).find(|(reason, _)| reason.is_some());
        match (reported, self.termination()) {
            (Some((reason, message)), _) => explanation(reason.as_ref(), message.as_ref()),
            _ if self.phase() == Phase::Removing => "it was deleted".to_owned(),
            (None, Some(exit)) => {
                format!(
                    "{}, with status {}",
                    explanation(exit.reason.as_ref(), exit.message.as_ref()),
                    exit.exit_code
                )
            }
            (None, None) => "the cluster gives no reason".to_owned(),
        }
    }

    pub(crate) fn summary(&self) -> Summary {
        let state = match self.phase() {
            Phase::Pending | Phase::Installing => State::Starting,
            Phase::Running => State::Running,
            Phase::Ended if self.was_usable() => State::Stopped,
            Phase::Ended => State::Broken,
            Phase::Removing => State::Removing,
        };
        let (profile, task) = (self.annotation(labels::PROFILE), self.annotation(labels::TASK));
        let mut summary = Summary::new(crate::NAME, profile, task, self.uid(), state);
        summary.name = Some(self.name().to_owned());
        summary.image = self.container().and_then(|container| container.image.clone());
        summary.created = self.created();
        summary.private = self.is_private();
        summary
    }
}

/// The `reason` and `message` of a status, a condition or an event.
pub(crate) fn explanation(reason: Option<&String>, message: Option<&String>) -> String {
    let parts = [text(reason), text(message)].map(|part| first_line(&part));
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

pub(crate) fn explain_event(event: &v1::Event) -> String {
    explanation(event.reason.as_ref(), event.message.as_ref())
}

/// A container that never started has the epoch, or the year 1, for its times.
fn time(time: &Time) -> Option<DateTime<Utc>> {
    DateTime::from_timestamp(time.0.as_second(), 0).filter(|time| time.timestamp() > 0)
}
