//! What the cluster says of a pod.

use chrono::{DateTime, Utc};
use sandbox_core::{State, Summary};
use serde_json::Value;

use crate::api::{items, text};
use crate::failure::first_line;
use crate::{labels, programs};

pub(crate) const INIT_CONTAINER: &str = "install";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    /// The cluster has yet to place it, pull its image or start one of its containers.
    Pending,
    /// Its init container waits for the guest.
    Installing,
    Running,
    /// It can never run again.
    Ended,
    Removing,
}

#[derive(Debug, Clone)]
pub(crate) struct Pod(pub(crate) Value);

/// An exec names a pod only by its name. With this in it too, it cannot land in a later pod of
/// that name, whose settings nobody has compared.
pub(crate) fn container_name(run: &str) -> String {
    format!("sandbox-{run}")
}

impl Pod {
    pub(crate) fn name(&self) -> &str {
        text(&self.0["metadata"]["name"])
    }

    pub(crate) fn uid(&self) -> &str {
        text(&self.0["metadata"]["uid"])
    }

    pub(crate) fn label(&self, name: &str) -> &str {
        text(&self.0["metadata"]["labels"][name])
    }

    pub(crate) fn annotation(&self, name: &str) -> &str {
        text(&self.0["metadata"]["annotations"][name])
    }

    pub(crate) fn is_private(&self) -> bool {
        self.label(labels::PRIVATE) == "true"
    }

    pub(crate) fn container_name(&self) -> String {
        container_name(self.label(labels::RUN))
    }

    /// The sandbox's own container, among any that the cluster has added.
    pub(crate) fn container(&self) -> &Value {
        named(&self.0["spec"]["containers"], &self.container_name())
    }

    pub(crate) fn main_status(&self) -> &Value {
        named(&self.0["status"]["containerStatuses"], &self.container_name())
    }

    pub(crate) fn init_status(&self) -> &Value {
        named(&self.0["status"]["initContainerStatuses"], INIT_CONTAINER)
    }

    pub(crate) fn condition(&self, kind: &str) -> &Value {
        let all = items(&self.0["status"]["conditions"]);
        all.iter().find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
    }

    pub(crate) fn phase(&self) -> Phase {
        if !self.0["metadata"]["deletionTimestamp"].is_null() {
            Phase::Removing
        } else if matches!(text(&self.0["status"]["phase"]), "Failed" | "Succeeded")
            || !self.ending().is_null()
        {
            Phase::Ended
        } else if self.main_status()["state"]["running"].is_object() {
            Phase::Running
        } else if self.init_status()["state"]["running"].is_object() {
            Phase::Installing
        } else {
            Phase::Pending
        }
    }

    /// Whether a command may ever have run in it.
    pub(crate) fn was_usable(&self) -> bool {
        self.init_status()["state"]["terminated"]["exitCode"] == 0 || self.0["status"]["reason"] == "Evicted"
    }

    pub(crate) fn has_guest(&self) -> bool {
        text(&self.init_status()["state"]["terminated"]["message"]).trim() == programs::WITH_GUEST
    }

    /// How the container whose end was the pod's ended.
    pub(crate) fn ending(&self) -> &Value {
        let init = &self.init_status()["state"]["terminated"];
        if init.is_object() && init["exitCode"] != 0 {
            init
        } else {
            &self.main_status()["state"]["terminated"]
        }
    }

    pub(crate) fn created(&self) -> Option<DateTime<Utc>> {
        time(&self.0["metadata"]["creationTimestamp"])
    }

    pub(crate) fn finished(&self) -> Option<DateTime<Utc>> {
        time(&self.ending()["finishedAt"])
    }

    /// Why it has ended or is being removed, in the cluster's words.
    pub(crate) fn fate(&self) -> String {
        let disruption = self.condition("DisruptionTarget");
        let ending = self.ending();
        match [&self.0["status"], disruption].into_iter().find(|told| told["reason"].is_string()) {
            Some(told) => explanation(told),
            None if self.phase() == Phase::Removing => "it was deleted".to_owned(),
            None if ending.is_object() => {
                format!("{}, with status {}", explanation(ending), ending["exitCode"])
            }
            None => "the cluster gives no reason".to_owned(),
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
        summary.image = self.container()["image"].as_str().map(str::to_owned);
        summary.created = self.created();
        summary.private = self.is_private();
        summary
    }
}

/// The `reason` and `message` of a status, a condition or an event.
pub(crate) fn explanation(told: &Value) -> String {
    let parts = [text(&told["reason"]), text(&told["message"])].map(|part| first_line(&part));
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(": ")
}

fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    items(list).iter().find(|one| one["name"] == name).unwrap_or(&Value::Null)
}

/// A container that never started has the epoch, or the year 1, for its times.
fn time(value: &Value) -> Option<DateTime<Utc>> {
    text(value).parse::<DateTime<Utc>>().ok().filter(|time| time.timestamp() > 0)
}
