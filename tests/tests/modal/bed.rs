//! A fake, a home, and a back end that can reach nothing else.

use std::ffi::OsStr;
use std::process::Command;

use sandbox_core::{Notice, NoticeKind, Sandbox, Spec};
use sandbox_modal::ModalBackend;
use sandbox_tests::{Fake, Home, Must};
use serde_json::{Value, json};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Direct,
    Managed,
}

pub struct Bed {
    pub backend: ModalBackend,
    pub fake: Fake,
    pub home: Home,
    pub mode: Mode,
}

impl Bed {
    pub fn new(mode: Mode) -> Self {
        let fake = if mode == Mode::Direct { Fake::modal() } else { Fake::modal_gateway() };
        let (fake, home) = (fake.must(), Home::without_engine());
        let backend = ModalBackend::new(variables(&fake, &home, mode).into_iter().collect());
        Self { backend, fake, home, mode }
    }

    pub fn variables(&self) -> Vec<(&'static str, String)> {
        variables(&self.fake, &self.home, self.mode)
    }

    pub fn spec(&self, task: &str) -> Spec {
        self.home.spec(task)
    }

    pub async fn open(&self, spec: &Spec) -> Sandbox {
        Sandbox::open(&self.backend, spec.clone()).await.must()
    }

    /// The `sandbox` program, on this fake.
    pub fn sandbox(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.home.sandbox(args);
        command.envs(self.variables()).env("TERMINAL_ENV", "modal");
        command
    }

    pub fn order(&self, name: &str) -> Value {
        self.fake.order(name, json!({})).must()
    }

    /// Every sandbox that the service ever made.
    pub fn made(&self) -> Vec<Value> {
        serde_json::from_value(self.order("sandboxes")).must()
    }

    pub fn running(&self) -> usize {
        self.made().iter().filter(|one| one["running"] == true).count()
    }

    pub fn inject(&self, fault: Value) {
        self.fake.inject(fault).must();
    }

    #[track_caller]
    pub fn assert_faults_were_met(&self) {
        assert_eq!(self.fake.clear().must(), [""; 0], "these faults never happened");
    }
}

fn variables(fake: &Fake, home: &Home, mode: Mode) -> Vec<(&'static str, String)> {
    [home.variables(), fake.modal_variables(mode == Mode::Direct).must()].concat()
}

/// Runs a script that must succeed, and gives its output and the notices that came with it.
pub async fn run(sandbox: &Sandbox, script: &str) -> (String, Vec<Notice>) {
    let output = sandbox.execute(script).await.must();
    assert_eq!(output.exit_code(), 0, "{script}: {}", output.stderr.text());
    (output.stdout.text().into_owned(), output.outcome.notices)
}

/// Lets a handle learn that its link is dead, since a command that races with that has an unknown outcome.
pub async fn notice_the_loss(sandbox: &Sandbox) {
    let _ = sandbox.activity().await;
}

#[track_caller]
pub fn assert_told(notices: &[Notice], kind: NoticeKind, phrase: &str) {
    assert!(
        notices.iter().any(|one| one.kind == kind && one.message.contains(phrase)),
        "{phrase}: {notices:?}"
    );
}
