//! Gives a sandbox's own directories the files that its image has at their paths, which their mounts would hide.

use std::ffi::{CString, OsString};
use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path, PathBuf};

use rustix::mount::MountFlags;
use rustix::process::WaitOptions;
use sandbox_protocol::wire::{FileTask, IMAGE_FILES};
use sandbox_protocol::{files, ids};

use super::attributes::Attributes;
use super::directory;
use crate::exec::fork;
use crate::session::user::MAX_TABLE;

/// More than this is not copied into memory at each start.
const MAX_COPIED: u64 = 1 << 20;

/// One of the sandbox's own directories, while the image's root is mounted and the sandbox is not yet made.
pub struct Own<'a> {
    /// What the sandbox is to see at `target`.
    pub source: &'a Path,
    pub target: &'a Path,
    pub root: &'a Path,
    /// If it is to be in memory.
    pub size: Option<&'a Path>,
    /// While this file exists, `source` has yet to get the image's files.
    pub marker: Option<&'a Path>,
    pub user: Option<&'a Path>,
    /// The image's own `HOME`.
    pub home: Option<&'a Path>,
}

impl Own<'_> {
    pub fn fill(&self) -> io::Result<()> {
        let home = self.home();
        let image = home.clone().or_else(|| self.in_root(self.target));
        let list = |directory| fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>();
        let entries = image.as_ref().map(list).transpose()?.unwrap_or_default();
        let image = image.filter(|_| !entries.is_empty());
        if let Some(size) = self.size {
            fs::create_dir_all(self.source)?;
            let size_of =
                |entry: &fs::DirEntry| Some(entry.metadata().ok().filter(fs::Metadata::is_file)?.len());
            let is_small =
                entries.iter().map(size_of).sum::<Option<u64>>().is_some_and(|all| all <= MAX_COPIED);
            if let Some(image) = image.as_ref().filter(|_| !is_small) {
                if self.user.is_some() {
                    fs::set_permissions(image, Permissions::from_mode(0o777))?;
                }
                rustix::mount::mount_bind(image, self.source)?;
            } else {
                let options = CString::new(format!("mode=1777,size={}", size.display()))?;
                let flags = MountFlags::NOSUID | MountFlags::NODEV;
                rustix::mount::mount("tmpfs", self.source, "tmpfs", flags, options.as_c_str())?;
                image.map(|image| copy(&image, self.source)).transpose()?;
            }
        } else if let Some(marker) = self.marker.filter(|marker| marker.exists()) {
            image.map(|image| copy(&image, self.source)).transpose()?;
            fs::remove_file(marker)?;
        }
        // A directory that has none of the home's files was never a copy of it, and would hide them.
        let has = |name: OsString| self.source.join(name).symlink_metadata().is_ok();
        if let Some(home) =
            home.filter(|_| entries.is_empty() || entries.iter().any(|one| has(one.file_name())))
        {
            rustix::mount::mount_bind(self.source, home)?;
        }
        Ok(())
    }

    /// The home of the image's user, if this is the sandbox's home and that one lies elsewhere.
    fn home(&self) -> Option<PathBuf> {
        if self.target != Path::new("/root") {
            return None;
        }
        let listed = || {
            let (user, passwd) = (self.user?.to_str()?, self.in_root("/etc".as_ref())?.join("passwd"));
            passwd.symlink_metadata().ok().filter(|found| found.is_file() && found.len() < MAX_TABLE)?;
            ids::home_in(&fs::read(passwd).ok()?, user).map(PathBuf::from)
        };
        let home = self.home.map(Path::to_owned).or_else(listed)?;
        self.in_root(&home).filter(|_| ids::can_be_home(&home))
    }

    /// A directory of the image with no link on the way. The sandbox may have changed its root, and the
    /// host's files are still in reach.
    fn in_root(&self, path: &Path) -> Option<PathBuf> {
        path.components().try_fold(self.root.to_owned(), |parent, part| match part {
            Component::RootDir => Some(parent),
            Component::Normal(name) => Some(parent.join(name))
                .filter(|path| path.symlink_metadata().is_ok_and(|found| found.is_dir())),
            _ => None,
        })
    }
}

/// `to` keeps its own owner and mode, so that the host's user can still use it.
fn copy(from: &Path, to: &Path) -> io::Result<()> {
    let top = directory::open_top(to)?;
    let own = Attributes::of(&rustix::fs::fstat(&top)?, None);
    let ((reader, writer), null) = (io::pipe()?, File::open("/dev/null")?);
    let packer =
        fork::child([null.as_fd(), null.as_fd(), io::stderr().as_fd()], &[writer.as_raw_fd()], || {
            let packed = files::pack(from, [].into(), io::BufWriter::new(&writer));
            i32::from(packed.inspect_err(|failure| eprintln!("{}", failure.message)).is_err())
        })?;
    drop(writer);
    let unpacked = unpack(reader, to);
    rustix::process::waitpid(Some(packer), WaitOptions::empty())?;
    own.apply(top.as_fd(), ".".as_ref(), None).and(unpacked)
}

/// Inside a container, whose directories in memory are empty at each start.
pub fn unpack_image_files() -> io::Result<()> {
    let program = PathBuf::from(std::env::args_os().next().unwrap_or_default());
    match File::open(program.with_file_name(IMAGE_FILES)) {
        Ok(archive) if program.is_absolute() => unpack(archive, "/".as_ref()),
        _ => Ok(()),
    }
}

fn unpack(archive: impl io::Read, to: &Path) -> io::Result<()> {
    let task = FileTask::Unpack { directory: to.as_os_str().as_encoded_bytes().to_vec().into(), exact: true };
    let unpacked = files::perform(&task, archive, io::sink());
    unpacked
        .map(drop)
        .map_err(|failure| io::Error::other(format!("cannot copy the image's files: {}", failure.message)))
}
