//! The static supervisor that runs inside a sandbox, and what it shares with the host.
//!
//! This crate serves `sandbox-core`, which is the one to use. The bytes on the wire are stable;
//! these Rust types are not, and are hidden for that reason.

#[doc(hidden)]
pub mod erase;
#[doc(hidden)]
pub mod files;
#[doc(hidden)]
pub mod state;
#[doc(hidden)]
pub mod wire;

/// The digest and the bytes of each static build of the guest that this library carries.
#[doc(hidden)]
pub static EMBEDDED: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/embedded.rs"));
