//! The names and labels by which a sandbox's container is found and understood.

use std::collections::HashMap;

use sandbox_core::Identity;
use sha2::{Digest, Sha256};

pub(crate) const HERMES: &str = "hermes-agent";
pub(crate) const HERMES_TASK: &str = "hermes-task-id";
pub(crate) const HERMES_PROFILE: &str = "hermes-profile";

/// The version of everything in the `sandbox.*` labels.
pub(crate) const VERSION: &str = "sandbox.version";
pub(crate) const CURRENT_VERSION: &str = "1";
/// The hash of the raw home, profile and task.
pub(crate) const ID: &str = "sandbox.id";
pub(crate) const HOME: &str = "sandbox.home";
pub(crate) const TASK: &str = "sandbox.task";
pub(crate) const PROFILE: &str = "sandbox.profile";
/// The name of the container's [`RunFolder`](crate::store::RunFolder).
pub(crate) const RUN: &str = "sandbox.run";
/// The container's [`Shape`](crate::shape::Shape), as JSON.
pub(crate) const SHAPE: &str = "sandbox.shape";
/// The container's [`Main`](crate::main_process::Main).
pub(crate) const MAIN: &str = "sandbox.main";
/// `true` or `false`. It is always set, because an image made by a commit hands its labels on.
pub(crate) const PRIVATE: &str = "sandbox.private";

/// On a snapshot's image, and so on its containers: the image that it all started from.
pub(crate) const BASE_IMAGE: &str = "sandbox.base-image";

const SET_ASIDE: &str = "-broken-";

/// The engine lets one container have this name, which settles every race to create it.
pub(crate) fn container_name(identity: &Identity) -> String {
    format!("hermes-{}", identity.hash())
}

/// The new name of a container that cannot be started.
pub(crate) fn set_aside_name(identity: &Identity, short_id: &str) -> String {
    format!("{}{SET_ASIDE}{short_id}", container_name(identity))
}

pub(crate) fn is_set_aside_name(name: &str) -> bool {
    name.starts_with("hermes-") && name.contains(SET_ASIDE)
}

/// The named volume that stands in for the persistent folder `folder`.
pub(crate) fn volume_name(identity: &Identity, folder: &str) -> String {
    format!("{}-{folder}", container_name(identity))
}

/// The labels that say whose a container is.
pub(crate) fn of_identity(identity: &Identity) -> HashMap<String, String> {
    [
        (HERMES, "1".to_owned()),
        (HERMES_TASK, Identity::label_value(identity.task())),
        (HERMES_PROFILE, Identity::label_value(identity.profile())),
        (VERSION, CURRENT_VERSION.to_owned()),
        (ID, identity.hash()),
        (HOME, identity.home_hash()),
        (TASK, identity.task().to_owned()),
        (PROFILE, identity.profile().to_owned()),
    ]
    .into_iter()
    .map(|(name, value)| (name.to_owned(), value))
    .collect()
}

/// 16 hexadecimal digits that stand for `text` in a label, a record or a file name.
pub(crate) fn digest(text: &str) -> String {
    format!("{:.16x}", Sha256::digest(text))
}
