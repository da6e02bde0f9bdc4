//! `apply` and `refresh`.

use sandbox_tests::{Expect, Run};

use super::case::{APP, Case, assert_same, snapshot};

#[test]
#[ignore = "needs bubblewrap and git"]
fn every_kind_of_change_arrives_and_text_is_merged() {
    let case = Case::new(&format!("{APP}; chmod 640 src/b.py"));
    case.exec(r"sed -i 1s/1/one/ src/b.py; chmod +x src/b.py; rm src/a.py; mv docs manual; ln -s src link; printf '\0\1' >bin");
    case.host("sed -i s/30/thirty/ src/b.py; echo more >>docs/guide.md");
    let before = snapshot(&case.root());
    assert_eq!(
        case.sandbox(&["apply", "--dry-run", "--json"]).run().json(0)["files"].as_array().unwrap().len(),
        5
    );
    assert_same(&snapshot(&case.root()), &before, "after a dry run");
    case.ok(&["apply"]);
    let seen = case.host("ls -A . src | xargs; sed -n '1p;$p' src/b.py; stat -c %a src/b.py; cat manual/*; readlink link; od -An -tx1 bin");
    assert_eq!(
        seen,
        ".: .env .git .gitignore bin build link manual src src: b.py\none\nthirty\n750\nguide\nmore\nsrc\n 00 01"
    );
    assert_eq!(case.changes(), [""; 0]);
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_conflict_changes_nothing_and_names_the_files() {
    let case = Case::new(APP);
    case.exec("echo inside | tee src/a.py new fine; rm docs/guide.md");
    case.host("echo outside | tee src/a.py new docs/guide.md other");
    let before = [snapshot(&case.root()), snapshot(&case.workspace())];
    for verb in ["apply", "refresh"] {
        case.sandbox(&[verb]).run().fails(125, &["conflict in: docs/guide.md, new, src/a.py", "hint"]);
    }
    assert_eq!(case.sandbox(&["apply", "--json"]).run().json(125)["error"]["kind"], "conflict");
    assert!([snapshot(&case.root()), snapshot(&case.workspace())] == before);
    case.sandbox(&["apply", "fine", "typo"]).run().fails(125, &["has not changed typo"]);
    case.ok(&["apply", "fine"]);
    assert_eq!(case.changes(), ["deleted docs/guide.md", "added new", "modified src/a.py"]);
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn expect_refuses_anything_but_the_diff_that_was_read() {
    let case = Case::new(APP);
    case.exec("echo good >src/a.py");
    let id = case.json("diff")["id"].as_str().unwrap().to_owned();
    for sneak in ["echo evil >src/a.py", "chmod +x src/a.py", "touch extra"] {
        case.exec(sneak);
        case.sandbox(&["apply", "--expect", &id]).run().fails(125, &["expected diff"]);
        case.ok(&["undo"]);
    }
    assert_eq!(case.host("cat src/a.py"), "old");
    case.ok(&["apply", "--expect", &id]);
    assert_eq!(case.host("cat src/a.py"), "good");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn nothing_is_written_under_git_or_over_a_hidden_or_ignored_file() {
    let case = Case::new(&format!("{APP}; echo mine >notes.log"));
    case.exec(
        "for d in .git .GIT git~1 '.git.' src/.git; do mkdir -p $d/hooks; echo evil >$d/hooks/pre-commit; done
        : >.gitignore; mkdir build; echo evil | tee .env .env.new notes.log build/out; ln -s /etc/passwd .gitmodules",
    );
    let mut expected = snapshot(&case.root());
    expected.get_mut(std::path::Path::new(".gitignore")).unwrap().1.clear();
    let applied = case.ok(&["apply"]);
    assert_same(&snapshot(&case.root()), &expected, &applied.to_string());
    assert!(
        [".env", "notes.log", "build/out", ".GIT/"].iter().all(|name| applied.stderr.contains(name)),
        "{applied}"
    );
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn nothing_is_written_or_read_through_a_link() {
    let case =
        Case::new(&format!("{APP}; mkdir ../outside; echo mine | tee ../outside/guide.md ../outside/a.py"));
    let before = snapshot(&case.home.work_dir().join("outside"));
    case.exec("rm -r docs; ln -s ../outside docs");
    assert!(case.ok(&["apply"]).stderr.contains("lead out of the project: docs"));
    case.ok(&["refresh"]);
    case.exec("test -L docs; rm docs; mkdir docs; echo evil >docs/guide.md");
    case.ok(&["apply"]);
    assert_eq!(case.host("test ! -L docs; cat docs/guide.md"), "evil");

    case.host("rm -r src; ln -s ../outside src");
    case.exec("echo evil | tee src/a.py src/new");
    case.sandbox(&["apply"]).run().fails(125, &["conflict in: src/a.py, src/new"]);
    assert_same(&snapshot(&case.home.work_dir().join("outside")), &before, "outside");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn a_file_never_replaces_a_directory_that_holds_ignored_files() {
    let case = Case::new(&format!("{APP}; echo mine >docs/notes.log"));
    case.exec("rm -r docs; touch docs");
    case.sandbox(&["apply"]).run().fails(125, &["conflict in: docs"]);
    case.exec("rm docs");
    case.ok(&["apply"]);
    assert_eq!(case.host("ls docs"), "notes.log");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn nothing_that_the_sandbox_wrote_runs_on_the_host_and_such_files_are_named() {
    let case = Case::new(&format!(
        "{APP}; git config core.hooksPath tools; git config include.path ../included.cfg"
    ));
    let mark = case.home.work_dir().join("ran").display().to_string();
    case.exec(&format!(
        "mkdir -p tools .vscode .github/workflows; touch .envrc .vscode/tasks.json .github/workflows/ci.yml
        printf '#!/bin/sh\\ntouch {mark}\\n' | tee tools/{{run,reference-transaction,post-index-change}}; chmod +x tools/*
        echo '* filter=x diff=x' >.gitattributes
        for key in core.fsmonitor core.pager core.alternateRefsCommand filter.x.clean diff.x.textconv; do
            git config -f included.cfg $key tools/run
        done
        git add .; git commit -qm traps; git config include.path ../included.cfg"
    ));
    let notice = case.ok(&["apply"]).stderr;
    for name in [".envrc", ".vscode/tasks.json", ".github/workflows/ci.yml", "tools/run", ".gitattributes"] {
        assert!(notice.contains(name), "{notice}");
    }
    case.exec("echo more >>src/a.py");
    for verbs in [
        &["diff"][..],
        &["apply"],
        &["refresh"],
        &["apply", "--branch", "b"],
        &["--task", "second", "exec", "true"],
    ] {
        case.ok(verbs);
    }
    // The last command shows that the traps work.
    case.host(&format!("test ! -e {mark}; git status; test -e {mark}"));
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn commits_arrive_as_a_new_branch_and_the_work_tree_is_untouched() {
    let case = Case::new(APP);
    case.exec("true");
    case.sandbox(&["apply", "--branch", "work"]).run().fails(125, &["no new commit"]);
    case.exec("for n in 1 2; do echo $n >src/a.py; git commit -qam $n; done; touch uncommitted");
    let before = snapshot(&case.root());
    case.sandbox(&["apply", "--branch", "main"]).run().fails(125, &["already"]);
    case.sandbox(&["apply", "--branch", "a..b"]).run().fails(2, &["not a valid name"]);
    case.ok(&["apply", "--branch", "work", "--dry-run"]);
    assert_same(&snapshot(&case.root()), &before, "after refusals and a dry run");
    assert_eq!(case.sandbox(&["apply", "--branch", "work", "--json"]).run().json(0)["commits"], 2);
    assert_eq!(
        case.host("git fsck; git log --format=%s work; git status --porcelain; cat src/a.py"),
        "2\n1\nfirst\n?? .env\nold"
    );
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn commits_that_git_would_not_take_from_a_server_leave_nothing() {
    let case = Case::new(APP);
    case.exec(
        r"hooks=$(printf '100755 blob %s\tx\n' $(git rev-parse HEAD:src/a.py) | git mktree)
        tree=$(printf '040000 tree %s\t.GIT\n' $hooks | git mktree)
        git update-ref HEAD $(git commit-tree -p HEAD -m bad $tree)",
    );
    let before = snapshot(&case.root());
    case.sandbox(&["apply", "--branch", "work"]).run().fails(125, &["refused", ".git"]);
    assert_same(&snapshot(&case.root()), &before, "after the refusal");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn refresh_merges_and_brings_new_commits_while_the_sandbox_has_none_of_its_own() {
    let case = Case::new(APP);
    case.exec("sed -i 1s/1/one/ src/b.py; git status");
    case.host("sed -i s/30/thirty/ src/b.py; git rm -qr docs; git commit -qam second; touch untracked");
    case.ok(&["refresh"]);
    let seen = case.exec("sed -n '1p;$p' src/b.py; ls | xargs; git log --format=%s; git status --porcelain");
    assert_eq!(seen, "one\nthirty\nsrc untracked\nsecond\nfirst\n M src/b.py\n?? untracked");
    assert_eq!(case.changes(), ["modified src/b.py"]);

    case.exec("git commit -qam own");
    case.host("git commit -qm third --allow-empty");
    assert!(case.ok(&["refresh"]).stderr.contains("new commits were left out"));
    assert_eq!(case.exec("git log -1 --format=%s"), "own");
}

#[test]
#[ignore = "needs bubblewrap and git"]
fn undoing_a_refresh_never_turns_the_hosts_edits_into_changes_to_revert() {
    let case = Case::new(APP);
    case.exec("true");
    case.host("echo mine | tee src/a.py new");
    case.ok(&["refresh"]);
    case.ok(&["undo"]);
    assert_eq!((case.exec("cat src/a.py"), case.changes()), ("old".to_owned(), vec![]));
    case.ok(&["apply"]);
    assert_eq!(case.host("cat src/a.py new"), "mine\nmine");
    case.ok(&["undo", "--to", "2"]);
    assert_eq!((case.exec("cat new"), case.changes()), ("mine".to_owned(), vec![]));
}
