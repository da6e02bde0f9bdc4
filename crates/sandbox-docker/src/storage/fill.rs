//! Gives an empty persistent directory the files that the image has at its path.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bollard::models::{Mount, MountType};
use bollard::query_parameters::{DownloadFromContainerOptions, UploadToContainerOptions};
use futures_util::TryStreamExt;
use sandbox_core::backend::{cannot_write, mounts};
use sandbox_core::{NextStep, Notice, NoticeKind, Result, printable};
use tokio_util::io::ReaderStream;

use crate::container::image::Image;
use crate::container::labels::digest;
use crate::container::{unstarted, user};
use crate::lifecycle::plan::Plan;
use crate::storage::image_files::{Content, SmallFile};

const TIMEOUT: Duration = Duration::from_hours(1);
const MOUNT_POINT: &str = "/.sandbox-fill";

pub(crate) struct Fill<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) image: &'a Image,
    /// In the engine's notation.
    pub(crate) user: &'a str,
    /// The image's directory.
    pub(crate) from: &'a str,
    pub(crate) to: &'a Path,
}

impl Fill<'_> {
    /// Gives the files that it wrote itself, for a creation that fails to take back.
    pub(crate) async fn run(&self, content: Option<&Content>) -> Result<Vec<PathBuf>> {
        let (scope, failed) = (&self.plan.scope, |cause| cannot_write(self.to, &cause));
        let mut lock = scope.store.lock(&digest(&self.to.to_string_lossy()), TIMEOUT).await?;
        // A snapshot brings its own directories.
        let Some(content) = content.filter(|_| self.image.name == self.image.base) else {
            return Ok(Vec::new());
        };
        let was_cut_short = lock.file().metadata().is_ok_and(|found| found.len() > 0);
        if !was_cut_short && fs::read_dir(self.to).map_err(failed)?.next().is_some() {
            self.report_hidden(content);
            return Ok(Vec::new());
        }
        lock.file().write_all(b"filling").map_err(failed)?;
        lock.keep_file(true);
        let is_host_user = self.plan.settings.extras.host_user.is_some();
        let written = match &content.files {
            Some(files) if is_host_user || user::is_root(self.user) => {
                files.iter().map(|file| self.write(file)).collect::<io::Result<_>>().map_err(failed)?
            }
            _ => self.copy(is_host_user).await.map(|()| Vec::new())?,
        };
        lock.keep_file(false);
        Ok(written)
    }

    fn write(&self, SmallFile { name, mode, bytes }: &SmallFile) -> io::Result<PathBuf> {
        let path = self.to.join(name);
        let _ = fs::remove_file(&path);
        File::options().write(true).create_new(true).mode(*mode).open(&path)?.write_all(bytes).map(|()| path)
    }

    /// Only the engine can keep the files' owners. The host's user must own them instead, so unpacks them itself.
    async fn copy(&self, is_host_user: bool) -> Result<()> {
        let (engine, failed) = (&self.plan.scope.engine, |cause| cannot_write(self.to, &cause));
        let mount = Mount {
            typ: Some(MountType::BIND),
            source: Some(mounts::path_text(self.to)?),
            target: Some(MOUNT_POINT.to_owned()),
            ..Mount::default()
        };
        let copy = |id: String| async move {
            // An engine locks the container for a transfer, so the two cannot overlap.
            let mut spool = tempfile::tempfile_in(self.to).map_err(failed)?;
            let options = Some(DownloadFromContainerOptions { path: format!("{}/.", self.from) });
            let download = |docker| {
                let (id, mut spool) = (&id, &spool);
                async move {
                    let mut chunks =
                        std::pin::pin!(bollard::Docker::download_from_container(docker, id, options));
                    while let Some(chunk) = chunks.try_next().await? {
                        if let Err(cause) = spool.write_all(&chunk) {
                            return Ok(Err(cause));
                        }
                    }
                    Ok(Ok(()))
                }
            };
            engine.call_within(TIMEOUT, "read the image's files", download).await?.map_err(failed)?;
            spool.rewind().map_err(failed)?;
            if is_host_user {
                let to = self.to.to_owned();
                let unpack = tokio::task::spawn_blocking(move || tar::Archive::new(spool).unpack(to));
                return async { unpack.await? }.await.map_err(failed);
            }
            let options = Some(UploadToContainerOptions {
                path: MOUNT_POINT.to_owned(),
                // Podman's default would give every file to the container's user.
                copy_uidgid: Some("false".to_owned()),
                ..Default::default()
            });
            let body = bollard::body_try_stream(ReaderStream::with_capacity(
                tokio::fs::File::from_std(spool),
                256 << 10,
            ));
            let upload = |docker| bollard::Docker::upload_to_container(docker, &id, options, body);
            Ok(engine.call_within(TIMEOUT, "copy the image's files", upload).await?)
        };
        unstarted::with(self.plan, self.image, vec![mount], copy).await
    }

    fn report_hidden(&self, content: &Content) {
        let hidden = content.missing_in(self.to);
        let is_stock = |name: &&str| [".bash_logout", ".bashrc", ".profile"].contains(name);
        if !hidden.iter().all(is_stock) {
            let message = format!(
                "the task keeps its own files, and lacks these of the image's {}: {}",
                self.from,
                hidden.join(", ")
            );
            let notice = Notice::new(NoticeKind::Files, printable(&message));
            self.plan
                .scope
                .notices
                .push_notice(notice.with_hint(NextStep::Purge.to("start from the image's")));
        }
    }
}
