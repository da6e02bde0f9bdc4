//! Prints the settings that were named: `cargo run -p sandbox-config --example show [FILE]`.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use std::process::ExitCode;

use sandbox_config::{Loader, Origin};

fn main() -> ExitCode {
    let loader = std::env::args_os().nth(1).into_iter().fold(Loader::from_env(), Loader::file);
    let config = match loader.load() {
        Ok(config) => config,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::FAILURE;
        }
    };
    for warning in config.warnings() {
        eprintln!("warning: {}", warning.message);
    }
    for row in config.report().iter().filter(|row| row.origin != Origin::Default) {
        println!("{} = {}", row.key, row.value);
    }
    ExitCode::SUCCESS
}
