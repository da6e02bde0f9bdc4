//! Faults around a container's life, through the real program.

use std::fs;
use std::time::{Duration, Instant};

use sandbox_tests::{Expect, Image, Must, Run, wait_until};

use crate::docker::case::Case;
use crate::hosts::faults::{SmallDisk, Subject, WORK, fault_cases};
use crate::hosts::snapshots::{random_changes, takes_room_for_what_has_changed};

fn subject(case: &Case) -> Subject<'_> {
    Subject { home: case, backend: "docker", settings: vec![("TERMINAL_DOCKER_IMAGE", case.image.clone())] }
}

fn on_engine(run: fn(&Subject)) {
    run(&subject(&Case::new()));
}

fault_cases!(on_engine, "needs an engine");

#[test]
#[ignore = "needs an engine"]
fn snapshots_are_exact_and_take_room_for_what_has_changed() {
    let mut case = Case::new();
    case.image = case.image(Image::Debian);
    takes_room_for_what_has_changed(&subject(&case));
    random_changes(&subject(&case), "/workspace", false, 5);
}

#[test]
#[ignore = "needs an engine"]
fn a_roll_back_that_fails_late_gives_the_old_container_back() {
    let case = Case::new();
    let subject = subject(&case);
    subject.exec("export SAVED=1");
    subject.sandbox(&["snapshot", "create", "base"]).run().succeeds();
    subject.exec(&format!("{WORK}; echo installed >/package"));
    // The first snapshots have no checksum, so only the new guest finds this damage.
    let profile = fs::read_dir(case.path().join("sandboxes/.snapshots/docker")).must().next().unwrap().must();
    let manifest = profile.path().join("base/manifest.json");
    fs::write(&manifest, fs::read_to_string(&manifest).must().replace("sessions_crc32", "unknown")).must();
    fs::write(profile.path().join("base/sessions"), "nonsense").must();
    let before = case.container();
    subject
        .sandbox(&["reset", "--snapshot", "base"])
        .run()
        .fails(125, &["stays, stopped, with all its files"]);
    assert_eq!(
        (case.container(), &*subject.exec("cat /package /workspace/work")),
        (before, "installed\nnew\n")
    );
}

#[test]
#[ignore = "needs an engine and root"]
fn a_stop_works_on_a_full_disk() {
    let case = Case::new();
    subject(&case).exec(":");
    let disk = SmallDisk::on(case.stored(".run/v1/stopped"));
    disk.fill();
    case.sandbox(["stop"]).run().succeeds();
    assert_eq!(case.state(&case.container()), "exited");
}

#[test]
#[ignore = "needs an engine"]
fn a_container_that_was_reaped_or_removed_is_told_of_and_keeps_its_image() {
    let (case, proxy) = Case::proxied();
    let exec = |task: &str| case.sandbox(["--task", task, "exec", "cat /workspace/file; ls /package"]).run();
    let prepare = |task: &str| {
        let script = "echo kept >/workspace/file; touch /package";
        case.sandbox(["--task", task, "exec", "--image", &case.image, script]).run().succeeds();
    };
    prepare("reaped");
    case.docker(["stop", &case.container()]);
    proxy.age("FinishedAt");
    case.sandbox(["reap"]).env("DOCKER_HOST", proxy.endpoint()).run().succeeds();
    assert_eq!(case.containers(), [""; 0]);
    prepare("removed");
    case.docker(["rm", "--force", &case.container()]);
    assert_eq!(exec("removed").fails(1, &["was removed", "but /root and /workspace"]).stdout, "kept\n");
    let again = case
        .sandbox(["--task", "reaped", "exec", "cat /workspace/file"])
        .env("DOCKER_HOST", proxy.endpoint())
        .run();
    assert_eq!(again.fails(0, &["was removed"]).stdout, "kept\n");
    assert!(!exec("removed").exits(1).stderr.contains("was removed"));
}

#[test]
#[ignore = "needs an engine"]
fn a_private_container_whose_maker_was_killed_goes_at_the_next_open_or_reap() {
    let (case, proxy) = Case::proxied();
    let mut subject = subject(&case);
    subject.settings.push(("DOCKER_HOST", proxy.endpoint()));
    subject.exec(":");
    for next in [&["exec", ":"][..], &["reap"]] {
        proxy.all_calls();
        proxy.delay("/start", Duration::from_mins(10));
        let running = subject.sandbox(&["exec", "--rm", ":"]).start().must();
        wait_until("it has asked for the start", || {
            proxy.all_calls().iter().any(|call| call.contains("/start"))
        });
        subject.sandbox(next).run().succeeds();
        assert_eq!(case.containers().len(), 2, "that of a living maker must stay");
        running.signal("KILL").must();
        running.finish().must();
        // A command waits 5 s for the removal, and on a slower engine leaves it to the next.
        wait_until("a call ends before its sweep's timeout", || {
            let started = Instant::now();
            subject.sandbox(next).run().succeeds();
            started.elapsed() < Duration::from_secs(5) || case.containers().len() == 1
        });
        assert_eq!(case.containers().len(), 1, "{next:?}");
    }
}

#[test]
#[ignore = "needs an engine"]
fn a_container_that_a_killed_reset_has_retired_is_not_used_again() {
    let (case, proxy) = Case::proxied();
    let mut subject = subject(&case);
    subject.settings.push(("DOCKER_HOST", proxy.endpoint()));
    subject.exec(":");
    let old = case.container();
    proxy.delay("/rename", Duration::from_mins(10));
    let reset = subject.sandbox(&["reset"]).start().must();
    wait_until("it has asked for the rename", || {
        proxy.all_calls().iter().any(|call| call.contains("/rename"))
    });
    subject.exec("touch /old");
    // The engine acts on the rename, and the reset is killed before it hears of that.
    let name = case.inspect(&old)["Name"].as_str().unwrap().trim_start_matches('/').to_owned();
    case.docker(["rename", &old, &format!("{name}-replaced-{}", &old[..12])]);
    reset.signal("KILL").must();
    reset.finish().must();
    assert_eq!(subject.exec("ls /old 2>/dev/null; :"), "");
    assert_eq!(case.state(&old), "exited");
}

#[test]
#[ignore = "needs an engine"]
fn a_mount_of_the_engines_socket_is_told_of() {
    let case = Case::new();
    let socket = case.engine().host().strip_prefix("unix://").expect("a local engine");
    let mut exec = subject(&case).sandbox(&["exec", ":"]);
    exec.env("TERMINAL_DOCKER_VOLUMES", serde_json::json!([format!("{socket}:/socket:ro")]).to_string());
    exec.run().fails(0, &["an engine's socket"]);
}
