//! For back ends: the guest program, how to start it, and the ways to reach it.
//!
//! A back end that only implements `spawn` needs none of this.

mod binary;
mod doorbell;
mod install;
mod link;
mod serve;

pub use binary::Binary;
pub use doorbell::Doorbell;
pub(crate) use doorbell::make_fifo;
pub(crate) use install::ENTER_RUNTIME_DIR;
pub use install::{install_and_connect, stop_installed};
pub use link::Link;
pub use serve::Serve;
