//! The names, labels and annotations by which a sandbox's objects are found and understood.

use sandbox_core::Identity;
use serde_json::{Value, json};

/// The version of every `sandbox.*` label and annotation, and of the pod's layout.
pub(crate) const VERSION: &str = "sandbox.version";
pub(crate) const CURRENT_VERSION: &str = "1";
/// The hash of the raw home, profile and task.
pub(crate) const ID: &str = "sandbox.id";
pub(crate) const HOME: &str = "sandbox.home";
/// Random, and so this one pod's even among those that have had its name.
pub(crate) const RUN: &str = "sandbox.run";
pub(crate) const PRIVATE: &str = "sandbox.private";
/// The name of the volume claim that the pod uses.
pub(crate) const CLAIM: &str = "sandbox.claim";

/// Annotations, which unlike labels hold any text.
pub(crate) const TASK: &str = "sandbox.task";
pub(crate) const PROFILE: &str = "sandbox.profile";
/// The pod's [`Shape`](crate::drift::Shape), as JSON.
pub(crate) const SHAPE: &str = "sandbox.shape";

/// The cluster lets one pod have this name, which settles every race to create it.
pub(crate) fn name(identity: &Identity) -> String {
    format!("hermes-{}", identity.hash())
}

/// The metadata that says whose an object is.
pub(crate) fn metadata(identity: &Identity) -> Value {
    json!({
        "name": name(identity),
        "labels": {
            "hermes-agent": "1",
            "hermes-task-id": value(identity.task()),
            "hermes-profile": value(identity.profile()),
            VERSION: CURRENT_VERSION,
            ID: identity.hash(),
            HOME: identity.home_hash(),
        },
        "annotations": {TASK: identity.task(), PROFILE: identity.profile()},
    })
}

/// As on Docker, except that here a value must start and end with a letter or a digit.
fn value(text: &str) -> String {
    Identity::label_value(Identity::label_value(text).trim_matches(|c: char| !c.is_ascii_alphanumeric()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_text_gives_a_value_that_the_cluster_accepts() {
        let long = format!("{}:tail", "x".repeat(62));
        let cases =
            [("chat:room:7", "chat_room_7"), ("../x", "x"), ("日本", "unknown"), (&long, &long[..62])];
        for (text, expected) in cases {
            assert_eq!(value(text), expected);
        }
    }
}
