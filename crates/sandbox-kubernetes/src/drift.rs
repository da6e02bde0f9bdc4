//! Compares a pod with the settings, and acts on what differs.

use std::fmt;
use std::time::Duration;

use hyper::Method;
use k8s_openapi::api::core::v1::{self, Container, PodSpec, ResourceRequirements};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use sandbox_core::backend::{CreationSettings, Differences, Verdict, is_looser};
use sandbox_core::{ErrorKind, NextStep, Notice, NoticeKind, Result, Spec};

use tokio::time::Instant;

use crate::limits::{self, MIB, Resource};
use crate::namespace::Namespace;
use crate::object::Object;
use crate::pod::{Phase, Pod};
use crate::{network, settings};

/// How long the node may take to apply a new limit.
const RESIZE_TIMEOUT: Duration = Duration::from_secs(10);

/// All the ways in which a pod differs from the settings.
#[derive(Debug, Default)]
pub(crate) struct Drift {
    /// The differences that only a new pod fixes.
    fixed: Differences,
    resizable: Vec<Change>,
}

#[derive(Debug, Clone, Copy)]
struct Change {
    resource: Resource,
    from: u64,
    to: u64,
}

impl fmt::Display for Change {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { resource, from, to } = *self;
        write!(formatter, "`{}` is {}, not {}", resource.key(), resource.show(from), resource.show(to))
    }
}

impl Drift {
    pub(crate) async fn of(namespace: &Namespace, pod: &Pod) -> Result<Self> {
        let mut has = settings::stored_in(pod)?;
        if !has.network && !namespace.spec.network && pod.phase() == Phase::Running {
            has.network = !network::is_denied(namespace, pod).await?;
        }
        Ok(Self::between(&has, pod, &namespace.spec))
    }

    fn between(has: &CreationSettings, pod: &Pod, spec: &Spec) -> Self {
        let mut drift =
            Self { fixed: has.differences(&settings::asked_of(pod, spec)), resizable: Vec::new() };
        for resource in Resource::ALL {
            let from = resource.limit(pod.requested_resources());
            match resource.asked(&spec.limits).named().map(|&to| Change { resource, from, to }) {
                Some(change) if change.to == from => {}
                Some(change) if resource == Resource::Disk || change.to == 0 => drift.cannot_resize(change),
                change => drift.resizable.extend(change),
            }
        }
        drift
    }

    fn cannot_resize(&mut self, change: Change) {
        self.fixed.add(change.to_string(), is_looser(&change.from, &change.to));
    }

    pub(crate) fn sentences(&self) -> Vec<String> {
        self.fixed.sentences().iter().cloned().chain(self.resizable.iter().map(Change::to_string)).collect()
    }

    /// Updates the limits, and then decides as `docker_on_drift` says. True when the pod is to be
    /// replaced. A pod that is refused for a fixed setting is left exactly as it was.
    pub(crate) async fn apply(mut self, namespace: &Namespace, pod: &Pod) -> Result<bool> {
        if self.fixed.verdict(namespace.spec.on_drift)? != Verdict::Replace {
            for change in std::mem::take(&mut self.resizable) {
                match resize(namespace, pod, change).await? {
                    Some(report) => namespace.notices.push_notice(report),
                    None => self.cannot_resize(change),
                }
            }
        }
        let verdict = self.fixed.verdict(namespace.spec.on_drift)?;
        self.fixed.report(verdict, &namespace.notices);
        Ok(verdict == Verdict::Replace)
    }
}

/// Changes a limit in place, and says what came of it. `None` where the cluster will not.
async fn resize(namespace: &Namespace, pod: &Pod, change: Change) -> Result<Option<Notice>> {
    let report = |message| Notice::new(NoticeKind::Drift, message);
    let Change { resource, to, .. } = change;
    if resource == Resource::Memory
        && limits::measure(&namespace.target(pod)).await.memory_bytes.is_some_and(|used| used / MIB >= to)
    {
        let refused = report(format!("{change}, because more than that is in use"));
        return Ok(Some(refused.with_hint(NextStep::Reset.to("apply it"))));
    }
    let update = resize_patch(pod, change);
    let path = format!("{}/{}/resize", namespace.api.path::<v1::Pod>(), pod.name());
    let mut now = match namespace.api.send("update a limit", Method::PATCH, &path, &*update).await {
        Ok(now) => Pod::new(now),
        // Before Kubernetes 1.33 there is no such call, and before 1.34 memory can only grow.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Config) => return Ok(None),
        Err(error) => return Err(error),
    };
    let (started, key, amount) = (Instant::now(), resource.key(), resource.show(to));
    while resource.limit(now.applied_resources()) != to {
        if started.elapsed() > RESIZE_TIMEOUT {
            return Ok(Some(report(format!(
                "asked for `{key}` to be {amount}, which the node has yet to apply"
            ))));
        }
        namespace.api.wait_for_change(&*now, Duration::from_secs(2)).await;
        now = namespace.api.get(pod.name()).await?.map_or(now, Pod::new);
    }
    Ok(Some(report(format!("changed the sandbox's `{key}` to {amount}"))))
}

