//! Assertions that show the whole of what happened when they fail.

use std::fmt::Display;

use sandbox_rig::{Ran, Result};
use serde_json::Value;

/// Like `unwrap`, with the error shown as a user would read it.
pub trait Must<T> {
    /// The value, or a failed test.
    fn must(self) -> T;
}

impl<T, E: Display> Must<T> for std::result::Result<T, E> {
    #[track_caller]
    fn must(self) -> T {
        match self {
            Ok(value) => value,
            Err(error) => panic!("{error}"),
        }
    }
}

/// Assertions on a program's end.
pub trait Expect: Sized {
    /// It ended with the status `code`.
    fn exits(self, code: i32) -> Ran;

    /// It ended with the status zero.
    #[track_caller]
    fn succeeds(self) -> Ran {
        self.exits(0)
    }

    /// It ended with the status `code`, and its standard error has each of `phrases`.
    #[track_caller]
    fn fails(self, code: i32, phrases: &[&str]) -> Ran {
        let ran = self.exits(code);
        for phrase in phrases {
            assert!(ran.stderr.contains(phrase), "expected {phrase:?} on standard error: {ran}");
        }
        ran
    }

    /// It ended with the status `code`, and printed one JSON value.
    #[track_caller]
    fn json(self, code: i32) -> Value {
        let ran = self.exits(code);
        serde_json::from_str(&ran.stdout).map_err(|cause| format!("expected JSON ({cause}): {ran}")).must()
    }
}

impl Expect for Result<Ran> {
    #[track_caller]
    fn exits(self, code: i32) -> Ran {
        let ran = self.must();
        assert!(ran.status.code() == Some(code), "expected the status {code}: {ran}");
        ran
    }
}
