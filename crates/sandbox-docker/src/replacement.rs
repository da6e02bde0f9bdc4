//! Keeps the containers that are being replaced until a new one runs, so that a bad setting costs none.

use sandbox_core::{NoticeKind, Result};

use crate::container::Container;
use crate::labels::Aside;
use crate::site::Site;
use crate::store::Shelf;

/// If its process dies meanwhile, the orphan reaper removes them.
#[derive(Default)]
pub(crate) struct Replacement(Vec<Container>);

impl Replacement {
    /// Stops `container`, which frees its ports, and frees its name.
    pub(crate) async fn retire(&mut self, site: &Site, container: Container) -> Result<()> {
        let name = Aside::Replaced.name(&site.spec.identity, container.short_id());
        site.store.forget(Shelf::Stopped, &container.id);
        let retire = async {
            site.stop(&container.id).await?;
            site.set_aside(&container, &name).await
        };
        match retire.await {
            Ok(is_ours) => self.0.extend(is_ours.then_some(container)),
            // A reset is the way out of any state, also one in which the engine cannot do those.
            Err(_) => site.discard(&container.id, site.run_folder(&container).as_ref()).await?,
        }
        Ok(())
    }

    /// Comes before a create, since a client may have started one of `retired` just before it was renamed.
    pub(crate) async fn silence(site: &Site, retired: &[Container]) {
        for old in retired {
            // By name, which spares one that has got its place back. One that will not stop is removed by force.
            let _ = site.stop(&old.name).await;
        }
    }

    /// Removes the old containers, or with no new one gives them their places back.
    pub(crate) async fn conclude(self, site: &Site, is_replaced: bool) {
        for old in self.0 {
            if is_replaced {
                if let Err(error) = site.remove_by_force(&old.id, site.run_folder(&old).as_ref()).await {
                    let message =
                        format!("the old container is left to the orphan reaper: {}", error.message());
                    site.notices.push(NoticeKind::Replaced, message);
                }
            } else if site.rename(&old.id, &old.name).await.is_ok() {
                let _ = site.store.write(Shelf::Stopped, &old.id, &true);
                let message =
                    "the old sandbox could not be replaced, so it stays, stopped, with all its files";
                site.notices.push(NoticeKind::Drift, message);
            }
        }
    }
}
