//! The example passes the conformance suite, as any back end should.

use folder_backend::FolderBackend;
use sandbox_core::conformance::Suite;
use sandbox_core::{Identity, Spec};

#[tokio::test]
async fn it_conforms() {
    let home = tempfile::tempdir().unwrap();
    let report =
        Suite::new(&FolderBackend, Spec::new(Identity::new(home.path(), "default", "t"))).run().await;
    assert!(report.is_success(), "{report}");
}
