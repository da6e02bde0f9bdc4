//! A command's text, input and output.

use tokio::io::AsyncWriteExt;

use super::trial::read_until;
use super::verdict::{Expect, Miss, Verdict, ensure, same};
use super::{Case, Trial};
use crate::{Chunk, Command};

pub(super) const CASES: &[Case] = cases![
    a_script_of_a_megabyte_runs_with_its_input,
    text_runs_as_the_shell_reads_it,
    words_stay_words,
    a_syntax_error_fails_only_that_command,
    a_command_that_fails_runs_once,
    bytes_arrive_exactly_and_apart,
    redirecting_the_shells_own_output_loses_nothing,
    merged_output_keeps_its_order,
    captured_output_keeps_its_head_and_tail,
    streamed_output_has_no_cap,
    input_and_output_flow_while_it_runs,
    input_that_is_never_read_holds_nothing_up,
    a_prompt_with_no_terminal_does_not_hang,
];

async fn text_runs_as_the_shell_reads_it(trial: &Trial<'_>) -> Verdict {
    let script = "cat <<'END'\n$HOME `id` \\ it's\n\n\tEND\nEND\ntrue && echo one & wait; echo \"a  b\" 'sudo rm -rf x' \\\n two # end";
    trial.run(script).await?.prints("$HOME `id` \\ it's\n\n\tEND\none\na  b sudo rm -rf x two\n")?;
    same(trial.run(&b"printf %s '\xff\x01\x81\r'"[..]).await?.stdout.bytes(), b"\xff\x01\x81\r")?;
    trial.run("").await?.prints("")
}

async fn words_stay_words(trial: &Trial<'_>) -> Verdict {
    let words = Command::words(["printf", "%s|", "a b", "", "$HOME", "*", "it's", ";"]);
    trial.sandbox.execute(words.session(&trial.session)).await?.prints("a b||$HOME|*|it's|;|")
}

async fn a_script_of_a_megabyte_runs_with_its_input(trial: &Trial<'_>) -> Verdict {
    let body = format!("{}'\n", "x".repeat(98)).repeat(10_500);
    let command = trial.command(format!("wc -c <<'END' | tr -d ' '\n{body}END\ncat")).stdin("input");
    trial.sandbox.execute(command).await?.prints("1050000\ninput")
}

async fn a_syntax_error_fails_only_that_command(trial: &Trial<'_>) -> Verdict {
    trial.run("export GOOD=1").await?.prints("")?;
    let broken = trial.run("echo 'never closed").await?;
    ensure(broken.exit_code() != 0 && broken.stderr.total_bytes() > 0, "the error went unreported")?;
    trial.run("echo $GOOD").await?.prints("1\n")
}

async fn a_command_that_fails_runs_once(trial: &Trial<'_>) -> Verdict {
    let (count, said) = (trial.word("count"), "container is not running\n");
    for status in [3, 125, 127, 255] {
        let script = format!("printf x >>{count}; printf '{said}'; printf '{said}' >&2; exit {status}");
        trial.run(script).await?.gives(status, said, said)?;
    }
    trial.run(format!("cat {count}")).await?.prints("xxxx")
}

async fn bytes_arrive_exactly_and_apart(trial: &Trial<'_>) -> Verdict {
    let every_pair = (0..=u16::MAX).flat_map(u16::to_be_bytes);
    let bytes: Vec<u8> = every_pair.cycle().take(300_001).collect();
    let file = trial.word("bytes");
    let command = trial.command(format!("tee {file}; printf '\\0' >&2; cat {file} >&2")).stdin(&*bytes);
    let output = trial.sandbox.execute(command).await?;
    same(&(output.stdout.total_bytes(), output.stderr.total_bytes()), &(300_001, 300_002))?;
    ensure(output.stdout.bytes() == bytes && output.stderr.bytes()[1..] == bytes, "the bytes differ")?;
    trial.run("printf out; printf 'err\\n\\n' >&2").await?.gives(0, "out", "err\n\n")
}

async fn redirecting_the_shells_own_output_loses_nothing(trial: &Trial<'_>) -> Verdict {
    let log = trial.word("log");
    let descriptors = "3>&1 4>&1 5>&1 6>&1 7>&1 8>&1 9>&1";
    let script = format!("echo before; exec >{log} 2>&1 {descriptors}; echo logged; export KEPT=1");
    trial.run(script).await?.prints("before\n")?;
    trial.run(format!("cat {log}; echo $KEPT")).await?.prints("logged\n1\n")
}

async fn merged_output_keeps_its_order(trial: &Trial<'_>) -> Verdict {
    let command = trial.command("echo 1; echo 2 >&2; echo 3; echo 4 >&2").merge_stderr();
    trial.sandbox.execute(command).await?.prints("1\n2\n3\n4\n")
}

async fn captured_output_keeps_its_head_and_tail(trial: &Trial<'_>) -> Verdict {
    let output = trial.run("printf head; head -c 1500000 /dev/zero; printf tail").await?;
    let kept = output.stdout.bytes();
    same(&(output.is_truncated(), output.stdout.total_bytes(), kept.len()), &(true, 1_500_008, 1 << 20))?;
    ensure(kept.starts_with(b"head") && kept.ends_with(b"tail"), "the head or the tail is missing")
}

async fn streamed_output_has_no_cap(trial: &Trial<'_>) -> Verdict {
    trial.needs_streams()?;
    let mut running = trial.sandbox.start(trial.command("head -c 6000000 /dev/zero")).await?;
    let mut total = 0;
    while let Some(Chunk::Stdout(bytes)) = running.next().await {
        total += bytes.len();
    }
    same(&(total, running.wait().await?.exit_code), &(6_000_000, 0))
}

async fn input_and_output_flow_while_it_runs(trial: &Trial<'_>) -> Verdict {
    trial.needs_streams()?;
    let command = trial.command(r#"printf 'name? '; read -r name; echo "hi $name"; cat"#).pipe_stdin();
    let mut running = trial.sandbox.start(command).await?;
    let mut input = running.take_input().ok_or_else(|| Miss::failed("it has no input"))?;
    read_until(&mut running, "name? ").await?;
    input.write_all(b"you\n").await?;
    read_until(&mut running, "hi you\n").await?;
    input.write_all(b"the rest").await?;
    drop(input);
    running.capture().await?.prints("the rest")
}

async fn input_that_is_never_read_holds_nothing_up(trial: &Trial<'_>) -> Verdict {
    trial.sandbox.execute(trial.command("echo done").stdin(vec![b'x'; 2 << 20])).await?.prints("done\n")
}

async fn a_prompt_with_no_terminal_does_not_hang(trial: &Trial<'_>) -> Verdict {
    let script = "read answer || echo no input; (read answer </dev/tty) 2>/dev/null || echo no terminal
        [ -t 0 ] || [ -t 1 ] || [ -t 2 ] || echo no pager";
    trial.run(script).await?.prints("no input\nno terminal\nno pager\n")
}
