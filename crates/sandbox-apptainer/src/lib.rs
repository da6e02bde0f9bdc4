//! The `singularity` back end, also called `apptainer`: an image under a writable overlay.
//!
//! A sandbox is one `apptainer exec` whose first process is the guest. That is not an Apptainer
//! *instance*, which would outlive its guest, and so its lease.
//!
//! ```no_run
//! use sandbox_apptainer::ApptainerBackend;
//! use sandbox_core::{Identity, Sandbox, Setting, Spec};
//!
//! # async fn example() -> sandbox_core::Result<()> {
//! let mut spec = Spec::new(Identity::new("/var/lib/agent", "default", "my-task"));
//! spec.image = Setting::Named("docker://python:3".into());
//! let sandbox = Sandbox::open(&ApptainerBackend::from_env(), spec).await?;
//! sandbox.execute("pip install requests").await?;
//! sandbox.cleanup(false).await
//! # }
//! ```

mod arguments;
mod backend;
mod fill;
mod image;

pub use backend::ApptainerBackend;
