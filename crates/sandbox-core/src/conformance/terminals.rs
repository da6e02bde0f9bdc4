//! Commands, shells and jobs on a terminal.

use std::time::Duration;

use tokio::io::AsyncWriteExt;

use super::jobs::{needs_guest, read_all};
use super::trial::read_until;
use super::verdict::{Expect, Miss, Verdict, ensure, refused, same};
use super::{Case, Trial};
use crate::{Command, ErrorKind, Input, Running, Sandbox, TerminalSize};

pub(super) const CASES: &[Case] = cases![
    terminals_work_or_are_refused,
    a_terminal_can_be_resized,
    control_c_reaches_the_foreground,
    an_interactive_shell_shares_its_session_and_has_no_timeout,
    a_jobs_prompt_can_be_answered,
];

async fn start(sandbox: &Sandbox, command: Command) -> Verdict<(Running, Input)> {
    let mut running = sandbox.start(command.terminal(TerminalSize::new(30, 100)).pipe_stdin()).await?;
    let input = running.take_input().ok_or_else(|| Miss::failed("it has no input"))?;
    Ok((running, input))
}

async fn terminals_work_or_are_refused(trial: &Trial<'_>) -> Verdict {
    let command = trial.command("[ -t 0 ] && [ -t 1 ] && echo out && echo err >&2; exit 5");
    let result = trial.sandbox.execute(command.terminal(TerminalSize::default())).await;
    if trial.is_plain() {
        return refused(result, ErrorKind::Unsupported);
    }
    result?.gives(5, "out\r\nerr\r\n", "")
}

async fn a_terminal_can_be_resized(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    trial.needs("stty")?;
    let script = r#"stty size; while [ "$(stty size)" = '30 100' ]; do sleep 0.1; done; stty size"#;
    let (mut running, _input) = start(&trial.sandbox, trial.command(script)).await?;
    read_until(&mut running, "30 100").await?;
    running.control().resize(TerminalSize::new(41, 123));
    read_until(&mut running, "41 123").await.map(drop)
}

async fn control_c_reaches_the_foreground(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let (running, mut input) = start(&trial.sandbox, trial.command(trial.sleeper("sh -c", "front"))).await?;
    trial.until_living("front", 1).await?;
    input.write_all(b"\x03").await?;
    same(&running.wait().await?.exit_code, &130)
}

async fn an_interactive_shell_shares_its_session_and_has_no_timeout(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    trial.run("export BEFORE=41").await?.prints("")?;
    let hasty = trial.reopen(|spec| spec.timeout = Duration::from_millis(50)).await?;
    let shell = Command::interactive_shell(TerminalSize::default()).session(&trial.session);
    let (mut running, mut input) = start(&hasty, shell).await?;
    input.write_all(b"sleep 0.2; export AFTER=$((BEFORE + 1)); echo is-$AFTER\n").await?;
    read_until(&mut running, "is-42").await?;
    input.write_all(b"exit 6\n").await?;
    same(&running.wait().await?.exit_code, &6)?;
    trial.run("echo $AFTER").await?.prints("42\n")?;
    Ok(hasty.cleanup(false).await?)
}

async fn a_jobs_prompt_can_be_answered(trial: &Trial<'_>) -> Verdict {
    needs_guest(trial)?;
    let prompt = trial.command(r#"printf 'password: ' >/dev/tty; read -r word </dev/tty; echo "got $word""#);
    let job = trial.sandbox.start_job(prompt.terminal(TerminalSize::default())).await?;
    trial.sandbox.send_to_job(&job.id, b"sesame\n").await?;
    let (_, log) = read_all(trial.sandbox.follow_job_log(&job.id, 0).await?).await?;
    ensure(job.terminal && log.contains("password: ") && log.ends_with("got sesame\r\n"), log)
}
