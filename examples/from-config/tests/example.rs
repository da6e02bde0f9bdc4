//! The example works with the file beside it.

use sandbox_tests::{Expect, Home, Image, Run};

#[test]
#[ignore = "needs an engine"]
fn it_runs_a_command_and_leaves_nothing() {
    let home = Home::with_engine();
    let mut example = home.command(env!("CARGO_BIN_EXE_from-config"));
    example.env("TERMINAL_DOCKER_IMAGE", home.image(Image::BusyBox));
    example.args([concat!(env!("CARGO_MANIFEST_DIR"), "/config.yaml"), "echo $GREETING; exit 3"]);
    assert_eq!(example.run().exits(3).stdout, "hello\n");
    assert_eq!(home.containers(), [""; 0]);
}
