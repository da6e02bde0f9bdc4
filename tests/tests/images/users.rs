//! The main paths as root, and as an ordinary user with and without a range of subordinate ids.

use std::time::Duration;

use sandbox_core::conformance::Suite;
use sandbox_core::{Identity, Setting, Spec};
use sandbox_native::NativeBackend;
use sandbox_tests::{Expect, Must, Run};
use serde_json::json;

use super::layout::{Layout, OURS, tar};
use super::{exec, ok, stored};
use crate::egress::backends::allow_refuse_and_keep_a_secret;
use crate::project::backends::work_review_and_apply;
use crate::project::case::{APP, Case};

const INNER: &str = "SANDBOX_TEST_CONFORMANCE_HOME";
const HARDENED: &str = r"awk '/CapEff|NoNewPrivs|Seccomp:/ { print $2 }' /proc/self/status
    for try in 'unshare --user true' 'mount -t tmpfs none /mnt' 'chroot / true' 'chmod 666 /dev/null' 'test -s /proc/keys'; do
        ! $try 2>/dev/null || echo can $try
    done";
const WITH_OWNERS: &str = r"set -e; cd /tmp; mkdir -p p/DEBIAN
    printf 'Package: p\nVersion: 1\nArchitecture: all\nMaintainer: m\nDescription: d\n' >p/DEBIAN/control
    printf '#!/bin/sh\nuseradd -m -u 1500 ann\n' >p/DEBIAN/postinst; chmod 755 p/DEBIAN/postinst
    dpkg-deb -b p >/dev/null; apt-get install -y ./p.deb >/dev/null 2>&1
    su ann -c 'mkdir -m 700 ~/own; touch ~/own/file'; tar -cf a.tar -C /home ann; tar -xf a.tar -C /workspace
    stat -c %U /workspace/ann/own/file";
const ODD_FILES: &str = r#"set -e; mkdir /odd; cd /odd; truncate -s 1G holes; echo end >>holes; mkfifo pipe; echo a >a; ln a b
    ln -s a link; chmod 4750 a; python3 -c 'import os; os.setxattr("a", "user.note", b"kept")'
    rm -r /etc/apt /etc/motd; mkdir /etc/apt"#;
const DESCRIBE: &str = r#"cd /odd; stat -c '%n %A %U %h %s %y' * /home/*/own; ls -A /etc/apt /etc/motd 2>&1; tail -c 4 holes
    du -m holes; python3 -c 'import os; print(os.getxattr("b", "user.note"))'"#;

#[derive(Clone, Copy, PartialEq)]
enum User {
    Root,
    WithRange,
    WithNoRange,
}

fn debian(user: User, script: &str) -> Case {
    let mut case = Case::new(script);
    case.variables.push(("TERMINAL_NATIVE_IMAGE", Layout::debian(&case.home).write(&[OURS])));
    match user {
        User::Root => case,
        User::WithRange => case.of_ordinary_user().with_subordinate_ids(),
        User::WithNoRange => case.of_ordinary_user(),
    }
}

fn works_and_leaves_nothing(user: User) {
    let case = debian(user, APP);
    let first = ok(&case, &["exec", HARDENED]);
    assert_eq!(first.stdout, "00000000000004cb\n1\n2\n");
    assert_eq!(first.stderr.contains("no range of subordinate ids"), user == User::WithNoRange, "{first}");
    if user != User::WithNoRange {
        assert_eq!(exec(&case, &format!("({WITH_OWNERS})")), "ann\n");
        ok(&case, &["exec", "--rm", &format!("({WITH_OWNERS})")]);
    }
    let described = exec(&case, &format!("({ODD_FILES}); exec 2>&1; {DESCRIBE}"));
    assert!(described.ends_with("end\n1\tholes\nb'kept'\n"), "{described}");
    ok(&case, &["fork", "copy"]);
    assert_eq!(ok(&case, &["--task", "copy", "exec", &format!("exec 2>&1; {DESCRIBE}")]).stdout, described);
    for task in ["default", "copy"] {
        ok(&case, &["--task", task, "rm", "--purge"]);
    }
    assert_eq!(stored(&case, "layers").len(), 1);

    let mut tests = case.command(case.within_reach(&std::env::current_exe().must()));
    tests.args(["--ignored", "--exact", "images::users::as_root"]).env(INNER, case.home.path());
    tests.envs((user == User::WithNoRange).then_some(("SANDBOX_TEST_HAS_ONE_USER", "1")));
    assert!(
        tests.start().must().finish_within(Duration::from_mins(10)).succeeds().stdout.contains("1 passed")
    );
    assert_eq!(stored(&case, "../../.run/v1"), ["guests"]);

    work_review_and_apply(&case);
    let case = crate::egress::case::Case::of(case);
    allow_refuse_and_keep_a_secret(&case, true);
    ok(&case.user, &["--project", ".", "rm", "--purge", "--force"]);
    ok(&case.user, &["image", "prune"]);
    assert_eq!(stored(&case.user, "layers"), [""; 0]);
}

