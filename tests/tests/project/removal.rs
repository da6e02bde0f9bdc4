//! No way of removing a sandbox loses unapplied changes unasked.

use sandbox_tests::{Expect, Must, Run, wait_until};

use super::case::{APP, Case};

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_purge_is_refused_until_the_changes_are_applied_or_it_is_forced() {
    let case = Case::new(APP);
    case.exec("echo new >src/a.py");
    case.sandbox(&["rm", "--purge"]).run().fails(125, &["never applied: src/a.py", "apply`", "--force"]);
    case.ok(&["rm"]);
    case.bare(&["--task", &case.task(), "rm", "--purge"]).run().fails(125, &["never applied"]);
    case.ok(&["apply"]);
    case.ok(&["rm"]);
    // As a background process would have, just before its sandbox died.
    std::fs::write(case.workspace().join("late"), "").must();
    case.sandbox(&["rm", "--purge"]).run().fails(125, &["never applied: late"]);
    case.ok(&["rm", "--purge", "--force"]);

    case.exec(
        "test ! -e late; git switch -qc idea; touch f; git add f; git commit -qm idea; git switch -q main",
    );
    case.sandbox(&["rm", "--purge"]).run().fails(125, &["commits that were never applied"]);
    case.ok(&["undo"]);
    case.ok(&["rm", "--purge"]);
    assert_eq!(case.host("find $SANDBOX_HOME/sandboxes/projects -type f"), "");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_copy_that_goes_with_its_sandbox_comes_back_with_its_changes() {
    let mut case = Case::new(APP);
    case.variables.push(("TERMINAL_CONTAINER_PERSISTENT", "false".to_owned()));
    let removals: [&[&str]; 4] = [&["reset"], &["rm"], &["stop"], &["prune", "--idle", "0"]];
    for (number, removal) in removals.iter().enumerate() {
        // No command of the project's ends after this write, so only the removal can save it.
        case.exec("true");
        let write = format!("echo {number} >/workspace/f{number}");
        case.bare(&["--task", &case.task(), "exec", "--session", "other", &write]).run().succeeds();
        wait_until("the removal", || {
            let removed = case.bare(&[&["--task", &case.task()], *removal].concat()).run().succeeds();
            !removed.stderr.contains("nothing to remove")
        });
        let back = case.ok(&["exec", "git log --format=%s; ls f* | wc -l"]);
        assert_eq!(back.stdout, format!("first\n{}\n", number + 1), "{removal:?}");
        assert!(back.stderr.contains("put back") || removal[0] == "reset", "{back}");
    }
    assert_eq!(case.changes(), ["added f0", "added f1", "added f2", "added f3"]);
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_new_sandbox_with_a_few_files_of_its_own_is_not_taken_for_a_mass_deletion() {
    let mut case = Case::new(APP);
    case.variables.push(("TERMINAL_CONTAINER_PERSISTENT", "false".to_owned()));
    case.exec("echo new >src/a.py");
    case.ok(&["rm"]);
    let as_an_image_might = "mkdir /workspace/src; echo other >/workspace/src/c.py";
    case.bare(&["--task", &case.task(), "exec", as_an_image_might]).run().succeeds();
    assert_eq!(case.changes(), ["modified src/a.py"]);
    case.ok(&["undo", "--to", "2"]);
    assert_eq!(case.exec("cat /workspace/src/c.py"), "other");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn changes_that_cannot_be_saved_keep_their_sandbox_from_being_removed() {
    let mut case = Case::new(APP);
    case.variables.push(("TERMINAL_CONTAINER_PERSISTENT", "false".to_owned()));
    case.exec("truncate -s 1T huge");
    for verb in ["reset", "rm", "stop"] {
        case.sandbox(&[verb]).run().fails(125, &["16 GiB", "--force"]);
    }
    assert!(case.ok(&["prune", "--idle", "0"]).stderr.contains("spared"));
    case.exec("test -e huge");
    case.ok(&["reset", "--force"]);
    case.exec("test ! -e huge -a -e src");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_stop_or_removal_that_names_no_project_points_to_that_of_the_directory() {
    let case = Case::new(APP);
    let said = |args: &[&str]| case.bare(args).run().succeeds().stderr;
    assert!(!said(&["rm"]).contains("--project"));
    case.exec("true");
    for verb in ["stop", "rm"] {
        assert!(said(&[verb]).contains(&format!("--project=. {verb}`")), "{}", said(&[verb]));
        assert!(!said(&["--task", "other", verb]).contains("--project"));
    }
    case.ok(&["rm"]);
    assert!(!said(&["rm"]).contains("--project"));
}
