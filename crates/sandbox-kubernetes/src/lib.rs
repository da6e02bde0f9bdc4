//! The Kubernetes back end of `sandbox`: one hardened pod for each sandbox.
//!
//! ```no_run
//! use sandbox_core::{Identity, Sandbox, Spec};
//! use sandbox_kubernetes::KubernetesBackend;
//!
//! # async fn example() -> sandbox_core::Result<()> {
//! let spec = Spec::new(Identity::new("/var/lib/agent", "default", "my-task"));
//! let sandbox = Sandbox::open(&KubernetesBackend::from_env(), spec).await?;
//! assert_eq!(sandbox.execute("echo hello").await?.stdout.text(), "hello\n");
//! sandbox.cleanup(false).await
//! # }
//! ```

mod access;
mod api;
mod backend;
mod claim;
mod drift;
mod environment;
mod exec;
mod failure;
mod home;
mod install;
mod labels;
mod limits;
mod manifest;
mod namespace;
mod network;
mod object;
mod pod;
mod programs;
mod reaper;
mod reconcile;
mod report;
mod settings;
mod startup;
mod trial;

pub use backend::KubernetesBackend;

const NAME: &str = "kubernetes";
