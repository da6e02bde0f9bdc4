//! The JSON that is the program's own. Lists and reports are the libraries' types as they serialize.

use std::borrow::Cow;

use base64::Engine;
use sandbox_core::{Captured, Ending, Error, ErrorKind, Notice, Output};
use serde::Serialize;

pub fn line(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = serde_json::to_vec(value).expect("our results have only text for keys");
    bytes.push(b'\n');
    bytes
}

/// The exact bytes, when JSON text cannot hold them.
pub fn base64_unless_text(bytes: &[u8]) -> Option<String> {
    str::from_utf8(bytes).is_err().then(|| base64::engine::general_purpose::STANDARD.encode(bytes))
}

/// What `exec --json` prints.
#[derive(Serialize)]
pub struct Executed<'a> {
    pub exit_code: i32,
    #[serde(flatten)]
    streams: Streams<'a>,
    timed_out: bool,
    cwd: Option<&'a str>,
    duration_ms: u64,
    pub notices: Vec<Notice>,
}

#[derive(Serialize)]
struct Streams<'a> {
    stdout: Cow<'a, str>,
    stderr: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_base64: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_base64: Option<String>,
    stdout_bytes: u64,
    stderr_bytes: u64,
    truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stdout_cut_at: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stderr_cut_at: Option<usize>,
}

impl<'a> Executed<'a> {
    pub fn of(output: &'a Output) -> Self {
        let outcome = &output.outcome;
        Self {
            exit_code: outcome.exit_code,
            streams: Streams::of(&output.stdout, &output.stderr),
            timed_out: outcome.ending == Ending::TimedOut,
            cwd: outcome.cwd.as_deref(),
            duration_ms: outcome.duration.as_millis().try_into().unwrap_or(u64::MAX),
            notices: outcome.notices.clone(),
        }
    }
}

impl<'a> Streams<'a> {
    fn of(stdout: &'a Captured, stderr: &'a Captured) -> Self {
        Self {
            stdout: stdout.text(),
            stderr: stderr.text(),
            stdout_base64: base64_unless_text(stdout.bytes()),
            stderr_base64: base64_unless_text(stderr.bytes()),
            stdout_bytes: stdout.total_bytes(),
            stderr_bytes: stderr.total_bytes(),
            truncated: stdout.cut_at().or(stderr.cut_at()).is_some(),
            stdout_cut_at: stdout.cut_at(),
            stderr_cut_at: stderr.cut_at(),
        }
    }
}

/// What any subcommand prints under `--json` when it fails.
#[derive(Serialize)]
pub struct Failure<'a> {
    error: Cause,
    /// What a command had written by then.
    #[serde(flatten)]
    streams: Option<Streams<'a>>,
}

#[derive(Serialize)]
struct Cause {
    kind: Kind,
    message: String,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Kind {
    Library(ErrorKind),
    Own(&'static str),
}

impl<'a> Failure<'a> {
    pub fn of(error: &'a Error) -> Self {
        let so_far = error.output_so_far().filter(|(out, err)| out.total_bytes() + err.total_bytes() > 0);
        Self {
            error: Cause { kind: Kind::Library(error.kind()), message: error.to_string() },
            streams: so_far.map(|(stdout, stderr)| Streams::of(stdout, stderr)),
        }
    }

    pub fn named(kind: &'static str, message: &str) -> Self {
        Self { error: Cause { kind: Kind::Own(kind), message: message.to_owned() }, streams: None }
    }
}
