//! Refuses the flags that an engine would take and then ignore.

use std::collections::HashMap;

use bollard::ClientVersion;
use bollard::models::{ContainerCreateBody, EndpointSettings, HostConfig, Mount, MountType};
use sandbox_core::Result;

use super::devices::CDI_DRIVER;
use super::refusal;
use crate::engine::{Product, Version};

pub(super) fn check(flags: &ContainerCreateBody, engine: &Version) -> Result<()> {
    let Some(host) = &flags.host_config else { return Ok(()) };
    if engine.product == Product::Podman
        && let Some((_, flag)) = unknown_to_podman(flags, host).into_iter().find(|(used, _)| *used)
    {
        let why = format!("{flag} is refused: Podman's service would ignore it");
        return Err(refusal(why, "remove it, and set it in Podman's containers.conf or use Docker"));
    }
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

/// Whether each is used, and its flag. `podman run` has several of them; its Docker API does not.
fn unknown_to_podman(flags: &ContainerCreateBody, host: &HostConfig) -> Vec<(bool, &'static str)> {
    let has_gpus = host.device_requests.iter().flatten().any(|it| it.driver.as_deref() != Some(CDI_DRIVER));
    let has_link_local =
        |it: &EndpointSettings| it.ipam_config.as_ref().is_some_and(|ipam| ipam.link_local_ips.is_some());
    vec![
        (host.runtime.is_some(), "--runtime"),
        (has_gpus, "--gpus"),
        (host.cgroupns_mode.is_some(), "--cgroupns"),
        (flags.domainname.is_some(), "--domainname"),
        (host.memory_swap == Some(-1), "--memory-swap -1"),
        (host.masked_paths.is_some(), "--security-opt systempaths"),
        (host.volume_driver.is_some(), "--volume-driver"),
        (host.mounts.iter().flatten().any(|it| it.volume_options.is_some()), "--mount with volume- fields"),
        (networks(flags).any(has_link_local), "--link-local-ip"),
        (networks(flags).any(|it| it.driver_opts.is_some()), "--network with driver-opt"),
    ]
}

fn networks(flags: &ContainerCreateBody) -> impl Iterator<Item = &EndpointSettings> {
    flags.networking_config.iter().flat_map(|config| &config.endpoints_config).flat_map(HashMap::values)
}

/// Whether each is used, its flag, and the version of the API that added it.
fn newer_fields(flags: &ContainerCreateBody, host: &HostConfig) -> Vec<(bool, &'static str, usize)> {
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
        (networks(flags).any(|it| it.mac_address.is_some()), "--mac-address", 44),
        (networks(flags).count() > 1, "more than one --network", 44),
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
        (networks(flags).any(|it| it.gw_priority.is_some()), "--network with gw-priority", 48),
    ]
}
