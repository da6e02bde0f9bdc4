//! The `sandbox` program under test.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use sandbox_rig::{cargo, target_dir};

/// `SANDBOX_TEST_BINARY`, or else the debug build, which is first brought up to date: cargo does
/// not build one package's program for another package's tests.
#[must_use]
pub fn sandbox_binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
        if let Some(path) = std::env::var_os("SANDBOX_TEST_BINARY") {
            return path.into();
        }
        let built = cargo().args(["build", "--quiet", "--package", "sandbox-cli"]).status();
        assert!(built.is_ok_and(|status| status.success()), "cannot build sandbox-cli");
        target_dir().join("debug/sandbox")
    });
    &BINARY
}
