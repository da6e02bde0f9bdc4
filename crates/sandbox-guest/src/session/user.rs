//! Becomes another user: an image's `USER`, where no engine has done so, or the one that a request names.

use std::{fs, io};

use rustix::process::{DumpableBehavior, Gid, Signal, Uid};

use rustix::io::Errno;
use rustix::thread::CapabilitySet;
use sandbox_protocol::wire::{Failure, FailureKind};

use super::variables;

pub const MAX_TABLE: u64 = 16 << 20;

#[derive(Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: Uid,
    /// The primary one comes first.
    groups: Vec<Gid>,
    pub home: String,
    /// `None` for a number that `/etc/passwd` lacks.
    pub name: Option<String>,
}

impl Account {
    /// That of a user whom a child of the guest can become.
    pub fn for_request(user: Option<&str>) -> Result<Option<Self>, Failure> {
        let Some(user) = user else { return Ok(None) };
        let refuse = |message| Failure::new(FailureKind::BadUser, message);
        let account = Self::read(user).ok_or_else(|| refuse(format!("the sandbox has no user `{user}`")))?;
        if account.is_own() || (can_change_user() && is_mapped(account.uid)) {
            return Ok(Some(account));
        }
        let own = rustix::process::getuid().as_raw();
        Err(refuse(format!("the sandbox runs as user {own}, and cannot run anything as `{user}`")))
    }

    /// It allocates nothing, so a child that borrows the guest's memory may call it.
    pub fn assume(&self) -> Result<(), Errno> {
        if self.is_own() {
            return Ok(());
        }
        let (uid, gid) = (self.uid, self.groups[0]);
        rustix::thread::set_thread_groups(&self.groups)?;
        rustix::thread::set_thread_res_gid(gid, gid, gid)?;
        rustix::thread::set_thread_res_uid(uid, uid, uid)
    }

    /// `user` is a name or a number, perhaps with a group after a colon.
    fn read(user: &str) -> Option<Self> {
        // A command may have put a FIFO or an endless device there.
        let read = |path| {
            let is_plain = fs::metadata(path).is_ok_and(|found| found.is_file() && found.len() < MAX_TABLE);
            String::from_utf8_lossy(&is_plain.then(|| fs::read(path).ok()).flatten().unwrap_or_default())
                .into_owned()
        };
        find(user, &read("/etc/passwd"), &read("/etc/group"))
    }

    fn is_own(&self) -> bool {
        self.uid == rustix::process::getuid() && self.groups[0] == rustix::process::getgid()
    }
}

pub fn assume(user: &str) -> io::Result<()> {
    let account =
        Account::read(user).ok_or_else(|| io::Error::other(format!("the image has no user `{user}`")))?;
    if std::env::var_os("HOME").is_none() {
        variables::set("HOME", &account.home);
    }
    account
        .assume()
        .map_err(|cause| io::Error::other(format!("cannot become the image's user `{user}`: {cause}")))?;
    // The kernel clears both at a change of user.
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::Dumpable)?)
}

fn can_change_user() -> bool {
    let needed = CapabilitySet::SETUID | CapabilitySet::SETGID;
    rustix::thread::capabilities(None).is_ok_and(|sets| sets.effective.contains(needed))
}

fn is_mapped(uid: Uid) -> bool {
    let covers = |line: &str| {
        let numbers: Vec<u64> = line.split_whitespace().filter_map(|word| word.parse().ok()).collect();
        matches!(numbers[..], [first, _, count] if (first..first + count).contains(&uid.as_raw().into()))
    };
    fs::read_to_string("/proc/self/uid_map").ok().is_none_or(|map| map.lines().any(covers))
}

fn find(user: &str, passwd: &str, group: &str) -> Option<Account> {
    let number = |text: &str| text.parse::<u32>().ok().filter(|&id| id != u32::MAX);
    let (user, named_group) = user.split_once(':').unwrap_or((user, ""));
    let user = if user.is_empty() { "0" } else { user };
    let entry = rows(passwd, 6).find(|row| row[0] == user || row[2] == user);
    let uid = number(entry.as_ref().map_or(user, |row| row[2]))?;
    let groups = if !named_group.is_empty() {
        vec![number(rows(group, 4).find(|row| row[0] == named_group).map_or(named_group, |row| row[2]))?]
    } else if let Some(entry) = &entry {
        let further = rows(group, 4).filter(|row| row[3].split(',').any(|member| member == entry[0]));
        [number(entry[3])?].into_iter().chain(further.filter_map(|row| number(row[2]))).collect()
    } else {
        vec![0]
    };
    let (uid, groups) = (Uid::from_raw(uid), groups.into_iter().map(Gid::from_raw).collect());
    let name = entry.as_ref().map(|row| row[0].to_owned());
    Some(Account { uid, groups, name, home: entry.map_or("/root", |row| row[5]).to_owned() })
}

fn rows(table: &str, width: usize) -> impl Iterator<Item = Vec<&str>> {
    let lines = table.lines().filter(|line| !line.contains('\0'));
    lines.map(|line| line.split(':').collect::<Vec<_>>()).filter(move |row| row.len() >= width)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_user_is_a_name_or_a_number_with_or_without_a_group() {
        let passwd = "root:x:0:0::/root:/bin/sh\nbroken\nann:x:1000:100::/home/ann:/bin/sh\n";
        let group = "users:x:100:\naudio:x:29:bo,ann\nvideo:x:44:anne\n";
        let account = |uid, groups: &[u32], home: &str| Account {
            uid: Uid::from_raw(uid),
            groups: groups.iter().copied().map(Gid::from_raw).collect(),
            home: home.into(),
            name: home.strip_prefix("/home/").map(str::to_owned),
        };
        for (user, expected) in [
            ("ann", Some(account(1000, &[100, 29], "/home/ann"))),
            ("1000", Some(account(1000, &[100, 29], "/home/ann"))),
            ("ann:video", Some(account(1000, &[44], "/home/ann"))),
            ("7:8", Some(account(7, &[8], "/root"))),
            ("7", Some(account(7, &[0], "/root"))),
            ("bo", None),
            ("ann:none", None),
            ("4294967295", None),
        ] {
            assert_eq!(find(user, passwd, group), expected, "{user}");
        }
    }
}
