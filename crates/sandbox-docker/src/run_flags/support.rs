//! Refuses the flags that an engine would take and then ignore.

use bollard::ClientVersion;
use bollard::models::{ContainerCreateBody, EndpointSettings, HostConfig, Mount, MountType};
use sandbox_core::Result;

use super::devices::CDI_DRIVER;
use super::refusal;
use crate::engine::Version;

pub(super) fn check(flags: &ContainerCreateBody, engine: &Version) -> Result<()> {
    let Some(host) = &flags.host_config else { return Ok(()) };
    for (used, flag, minor_version) in newer_fields(flags, host) {
        let needed = ClientVersion { major_version: 1, minor_version };
        if used && engine.api < needed {
            let Version { product, release, api, .. } = engine;
            let why = format!("{flag} needs API {needed}, and {product} {release} speaks {api}");
            return Err(refusal(why, "remove it, or upgrade the engine"));
        }
    }
    Ok(())
}

/// Whether each is used, its flag, and the version of the API that added it.
fn newer_fields(flags: &ContainerCreateBody, host: &HostConfig) -> Vec<(bool, &'static str, usize)> {
    let networks = flags.networking_config.as_ref().and_then(|config| config.endpoints_config.as_ref());
    let any_network = |has: fn(&EndpointSettings) -> bool| networks.is_some_and(|all| all.values().any(has));
    let any_mount =
        |has: fn(&Mount) -> Option<bool>| host.mounts.iter().flatten().any(|it| has(it) == Some(true));
    let has_cdi = host.device_requests.iter().flatten().any(|it| it.driver.as_deref() == Some(CDI_DRIVER));
    let has_start_interval = flags.healthcheck.as_ref().is_some_and(|health| health.start_interval.is_some());
    vec![
        (host.cgroupns_mode.is_some(), "--cgroupns", 41),
        (any_mount(|it| it.bind_options.as_ref()?.create_mountpoint), "--mount with bind-create-src", 42),
        (host.annotations.is_some(), "--annotation", 43),
        (has_start_interval, "--health-start-interval", 44),
        (has_cdi, "--device with a CDI name", 44),
        (any_network(|it| it.mac_address.is_some()), "--mac-address", 44),
        (networks.is_some_and(|all| all.len() > 1), "more than one --network", 44),
        (
            any_mount(|it| it.bind_options.as_ref()?.read_only_force_recursive),
            "--mount with bind-recursive",
            44,
        ),
        (
            any_mount(|it| Some(it.volume_options.as_ref()?.subpath.is_some())),
            "--mount with volume-subpath",
            45,
        ),
        (any_mount(|it| Some(it.typ? == MountType::IMAGE)), "--mount with type=image", 48),
        (any_network(|it| it.gw_priority.is_some()), "--network with gw-priority", 48),
    ]
}
