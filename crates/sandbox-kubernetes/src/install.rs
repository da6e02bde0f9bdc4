//! Fits out a pod whose init container is waiting, and lets it go on.

use sandbox_core::guest::Binary;
use sandbox_core::{DriverChoice, Error, ErrorKind, Result, Spawn};

use crate::exec::Target;
use crate::pod::{INIT_CONTAINER, Pod};
use crate::site::Site;
use crate::{network, programs};

pub(crate) async fn install(site: &Site, pod: &Pod) -> Result<()> {
    let (spec, target) = (&site.spec, Target { container: INIT_CONTAINER.to_owned(), ..site.target(pod) });
    let survey = target.read("look at the pod", &Spawn::script(programs::SURVEY, &[]), &[]).await?;
    let (architecture, service) = survey.split_once('\n').unwrap_or_default();

    // Even the plain driver's pod is better off with the guest: it reaps, and checks the network.
    let mut choice = spec.clone();
    if spec.driver == DriverChoice::Plain {
        choice.driver = DriverChoice::Auto;
    }
    let binary = Binary::select(&choice, architecture)?;
    if let Some(binary) = &binary {
        target
            .read("install the guest", &programs::store_guest(binary.bytes().len()), binary.bytes())
            .await?;
    }
    if !spec.network {
        if binary.is_none() {
            return Err(Error::new(
                ErrorKind::Unsupported,
                "network off cannot be verified without the guest",
            )
            .with_hint("set `guest_path` to a build for the node's architecture"));
        }
        network::cut_off(site, pod, &target, service).await?;
    }

    // Only a client of the guest can hold the guest's lease.
    let is_served = binary.is_some() && !(spec.driver == DriverChoice::Plain && pod.is_private());
    let main = if is_served { programs::WITH_GUEST } else { programs::WITHOUT_GUEST };
    let variables = programs::variables(&spec.env);
    // The container ends the moment that this has worked, and may take the process with it. So
    // only the pod's next state says how it went.
    let released = target.run(&programs::release(variables.len(), main), variables.as_bytes()).await;
    tracing::debug!(status = ?released.map(|finished| finished.exit_code), "released the pod");
    Ok(())
}
