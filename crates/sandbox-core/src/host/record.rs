//! What is remembered of one sandbox, and how it differs from the settings.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::Mount;
use crate::identity::short_hash;
use crate::{Error, ErrorKind, OnDrift, Result, Spec, printable};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(super) struct Record {
    /// New whenever the sandbox or its shape is.
    pub(super) id: String,
    /// The home's hash, since several homes may share one `sandbox_dir`.
    pub(super) home: String,
    pub(super) profile: String,
    pub(super) task: String,
    pub(super) created: DateTime<Utc>,
    pub(super) private: bool,
    /// False where no guest runs, and so no warden either.
    pub(super) warded: bool,
    /// The name of the task folder that it uses.
    pub(super) keeps: Option<String>,
    /// Whether its layer is the one in that folder.
    pub(super) has_task_layer: bool,
    /// The notice that it was started with, of the settings that it goes without.
    pub(super) told: Option<String>,
    pub(super) shape: Shape,
}

/// The settings that only a new start changes.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Shape {
    pub(super) image: Option<String>,
    network: bool,
    /// In words, by target.
    mounts: BTreeMap<PathBuf, String>,
    /// A hash of each value, since they may be secret.
    variables: BTreeMap<String, String>,
    shm_bytes: Option<u64>,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Difference {
    pub(super) text: String,
    /// The sandbox reaches more than was asked.
    weaker: bool,
}

impl Shape {
    pub(super) fn new(spec: &Spec, has_image: bool, has_shm: bool, mounts: &[Mount]) -> Self {
        let hashed = |(name, value): (&String, &String)| (name.clone(), short_hash([value.as_bytes()]));
        Self {
            image: has_image.then(|| spec.image.get().clone()),
            network: spec.network,
            mounts: mounts.iter().map(|mount| (mount.target.clone(), mount.describe())).collect(),
            variables: spec.env.iter().map(hashed).collect(),
            shm_bytes: spec.limits.shm_bytes.filter(|_| has_shm),
        }
    }

    /// `asked` has this one's image unless another was named.
    pub(super) fn differences(&self, asked: &Self) -> Vec<Difference> {
        let mut found = Vec::new();
        let mut add = |text: String, weaker| found.push(Difference { text: printable(&text), weaker });
        if let (Some(has), Some(asked)) = (&self.image, &asked.image)
            && has != asked
        {
            add(format!("the image is {has}, not {asked}"), false);
        }
        if self.network != asked.network {
            add(format!("`docker_network` is {}, not {}", self.network, asked.network), self.network);
        }
        for target in changed(&self.mounts, &asked.mounts) {
            let [has, wanted] =
                [self, asked].map(|shape| shape.mounts.get(target).map_or("nothing", |one| one));
            add(format!("{} has {has}, not {wanted}", target.display()), has.starts_with('/'));
        }
        for name in changed(&self.variables, &asked.variables) {
            add(format!("`docker_env` differs in {name}"), false);
        }
        if asked.shm_bytes.is_some() && self.shm_bytes != asked.shm_bytes {
            add("`docker_shm_size` differs".to_owned(), false);
        }
        found
    }
}

fn changed<'a, K: Ord>(a: &'a BTreeMap<K, String>, b: &'a BTreeMap<K, String>) -> BTreeSet<&'a K> {
    a.keys().chain(b.keys()).filter(|key| a.get(key) != b.get(key)).collect()
}

/// Whether a running sandbox is used (true) or replaced (false).
pub(super) fn is_usable(policy: OnDrift, differences: &[Difference]) -> Result<bool> {
    let problem = match policy {
        _ if differences.is_empty() => return Ok(true),
        OnDrift::Recreate => return Ok(false),
        OnDrift::Reuse if differences.iter().all(|one| !one.weaker) => return Ok(true),
        OnDrift::Reuse => "is less isolated than the settings ask",
        OnDrift::Error => "differs from the settings",
    };
    Err(Error::new(ErrorKind::Drift, format!("the running sandbox {problem}: {}", list(differences)))
        .with_hint("`sandbox reset` replaces it and keeps the persistent folders; or use another `--task`"))
}

pub(super) fn list(differences: &[Difference]) -> String {
    differences.iter().map(|one| one.text.as_str()).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Identity;

    fn shape(network: bool, value: &str, mounts: &[Mount]) -> Shape {
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        spec.network = network;
        spec.env.insert("A".into(), value.into());
        Shape::new(&spec, true, true, mounts)
    }

    #[test]
    fn reuse_takes_a_sandbox_that_reaches_less_and_never_one_that_reaches_more() {
        let closed = shape(false, "", &[]);
        for open in [shape(true, "", &[]), shape(false, "", &[Mount::new("/a", "/b", true)])] {
            assert!(is_usable(OnDrift::Reuse, &closed.differences(&open)).unwrap());
            assert!(is_usable(OnDrift::Reuse, &open.differences(&closed)).is_err());
            assert!(is_usable(OnDrift::Error, &closed.differences(&open)).is_err());
            assert!(!is_usable(OnDrift::Recreate, &open.differences(&closed)).unwrap());
        }
    }

    #[test]
    fn a_variables_value_is_neither_stored_nor_shown() {
        let (has, asked) = (shape(true, "hunter2", &[]), shape(true, "other", &[]));
        assert_eq!(list(&has.differences(&asked)), "`docker_env` differs in A");
        assert!(!serde_json::to_string(&has).unwrap().contains("hunter2"));
    }

    #[test]
    fn a_record_of_the_first_release_is_read() {
        let text = r#"{"id":"1","home":"2","profile":"p","task":"t","created":"2026-01-02T03:04:05Z",
            "private":false,"warded":true,"keeps":"t","has_task_layer":true,"told":null,
            "shape":{"image":null,"network":true,"mounts":{},"variables":{},"shm_bytes":null}}"#;
        assert_eq!(serde_json::from_str::<Record>(text).unwrap().task, "t");
    }
}
