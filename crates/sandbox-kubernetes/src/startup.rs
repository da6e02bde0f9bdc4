//! Decides whether a pod that is not running yet is worth waiting for.

use std::time::Duration;

use k8s_openapi::api::core::v1::Event;
use sandbox_core::{Error, ErrorKind};

use crate::object::text;
use crate::pod::{Pod, explain_event, explanation};
use crate::programs;

/// An autoscaler looks every 10 s for pods that do not fit.
const SCHEDULING_GRACE: Duration = Duration::from_secs(12);
/// The kubelet tries mounts and networks again, and a volume may still be leaving another node.
const SETUP_GRACE: Duration = Duration::from_secs(90);
/// A new node, and then a pull of several gigabytes.
pub(crate) const TIMEOUT: Duration = Duration::from_mins(10);

const PULL_FAILURES: [&str; 6] = [
    "ErrImagePull",
    "ImagePullBackOff",
    "InvalidImageName",
    "ErrImageNeverPull",
    "ImageInspectError",
    "SignatureValidationFailed",
];
/// Events which say that a node or a volume is on its way.
const PROVISIONING_EVENTS: [&str; 3] = ["TriggeredScaleUp", "Nominated", "Provisioning"];

/// Why `pod` will not start, if that is clear after `waited`. `events` are those of the pod and its claim.
pub(crate) fn start_failure(pod: &Pod, events: &[Event], waited: Duration) -> Option<Error> {
    let event =
        |reasons: &[&str]| events.iter().rfind(|event| reasons.contains(&text(event.reason.as_ref())));
    for waiting in
        [pod.init_state(), pod.main_state()].into_iter().filter_map(|state| state?.waiting.as_ref())
    {
        let reason = text(waiting.reason.as_ref());
        let why = explanation(waiting.reason.as_ref(), waiting.message.as_ref());
        // The kubelet's rate limit on pulls is transient, and the kubelet retries by itself.
        if PULL_FAILURES.contains(&reason) && !text(waiting.message.as_ref()).contains("pull QPS exceeded") {
            let message = format!("the cluster cannot pull the image: {why}");
            return Some(Error::new(ErrorKind::Image, message).with_hint(
                "check `kubernetes_image`, and that the namespace's default service account may pull it",
            ));
        }
        if reason.starts_with("CreateContainer") && waited > SCHEDULING_GRACE {
            return Some(cannot_start(&why));
        }
    }

    let is_provisioning = event(&PROVISIONING_EVENTS).is_some() && event(&["ProvisioningFailed"]).is_none();
    if !pod.meets("PodScheduled") && waited > SCHEDULING_GRACE && !is_provisioning {
        if let Some(event) = event(&["ProvisioningFailed", "FailedBinding"]) {
            let message =
                format!("the cluster has no volume for the sandbox's files: {}", explain_event(event));
            return Some(Error::new(ErrorKind::Backend, message).with_hint(
                "give the cluster a default storage class, or set `container_persistent: false`",
            ));
        }
        if let Some(unfit) =
            pod.condition("PodScheduled").filter(|one| text(one.reason.as_ref()) == "Unschedulable")
        {
            let why = explanation(unfit.reason.as_ref(), unfit.message.as_ref());
            let message = format!("the cluster cannot schedule the pod: {why}");
            return Some(Error::new(ErrorKind::Limit, message).with_hint("make room on a node, or add one"));
        }
    }

    let setup_failure = event(&["FailedCreatePodSandBox", "FailedMount", "FailedAttachVolume"]);
    let is_set_up = pod.meets("PodReadyToStartContainers");
    let stuck_at = setup_failure.filter(|_| waited > SETUP_GRACE && !is_set_up && !is_provisioning);
    (stuck_at.is_some() || waited > TIMEOUT).then(|| {
        let last = stuck_at.or(events.last()).map_or("the cluster gives no reason".to_owned(), explain_event);
        Error::new(ErrorKind::NoAnswer, format!("the pod has not started in {} s: {last}", waited.as_secs()))
            .with_hint("see `kubectl get events`")
    })
}

/// Why a pod that has just been made has ended.
pub(crate) fn startup_exit(pod: &Pod) -> Error {
    if matches!(pod.exit_code(), None | Some(programs::ABANDONED)) {
        return Error::new(ErrorKind::Backend, format!("the pod ended as it started: {}", pod.end_reason()))
            .with_hint("see `kubectl get events`, and try again");
    }
    if pod.exit_code() == Some(programs::NOT_COPIED) {
        return Error::new(ErrorKind::Backend, "cannot copy the image's home or /workspace to the pod's volume")
            .with_hint(
                "give the volume room, and let the image's user write it: a `hostPath` ignores `fsGroup`, and needs mode 777",
            );
    }
    cannot_start(&pod.end_reason())
}

fn cannot_start(why: &str) -> Error {
    Error::new(ErrorKind::Image, format!("the pod's container cannot start: {why}")).with_hint(
        "use an image for the node's architecture that has `sh` and `sleep`, and enough `container_memory`",
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::object::from_json;

    fn verdict(status: &Value, events: &[&str], seconds: u64) -> Option<ErrorKind> {
        let events: Vec<_> = events.iter().map(|reason| from_json(json!({"reason": reason}))).collect();
        start_failure(&Pod::new(from_json(json!({"status": status}))), &events, Duration::from_secs(seconds))
            .map(|error| error.kind())
    }

    #[test]
    fn a_pod_that_does_not_fit_is_waited_for_only_while_a_node_or_a_volume_is_coming() {
        let unfit =
            json!({"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]});
        let cases: [(&[&str], _, _); 7] = [
            (&[], 5, None),
            (&[], 13, Some(ErrorKind::Limit)),
            (&["TriggeredScaleUp"], 300, None),
            (&["TriggeredScaleUp"], 601, Some(ErrorKind::NoAnswer)),
            (&["Provisioning"], 60, None),
            (&["Provisioning", "ProvisioningFailed"], 13, Some(ErrorKind::Backend)),
            (&["FailedBinding"], 13, Some(ErrorKind::Backend)),
        ];
        for (events, seconds, expected) in cases {
            assert_eq!(verdict(&unfit, events, seconds), expected, "{events:?} {seconds}");
        }
    }

    #[test]
    fn a_failed_pull_is_final_at_once_and_a_slow_or_rationed_one_is_not() {
        let waiting = |reason, message| {
            json!({
                "conditions": [{"type": "PodScheduled", "status": "True"}],
                "initContainerStatuses": [{"name": "install", "state": {"waiting": {"reason": reason, "message": message}}}],
            })
        };
        assert_eq!(verdict(&waiting("ErrImagePull", "not found"), &[], 0), Some(ErrorKind::Image));
        assert_eq!(verdict(&waiting("ErrImagePull", "pull QPS exceeded"), &[], 30), None);
        assert_eq!(verdict(&waiting("PodInitializing", ""), &["Pulling"], 500), None);
        assert_eq!(verdict(&waiting("PodInitializing", ""), &["FailedMount"], 30), None);
        assert_eq!(verdict(&waiting("PodInitializing", ""), &["FailedMount"], 91), Some(ErrorKind::NoAnswer));
    }
}
