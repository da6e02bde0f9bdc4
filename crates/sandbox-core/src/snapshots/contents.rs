//! Moves the mounted folders and the shell sessions out of a sandbox, and into another.

use std::path::{Path, PathBuf};

use sandbox_guest::wire::{MOST_FROM_HOST, Reply, Request, capability};
use tokio::io::AsyncWriteExt;

use super::Mounts;
use super::shelf::{self, Draft, Folder, Saved};
use crate::driver::{Plan, Until, out_of_turn};
use crate::exchange::{Exchange, Piece};
use crate::{Driver, Error, ErrorKind, FileKind, NoticeKind, Result, Sandbox};

pub(super) async fn save(sandbox: &Sandbox, mounts: &Mounts, draft: &Draft) -> Result<Vec<Folder>> {
    let sessions = draft.file(shelf::SESSIONS);
    let written = tokio::fs::write(&sessions, export_sessions(sandbox).await?).await;
    written.map_err(|cause| shelf::failure(&sessions, &cause))?;
    // A sandbox can send without end, and the host's disk is not its to fill.
    let disk_mb = *sandbox.spec().limits.disk_mb.get();
    let mut room = if disk_mb == 0 { u64::MAX } else { disk_mb.saturating_mul(1 << 20) };
    let mut folders = Vec::new();
    for path in &mounts.own {
        let folder = Folder { path: path.into(), left_out: inside(Path::new(path), mounts) };
        let archive = draft.file(&shelf::archive(folders.len()));
        let failure = |cause| shelf::failure(&archive, &cause);
        let mut file = tokio::fs::File::create(&archive).await.map_err(failure)?;
        let mut tar = sandbox.export_tar(path, &folder.left_out).await?;
        while let Some(bytes) = tar.next().await? {
            room = room.checked_sub(bytes.len() as u64).ok_or_else(|| {
                Error::new(
                    ErrorKind::NoSpace,
                    format!("the sandbox's folders hold more than its {disk_mb} MB of disk"),
                )
                .with_hint("delete some files, or raise `container_disk`")
            })?;
            file.write_all(&bytes).await.map_err(failure)?;
        }
        file.flush().await.map_err(failure)?;
        folders.push(folder);
    }
    Ok(folders)
}

/// Everything is checked before anything is deleted.
pub(super) async fn restore(sandbox: &Sandbox, mounts: &Mounts, saved: Saved) -> Result<()> {
    let mut wanted = Vec::new();
    for (folder, archive) in std::iter::zip(&saved.manifest.folders, saved.archives) {
        let shown = folder.path.display();
        if mounts.foreign.iter().any(|mount| folder.path.starts_with(mount)) {
            let message =
                format!("{shown} is one of your own mounts, so the snapshot's files were not put there");
            sandbox.notices().push(NoticeKind::Files, message);
            continue;
        }
        let is_safe = |mount: &PathBuf| folder.left_out.iter().any(|left_out| mount.starts_with(left_out));
        if let Some(mount) = inside(&folder.path, mounts).into_iter().find(|mount| !is_safe(mount)) {
            let message = format!(
                "the snapshot's {shown} could overwrite your mount on {}",
                folder.path.join(mount).display()
            );
            return Err(Error::new(ErrorKind::Config, message)
                .with_hint("mount it elsewhere, or take a new snapshot"));
        }
        wanted.push((&folder.path, archive));
    }
    for (path, archive) in wanted {
        if mounts.own.iter().any(|own| Path::new(own) == path) {
            empty(sandbox, path, mounts).await?;
        }
        sandbox.import_tar(path, tokio::fs::File::from_std(archive)).await?;
    }
    import_sessions(sandbox, saved.sessions).await
}

/// The foreign mounts inside `folder`, relative to it.
fn inside(folder: &Path, mounts: &Mounts) -> Vec<PathBuf> {
    mounts
        .foreign
        .iter()
        .filter_map(|mount| Some(Path::new(mount).strip_prefix(folder).ok()?.to_owned()))
        .collect()
}

/// Removes all that `folder` holds, except foreign mounts and the folders that lead to them.
async fn empty(sandbox: &Sandbox, folder: &Path, mounts: &Mounts) -> Result<()> {
    let (mut pending, mut doomed) = (vec![folder.to_owned()], Vec::new());
    while let Some(folder) = pending.pop() {
        for entry in sandbox.list_dir(&folder).await? {
            let path = folder.join(&entry.name);
            let under = inside(&path, mounts);
            if under.is_empty() {
                doomed.push(path);
            } else if entry.kind == FileKind::Directory && !under.contains(&PathBuf::new()) {
                pending.push(path);
            }
        }
    }
    sandbox.remove_trees(&doomed).await
}

async fn export_sessions(sandbox: &Sandbox) -> Result<Vec<u8>> {
    if sandbox.driver() == Driver::Plain {
        sandbox.notices().push(NoticeKind::Shell, "with the plain driver a snapshot holds no shell state");
        return Ok(Vec::new());
    }
    let plan = Plan {
        opening: Request::ExportSessions,
        needs: Some(capability::SESSIONS),
        resume: None,
        timeout: Some(std::time::Duration::from_mins(1)),
        until: Until::Seen,
    };
    let sandbox = sandbox.busy()?;
    let mut exchange = Exchange::start(|mut ends| async move {
        Ok(sandbox.0.driver.guest("snapshots")?.drive(plan, &mut ends).await?)
    })
    .await?;
    let mut exported = Vec::new();
    while let Some(Piece::Data(_, bytes)) = exchange.output.recv().await {
        exported.extend(bytes);
        if exported.len() > MOST_FROM_HOST / 2 {
            return Err(Error::new(ErrorKind::Limit, "the shell sessions hold more than 32 MiB")
                .with_hint("unset the large variables"));
        }
    }
    exchange.finish().await.map(|_| exported)
}

async fn import_sessions(sandbox: &Sandbox, exported: Vec<u8>) -> Result<()> {
    if exported.is_empty() {
        return Ok(());
    }
    let Ok(guest) = sandbox.0.driver.guest("snapshots") else {
        sandbox.notices().push(NoticeKind::Shell, "the plain driver cannot take the snapshot's shell state");
        return Ok(());
    };
    match guest.ask(Some(capability::SESSIONS), &Request::ImportSessions(exported.into())).await? {
        Reply::Done => Ok(()),
        _ => Err(out_of_turn()),
    }
}
