//! One long-lived, hardened place for an agent to run shell commands.
//!
//! A [`Backend`] opens an [`Environment`] as a [`Spec`] describes it. A [`Sandbox`] runs commands
//! in any environment, and keeps the directory, variables and background processes from one to
//! the next.
//!
//! ```no_run
//! use sandbox_core::{Backend, Identity, Sandbox, Spec};
//!
//! # async fn example(backend: &dyn Backend) -> sandbox_core::Result<()> {
//! let spec = Spec::new(Identity::new("/var/lib/agent", "default", "my-task"));
//! let sandbox = Sandbox::open(backend, spec).await?;
//! sandbox.execute("cd /workspace; export GREETING=hello").await?;
//! let output = sandbox.execute(r#"echo "$GREETING from $PWD""#).await?;
//! assert_eq!(output.stdout.text(), "hello from /workspace\n");
//! sandbox.cleanup(false).await
//! # }
//! ```
//!
//! # Where to start
//!
//! | to | see |
//! |---|---|
//! | run commands | [`Sandbox::execute`] or, to stream, [`Sandbox::start`]; [`Command`], [`Output`] |
//! | use jobs, files and ports | [`Sandbox::start_job`], [`Sandbox::upload`], [`Sandbox::forward_port`] |
//! | keep many sandboxes | [`Registry`], [`Pool`], [`Snapshots`] |
//! | hear what is not a failure | [`Notices`] |
//! | write a back end | [`Backend`] and [`Environment`], or [`host::Launcher`] |
//!
//! Back ends are crates of their own, such as `sandbox-docker`, and `sandbox-config` makes a [`Spec`]
//! from a configuration file. All of it runs on Tokio, on Unix.
//!
//! # Stability
//!
//! What this documentation shows follows semantic versioning. Items that are hidden from it serve the
//! other `sandbox-*` crates, which ask for exactly this version, and may change in any release.

#![warn(clippy::exhaustive_enums, clippy::exhaustive_structs)]

mod backend;
mod captured;
mod cleanup;
mod command;
mod driver;
mod environment;
mod error;
mod exchange;
mod execute;
mod feature;
mod files;
mod forwarded;
mod identity;
mod jobs;
mod notice;
mod outcome;
mod pool;
mod ports;
mod process;
mod provider_secrets;
mod registry;
mod running;
mod sandbox;
mod shell;
mod snapshots;
mod spec;
mod sync;
mod text;
mod variables;

#[cfg(feature = "conformance")]
pub mod conformance;
#[doc(hidden)]
pub mod drift;
pub mod guest;
pub mod host;
#[doc(hidden)]
pub mod labels;

pub use backend::{Backend, Check, CheckResult, Driver, Reaped, State, Status, Summary, Usage};
pub use captured::Captured;
pub use command::{Command, TerminalSize};
pub use environment::{Capabilities, Description, Environment};
pub use error::{Error, ErrorKind, Result};
pub use exchange::{Control, Input};
pub use feature::Feature;
pub use files::{Copied, FileInfo, FileKind, FileStream};
pub use forwarded::Forwarded;
#[doc(hidden)]
pub use forwarded::{VariableSource, is_variable_name};
pub use identity::Identity;
pub use jobs::{Job, JobLog, LogChunk};
pub use notice::{Notice, NoticeKind, Notices, Progress};
pub use outcome::{Ending, Outcome, Output};
pub use pool::Pool;
pub use ports::PortForward;
pub use process::{Finished, Process, ProcessControl, Spawn};
pub use registry::{Overrides, Registry};
pub use running::{Chunk, Running};
pub use sandbox::{Activity, Sandbox};
#[doc(hidden)]
pub use snapshots::{Mounts, RootStore};
pub use snapshots::{Snapshot, Snapshots};
pub use spec::{DriverChoice, HomeFile, HomeFileKind, Limits, OnDrift, Setting, Sharing, Spec, Volume};
pub use sync::review_synced_files;
pub use text::{printable, quote};
pub use variables::Variables;
