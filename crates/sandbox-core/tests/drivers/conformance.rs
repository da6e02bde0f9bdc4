use sandbox_core::DriverChoice;
use sandbox_core::conformance::Suite;

use crate::host::Host;

async fn conforms(host: &Host, driver: DriverChoice) {
    let report = Suite::new(host, host.spec(driver)).run().await;
    assert!(report.is_success(), "{report}");
    eprintln!("{report}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn the_guest_driver_conforms() {
    conforms(&Host::new(), DriverChoice::Guest).await;
}
