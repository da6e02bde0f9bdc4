//! The volume claim that holds a task's `/root` and `/workspace`.

use sandbox_core::{Error, ErrorKind, Limits, Result};
use serde_json::{Value, json};

use crate::api::{CLAIMS, text};
use crate::labels;
use crate::pod::{Phase, Pod};
use crate::site::Site;

/// Makes the claim unless it is there, and gives it if it is new.
pub(crate) async fn ensure(site: &Site) -> Result<Option<Value>> {
    if let Some(claim) = find(site).await? {
        if claim["metadata"]["deletionTimestamp"].is_null() {
            return Ok(None);
        }
        site.await_removal(CLAIMS, &claim).await?;
    }
    // A claim cannot be unlimited.
    let megabytes = Some(*site.spec.limits.disk_mb.get()).filter(|&size| size > 0);
    let storage = format!("{}Mi", megabytes.unwrap_or(*Limits::default().disk_mb.get()));
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": labels::metadata(&site.spec.identity),
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": storage}}},
    });
    site.api.create(CLAIMS, &claim).await
}

/// Takes back a claim that was made for a pod which never ran, unless another pod has come to use it.
pub(crate) async fn withdraw(site: &Site, claim: &Value, failed: Option<&Pod>) -> Result<()> {
    let is_the_failed = |user: &Pod| failed.is_some_and(|failed| failed.uid() == user.uid());
    if users(site, claim).await?.iter().all(is_the_failed) {
        site.api.delete(CLAIMS, claim).await?;
    }
    Ok(())
}

/// Deletes the claim, and so its files. False if there was none.
pub(crate) async fn purge(site: &Site) -> Result<bool> {
    let Some(claim) = find(site).await? else { return Ok(false) };
    let users = users(site, &claim).await?;
    if let Some(user) = users.iter().find(|user| !matches!(user.phase(), Phase::Ended | Phase::Removing)) {
        let message = format!("the task's files are in use by the pod {}", user.name());
        return Err(Error::new(ErrorKind::AlreadyExists, message).with_hint("purge them once it has ended"));
    }
    // The cluster keeps a claim for as long as any pod names it.
    for user in &users {
        site.discard(user).await?;
    }
    site.api.delete(CLAIMS, &claim).await?;
    site.await_removal(CLAIMS, &claim).await.map(|()| true)
}

async fn find(site: &Site) -> Result<Option<Value>> {
    site.own(CLAIMS, &site.spec.identity).await
}

async fn users(site: &Site, claim: &Value) -> Result<Vec<Pod>> {
    site.pods(labels::CLAIM, text(&claim["metadata"]["name"])).await
}
