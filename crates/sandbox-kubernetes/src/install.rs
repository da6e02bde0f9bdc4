//! Installs the guest and the variables in a pod whose init container is waiting, and lets the pod start.

use sandbox_core::backend::guest::Binary;
use sandbox_core::{DriverChoice, Error, ErrorKind, Result, Spawn};

use crate::exec::ExecTarget;
use crate::namespace::Namespace;
use crate::pod::{INIT_CONTAINER, Pod};
use crate::{home, network, programs};

pub(crate) enum Installed {
    Released,
    /// The pod was left waiting, since it should have this mount for its user's home, or none.
    NeedsHome(Option<String>),
}

pub(crate) async fn install(namespace: &Namespace, pod: &Pod) -> Result<Installed> {
    let (spec, target) =
        (&namespace.spec, ExecTarget { container: INIT_CONTAINER.to_owned(), ..namespace.target(pod) });
    let probed = target.read("inspect the pod", &Spawn::script(programs::PROBE, &[]), &[]).await?;
    let mut lines = probed.splitn(3, '\n');
    let [architecture, service, home] = [(); 3].map(|()| lines.next().unwrap_or_default());
    let home = home::to_mount(spec, home);
    if home.as_deref() != home::mounted_in(pod) {
        return Ok(Installed::NeedsHome(home));
    }

    // Install the guest for the plain driver too: it reaps zombies, and checks that the network is off.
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
        network::isolate(namespace, pod, &target, service).await?;
    }

    // Only a client of the guest can hold the guest's lease.
    let is_served = binary.is_some() && !(spec.driver == DriverChoice::Plain && pod.is_private());
    let main = if is_served { programs::WITH_GUEST } else { programs::WITHOUT_GUEST };
    let variables = programs::variables(&spec.env);
    // On success the init container exits at once, which may kill this process. So only the pod's next
    // state shows whether it worked.
    let released = target.run(&programs::release(variables.len(), main), variables.as_bytes()).await;
    tracing::debug!(status = ?released.map(|finished| finished.exit_code), "released the pod");
    Ok(Installed::Released)
}
