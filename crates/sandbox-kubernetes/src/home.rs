//! The home of the image's user, where that is not `/root`.
//!
//! A pod's mounts are fixed when it is made, and only a running container can tell where that home is. So a pod
//! that has it wrong is made again, and the host remembers the answer for the image's next pod.

use std::fs;
use std::path::PathBuf;

use k8s_openapi::api::core::v1::VolumeMount;
use sandbox_core::Spec;
use sandbox_core::backend::mounts::normalize;
use sandbox_core::backend::{create_private_dir, write_atomically};
use sandbox_protocol::ids::can_be_home;

use crate::labels;
use crate::manifest::{HOME, HOME_SUB_PATH};
use crate::pod::Pod;

/// Where the volume's home is to be mounted besides `/root`, for a user whose home is `path`.
pub(crate) fn to_mount(spec: &Spec, path: &str) -> Option<String> {
    // The API refuses a colon in the path of a mount.
    let is_plain = path.starts_with('/') && !path.contains(|c: char| c == ':' || c.is_control());
    Some(normalize(path)).filter(|path| spec.keeps_files() && is_plain && can_be_home(path.as_ref()))
}

pub(crate) fn mounted_in(pod: &Pod) -> Option<&str> {
    let is_it =
        |mount: &&VolumeMount| mount.sub_path.as_deref() == Some(HOME_SUB_PATH) && mount.mount_path != HOME;
    Some(&pod.container()?.volume_mounts.as_ref()?.iter().find(is_it)?.mount_path)
}

/// A guess, which each pod checks.
pub(crate) fn remembered(spec: &Spec, image: &str) -> Option<String> {
    to_mount(spec, &fs::read_to_string(record(spec, image)).ok()?)
}

pub(crate) fn remember(spec: &Spec, image: &str, home: Option<&str>) {
    let path = record(spec, image);
    let _ = match home {
        Some(home) => (path.parent().map(create_private_dir).transpose())
            .and_then(|_| write_atomically(&path, home.as_bytes(), 0o600)),
        None => fs::remove_file(path),
    };
}

fn record(spec: &Spec, image: &str) -> PathBuf {
    spec.sandbox_dir.join(crate::NAME).join(".homes/v1").join(labels::digest(image))
}

#[cfg(test)]
mod tests {
    use sandbox_core::Identity;

    use super::*;
    use crate::manifest;

    #[test]
    fn only_a_users_own_directory_is_mounted_and_is_known_for_the_images_next_pod() {
        let directory = tempfile::tempdir().unwrap();
        let mut spec = Spec::new(Identity::new(directory.path(), "default", "t"));
        for path in ["", "/", "/root", "/bin", "home/a", "/home/a:b", "/home/a/../../etc"] {
            assert_eq!(to_mount(&spec, path), None, "{path}");
        }
        remember(&spec, "mine", Some("/home/a/"));
        assert_eq!(remembered(&spec, "other"), None);
        let home = remembered(&spec, "mine");
        let pod = Pod::new(manifest::pod(&spec, &spec.identity, "mine", "run", home.as_deref()));
        assert_eq!(mounted_in(&pod), Some("/home/a"));
        spec.persistent = false;
        assert_eq!(remembered(&spec, "mine"), None);
    }
}
