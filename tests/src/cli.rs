//! The `sandbox` program, as one test's settings run it.

use std::process::Command;

use sandbox_rig::{Ran, Run};
use serde_json::Value;

use crate::Expect;

/// Short ways to run the program where it must succeed.
pub trait Cli {
    /// The program, with this test's home and variables.
    fn sandbox(&self, args: &[&str]) -> Command;

    /// Runs it.
    #[track_caller]
    fn run(&self, args: &[&str]) -> Ran {
        self.sandbox(args).run().succeeds()
    }

    /// Runs `script` in the sandbox.
    #[track_caller]
    fn exec(&self, script: &str) -> Ran {
        self.run(&["exec", script])
    }

    /// What `verb` reports.
    #[track_caller]
    fn json(&self, verb: &str) -> Value {
        self.sandbox(&[verb, "--json"]).run().json(0)
    }
}
