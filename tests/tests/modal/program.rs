//! The `sandbox` program on Modal: its reports, its errors, and where the tokens never go.

use std::fs;
use std::path::Path;

use rustix::process::Pid;
use sandbox_tests::{Expect, Must, Ran, Run, wait_until};

use crate::modal::bed::{Bed, Mode};

/// Everything in a sandbox that could hold a variable or an argument of ours.
const LOOK_AROUND: &str = "env; cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline; find /.sandbox/state /root -type f -size -99k -exec cat {} +";

/// The id, arguments and variables of each process that has this bed's home.
fn processes(bed: &Bed) -> Vec<(Pid, String, String)> {
    let read = |directory: &Path, name| {
        fs::read(directory.join(name)).map(|text| String::from_utf8_lossy(&text).into_owned())
    };
    let directories = fs::read_dir("/proc").must().flatten();
    let all = directories.filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        Some((pid, read(&entry.path(), "cmdline").ok()?, read(&entry.path(), "environ").ok()?))
    });
    all.filter(|(_, _, variables)| variables.contains(bed.home.profile())).collect()
}

pub fn bridges(bed: &Bed) -> Vec<Pid> {
    processes(bed).into_iter().filter(|one| one.1.contains("SANDBOX_MODAL_BRIDGE")).map(|one| one.0).collect()
}

#[track_caller]
fn assert_hides(ran: &Ran, secret: &str) {
    assert!(!ran.stdout.contains(secret) && !ran.stderr.contains(secret), "{ran}");
}

fn serves_a_user(mode: Mode, name: &str) {
    let bed = Bed::new(mode);
    let secret = &bed.variables().into_iter().find(|one| one.0 == name).unwrap().1;
    // From here on the token is in the home alone.
    bed.home.write(".env", format!("{name}={secret}\n"));
    bed.home.write("config.yaml", format!("terminal:\n  env_passthrough: [{name}]\n"));
    fs::write(bed.home.work_dir().join("modal.py"), "raise SystemExit('an agent wrote this')").must();
    let sandbox = |args: &[&str]| {
        let mut command = bed.sandbox(args);
        command.env_remove(name);
        command
    };

    let script = format!("cd /tmp; sleep 600 >/dev/null 2>&1 & {LOOK_AROUND}; exit 7");
    let ran = sandbox(&["-vvv", "exec", &script]).run().exits(7);
    assert!(ran.stdout.contains("HOME=/root") && ran.stderr.contains("cleanup"), "{ran}");
    assert_hides(&ran, secret);
    let asked = bed.order("sandboxes").to_string();
    let stored =
        std::process::Command::new("grep").args(["-rl", secret]).arg(bed.home.path().join("sandboxes")).run();
    assert!(!asked.contains(secret), "{asked}");
    stored.exits(1);

    let status = sandbox(&["status", "--json"]).run().json(0);
    assert_eq!(
        [&status["backend"], &status["state"], &status["id"]],
        ["modal", "running", bed.made()[0]["id"].as_str().unwrap()]
    );

    bed.fake.requests().must();
    let running = sandbox(&["exec", "sleep 600"]).start().must();
    let is_reached = |route: &String| route == "TaskExecStdinWrite" || route == "poll";
    wait_until("the sandbox is reached", || bed.fake.requests().must().iter().any(is_reached));
    let seen = processes(&bed);
    assert_eq!(bridges(&bed).len(), usize::from(mode == Mode::Direct));
    assert!(!seen.is_empty() && seen.iter().all(|(_, arguments, _)| !arguments.contains(secret)));
    running.signal("KILL").must();
    wait_until("nothing is left on the host", || processes(&bed).is_empty());
    assert_eq!(bed.running(), 1);

    let wrong = "wrong-0123456789";
    let refused = bed.sandbox(["-vvv", "doctor"]).env(name, wrong).run().must();
    assert!(
        !refused.status.success() && refused.stdout.contains("bad token") && refused.stdout.contains(name),
        "{refused}"
    );
    assert_hides(&refused, wrong);

    sandbox(&["rm", "--purge"]).run().succeeds();
    assert!(sandbox(&["doctor"]).run().succeeds().stdout.contains("--try"));
    assert_eq!((bed.made().len(), bed.running()), (1, 0));
    assert!(sandbox(&["doctor", "--try"]).run().succeeds().stdout.contains("ran a command"));
    assert_eq!((bed.made().len(), bed.running()), (2, 0));
}

#[test]
#[ignore = "needs root, bubblewrap and Modal's package"]
fn direct_mode_serves_a_user_and_shows_no_token() {
    serves_a_user(Mode::Direct, "MODAL_TOKEN_SECRET");
}

#[test]
#[ignore = "needs root, bubblewrap and Modal's package"]
fn managed_mode_serves_a_user_and_shows_no_token() {
    serves_a_user(Mode::Managed, "TOOL_GATEWAY_USER_TOKEN");
}

#[test]
#[ignore = "needs root, bubblewrap and Modal's package"]
fn what_is_missing_is_named_with_the_way_to_get_it() {
    let bed = Bed::new(Mode::Managed);
    let exec = |variables: &[(&str, &str)]| {
        let mut command = bed.sandbox(["exec", "true"]);
        command.env_remove("TOOL_GATEWAY_USER_TOKEN").envs(variables.iter().copied()).run()
    };
    exec(&[]).fails(125, &["no credentials", "modal token new", "TOOL_GATEWAY_USER_TOKEN"]);
    exec(&[("TERMINAL_MODAL_MODE", "direct")]).fails(125, &["modal token new"]);
    exec(&[("TERMINAL_MODAL_MODE", "managed")]).fails(125, &["no token", "TOOL_GATEWAY_USER_TOKEN"]);

    let token = ("MODAL_TOKEN_SECRET", "as-0123456789");
    exec(&[token, ("SANDBOX_MODAL_PYTHON", "/no/python")]).fails(125, &["/no/python", "pip install"]);
    let packages = bed.home.path().join("packages");
    for (text, phrase) in [
        ("raise ModuleNotFoundError('No module named modal')", "cannot import the `modal` package"),
        ("__version__ = '1.6.4'", "has version 1.6.4"),
        ("import os; raise ValueError('bad ' + os.environ['MODAL_TOKEN_SECRET'])", "ValueError: bad ***"),
    ] {
        bed.home.write("packages/modal.py", text);
        let variables = [token, ("PYTHONPATH", packages.to_str().unwrap()), ("PYTHONDONTWRITEBYTECODE", "1")];
        exec(&variables).fails(125, &[phrase, "pip install"]);
    }
    assert_eq!(bed.fake.requests().must(), [""; 0]);
}