#[tokio::test]
#[ignore = "needs bubblewrap and root"]
async fn as_root() {
    // Each of these tests runs this one again, as its user, for the conformance suite.
    let Some(home) = std::env::var_os(INNER) else { return works_and_leaves_nothing(User::Root) };
    let (backend, mut spec) = (NativeBackend::from_env(), Spec::new(Identity::new(home, "default", "t")));
    spec.image = Setting::Named(std::env::var("TERMINAL_NATIVE_IMAGE").must());
    let mut skips = vec!["limits::"];
    skips.extend(
        std::env::var_os("SANDBOX_TEST_HAS_ONE_USER")
            .map(|_| "endings::a_timeout_ends_another_users_processes"),
    );
    let report = Suite::new(&backend, spec).skips(&skips).run().await;
    assert!(report.is_success(), "{report}");
}

#[test]
#[ignore = "needs bubblewrap, uidmap and root"]
fn with_a_range() {
    works_and_leaves_nothing(User::WithRange);
}

#[test]
#[ignore = "needs bubblewrap and root"]
fn with_no_range() {
    works_and_leaves_nothing(User::WithNoRange);
}

#[test]
#[ignore = "needs bubblewrap, uidmap and root"]
fn commands_run_as_the_images_user() {
    let case = Case::new("").of_ordinary_user().with_subordinate_ids();
    let users = tar(&["etc/passwd ann:x:1000:100::/home/ann:/bin/sh", "etc/group audio:x:29:ann"]);
    let mut layout = Layout::busybox(&case.home, "image").layer(&users, "");
    layout.config = json!({"User": "ann"});
    let script =
        "touch /workspace/a /tmp/a; id -u; id -G; echo $HOME; awk '/CapEff/ { print $2 }' /proc/self/status";
    let ran = ok(&case, &["exec", "--image", &layout.write(&[OURS]), script]);
    assert_eq!(ran.stdout, "1000\n100 29\n/home/ann\n0000000000000000\n");
    ok(&case, &["rm", "--purge"]);

    layout.config = json!({"User": "bo"});
    case.bare(&["exec", "--image", &layout.write(&[OURS]), "true"]).run().fails(125, &["has no user `bo`"]);
}

#[test]
#[ignore = "needs bubblewrap, uidmap and root"]
fn the_images_home_and_workspace_are_there_and_its_users_home_persists() {
    for (user, home) in [("", "root"), ("ann", "home/ann")] {
        let case = Case::new("").of_ordinary_user().with_subordinate_ids();
        let (tool, profile) = (format!("{home}/bin/tool tool"), format!("{home}/.profile ACTIVE=1"));
        let files =
            tar(&["etc/passwd ann:x:1000:100::/home/ann:/bin/sh", &tool, &profile, "workspace/main.c code"]);
        let mut layout = Layout::busybox(&case.home, "image").layer(&files, "");
        layout.config = json!({"User": user});
        let (image, show) = (layout.write(&[OURS]), "cat ~/bin/tool /workspace/main.c; echo; ls ~");
        let run = |flags: &[&str], script: &str| {
            ok(&case, &[&["exec", "--image", &image], flags, &[script]].concat()).stdout
        };
        assert_eq!(run(&["--rm"], &format!("{show}; touch ~/new /workspace/new")), "toolcode\nbin\n");
        assert_eq!(
            run(&[], &format!("{show}; touch ~/new; rm /workspace/main.c; echo 2 >/workspace/main.c")),
            "toolcode\nbin\n"
        );
        ok(&case, &["rm"]);
        assert_eq!(run(&[], show), "tool2\n\nbin\nnew\n");
        ok(&case, &["rm", "--purge"]);
    }
}

#[test]
#[ignore = "needs bubblewrap, uidmap and root"]
fn a_link_in_place_of_passwd_does_not_lead_to_the_hosts_files() {
    let case = Case::new("").of_ordinary_user().with_subordinate_ids();
    let hosts = case.home.write("passwd", "ann:x:1000:100::/srv/named-by-the-host:/bin/sh\n");
    let mut layout = Layout::busybox(&case.home, "image").layer(&tar(&["srv/named-by-the-host/file x"]), "");
    layout = layout.layer(&tar(&[&format!("etc/passwd -> {}", hosts.display())]), "");
    layout.config = json!({"User": "1000"});
    assert_eq!(ok(&case, &["exec", "--image", &layout.write(&[OURS]), "ls /root"]).stdout, "");
}
