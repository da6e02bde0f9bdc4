//! Describes a sandbox, and checks what an open needs. Neither changes or pulls anything.

use bollard::models::HostConfig;
use sandbox_core::backend::mounts::describe_deleted;
use sandbox_core::guest::Binary;
use sandbox_core::{Check, Driver, DriverChoice, NextStep, Result, Spec, Status, Volume, printable};

use crate::container::image::Image;
use crate::container::limits::{self, Lost};
use crate::container::usage;
use crate::container::{Container, Phase};
use crate::engine::features::EngineFeatures;
use crate::engine::gvisor::{self, Gvisor};
use crate::guest::main_process::Main;
use crate::lifecycle::create::SNAP_HINT;
use crate::lifecycle::drift::Drift;
use crate::lifecycle::plan::Plan;
use crate::lifecycle::resume::find_deleted;
use crate::scope::Scope;

/// `plan` is an error when the settings are at fault, which is then the drift.
pub(crate) async fn status(scope: &Scope, plan: Result<Plan>, container: &Container) -> Result<Status> {
    let mut status = Status::new(container.summary());
    status.limits = limits::in_force(&container.host);
    let architecture = &scope.engine.version().await?.architecture;
    let has_guest = match Main::of(container) {
        _ if scope.spec.driver == DriverChoice::Plain => false,
        Main::Other => Binary::select(&scope.spec, architecture).is_ok_and(|binary| binary.is_some()),
        _ => true,
    };
    status.driver = Some(if has_guest { Driver::Guest } else { Driver::Plain });
    if matches!(container.phase, Phase::Running | Phase::Paused) {
        // An engine without cgroups has no figures, and the rest is still worth showing.
        status.usage = usage::measure(scope, &container.id).await.unwrap_or_default();
    }
    if !container.is_private() {
        status.drift = drift(plan, container).await.unwrap_or_else(|error| vec![error.message().to_owned()]);
    }
    Ok(status)
}

async fn drift(plan: Result<Plan>, container: &Container) -> Result<Vec<String>> {
    let plan = plan?;
    let Drift { fixed, limits } = Drift::of(&plan, container).await?;
    let deleted = find_deleted(&plan, container).await?.as_deref().map(describe_deleted);
    Ok(fixed
        .sentences()
        .iter()
        .cloned()
        .chain(limits.iter().map(ToString::to_string))
        .chain(deleted)
        .collect())
}

pub(crate) async fn diagnose(scope: &Scope, plan: Result<Plan>) -> Vec<Check> {
    let (version, engine) = match tokio::try_join!(scope.engine.version(), EngineFeatures::of(scope)) {
        Ok(found) => found,
        Err(error) => return vec![Check::failed("engine", &error)],
    };
    let files = if engine.sees_files { "shares this machine's files" } else { "keeps files in volumes" };
    let (product, release, endpoint) =
        (&version.product, printable(&version.release), scope.engine.endpoint());
    let mut checks = vec![Check::ok("engine", format!("{product} {release} at {endpoint}, which {files}"))];
    let container = scope.find(&scope.spec.identity).await.ok().flatten();
    checks.push(check_image(scope, container.as_ref()).await);
    checks.push(match Binary::select(&scope.spec, &version.architecture) {
        Ok(Some(_)) => Check::ok("guest", format!("there is a guest for {}", version.architecture)),
        Ok(None) if scope.spec.driver == DriverChoice::Plain => {
            Check::ok("guest", "the plain driver needs none")
        }
        Ok(None) => Check::warning(
            "guest",
            format!(
                "there is no guest for {}, so commands use the slower plain driver",
                version.architecture
            ),
            "set `guest_path` to a build for it",
        ),
        Err(error) => Check::failed("guest", &error),
    });

    let flagged = plan.as_ref().map(|plan| plan.flagged.clone()).unwrap_or_default();
    let lost = limits::apply(&scope.spec.limits, &engine, &flagged, &mut HostConfig::default());
    if lost.is_empty() {
        checks.push(Check::ok("limits", "the engine can apply every limit"));
    }
    let hint = "lower that setting or set it to 0, or use an engine that can apply it";
    checks.extend(lost.into_iter().map(|Lost { sentence, is_named }| {
        // Most engines have no disk quota, so that is no fault unless one was asked for.
        if is_named || !sentence.contains("container_disk") {
            Check::warning("limits", sentence, hint)
        } else {
            Check::ok("limits", sentence)
        }
    }));
    let runtime = engine.gvisor(scope, flagged.runtime.as_deref()).await.ok().flatten();
    let new_privileges = plan.as_ref().is_ok_and(|plan| plan.settings.extras.new_privileges);
    checks.extend(check_system(&engine, runtime, &scope.spec, new_privileges));

    match (&plan, container) {
        (Err(error), _) => checks.push(Check::failed("settings", error)),
        (Ok(_), Some(container)) => match drift(plan, &container).await {
            Ok(drift) if drift.is_empty() => checks.push(Check::ok("sandbox", "it matches the settings")),
            Ok(drift) => checks.push(Check::warning("sandbox", drift.join("; "), NextStep::Reset)),
            Err(error) => checks.push(Check::failed("sandbox", &error)),
        },
        (Ok(_), None) => {}
    }
    checks
}

