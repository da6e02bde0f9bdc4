//! What an image has at the paths on which a sandbox's own directories are mounted. It is remembered, since
//! finding out takes a container.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Component, Path};
use std::time::Duration;

use sandbox_core::Result;
use sandbox_core::backend::mounts::{HOME, WORKSPACE, normalize};
use sandbox_protocol::ids::{can_be_home, home_in};
use serde::{Deserialize, Serialize};

use crate::container::image::Image;
use crate::container::labels::digest;
use crate::container::{archive, unstarted, user};
use crate::lifecycle::plan::Plan;
use crate::storage::store::RecordKind;

/// More than this is neither remembered nor copied into memory at each start.
const MAX_COPIED: usize = 256 << 10;
const MAX_REMEMBERED_IMAGES: usize = 64;

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct ImageFiles {
    /// The home of the container's user, if the image has one besides `/root`.
    pub(crate) home: Option<String>,
    /// Those that are not empty, by path.
    directories: BTreeMap<String, Content>,
}

#[derive(Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Content {
    /// The first few names in it.
    pub(crate) names: Vec<String>,
    /// All of it, if that is a few small files, as a distribution's `.bashrc` and `.profile` are.
    pub(crate) files: Option<Vec<SmallFile>>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SmallFile {
    pub(crate) name: String,
    pub(crate) mode: u32,
    pub(crate) bytes: Vec<u8>,
}

impl ImageFiles {
    /// `user` is in the engine's notation.
    pub(crate) async fn of(plan: &Plan, image: &Image, user: &str) -> Result<Self> {
        let (store, key) = (&plan.scope.store, digest(&format!("{} {user}", image.id)));
        if let Some(known) = store.read(RecordKind::Images, &key) {
            return Ok(known);
        }
        // It only spares the engine the work of several opens at once.
        let _turn = store.lock(&key, Duration::from_secs(15)).await;
        if let Some(known) = store.read(RecordKind::Images, &key) {
            return Ok(known);
        }
        let found = unstarted::with(plan, image, Vec::new(), |id| Self::read(plan, image, user, id)).await?;
        store.forget_oldest(RecordKind::Images, MAX_REMEMBERED_IMAGES);
        let _ = store.write(RecordKind::Images, &key, &found);
        Ok(found)
    }

    /// What a tmpfs on `target` would hide.
    pub(crate) fn under(&self, plan: &Plan, target: &str) -> Option<&Content> {
        self.directories.get(target).filter(|_| target != WORKSPACE || plan.scope.spec.fills_workspace)
    }

    /// The directory from which the persistent one on `target` starts.
    pub(crate) fn source_of<'a>(&'a self, target: &'a str) -> &'a str {
        self.home.as_deref().filter(|_| target == HOME).unwrap_or(target)
    }

    async fn read(plan: &Plan, image: &Image, user: &str, id: String) -> Result<Self> {
        let engine = &plan.scope.engine;
        let mut home = image.env.iter().rev().find_map(|one| one.strip_prefix("HOME=")).map(str::to_owned);
        if home.is_none() && !user::is_root(user) {
            home = home_in(&archive::read(engine, &id, "/etc/passwd").await?.unwrap_or_default(), user);
        }
        let home = home.map(|home| normalize(&home)).filter(|home| can_be_home(home.as_ref()));
        let mut found = Self::default();
        for path in [HOME, WORKSPACE, "/home"].into_iter().chain(home.as_deref()) {
            let start = archive::read_start(engine, &id, path, MAX_COPIED).await?;
            let Some(content) = start.and_then(|start| Content::of(&start)) else { continue };
            found.home = found.home.or(home.clone().filter(|home| home == path));
            found.directories.extend((!content.names.is_empty()).then(|| (path.to_owned(), content)));
        }
        Ok(found)
    }
}

impl Content {
    /// `None` unless `start` begins the tar of a directory.
    fn of(start: &[u8]) -> Option<Self> {
        let mut archive = tar::Archive::new(start);
        let mut entries = archive.entries().ok()?;
        entries.next()?.ok().filter(|top| top.header().entry_type().is_dir())?;
        let mut content = Self { names: Vec::new(), files: (start.len() < MAX_COPIED).then(Vec::new) };
        for mut entry in entries.map_while(Result::ok) {
            let path = entry.path().map(std::borrow::Cow::into_owned).unwrap_or_default();
            let inside: Vec<_> =
                path.components().filter(|part| *part != Component::RootDir).skip(1).collect();
            let name = match inside[..] {
                [Component::Normal(name)] => name.to_str().map(str::to_owned),
                _ => None,
            };
            content.names.extend(name.clone().filter(|_| content.names.len() < 16));
            let (mut bytes, header) = (Vec::new(), entry.header().clone());
            let is_plain = header.entry_type().is_file() && entry.read_to_end(&mut bytes).is_ok();
            match (name.filter(|_| is_plain), &mut content.files) {
                (Some(name), Some(files)) => {
                    files.push(SmallFile { name, mode: header.mode().unwrap_or(0o644) & 0o777, bytes });
                }
                _ => content.files = None,
            }
        }
        Some(content)
    }

    /// Those of its names that `directory` lacks.
    pub(crate) fn missing_in(&self, directory: &Path) -> Vec<&str> {
        let is_missing = |name: &&str| directory.join(name).symlink_metadata().is_err();
        self.names.iter().map(String::as_str).filter(is_missing).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::container::archive::Archive;

    #[test]
    fn only_a_few_plain_files_are_remembered_whole() {
        let of = |change: fn(&mut Archive)| {
            let mut archive = Archive::new();
            archive.directory("root", 0o700);
            archive.file("root/.profile", 0o4644, b"a");
            change(&mut archive);
            let bytes = archive.into_bytes().unwrap();
            let content = Content::of(&bytes[..bytes.len().min(MAX_COPIED)]).unwrap();
            (content.names.join(" "), content.files)
        };
        let profile = SmallFile { name: ".profile".into(), mode: 0o644, bytes: b"a".into() };
        assert_eq!(of(|_| {}), (".profile".into(), Some(vec![profile])));
        assert_eq!(of(|tar| tar.directory("root/.cargo", 0o755)), (".profile .cargo".into(), None));
        assert_eq!(
            of(|tar| tar.file("root/big", 0o644, &vec![0; MAX_COPIED])),
            (".profile big".into(), None)
        );
    }
}
