//! Someone whose settings name an image, and who has not run anything yet.

use std::ops::Deref;
use std::process::Command;

use sandbox_tests::{Expect, Home, Image, Run, sandbox_binary};

pub struct User(Home);

impl User {
    /// With no disk limit, so that no engine has a notice to give.
    pub fn new() -> Self {
        let home = Home::with_engine();
        let image = home.image(Image::Debian);
        home.write("config.yaml", format!("terminal:\n  docker_image: {image}\n  container_disk: 0\n"));
        Self(home)
    }

    /// Runs `sandbox`, which must succeed, and gives its trimmed output.
    #[track_caller]
    pub fn ok<const N: usize>(&self, args: [&str; N]) -> String {
        self.sandbox(args).run().succeeds().stdout.trim_end().to_owned()
    }

    /// A line for the host's bash, in which `sandbox` is the program under test.
    pub fn bash(&self, line: &str) -> Command {
        let mut bash = self.command("bash");
        bash.args(["-c", &format!("sandbox() {{ \"$0\" \"$@\"; }}; {line}")]).arg(sandbox_binary());
        bash
    }

    /// How many processes in the sandbox have exactly this command line, a regular expression.
    #[track_caller]
    pub fn count(&self, command_line: &str) -> usize {
        self.ok(["exec", &format!("pgrep -fxc '{command_line}' || true")]).parse().unwrap()
    }
}

impl Deref for User {
    type Target = Home;

    fn deref(&self) -> &Home {
        &self.0
    }
}
