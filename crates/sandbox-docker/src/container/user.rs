//! Makes a container fit for a user other than root: a name, and directories to write in.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use sandbox_core::{NoticeKind, Result};

use crate::container::archive::{self, Archive};
use crate::lifecycle::plan::Plan;
use sandbox_core::backend::cannot_write;
use sandbox_core::backend::mounts::{HOME, Mounted};

/// The number in a user written `uid` or `uid:gid`.
pub(crate) fn uid(user: &str) -> Option<u32> {
    user.split(':').next()?.parse().ok()
}

pub(crate) fn is_root(user: &str) -> bool {
    matches!(user.split(':').next(), None | Some("" | "0" | "root"))
}

/// The options that give a tmpfs to `user`. Older runtimes ignore the mode and copy that of the
/// directory underneath, which [`prepare`] sees to.
pub(crate) fn tmpfs_options(user: &str, podman: bool) -> String {
    match uid(user) {
        _ if is_root(user) => String::new(),
        Some(uid) if !podman => format!(",uid={uid}"),
        _ => ",mode=0777".to_owned(),
    }
}

/// Readies the container `id`, which has not yet run, for `user`. It can be done twice.
pub(crate) async fn prepare(plan: &Plan, id: &str, user: &str, sees_files: bool) -> Result<()> {
    if is_root(user) {
        return Ok(());
    }
    let (engine, mut archive) = (&plan.scope.engine, Archive::new());
    let is_host_user =
        uid(user) == Some(rustix::process::getuid().as_raw()) && plan.settings.extras.host_user.is_some();
    for (target, mounted) in &plan.settings.mounts {
        match mounted {
            Mounted::Persistent { source } if sees_files && !is_host_user => {
                make_writable_by_all(Path::new(source))?;
            }
            Mounted::Persistent { .. } if sees_files => {}
            Mounted::Persistent { .. } | Mounted::Tmpfs => {
                archive.directory(target.trim_start_matches('/'), 0o777);
            }
            Mounted::User { .. } => {}
        }
    }
    if let Some(uid) = uid(user) {
        let gid = user.split_once(':').and_then(|(_, gid)| gid.parse().ok()).unwrap_or(0);
        let entries = [
            ("etc/passwd", uid, format!("{uid}:{gid}::{HOME}:/bin/sh")),
            ("etc/group", gid, format!("{gid}:")),
        ];
        for (path, number, rest) in entries {
            let table = archive::read(engine, id, &format!("/{path}")).await?;
            if let Some(table) = table.and_then(|table| with_entry(table, number, &rest)) {
                archive.file(path, 0o644, &table);
            }
        }
    }
    match archive.upload(engine, id, "/").await {
        Err(_) if plan.flagged.readonly_rootfs == Some(true) => {
            let message = "the root file system is read-only, so the sandbox's user may have no name or home";
            plan.scope.notices.push(NoticeKind::Degraded, message);
            Ok(())
        }
        uploaded => uploaded,
    }
}

/// Lets any user in the sandbox write a persistent directory, and keeps the host's other users out one
/// level up. A change of owner would lock out the host user instead.
fn make_writable_by_all(directory: &Path) -> Result<()> {
    let open = || {
        directory
            .parent()
            .map(|task| fs::set_permissions(task, Permissions::from_mode(0o700)))
            .transpose()?;
        fs::set_permissions(directory, Permissions::from_mode(0o777))
    };
    open().map_err(|cause| cannot_write(directory, &cause))
}

/// A passwd or group `table` with an entry for `number`, unless it has one.
fn with_entry(mut table: Vec<u8>, number: u32, rest: &str) -> Option<Vec<u8>> {
    let text = String::from_utf8_lossy(&table);
    if text.lines().any(|line| line.split(':').nth(2) == Some(&number.to_string())) {
        return None;
    }
    let is_taken = text.lines().any(|line| line.starts_with("sandbox:"));
    let name = if is_taken { format!("sandbox{number}") } else { "sandbox".to_owned() };
    let break_first = if text.is_empty() || text.ends_with('\n') { "" } else { "\n" };
    table.extend(format!("{break_first}{name}:x:{rest}\n").bytes());
    Some(table)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_added_once_on_its_own_line_and_under_a_free_name() {
        let added =
            |table: &str| with_entry(table.into(), 7, "7:").map(|table| String::from_utf8(table).unwrap());
        assert_eq!(added("").unwrap(), "sandbox:x:7:\n");
        assert_eq!(added("root:x:0:7").unwrap(), "root:x:0:7\nsandbox:x:7:\n");
        assert_eq!(added("sandbox:x:77:\n").unwrap(), "sandbox:x:77:\nsandbox7:x:7:\n");
        assert_eq!(added("lp:x:7:\n"), None);
    }
}
