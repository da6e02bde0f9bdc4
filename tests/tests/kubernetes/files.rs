//! What outlives a pod, and what goes into it.

use sandbox_core::{Backend, Notices, Sandbox, Setting, Sharing};
use sandbox_rig::Cluster;
use sandbox_tests::{Expect, Must, Run};

use crate::kubernetes::case::{Case, said, says};

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn the_claim_keeps_the_home_and_the_workspace_until_it_is_purged() {
    let (case, notices) = (Case::new(), Notices::default());
    let mut spec = case.spec("t");
    spec.persistent = true;
    case.provide_volume(&spec);
    said(&case.open(&spec).await, "echo 1 >/root/a; echo 2 >/workspace/b; echo 3 >/c").await;

    spec.image = Setting::Default("localhost/never-asked-for:1".into());
    let fresh = Sandbox::new(case.backend.reset(&spec, &notices).await.must(), spec.clone(), notices.clone())
        .await
        .must();
    assert_eq!(said(&fresh, "cat /root/a /workspace/b /c; :").await, "1\n2");

    let mut private = case.spec("t");
    (private.persistent, private.sharing) = (true, Sharing::Private);
    let (private, removed) = tokio::join!(case.open(&private), fresh.cleanup(true));
    removed.must();
    assert_eq!(said(&private, "cat /workspace/b").await, "2");
    says(&case.backend.remove(&spec, true, &notices).await.unwrap_err(), &["in use"]);
    private.cleanup(false).await.must();

    assert!(!case.backend.remove(&spec, false, &notices).await.must());
    assert_eq!(case.all("pods,pvc").len(), 1);
    let stored = case.backend.list_storage(&case.spec("other")).await.must();
    assert_eq!(stored.iter().map(|one| &*one.task).collect::<Vec<_>>(), ["t"]);
    assert!(case.backend.remove(&spec, true, &notices).await.must());
    assert!(case.all("pods,pvc").is_empty());
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn an_images_own_user_gets_the_guest_and_can_write_the_workspace() {
    let case = Case::new();
    let mut spec = case.spec("t");
    spec.image = Setting::Named(Cluster::NON_ROOT.into());
    let sandbox = case.open(&spec).await;
    assert_eq!(
        said(&sandbox, "touch /workspace/a /root/b && whoami && cat /proc/1/comm").await,
        "nobody\nsandbox-guest"
    );
}

#[tokio::test]
#[ignore = "needs the test cluster"]
async fn the_home_of_an_images_user_is_what_persists_unless_the_claim_would_hide_it() {
    let case = Case::new();
    let mut spec = case.spec("t");
    (spec.image, spec.persistent) = (Setting::Named(Cluster::WITH_A_HOME.into()), true);
    case.provide_open_volume(&spec);
    for (script, expected) in [
        ("echo ~; echo more >>~/bin/tool", "/home/agent"),
        ("cat ~/bin/tool; mv /root/bin /root/other", "tool\nmore"),
        ("cat ~/bin/tool; ls /root", "tool\nother"),
    ] {
        let sandbox = case.open(&spec).await;
        assert_eq!(said(&sandbox, script).await, expected);
        sandbox.cleanup(true).await.must();
    }

    spec.identity = case.spec("on a volume of root's").identity;
    case.provide_volume(&spec);
    says(&case.refused(&spec).await, &["cannot copy the image's home", "let the image's user write it"]);
    assert!(case.all("pods").is_empty());
}

#[test]
#[ignore = "needs the test cluster"]
fn credentials_and_skills_go_in_a_rotation_shows_and_a_changed_skill_comes_back_for_review() {
    let case = Case::new();
    let sandbox =
        |args: &[&str]| case.sandbox(args).env("TERMINAL_CREDENTIAL_FILES", "token").run().succeeds();
    let skill = case.home.write("skills/one/SKILL.md", "skill\n");
    for token in ["first\n", "rotated\n"] {
        case.home.write("token", token);
        let seen = sandbox(&["exec", "cat ~/.hermes/token ~/.hermes/skills/one/SKILL.md"]);
        assert_eq!(seen.stdout, format!("{token}skill\n"));
    }
    let pod = case.pod();
    let edit = [
        "exec",
        pod["metadata"]["name"].as_str().unwrap(),
        "--",
        "sh",
        "-c",
        "echo edit >>/root/.hermes/skills/one/SKILL.md",
    ];
    case.kubectl(&edit).run().succeeds();
    let removed = sandbox(&["rm"]);
    assert!(removed.stderr.contains("review"), "{removed}");
    assert_eq!(std::fs::read_to_string(skill).must(), "skill\n");
}
