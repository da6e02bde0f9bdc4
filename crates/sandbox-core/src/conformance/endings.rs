//! What ends with a command, and what lives on.

use std::time::Duration;

use super::verdict::{Expect, Verdict, eventually, refused, same};
use super::{Case, Trial};
use crate::{Ending, ErrorKind};

pub(super) const CASES: &[Case] = cases![
    a_lost_client_ends_the_tree_and_the_outcome_is_unknown,
    a_timeout_ends_the_tree_and_nothing_else,
    a_timeout_ends_another_users_processes,
    a_timeout_ends_a_flood_that_nobody_reads,
    an_interrupt_ends_the_tree,
    a_dropped_future_ends_the_tree,
    a_background_process_lives_on_and_keeps_writing,
    a_signal_gives_its_status,
    signalling_its_own_group_reaches_no_other_command,
];

/// A script that ends in the foreground of a tree of sleepers, and how many there are.
pub(super) fn tree(trial: &Trial<'_>) -> (String, usize) {
    let sleeper = trial.sleeper("sh -c", "tree");
    let mut parts = vec![format!("{sleeper} &"), format!("(trap '' TERM HUP; {sleeper} &);")];
    if trial.has("setsid") && trial.has("/proc") {
        parts.extend([format!("setsid {sleeper} &"), format!("(setsid {sleeper} &);")]);
    }
    parts.push(sleeper);
    (parts.join(" "), parts.len())
}

/// Runs `script` until it times out with `count` sleepers started. A busy machine may need longer.
async fn time_out(trial: &Trial<'_>, script: &str, count: usize) -> Verdict<crate::Output> {
    let (list, mut limit) = (trial.word("tree.pid"), Duration::from_secs(1));
    loop {
        let output = trial.sandbox.execute(trial.command(script).timeout(limit)).await?;
        same(&(output.exit_code(), output.outcome.ending), &(124, Ending::TimedOut))?;
        same(&trial.living(&trial.sandbox, "tree").await?, &0)?;
        if trial.run(format!("cat {list} && rm {list}")).await?.stdout.text().lines().count() == count {
            return Ok(output);
        }
        limit *= 3;
    }
}

async fn a_timeout_ends_the_tree_and_nothing_else(trial: &Trial<'_>) -> Verdict {
    let (tree, count) = tree(trial);
    trial.run(format!("export GOOD=1; {} &", trial.sleeper("sh -c", "earlier"))).await?.prints("")?;
    let output = time_out(trial, &format!("export GOOD=2; echo so far; {tree}"), count).await?;
    same(&*output.stdout.text(), "so far\n")?;
    trial.until_living("earlier", 1).await?;
    trial.run("echo $GOOD").await?.prints("1\n")
}

async fn a_timeout_ends_another_users_processes(trial: &Trial<'_>) -> Verdict {
    trial.needs("su")?;
    let sleeper = trial.sleeper("su -s /bin/sh nobody -c", "tree");
    time_out(trial, &format!("cd /; {sleeper} & {sleeper}"), 2).await.map(drop)
}

async fn a_timeout_ends_a_flood_that_nobody_reads(trial: &Trial<'_>) -> Verdict {
    trial.needs_streams()?;
    let script = format!(
        "trap '' TERM INT HUP; {} & head -c 50000000 /dev/zero; wait",
        trial.sleeper("sh -c", "tree")
    );
    let mut limit = Duration::from_secs(1);
    loop {
        let running = trial.sandbox.start(trial.command(&*script).timeout(limit)).await?;
        tokio::time::sleep(limit).await;
        let has_begun = trial.run(format!("[ -s {} ]", trial.word("tree.pid"))).await?.exit_code() == 0;
        trial.until_living("tree", 0).await?;
        same(&running.wait().await?.ending, &Ending::TimedOut)?;
        if has_begun {
            return Ok(());
        }
        limit *= 3;
    }
}

async fn an_interrupt_ends_the_tree(trial: &Trial<'_>) -> Verdict {
    let (tree, count) = tree(trial);
    let running = trial.sandbox.start(trial.command(format!("export LOST=1; echo so far; {tree}"))).await?;
    trial.until_living("tree", count).await?;
    running.control().interrupt();
    let output = running.capture().await?;
    same(&(output.exit_code(), output.outcome.ending), &(130, Ending::Interrupted))?;
    same(&*output.stdout.text(), "so far\n")?;
    same(&trial.living(&trial.sandbox, "tree").await?, &0)?;
    trial.run("echo ${LOST-unset}").await?.prints("unset\n")
}

async fn a_dropped_future_ends_the_tree(trial: &Trial<'_>) -> Verdict {
    let (tree, count) = tree(trial);
    tokio::select! {
        ended = trial.run(tree) => same(&Some(ended?), &None)?,
        started = trial.until_living("tree", count) => started?,
    }
    trial.until_living("tree", 0).await
}

async fn a_lost_client_ends_the_tree_and_the_outcome_is_unknown(trial: &Trial<'_>) -> Verdict {
    trial.needs_streams()?;
    let ((tree, count), runs) = (tree(trial), trial.word("runs"));
    let (client, tap) = trial.reopen_tapped(|_| {}).await?;
    let running = client.start(trial.command(format!("printf x >>{runs}; {tree}"))).await?;
    trial.until_living("tree", count).await?;
    tap.cut();
    refused(running.wait().await, ErrorKind::OutcomeUnknown)?;
    trial.until_living("tree", 0).await?;
    trial.run(format!("cat {runs}")).await?.prints("x")?;
    Ok(client.cleanup(false).await?)
}

/// It writes more than a pipe holds, and only once its command has ended.
async fn a_background_process_lives_on_and_keeps_writing(trial: &Trial<'_>) -> Verdict {
    let (wrote, flood) = (trial.word("wrote"), "head -c 300000 /dev/zero");
    let server =
        format!("({}; {flood} && {flood} >&2 && echo >{wrote}) & echo started", trial.until_exists("go"));
    trial.run(server).await?.prints("started\n")?;
    trial.run(format!("echo >{}", trial.word("go"))).await?.prints("")?;
    let has_written = async || Ok(trial.run(format!("[ -e {wrote} ]")).await?.exit_code() == 0);
    eventually("the background process has written", has_written).await
}

async fn a_signal_gives_its_status(trial: &Trial<'_>) -> Verdict {
    for (signal, status) in [("TERM", 143), ("INT", 130), ("PIPE", 141)] {
        let output = trial.run(format!("exec sh -c 'kill -s {signal} $$; echo ignored'")).await?;
        output.gives(status, "", "")?;
        same(&output.outcome.ending, &Ending::Exited)?;
    }
    Ok(())
}

/// `trap 'kill 0' EXIT` is a common way for a script to end its children.
async fn signalling_its_own_group_reaches_no_other_command(trial: &Trial<'_>) -> Verdict {
    let isolated = trial.sandbox.describe().capabilities.isolated;
    super::verdict::given(isolated, "a faulty back end could let the signal reach the host's processes")?;
    trial.run(format!("{} &", trial.sleeper("sh -c", "earlier"))).await?.prints("")?;
    trial.until_living("earlier", 1).await?;
    trial.run("trap '' TERM; kill 0; echo after").await?.prints("after\n")?;
    trial.until_living("earlier", 1).await
}
