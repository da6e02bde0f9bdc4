//! The labels by which a sandbox is found and understood.

use sandbox_core::{Identity, Sharing, Spec};
use serde_json::{Value, json};

use crate::shape::Shape;

/// The hash of the raw home, profile and task.
pub(crate) const ID: &str = "sandbox.id";
pub(crate) const HOME: &str = "sandbox.home";
pub(crate) const TASK: &str = "sandbox.task";
pub(crate) const PROFILE: &str = "sandbox.profile";
pub(crate) const PRIVATE: &str = "sandbox.private";
/// The [`Shape`], as JSON.
pub(crate) const SHAPE: &str = "sandbox.shape";

pub(crate) fn name(identity: &Identity) -> String {
    format!("hermes-{}", identity.hash())
}

pub(crate) fn of(spec: &Spec) -> Value {
    let identity = &spec.identity;
    json!({
        // What Daytona's own clients look a name up by.
        "name": name(identity),
        "sandbox.version": "1",
        ID: identity.hash(),
        HOME: identity.home_hash(),
        TASK: identity.task(),
        PROFILE: identity.profile(),
        PRIVATE: (spec.sharing != Sharing::Shared && !spec.keeps_files()).to_string(),
        SHAPE: json!(Shape::of(spec)).to_string(),
    })
}
