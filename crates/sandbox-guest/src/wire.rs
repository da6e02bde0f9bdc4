//! The protocol.

/// The FIFO in a doorbell folder.
pub const BELL: &str = "bell";
/// Ends the name of each caller's socket in a doorbell folder.
pub const CALLER_SUFFIX: &str = ".call";
