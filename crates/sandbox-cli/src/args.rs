//! Parses the command line.

use std::io::Write;

use clap::{ArgMatches, CommandFactory, FromArgMatches, Parser};
use sandbox_sdk::json::Failure;

use crate::commands::{Command, RoutineCommand};
use crate::console::json_line;
use crate::options::Global;

const EXAMPLES: &str = "\
Examples:
  sandbox run make test; sandbox diff        On a private copy of this project
  sandbox exec 'cd /workspace; export A=1'   The directory and variables are kept
  sandbox exec --rm --image alpine uname -a  A sandbox of its own, removed afterwards
  sandbox exec --allow example.com ./fetch   With that host, and no other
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

/// [`Cli`] with only the subcommands that agents call all day. clap copies the global options into every
/// subcommand that it has, and such a call is short enough for that to show.
#[derive(Parser)]
#[command(name = "sandbox", args_override_self = true)]
struct Routine {
    #[command(subcommand)]
    command: RoutineCommand,
    #[command(flatten)]
    global: Global,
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
        let routine = Self::parse(Routine::command(), |Routine { global, command }| (global, command.into()));
        let any =
            || Self::parse(crate::help::grouped(Cli::command()), |Cli { global, command }| (global, command));
        routine.or_else(|_| any()).unwrap_or_else(|error| exit_with_usage(&error))
    }

    fn parse<T: FromArgMatches>(
        program: clap::Command,
        split: fn(T) -> (Global, Command),
    ) -> Result<Self, clap::Error> {
        let mut matches = program.try_get_matches()?;
        let (wants_json, image) = (option(&matches, "json") == Some(true), option(&matches, "image"));
        let (global, command) = split(T::from_arg_matches_mut(&mut matches)?);
        Ok(Self { global, command, wants_json, image })
    }
}

/// The innermost subcommand's option of that name, if it has one.
fn option<T: Clone + Send + Sync + 'static>(matches: &ArgMatches, name: &str) -> Option<T> {
    match matches.subcommand() {
        Some((_, inner)) => option(inner, name),
        None => matches.try_get_one(name).ok()?.cloned(),
    }
}

fn exit_with_usage(error: &clap::Error) -> ! {
    let mut options = std::env::args_os().take_while(|word| word != "--");
    if error.use_stderr() && options.any(|word| word == "--json") {
        let text = error.to_string();
        let cause = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
        let message = format!("{}; see `--help`", cause.split_whitespace().collect::<Vec<_>>().join(" "));
        let _ = std::io::stdout().write_all(&json_line(&Failure::custom("invalid_input", message)));
    }
    error.exit()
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
        let mut unchecked = vec![Cli::command()];
        while let Some(mut command) = unchecked.pop() {
            command.build();
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            }
            unchecked.extend(command.get_subcommands().cloned());
        }
    }

    #[test]
    fn the_help_names_every_back_end() {
        let help = Cli::command().render_help().to_string();
        let line = help.lines().find(|line| line.contains("--backend")).unwrap();
        assert!(sandbox_config::BACKENDS.iter().all(|name| line.contains(name)), "{line}");
    }
}
