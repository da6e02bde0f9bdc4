//! The static supervisor that runs inside a sandbox, and its wire protocol.

pub mod state;
pub mod wire;

/// The digest and the bytes of each static build of the guest that this library carries.
pub const EMBEDDED: &[(&str, &[u8])] = &[];
