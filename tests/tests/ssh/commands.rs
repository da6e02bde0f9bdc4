//! Everyday use, through the program.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;

use sandbox_tests::{Cli, Expect, Must, Run, wait_until};
use serde_json::json;

use crate::ssh::remote::Remote;

#[test]
#[ignore = "needs OpenSSH"]
fn the_next_process_finds_the_shell_state_and_the_jobs_over_the_same_connection() {
    let remote = Remote::new();
    let first = remote.exec("pwd; mkdir work; cd work; kept=1; greet() { echo hi; }");
    assert_eq!((first.stdout.trim(), &*first.stderr), (remote.server.path("home").to_str().unwrap(), ""));
    let job = remote.run(&["job", "start", "read line; echo got $line"]).stdout;
    assert_eq!(remote.exec("echo ${PWD##*/} $kept; greet").stdout, "work 1\nhi\n");
    remote.run(&["job", "send", job.trim(), "it\n"]);
    remote.run(&["job", "wait", job.trim()]);
    assert_eq!(remote.run(&["job", "logs", job.trim()]).stdout, "got it\n");
    assert_eq!(remote.server.logins(), 1);
}

#[test]
#[ignore = "needs OpenSSH"]
fn sandboxes_are_listed_stopped_and_removed_with_either_driver() {
    for driver in ["guest", "plain"] {
        let (remote, odd) = (Remote::new(), "../it's a\n日本 $(task)");
        remote.run(&["config", "set", "driver", driver]);
        assert_eq!(remote.json("ls"), json!([]));
        remote.sandbox(&["status"]).run().fails(125, &["no sandbox"]);
        remote.exec("export A=1; echo kept >file; setsid sleep 7311 >/dev/null 2>&1 &");
        remote.run(&["--task", odd, "exec", "sleep 7312 &"]);
        let all = remote.json("ls");
        assert_eq!(
            json!([all[0]["task"], all[1]["task"], all[1]["backend"]]),
            json!([odd, "default", "ssh"])
        );
        let status = remote.json("status");
        assert_eq!(json!([status["state"], status["driver"]]), json!(["running", driver]));

        remote.run(&["stop"]);
        assert_eq!(remote.json("status")["state"], "stopped");
        assert!(!remote.runs("sleep 7311") && remote.runs("sleep 7312"), "{driver}");
        let again = remote.exec("cat file; echo ${A-unset}");
        assert!(
            again.stdout == "kept\nunset\n" && again.stderr.contains("started again"),
            "{}",
            again.stderr
        );

        remote.run(&["rm", "--purge"]);
        remote.run(&["--task", odd, "rm"]);
        assert_eq!((remote.json("ls"), remote.directories()), (json!([]), 0));
        wait_until("no process is left", || remote.server.processes().is_empty());
        assert!(remote.server.path("home/file").exists());
    }
}

#[test]
#[ignore = "needs OpenSSH"]
fn many_processes_at_once_share_one_sandbox_and_all_tasks_one_guest() {
    let remote = Remote::new();
    let start = |index| remote.sandbox(&["exec", &format!("export V{index}=1")]).start().must();
    for running in (0..16).map(start).collect::<Vec<_>>() {
        running.finish().succeeds();
    }
    assert_eq!(remote.exec("env | grep -c '^V[0-9]*=1'").stdout, "16\n");
    assert_eq!(remote.directories(), 1);

    let guests = || {
        let all = fs::read_dir(remote.server.path("home/.local/state/sandbox/ssh-1/guests")).must();
        all.map(|entry| entry.must().metadata().must())
            .map(|one| (one.ino(), one.nlink()))
            .collect::<Vec<_>>()
    };
    let [(file, names)] = guests()[..] else { panic!("{:?}", guests()) };
    remote.run(&["--task", "second", "exec", "true"]);
    assert_eq!(guests(), [(file, names + 1)]);
}

