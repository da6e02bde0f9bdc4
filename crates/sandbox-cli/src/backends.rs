//! From a back end's name to the back end.

use sandbox_config::Config;
use sandbox_core::host::has_trace;
use sandbox_core::{Backend, Error, ErrorKind, Result, Spec};
use sandbox_native::NativeBackend;

/// The back end that the settings choose. It runs before every command, so it contacts nothing.
pub fn choose(config: &Config, spec: &Spec) -> Result<Box<dyn Backend>> {
    Ok(match config.backend() {
        _ if defaults_to_native(config, spec) => Box::new(NativeBackend::from_env().by_default()),
        "local" => Box::new(sandbox_local::LocalBackend::from_env()),
        "native" => Box::new(NativeBackend::from_env()),
        "ssh" => Box::new(sandbox_ssh::SshBackend::from_env()),
        "singularity" => Box::new(sandbox_apptainer::ApptainerBackend::from_env()),
        "docker" => Box::new(sandbox_docker::DockerBackend::from_env()),
        #[cfg(feature = "kubernetes")]
        "kubernetes" => Box::new(sandbox_kubernetes::KubernetesBackend::from_env()),
        #[cfg(feature = "daytona")]
        "daytona" => {
            use sandbox_daytona::DaytonaBackend;
            Box::new(DaytonaBackend::new(config.variables(DaytonaBackend::VARIABLES)))
        }
        #[cfg(feature = "modal")]
        "modal" => {
            use sandbox_modal::ModalBackend;
            Box::new(ModalBackend::new(config.variables(ModalBackend::VARIABLES)))
        }
        name => return Err(left_out(name)),
    })
}

/// Where other tasks of this home are, when an engine was installed after `native` had stood in.
pub fn other_default(config: &Config, spec: &Spec) -> Option<Box<dyn Backend>> {
    if config.implies_backend() || !NativeBackend::has_stood_in(spec) {
        None
    } else if defaults_to_native(config, spec) {
        has_engine().then(|| Box::new(sandbox_docker::DockerBackend::from_env()) as _)
    } else {
        Some(Box::new(NativeBackend::from_env()))
    }
}

/// A task stays on the back end where it has a sandbox or files, whatever is installed or removed.
fn defaults_to_native(config: &Config, spec: &Spec) -> bool {
    let began_on_native = || NativeBackend::has_stood_in(spec) && has_trace(spec, "native");
    cfg!(target_os = "linux")
        && !config.implies_backend()
        && (began_on_native() || !(has_trace(spec, "docker") || has_engine()))
}

fn has_engine() -> bool {
    sandbox_docker::DockerBackend::from_env().has_engine()
}

fn left_out(name: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("this build of sandbox has no {name} back end"))
        .with_hint("install it with the default cargo features, or set `backend` to another")
}
