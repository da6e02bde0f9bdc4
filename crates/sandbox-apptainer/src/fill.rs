//! Gives `/root` and `/workspace` the files that the image has there, which their mounts would hide.

use std::path::Path;
use std::{fs, io, thread};

use sandbox_core::backend::cannot_write;
use sandbox_core::backend::mounts::{HOME, WORKSPACE};
use sandbox_core::host::{Launch, Mount};
use sandbox_core::{Error, ErrorKind, NoticeKind, Notices, Result, printable};
use sandbox_protocol::files;
use sandbox_protocol::wire::{Failure, FailureKind, FileTask};

use crate::arguments;
use crate::image::Image;

pub(crate) async fn own_directories(launch: &Launch<'_>, image: &Image, notices: &Notices) -> Result<()> {
    for (index, Mount { source, target, fill_marker, .. }) in launch.mounts.iter().enumerate() {
        let is_own = target == HOME || (target == WORKSPACE && launch.spec.fills_workspace);
        let marker = fill_marker.as_ref().filter(|marker| marker.exists());
        if !is_own || (source.is_some() && marker.is_none()) {
            continue;
        }
        let from = image.files.join(target.strip_prefix("/").unwrap_or(target));
        // A link there would lead to the host's files.
        if from.symlink_metadata().is_ok_and(|found| found.is_dir()) && fs::read_dir(&from).is_ok() {
            let to = arguments::source(launch, index)?;
            let copied = tokio::task::spawn_blocking(move || copy(&from, &to)).await;
            if let Err(failure) = copied.unwrap_or_else(|cause| Err(other(cause))) {
                let message = printable(&format!(
                    "cannot copy all of the image's {}: {}",
                    target.display(),
                    failure.message
                ));
                // Apptainer would not let this user read that file either.
                if failure.kind != FailureKind::PermissionDenied {
                    return Err(
                        Error::new(ErrorKind::Backend, message).with_hint("make room in `sandbox_dir`")
                    );
                }
                notices.push(NoticeKind::Files, message);
            }
        }
        if let Some(marker) = marker {
            fs::remove_file(marker).map_err(|cause| cannot_write(marker, &cause))?;
        }
    }
    Ok(())
}

/// The copies belong to this user, as whom every command runs.
fn copy(from: &Path, to: &Path) -> Result<(), Failure> {
    let (reader, writer) = io::pipe().map_err(other)?;
    let directory = to.as_os_str().as_encoded_bytes().to_vec().into();
    thread::scope(|scope| {
        let pack = move || files::pack(from, [].into(), io::BufWriter::new(writer));
        let packer = thread::Builder::new().spawn_scoped(scope, pack).map_err(other)?;
        let unpacked = files::perform(&FileTask::Unpack { directory, exact: false }, reader, io::sink());
        // The side that fails breaks the pipe for the other.
        match packer.join() {
            Ok(Err(failure)) if failure.kind == FailureKind::PermissionDenied => Err(failure),
            _ => unpacked.map(drop),
        }
    })
}

fn other(cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::Other, cause.to_string())
}
