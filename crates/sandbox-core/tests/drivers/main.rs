//! Both drivers, on processes of this machine.

mod conformance;
mod host;
