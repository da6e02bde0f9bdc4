//! Background jobs.

use std::time::Duration;

use super::endings::tree;
use super::verdict::{Expect, Verdict, ensure, eventually, given, refused, same};
use super::{Case, Trial};
use crate::{Command, Ending, ErrorKind, JobLog};

pub(super) const CASES: &[Case] = cases![
    jobs_work_or_are_refused,
    a_job_starts_in_its_session_and_leaves_it_alone,
    a_job_outlives_its_client_and_takes_input_from_another,
    a_log_can_be_followed,
    a_long_log_reports_its_gap,
    waiting_never_kills_and_killing_ends_the_tree,
    only_its_own_timeout_ends_a_job,
    an_unknown_job_is_not_found,
];

pub(super) fn needs_guest(trial: &Trial<'_>) -> Verdict {
    given(!trial.is_plain(), "the plain driver lacks this; its refusal is another case")
}

/// The bytes that were skipped, and the text.
pub(super) async fn read_all(mut log: JobLog) -> Verdict<(u64, String)> {
    let (mut skipped, mut text) = (0, String::new());
    while let Some(chunk) = log.next().await? {
        skipped += chunk.skipped;
        text += &String::from_utf8_lossy(&chunk.bytes);
    }
    Ok((skipped, text))
}

async fn jobs_work_or_are_refused(trial: &Trial<'_>) -> Verdict {
    let (sandbox, script) = (&trial.sandbox, "echo out; echo err >&2; exit 7");
    let started = sandbox.start_job(trial.command(script)).await;
    if trial.is_plain() {
        refused(started, ErrorKind::Unsupported)?;
        refused(sandbox.jobs().await, ErrorKind::Unsupported)?;
        return refused(sandbox.kill_job("any", Duration::ZERO).await, ErrorKind::Unsupported);
    }
    let job = sandbox.wait_for_job(&started?.id, None).await?;
    same(&(job.exit_code, job.ending, &*job.command), &(Some(7), Some(Ending::Exited), script))?;
    ensure(sandbox.jobs().await?.contains(&job), "the finished job is not listed")?;
    same(&read_all(sandbox.job_log(&job.id, 0).await?).await?.1, "out\nerr\n")?;
    same(&read_all(sandbox.job_log(&job.id, 5).await?).await?.1, "rr\n")
}

async fn a_job_starts_in_its_session_and_leaves_it_alone(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let show = "echo $PWD $SEEN";
    trial.run("cd /dev; export SEEN=1").await?.prints("")?;
    let job = trial.sandbox.start_job(trial.command(format!("{show}; cd /; export SEEN=2"))).await?;
    same(&read_all(trial.sandbox.follow_job_log(&job.id, 0).await?).await?.1, "/dev 1\n")?;
    trial.run(show).await?.prints("/dev 1\n")
}

async fn a_job_outlives_its_client_and_takes_input_from_another(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let (sandbox, starter) = (&trial.sandbox, trial.reopen(|_| {}).await?);
    let id = starter.start_job(trial.command("tr a-z A-Z")).await?.id;
    starter.cleanup(false).await?;
    sandbox.send_to_job(&id, b"one ").await?;
    sandbox.send_to_job(&id, b"two").await?;
    sandbox.close_job_input(&id).await?;
    same(&sandbox.wait_for_job(&id, None).await?.exit_code, &Some(0))?;
    same(&read_all(sandbox.job_log(&id, 0).await?).await?.1, "ONE TWO")?;
    refused(sandbox.send_to_job(&id, b"late").await, ErrorKind::Closed)
}

async fn a_log_can_be_followed(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let sandbox = &trial.sandbox;
    let id = sandbox.start_job(trial.command("echo early; read word; echo $word")).await?.id;
    eventually("the job has written", async || Ok(sandbox.job(&id).await?.log_end == 6)).await?;
    same(&read_all(sandbox.job_log(&id, 0).await?).await?.1, "early\n")?;
    let followed = sandbox.follow_job_log(&id, 0).await?;
    sandbox.send_to_job(&id, b"late\n").await?;
    same(&read_all(followed).await?.1, "early\nlate\n")
}

async fn a_long_log_reports_its_gap(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let id = trial.sandbox.start_job(trial.command("head -c 3000000 /dev/zero; printf end")).await?.id;
    let job = trial.sandbox.wait_for_job(&id, None).await?;
    let (skipped, text) = read_all(trial.sandbox.job_log(&id, 0).await?).await?;
    ensure(skipped > 0 && text.ends_with("end"), "the log is not cut at its start")?;
    same(&(skipped, skipped + text.len() as u64), &(job.log_start, 3_000_003))
}

async fn waiting_never_kills_and_killing_ends_the_tree(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let (sandbox, (tree, count), moment) = (&trial.sandbox, tree(trial), Duration::from_millis(100));
    let id = sandbox.start_job(trial.command(tree)).await?.id;
    same(&sandbox.wait_for_job(&id, Some(moment)).await?.exit_code, &None)?;
    trial.until_living("tree", count).await?;
    same(&sandbox.kill_job(&id, moment).await?.ending, &Some(Ending::Interrupted))?;
    same(&trial.living(sandbox, "tree").await?, &0)
}

async fn only_its_own_timeout_ends_a_job(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let hasty = trial.reopen(|spec| spec.timeout = Duration::from_millis(50)).await?;
    let sleep = || Command::new(trial.sleep()).session(&trial.session);
    let endless = hasty.start_job(sleep()).await?;
    let limited = hasty.start_job(sleep().timeout(Duration::from_millis(300))).await?;
    let limited = hasty.wait_for_job(&limited.id, None).await?;
    same(&(limited.exit_code, limited.ending), &(Some(124), Some(Ending::TimedOut)))?;
    same(&hasty.kill_job(&endless.id, Duration::ZERO).await?.ending, &Some(Ending::Interrupted))?;
    Ok(hasty.cleanup(false).await?)
}

async fn an_unknown_job_is_not_found(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    refused(trial.sandbox.job("no such job").await, ErrorKind::NotFound)?;
    refused(trial.sandbox.job_log("no such job", 0).await, ErrorKind::NotFound)?;
    refused(trial.sandbox.kill_job("no such job", Duration::ZERO).await, ErrorKind::NotFound)
}
