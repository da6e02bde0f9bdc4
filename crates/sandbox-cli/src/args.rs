//! The command line, and the options that every subcommand shares.

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{ArgAction, ArgMatches, Args, CommandFactory, FromArgMatches, Parser};

use crate::commands::Command;
use crate::json;

const EXAMPLES: &str = "\
Examples:
  sandbox exec 'cd /workspace; export A=1'   The directory and variables are kept
  sandbox exec --rm --image alpine uname -a  A sandbox of its own, removed afterwards
  sandbox config set docker_network false    Change a setting; `config show` lists them
  sandbox doctor                             Check the set-up

Exit status: the command's own; 124 timed out; 130 interrupted; 125 sandbox failed; 2 wrong usage.";

/// One long-lived, hardened place to run shell commands
#[derive(Parser)]
#[command(name = "sandbox", version, after_help = EXAMPLES, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// Which sandbox: any text [default: $SANDBOX_TASK, or else "default"]
    #[arg(long, global = true, value_name = "ID")]
    #[expect(clippy::doc_markdown, reason = "this is help text")]
    pub task: Option<String>,
    /// The profile, with its own settings and sandboxes
    #[arg(long, global = true, value_name = "NAME")]
    pub profile: Option<String>,
    /// Where commands run: docker, native, ssh, singularity, kubernetes, modal, daytona or local
    #[arg(long, global = true, value_name = "NAME")]
    pub backend: Option<String>,
    /// Read this file in place of the home's config.yaml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Trace each step on standard error; twice for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    pub verbose: u8,
    /// Show no notices or progress, except about weaker isolation
    #[arg(short, long, global = true)]
    pub quiet: bool,
}

/// What the user asked for.
pub struct Invocation {
    pub global: Global,
    pub command: Command,
    /// Whether the subcommand has a flag named `json` that is set, so that a failure is JSON too.
    pub wants_json: bool,
    /// The subcommand's `--image`, for the commands that messages suggest.
    pub image: Option<String>,
}

impl Invocation {
    /// Exits after help, the version, or wrong usage.
    pub fn from_env() -> Self {
        let parsed = Cli::command().try_get_matches().and_then(|mut matches| {
            let (wants_json, image) = (option(&matches, "json") == Some(true), option(&matches, "image"));
            let Cli { global, command } = Cli::from_arg_matches_mut(&mut matches)?;
            Ok(Self { global, command, wants_json, image })
        });
        parsed.unwrap_or_else(|error| refuse(error))
    }
}

/// The innermost subcommand's option of that name, if it has one.
fn option<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<T> {
    match matches.subcommand() {
        Some((_, inner)) => option(inner, name),
        None => matches.try_get_one(name).ok()?.cloned(),
    }
}

fn refuse(mut error: clap::Error) -> ! {
    // By its spelling, the nearest to this likely guess is `prune`.
    if std::env::args_os().nth(1).is_some_and(|first| first == "run") {
        error.insert(ContextKind::SuggestedSubcommand, ContextValue::Strings(vec!["exec".to_owned()]));
    }
    let mut options = std::env::args_os().take_while(|word| word != "--");
    if error.use_stderr() && options.any(|word| word == "--json") {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let message = format!("{}; see `--help`", cause.split_whitespace().collect::<Vec<_>>().join(" "));
        let _ = std::io::stdout().write_all(&json::line(&json::Failure::named("invalid_input", &message)));
    }
    error.exit()
}

/// Seconds, or a number with a unit.
pub fn duration(text: &str) -> Result<Duration, String> {
    sandbox_config::parse_duration(text).map_err(|error| error.to_string())
}

/// A whole number above zero.
pub fn positive(text: &str) -> Result<NonZeroUsize, &'static str> {
    text.parse().map_err(|_| "give a whole number above zero")
}

/// Bytes, or a number with `k`, `m` or `g`.
pub fn size(text: &str) -> Result<usize, &'static str> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let scale = match unit {
        "" | "b" => Some(1),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        _ => None,
    };
    let bytes = scale.and_then(|scale| digits.parse::<usize>().ok()?.checked_mul(scale));
    bytes.ok_or("give a number of bytes, such as 4096, 64k or 2m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_command_line_is_consistent() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_argument_has_help() {
        let mut unread = vec![Cli::command()];
        while let Some(mut command) = unread.pop() {
            command.build();
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            }
            unread.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_help_names_every_back_end() {
        let help = Cli::command().render_help().to_string();
        let line = help.lines().find(|line| line.contains("--backend")).unwrap();
        assert!(sandbox_config::BACKENDS.iter().all(|name| line.contains(name)), "{line}");
    }

    #[test]
    fn sizes_take_units_and_refuse_the_rest() {
        assert_eq!(["0", "10", "64k", "2MiB"].map(|text| size(text).unwrap()), [0, 10, 65536, 2 << 20]);
        for text in ["", "k", "-1", "1.5", "1t", "é", "99999999999999999999", "99999999999999g"] {
            assert!(size(text).is_err(), "{text}");
        }
    }
}
