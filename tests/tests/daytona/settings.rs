use sandbox_rig::Run;
use sandbox_tests::{Cli, Expect, Must};
use serde_json::json;

use crate::daytona::account::Account;

#[test]
#[ignore = "needs root and bubblewrap"]
fn settings_reach_daytona_and_a_change_is_refused() {
    let account = Account::new();
    let settings = [
        ("container_cpu", "3"),
        ("container_memory", "2g"),
        ("container_disk", "51200"),
        ("docker_env", r#"{"GREETING": "it's $me"}"#),
        ("docker_pids_limit", "9"),
    ];
    let first = account.with(&settings, &["exec", "echo \"$GREETING\""]).run();
    assert_eq!(first.fails(0, &["plan allows less", "docker_pids_limit"]).stdout, "it's $me\n");
    let status = account.with(&settings, &["status", "--json"]).run().json(0);
    let limits = json!({"cpus": 3.0, "memory_bytes": 2_u64 << 30, "disk_bytes": 30_u64 << 30, "pids": null});
    assert_eq!((&status["limits"], &status["drift"]), (&limits, &json!([])));

    let mut tighter =
        account.with(&[("container_cpu", "1"), ("docker_on_drift", "reuse")], &["exec", "true"]);
    tighter.run().fails(125, &["less isolated", "`container_cpu` is 3, not 1"]);
    let changed = [("container_cpu", "4"), ("daytona_image", "other:1")];
    let named = ["`container_cpu` is 3, not 4", "not other:1", "docker_env"];
    for on_drift in ["error", "recreate"] {
        let mut exec = account.with(&changed, &["exec", "true"]);
        exec.env("TERMINAL_DOCKER_ON_DRIFT", on_drift).run().fails(125, &named);
    }
    account.with(&changed, &["exec", "true"]).env("TERMINAL_DOCKER_ON_DRIFT", "reuse").run().fails(0, &named);
    account
        .with(&[("docker_extra_args", "--read-only")], &["reset"])
        .run()
        .fails(125, &["docker_extra_args"]);
    assert_eq!(account.states(), ["running"]);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn network_off_holds_or_nothing_runs() {
    let (account, off) = (Account::new(), [("docker_network", "false")]);
    account.order("set", json!({"network_error": "no such filter"}));
    account.with(&off, &["exec", "true"]).run().fails(125, &["does not block", "nothing was run"]);
    assert_eq!((account.count("POST /processes"), account.states()), (0, vec![json!("deleted")]));

    account.order("set", json!({"network_error": null}));
    account.with(&off, &["exec", "true"]).run().succeeds();
    assert_eq!(account.all()[1]["request"]["network_policy"], json!({"block_all": true}));
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn the_key_comes_from_the_process_or_the_home_and_doctor_says_what_is_amiss() {
    let account = Account::new();
    let [(key, secret), _] = account.variables();
    for verb in ["ls", "rm", "stop", "status", "reset"] {
        account.sandbox(&[verb]).env_remove(key).run().fails(125, &["needs DAYTONA_API_KEY", "dashboard"]);
    }
    account.sandbox(&["exec", "true"]).env(key, "a\nb").run().fails(125, &["cannot use DAYTONA_API_KEY"]);
    assert_eq!(account.fake.requests().must(), [""; 0]);

    account.home.write(".env", format!("export {key}='{secret}'\n"));
    account.order("set", json!({"permissions": ["write:sandboxes", "write:images"]}));
    let report = account.sandbox(&["doctor"]).env_remove(key).run().succeeds().stdout;
    assert!(
        ["lacks delete:sandboxes", "unencrypted", "300 s", "--try"].iter().all(|said| report.contains(said)),
        "{report}"
    );
    let refused = account.sandbox(&["doctor"]).env(key, "wrong").run().must();
    assert!(!refused.status.success() && refused.stdout.contains("answered 401"), "{refused}");
    assert_eq!(account.all().len(), 0);
}

#[test]
#[ignore = "needs root and bubblewrap"]
fn doctor_tries_a_sandbox_when_asked_and_leaves_none() {
    let account = Account::new();
    let report = account.sandbox(&["doctor", "--try"]).run().succeeds().stdout;
    assert!(report.contains("ran a command"), "{report}");
    assert_eq!(account.states(), ["deleted"]);
}