/// The `uid` keeps the patch from applying to a later pod of the same name.
fn resize_patch(pod: &Pod, change: Change) -> Box<v1::Pod> {
    let mut resources = ResourceRequirements::default();
    change.resource.set(&mut resources, change.to);
    let container =
        Container { name: pod.container_name(), resources: Some(resources), ..Default::default() };
    Box::new(v1::Pod {
        metadata: ObjectMeta { uid: pod.metadata.uid.clone(), ..Default::default() },
        spec: Some(PodSpec { containers: vec![container], ..Default::default() }),
        status: None,
    })
}

#[cfg(test)]
mod tests {
    use sandbox_core::Setting::{Default, Named};
    use sandbox_core::{Identity, OnDrift};

    use super::*;
    use crate::object::from_json;
    use crate::{labels, manifest};

    /// What `error`, `reuse` and `recreate` do after `change`: refuse (`None`), keep or replace.
    fn verdicts(change: fn(&mut Spec)) -> [Option<bool>; 3] {
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        spec.env.insert("A".into(), "1".into());
        let pod = Pod::new(manifest::pod(&spec, &spec.identity, "debian", "run", None));
        change(&mut spec);
        let drift = Drift::between(&settings::stored_in(&pod).unwrap(), &pod, &spec);
        [OnDrift::Error, OnDrift::Reuse, OnDrift::Recreate]
            .map(|policy| drift.fixed.verdict(policy).ok().map(|verdict| verdict == Verdict::Replace))
    }

    #[test]
    fn a_pod_of_the_first_release_has_no_drift_until_a_setting_changes() {
        let env = serde_json::json!({"A": labels::digest("r:1")});
        let stored =
            format!(r#"{{"image":"a:1","network":true,"persistent":true,"shm_bytes":null,"env":{env}}}"#);
        let pod = Pod::new(from_json(serde_json::json!({"metadata": {
            "labels": {"sandbox.version": "1", "sandbox.run": "r"},
            "annotations": {"sandbox.shape": stored},
        }})));
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        spec.env.insert("A".into(), "1".into());
        let drift = |spec: &Spec| Drift::between(&settings::stored_in(&pod).unwrap(), &pod, spec).sentences();
        assert_eq!(drift(&spec), [""; 0]);
        spec.limits.shm_bytes = Some(1);
        assert_eq!(drift(&spec), ["`docker_shm_size` is the default, not 1"]);
    }

    #[test]
    fn each_change_is_no_difference_a_harmless_one_or_a_weaker_one() {
        type Edit = fn(&mut Spec);
        let none: [Edit; 4] = [
            |_| {},
            |spec| spec.image = Named("docker.io/library/debian:latest".into()),
            |spec| spec.limits.disk_mb = Default(1),
            |spec| spec.limits.memory_mb = Named(100),
        ];
        let harmless: [Edit; 6] = [
            |spec| spec.image = Named("other".into()),
            |spec| spec.env.clear(),
            |spec| drop(spec.env.insert("A".into(), "2".into())),
            |spec| spec.persistent = false,
            |spec| spec.limits.shm_bytes = Some(1),
            |spec| spec.limits.cpus = Named(0.0),
        ];
        let weaker: [Edit; 2] = [|spec| spec.network = false, |spec| spec.limits.disk_mb = Named(1)];
        assert_eq!(none.map(verdicts), [[Some(false); 3]; 4]);
        assert_eq!(harmless.map(verdicts), [[None, Some(false), Some(true)]; 6]);
        assert_eq!(weaker.map(verdicts), [[None, None, Some(true)]; 2]);
    }
}
