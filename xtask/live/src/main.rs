//! Runs the conformance suite on a hosted back end, with the user's own account and settings.
//!
//! It is a program and not an ignored test, since the full test run includes those.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a program for a terminal")]

use std::process::ExitCode;

use sandbox_config::{Config, Loader};
use sandbox_core::conformance::Suite;
use sandbox_core::{Backend, Result, Sharing};
use sandbox_daytona::DaytonaBackend;
use sandbox_modal::ModalBackend;

type Choose = fn(&Config) -> Box<dyn Backend>;

const BACKENDS: &[(&str, Choose)] = &[
    ("daytona", |config| Box::new(DaytonaBackend::new(config.variables(DaytonaBackend::VARIABLES)))),
    ("modal", |config| Box::new(ModalBackend::new(config.variables(ModalBackend::VARIABLES)))),
];

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let words: Vec<_> = std::env::args().skip(1).collect();
    let chosen = BACKENDS.iter().find(|(name, _)| words.first().is_some_and(|word| word == name));
    let (Some(&(name, choose)), ..=2) = (chosen, words.len()) else {
        let names: Vec<_> = BACKENDS.iter().map(|(name, _)| *name).collect();
        eprintln!("usage: cargo xtask live {} [PART OF A CASE'S NAME]", names.join("|"));
        return ExitCode::from(2);
    };
    match Box::pin(conforms(name, choose, words.get(1).map_or("", String::as_str))).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

async fn conforms(name: &str, choose: Choose, only: &str) -> Result<bool> {
    let config = Loader::from_env().backend(name).load()?;
    let mut spec = config.spec("conformance");
    // The suite needs none of the user's credentials or skills.
    (spec.sharing, spec.home_files) = (Sharing::Shared, Vec::new());
    eprintln!(
        "This makes sandboxes in your {name} account, which may cost money, and removes them. \
         If it is cut short, `sandbox ls --backend {name}` shows what is left."
    );
    let report = Suite::new(choose(&config).as_ref(), spec).only(only).run().await;
    println!("{report}");
    Ok(report.is_success())
}
