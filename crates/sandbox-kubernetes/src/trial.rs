//! Tries new settings in a throw-away pod, so that a mistake in them does not cost the running one.

use sandbox_core::backend::guest::Binary;
use sandbox_core::{DriverChoice, Notices, Result, Setting, Sharing, Spawn, Spec};

use crate::limits::Resource;
use crate::namespace::Namespace;
use crate::pod::{Phase, Pod};
use crate::reconcile::Reconciler;
use crate::settings;

/// Fails if a pod with the current settings cannot take the place of `old`.
pub(crate) async fn try_new_settings(namespace: &Namespace, old: &Pod) -> Result<()> {
    let spec = &namespace.spec;
    settings::check(spec)?;
    if old.phase() != Phase::Running {
        return Ok(());
    }
    if (spec.driver == DriverChoice::Guest || spec.guest_path.is_some())
        && let Ok(machine) =
            namespace.target(old).read("ask for the architecture", &Spawn::new(["uname", "-m"]), &[]).await
    {
        Binary::select(spec, machine.trim())?;
    }
    let Some(spec) = trial_spec(spec, old) else { return Ok(()) };
    let trial = Namespace { api: namespace.api.clone(), spec, notices: Notices::default() };
    let pod = Reconciler::new(&trial, &trial.spec.identity.unique()).run().await?;
    trial.delete_and_wait(&pod).await
}

/// `None` if nothing differs that could keep a pod from starting. A trial needs quota for a second
/// pod, so it is not made without reason.
fn trial_spec(spec: &Spec, old: &Pod) -> Option<Spec> {
    let has = settings::stored_in(old).unwrap_or_default();
    let image = spec.image.named().or(has.image.as_ref()).unwrap_or(spec.image.get());
    let needs_claim = spec.keeps_files() && has.persistent != Some(true);
    let is_resized =
        |resource: Resource| resource.limit(old.requested_resources()) != *resource.asked(&spec.limits).get();
    let differs = has.image.as_ref() != Some(image)
        || (has.network && !spec.network)
        || needs_claim
        || has.shm_bytes != Some(spec.limits.shm_bytes.unwrap_or(0))
        || Resource::ALL.into_iter().any(is_resized);
    differs.then(|| {
        let mut trial = spec.clone();
        // A private pod uses the task's claim, and so shows whether the cluster has a volume for it.
        trial.sharing = if needs_claim { Sharing::Private } else { Sharing::Disposable };
        (trial.image, trial.orphan_reaper) = (Setting::Named(image.clone()), false);
        trial
    })
}

#[cfg(test)]
mod tests {
    use sandbox_core::Identity;

    use super::*;
    use crate::manifest;

    #[test]
    fn only_a_change_that_can_keep_a_pod_from_starting_is_tried() {
        type Edit = fn(&mut Spec);
        let disposable = Some(Sharing::Disposable);
        let cases: [(Edit, _); 8] = [
            (|_| {}, None),
            (|spec| drop(spec.env.insert("A".into(), "1".into())), None),
            (|spec| spec.image = Setting::Named("other".into()), disposable),
            (|spec| spec.network = false, disposable),
            (|spec| spec.limits.memory_mb = Setting::Named(1), disposable),
            (|spec| spec.limits.disk_mb = Setting::Named(0), disposable),
            (|spec| spec.limits.shm_bytes = Some(1), disposable),
            (|spec| spec.persistent = true, Some(Sharing::Private)),
        ];
        for (index, (change, expected)) in cases.into_iter().enumerate() {
            let mut spec = Spec::new(Identity::new("/h", "default", "t"));
            spec.persistent = false;
            let old = Pod::new(manifest::pod(&spec, &spec.identity, "debian", "run", None));
            change(&mut spec);
            assert_eq!(trial_spec(&spec, &old).map(|trial| trial.sharing), expected, "case {index}");
        }
    }
}
