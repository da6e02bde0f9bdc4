//! Which of the host's user and group ids a sandbox with an image has.

use std::fs;

/// Ids that follow each other, as a line of `/etc/subuid` gives them.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Range {
    pub first: u32,
    pub count: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mapping {
    /// The user is root, so each id stands for itself.
    Same,
    /// The user is the sandbox's root, and these are its ids from 1 on.
    Subordinate { users: Range, groups: Range },
    /// The user is the sandbox's root, and it has no other.
    Single,
}

/// They are setuid, so a user's own `PATH` could only name worse ones.
pub const PROGRAMS: [&str; 2] = ["/usr/bin/newuidmap", "/usr/bin/newgidmap"];

impl Mapping {
    #[must_use]
    pub fn of_this_user() -> Self {
        let uid = rustix::process::geteuid().as_raw().to_string();
        if uid == "0" {
            return Self::Same;
        }
        let read = |path| String::from_utf8_lossy(&fs::read(path).unwrap_or_default()).into_owned();
        let passwd = read("/etc/passwd");
        let entry = passwd.lines().find(|line| line.split(':').nth(2) == Some(&uid));
        let names = [&uid, entry.and_then(|line| line.split(':').next()).unwrap_or(&uid)];
        match (range_in(&read("/etc/subuid"), names), range_in(&read("/etc/subgid"), names)) {
            (Some(users), Some(groups)) if PROGRAMS.iter().all(|path| fs::metadata(path).is_ok()) => {
                Self::Subordinate { users, groups }
            }
            _ => Self::Single,
        }
    }
}

/// The first range of an owner with one of `names`.
fn range_in(table: &str, names: [&str; 2]) -> Option<Range> {
    table.lines().find_map(|line| {
        let mut fields = line.trim().split(':');
        fields.next().filter(|owner| names.contains(owner))?;
        let (first, count) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        (count > 0).then_some(Range { first, count })
    })
}

/// The home that a `passwd` table gives `user`: a name or a number, perhaps with a group after a colon.
#[must_use]
pub fn home_in(passwd: &[u8], user: &str) -> Option<String> {
    let (name, table) = (user.split(':').next()?, String::from_utf8_lossy(passwd));
    let mut rows = table.lines().map(|line| line.split(':').collect::<Vec<_>>());
    Some(rows.find(|row| row.len() > 5 && (row[0] == name || row[2] == name))?[5].to_owned())
}

/// Whether the sandbox's own home may be mounted on `path` too, which an image names as its user's. System
/// accounts have homes such as `/` and `/bin`, which hold more than one user's files.
#[must_use]
pub fn can_be_home(path: &std::path::Path) -> bool {
    let shared = ["/", "/home", "/opt", "/usr", "/usr/local", "/var", "/var/lib"];
    let taken = [
        "/bin",
        "/dev",
        "/etc",
        "/lib",
        "/proc",
        "/root",
        "/run",
        "/sbin",
        "/sys",
        "/tmp",
        "/usr/bin",
        "/usr/sbin",
        "/var/run",
        "/var/tmp",
        "/workspace",
        "/.sandbox",
        "/nonexistent",
    ];
    path.is_absolute()
        && !path.components().any(|part| part == std::path::Component::ParentDir)
        && !shared.iter().any(|one| path == std::path::Path::new(one))
        && !taken.iter().any(|one| path.starts_with(one))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_found_by_name_or_number_among_damaged_lines() {
        let table = "# a comment\nan:1:2\nann:x:9\nann:5:0\r\n1001:300000:10\r\nann:100000:65536\n";
        assert_eq!(range_in(table, ["1000", "ann"]), Some(Range { first: 100_000, count: 65536 }));
        assert_eq!(range_in(table, ["1001", "bo"]), Some(Range { first: 300_000, count: 10 }));
        assert_eq!(range_in(table, ["1002", "a"]), None);
    }
}