#[test]
#[ignore = "needs OpenSSH"]
fn only_variables_that_are_passed_through_arrive_and_none_in_an_argv() {
    for driver in ["guest", "plain"] {
        let remote = Remote::new();
        let script = r#"echo "$WANTED ${OTHER-} ${OPENAI_API_KEY-}"
            for one in /proc/[0-9]*/cmdline; do case $(tr '\0' ' ' <$one) in *"$WANTED"*) echo $one ;; esac; done 2>/dev/null"#;
        let secret = format!("secret-{}", remote.home.profile());
        let mut exec = remote.sandbox(&["exec", script]);
        exec.envs([
            ("TERMINAL_DRIVER", driver),
            ("TERMINAL_ENV_PASSTHROUGH", r#"["WANTED", "OPENAI_API_KEY"]"#),
        ]);
        exec.envs([("WANTED", &*secret), ("OTHER", "other"), ("OPENAI_API_KEY", "key")]);
        assert_eq!(exec.run().succeeds().stdout, format!("{secret}  \n"));
    }
}

#[test]
#[ignore = "needs OpenSSH"]
fn the_homes_files_are_synced_and_changes_come_back_for_review() {
    for driver in ["guest", "plain"] {
        let remote = Remote::new();
        remote.run(&["config", "set", "driver", driver]);
        remote.run(&["config", "set", "credential_files", "token.json"]);
        let token = remote.home.write("token.json", "token ");
        remote.home.write("skills/a/SKILL.md", "skill");
        assert_eq!(remote.exec("cat ~/.hermes/token.json ~/.hermes/skills/a/*").stdout, "token skill");
        fs::remove_dir_all(remote.home.path().join("skills")).must();
        let renewed = remote.exec("[ ! -e ~/.hermes/skills ] && echo renewed >~/.hermes/token.json");
        assert!(renewed.stderr.contains("for review: .hermes/token.json"), "{}", renewed.stderr);
        fs::write(remote.server.path("home/.hermes/token.json"), "by a job").must();
        assert!(remote.run(&["rm"]).stderr.contains("for review"));
        assert_eq!(fs::read_to_string(token).must(), "token ");
    }
}

#[test]
#[ignore = "needs OpenSSH"]
fn the_doctor_reports_each_need_and_tries_a_sandbox_that_gets_no_files_and_goes() {
    let remote = Remote::new();
    remote.home.write("skills/one/SKILL.md", "skill");
    let checks = remote.json("doctor");
    let checks = checks.as_array().unwrap();
    assert!(checks.iter().all(|check| check["result"] == "ok"), "{checks:?}");
    assert!(
        ["login", "driver", "sharing", "trial"]
            .iter()
            .all(|name| checks.iter().any(|check| check["name"] == *name))
    );
    assert_eq!(remote.directories(), 0);
    let left = fs::read_dir(remote.server.path("home")).must().map(|entry| entry.must().file_name());
    assert_eq!(left.collect::<Vec<_>>(), [".local"]);

    // The login works, and no sandbox can be made.
    let state = remote.server.path("home/.local/state/sandbox");
    fs::remove_dir_all(&state).must();
    fs::write(state, "").must();
    let report = remote.sandbox(&["doctor"]).run().exits(125).stdout;
    assert!(report.lines().any(|line| line.starts_with("failed") && line.contains("trial")), "{report}");
}

#[test]
#[ignore = "needs OpenSSH"]
fn the_mcp_server_runs_commands_there() {
    let remote = Remote::new();
    remote.exec("export WORD=remote");
    let mut server = remote.sandbox(&["mcp"]).start().must();
    let client = json!({"name": "test", "version": "1"});
    let hello = json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": client});
    let call = json!({"name": "exec", "arguments": {"command": "echo $WORD-$((6 * 7))"}});
    for message in [
        json!({"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": hello}),
        json!({"jsonrpc": "2.0", "method": "notifications/initialized"}),
        json!({"jsonrpc": "2.0", "id": 2, "method": "tools/call", "params": call}),
    ] {
        writeln!(server.stdin.as_mut().unwrap(), "{message}").must();
    }
    wait_until("the call is answered", || server.stdout().contains(r#""id":2"#));
    let said = server.finish().succeeds().stdout;
    assert!(said.contains("remote-42"), "{said}");
}
