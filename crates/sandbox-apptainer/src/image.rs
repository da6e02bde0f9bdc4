//! The image cache, in `<sandbox_dir>/singularity/.images/v1`.
//!
//! Images are kept unpacked, because an ordinary user often may not mount a SIF file, and could
//! not change the files in it that are root's. Root uses a SIF file as it is, since unpacking one takes every
//! capability, and the cache then holds only its `/root` and `/workspace`.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use sandbox_core::backend::{FileLock, cannot_write, erase};
use sandbox_core::host::Launcher;
use sandbox_core::{Error, ErrorKind, Notices, Process, Progress, Result, Setting, Spec, printable};
use sha2::{Digest, Sha256};

use crate::{ApptainerBackend, arguments};

const BUILD_TIMEOUT: Duration = Duration::from_hours(2);
/// Apptainer's names for images that are on this machine already.
const LOCAL_SCHEMES: [&str; 4] = ["docker-archive:", "docker-daemon:", "oci-archive:", "oci:"];
const COPY_OUT: &str = "for one in /root /workspace; do [ ! -d $one ] || cp -a $one /tmp || exit; done";
const HINT: &str = "set `singularity_image` to an address such as `docker://python:3`, a SIF file, or a directory \
                    that `apptainer build --sandbox` made";

#[derive(Debug)]
pub(crate) struct Image {
    /// As Apptainer names it.
    source: String,
    /// The same for as long as the image is.
    pub(crate) key: String,
    /// What Apptainer is to run. In the cache, it may not exist yet.
    pub(crate) root: PathBuf,
    /// Where the host finds the image's `root` and `workspace` directories. It may not exist yet either.
    pub(crate) files: PathBuf,
}

impl Image {
    pub(crate) fn of(spec: &Spec) -> Result<Self> {
        let source = match &spec.image {
            Setting::Default(name) if name == Spec::DEFAULT_IMAGE => format!("docker://{name}"),
            other => other.get().clone(),
        };
        let cache = spec.sandbox_dir.join(ApptainerBackend::NAME).join(".images/v1");
        let named = |source: String, stamp: &str, root: Option<PathBuf>| {
            let key = format!("{:.24x}", Sha256::digest(format!("{source}\0{stamp}")));
            let root = root.unwrap_or_else(|| cache.join(&key));
            let files = if root.is_file() { cache.join(format!("{key}-files")) } else { root.clone() };
            let [root, files] = [root, files].map(|path| std::path::absolute(&path).unwrap_or(path));
            Self { source, key, root, files }
        };
        if source.contains("://") || LOCAL_SCHEMES.iter().any(|scheme| source.starts_with(scheme)) {
            return Ok(named(source, "", None));
        }
        let unusable = |why: &dyn std::fmt::Display| {
            Error::new(ErrorKind::Image, format!("cannot use the image {}: {why}", printable(&source)))
                .with_hint(HINT)
        };
        let path = Path::new(&source).canonicalize().map_err(|cause| unusable(&cause))?;
        let found = path.metadata().map_err(|cause| unusable(&cause))?;
        let name = path.to_string_lossy().into_owned();
        if found.is_dir() && path.join(".singularity.d").is_dir() {
            Ok(named(name, "", Some(path)))
        } else if found.is_file() && is_sif(&path) {
            let stamp = format!("{} {}.{}", found.len(), found.mtime(), found.mtime_nsec());
            Ok(named(name, &stamp, rustix::process::getuid().is_root().then_some(path)))
        } else {
            // Apptainer would take any other file for a recipe, and run its commands on the host.
            Err(unusable(&"it is neither a SIF file nor a directory that Apptainer made"))
        }
    }

    /// Whether only [`Image::files`] goes into the cache, by a command that runs in the image.
    pub(crate) fn stays_packed(&self) -> bool {
        self.files != self.root
    }

    /// Unpacks it into the cache unless it is there. Of several processes, only one does.
    pub(crate) async fn obtain(&self, program: Command, notices: &Notices) -> Result<()> {
        if self.files.exists() {
            return Ok(());
        }
        let progress = Progress::new(format!("fetching {}", printable(&self.source)), 0, None);
        notices.progress(&progress);
        let built = self.build(program).await;
        notices.progress(&progress.finished());
        built
    }

    async fn build(&self, mut program: Command) -> Result<()> {
        let cannot_write = |cause| cannot_write(&self.files, &cause);
        // The holder may be building too.
        let _lock = FileLock::acquire(&self.files.with_extension("lock"), BUILD_TIMEOUT * 2).await?;
        if self.files.exists() {
            return Ok(());
        }
        // The image gets its name only once it is whole. What a killed build left goes first.
        let work = self.files.with_extension("part");
        erase(&work).await?;
        fs::create_dir(&work).map_err(cannot_write)?;
        let made = work.join("tmp");
        if self.stays_packed() {
            arguments::jail(&mut program, false, work.clone())?;
            program.arg("--no-home").arg(&self.root).args(["/bin/sh", "-c", COPY_OUT]);
        } else {
            program.args(["--quiet", "--nocolor", "build", "--sandbox", "--"]).arg(&made).arg(&self.source);
        }
        let unpack = async {
            let finished = Process::on_host(&mut program.into())?.finish(&[], BUILD_TIMEOUT).await?;
            if finished.exit_code != 0 {
                let message =
                    format!("cannot fetch the image {}: {}", printable(&self.source), finished.stderr_tail());
                return Err(Error::new(ErrorKind::Image, message).with_hint(HINT));
            }
            fs::rename(&made, &self.files).map_err(cannot_write)
        };
        let built = unpack.await;
        built.and(erase(&work).await)
    }
}

/// The magic follows a launch script of 32 bytes.
fn is_sif(path: &Path) -> bool {
    use std::os::unix::fs::FileExt;
    let mut magic = [0; 9];
    File::open(path).and_then(|file| file.read_exact_at(&mut magic, 32)).is_ok() && magic == *b"SIF_MAGIC"
}

#[cfg(test)]
mod tests {
    use sandbox_core::Identity;

    use super::*;

    #[test]
    fn the_default_image_is_dockers_and_has_one_place_in_the_cache() {
        let mut spec = Spec::new(Identity::new("/h", "default", "t"));
        let default = Image::of(&spec).unwrap();
        assert_eq!(default.source, format!("docker://{}", Spec::DEFAULT_IMAGE));
        spec.image = Setting::Named(default.source);
        assert_eq!(Image::of(&spec).unwrap().root, default.root);
        spec.image = Setting::Named("docker://../../x".into());
        assert_eq!(Image::of(&spec).unwrap().root.parent(), default.root.parent());
    }
}
