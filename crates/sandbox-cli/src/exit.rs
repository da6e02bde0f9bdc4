//! The program's exit status.

use sandbox_core::{Error, ErrorKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Exit(u8);

impl Exit {
    pub const SUCCESS: Self = Self(0);
    pub const USAGE: Self = Self(2);
    pub const TIMED_OUT: Self = Self(124);
    pub const FAILED: Self = Self(125);
    /// What a shell reports for a program that wrote to a closed pipe.
    pub const CLOSED_PIPE: Self = Self(128 + 13);

    /// A command's own status. One that does not fit must not wrap round to success.
    pub fn of(code: i32) -> Self {
        Self(code.try_into().unwrap_or(u8::MAX))
    }

    pub fn after(error: &Error) -> Self {
        if error.kind() == ErrorKind::InvalidInput { Self::USAGE } else { Self::FAILED }
    }

    pub fn code(self) -> i32 {
        self.0.into()
    }

    pub fn now(self) -> ! {
        std::process::exit(self.code())
    }
}
