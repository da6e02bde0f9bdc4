//! One long-lived, hardened place for an agent to run shell commands.
//!
//! A [`Backend`] opens an [`Environment`] as a [`Spec`] describes it.

mod backend;
mod environment;
mod error;
mod forwarded;
mod identity;
mod notice;
mod process;
mod provider_secrets;
mod spec;
mod text;

pub mod guest;

pub use backend::{Backend, Check, CheckResult, Driver, Reaped, State, Status, Summary, Usage};
pub use environment::{Capabilities, Description, Environment};
pub use error::{Error, ErrorKind, Result};
pub use forwarded::{Forwarded, VariableSource, is_variable_name};
pub use identity::Identity;
pub use notice::{Notice, NoticeKind, Notices, Progress};
pub use process::{Finished, Process, ProcessControl, Spawn};
pub use spec::{DriverChoice, HomeFile, HomeFileKind, Limits, OnDrift, Setting, Sharing, Spec, Volume};
pub use text::{printable, quote};
