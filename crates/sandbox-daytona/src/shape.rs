//! What a sandbox was made with, and how that differs from the settings.

use std::fmt::Display;

use sandbox_core::{Setting, Spec, printable};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::labels;
use crate::remote::Remote;

/// What was asked for, which a plan's limits may have cut down.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub image: String,
    pub network: bool,
    /// A digest, since the values may be secrets.
    env: String,
    cpus: f64,
    memory_mb: u64,
    disk_mb: u64,
}

impl Shape {
    pub fn of(spec: &Spec) -> Self {
        let salted = serde_json::json!([spec.identity.hash(), spec.env]).to_string();
        Self {
            image: spec.image.get().clone(),
            network: spec.network,
            env: format!("{:.16x}", Sha256::digest(salted)),
            cpus: *spec.limits.cpus.get(),
            memory_mb: *spec.limits.memory_mb.get(),
            disk_mb: *spec.limits.disk_mb.get(),
        }
    }

    pub fn read(remote: &Remote) -> Option<Self> {
        serde_json::from_str(remote.label(labels::SHAPE)?).ok()
    }
}

/// Each way in which `remote` differs from `spec`. What was not named this time is no difference.
pub(crate) fn differences(remote: &Remote, spec: &Spec) -> Vec<String> {
    let Some(has) = Shape::read(remote) else {
        return vec![format!("its label {} is missing or cannot be read", labels::SHAPE)];
    };
    let limits = &spec.limits;
    let all = [
        differs("daytona_image", &has.image, &spec.image),
        differs("docker_network", &has.network, &Setting::Named(spec.network)),
        differs("container_persistent", &remote.is_persistent(), &Setting::Named(spec.keeps_files())),
        (has.env != Shape::of(spec).env).then(|| "docker_env has other names or values".to_owned()),
        differs("container_cpu", &has.cpus, &limits.cpus),
        differs("container_memory", &has.memory_mb, &limits.memory_mb),
        differs("container_disk", &has.disk_mb, &limits.disk_mb),
    ];
    all.into_iter().flatten().collect()
}

fn differs<T: PartialEq + Display>(key: &str, has: &T, wanted: &Setting<T>) -> Option<String> {
    let wanted = wanted.named().filter(|wanted| *wanted != has)?;
    Some(printable(&format!("{key} is {has}, not {wanted}")))
}

#[cfg(test)]
mod tests {
    use sandbox_core::Identity;

    use super::*;

    #[test]
    fn a_label_of_the_first_release_is_read_and_only_what_is_named_differs() {
        let label =
            r#"{"image":"a:1","network":true,"env":"4203dbef327e46e1","cpus":4.0,"memory_mb":1,"disk_mb":2}"#;
        let labels = Some([(labels::SHAPE.to_owned(), label.to_owned())].into());
        let remote = Remote { labels, persistent: Some(true), ..Remote::default() };
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        assert_eq!(differences(&remote, &spec), [""; 0]);

        (spec.image, spec.limits.cpus) = (Setting::Named("b:2".into()), Setting::Named(4.0));
        (spec.network, spec.env) = (false, [("A".into(), "secret".into())].into());
        let expected = [
            "daytona_image is a:1, not b:2",
            "docker_network is true, not false",
            "docker_env has other names or values",
        ];
        assert_eq!(differences(&remote, &spec), expected);
        assert_eq!(differences(&Remote::default(), &spec).len(), 1);
    }
}