/// What is known to go wrong on some systems.
fn check_system(
    engine: &EngineFeatures,
    runtime: Option<Gvisor>,
    spec: &Spec,
    new_privileges: bool,
) -> Vec<Check> {
    let mut checks = Vec::new();
    if engine.is_snap && !new_privileges {
        checks.push(Check::warning(
            "snap",
            "Docker from a snap may start nothing under `no-new-privileges`",
            SNAP_HINT,
        ));
    }
    if runtime.is_some_and(|runtime| !runtime.keeps_root) {
        checks.push(Check::warning("gvisor", gvisor::LOSES_ROOT, gvisor::KEEP_ROOT));
    }
    if runtime.is_some() && spec.limits.pids.named().is_some_and(|&pids| pids > 0) {
        let message = "`docker_pids_limit` counts gVisor's own threads too, and the whole sandbox ends at it";
        checks.push(Check::warning("gvisor", message, "allow eight for each process"));
    }
    let is_labelled = |volume: &&Volume| volume.options.iter().any(|option| option.eq_ignore_ascii_case("z"));
    for volume in
        spec.volumes.iter().filter(|one| engine.selinux && one.source.starts_with('/') && !is_labelled(one))
    {
        let message =
            printable(&format!("{} is unreadable unless it has a label for containers", volume.source));
        checks.push(Check::warning("selinux", message, "give it the option `z` in `docker_volumes`"));
    }
    checks
}

async fn check_image(scope: &Scope, container: Option<&Container>) -> Check {
    let setting = &scope.spec.image;
    let name = setting.named().or(container.map(|container| &container.image)).unwrap_or(setting.get());
    match Image::inspect(scope, name).await {
        Ok(Some(_)) => Check::ok("image", format!("the engine has {name}")),
        Ok(None) => Check::warning(
            "image",
            format!("the engine does not have {name}, so the first command must pull it"),
            "pull it now, or set `docker_image` to another",
        ),
        Err(error) => Check::failed("image", &error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_system_with_a_known_fault_is_named() {
        let mut spec = Spec::new(sandbox_core::Identity::new("/h", "default", "t"));
        spec.volumes = ["/plain", "/labelled", "named"].map(|source| Volume::new(source, "/x")).into();
        spec.volumes[1].options.push("Z".into());
        let mut engine = EngineFeatures::all();
        assert!(check_system(&engine, Some(Gvisor { keeps_root: true }), &spec, false).is_empty());
        (engine.is_snap, engine.selinux) = (true, true);
        let names = |compat| {
            let checks = check_system(&engine, Some(Gvisor { keeps_root: false }), &spec, compat);
            checks.into_iter().map(|check| check.name).collect::<Vec<_>>().join(" ")
        };
        assert_eq!([names(false), names(true)], ["snap gvisor selinux", "gvisor selinux"]);
    }
}
