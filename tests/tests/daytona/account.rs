//! A fake Daytona, and a home whose settings choose it.

use std::process::Command;

use sandbox_core::{Sandbox, Spec};
use sandbox_daytona::DaytonaBackend;
use sandbox_tests::{Cli, Fake, Home, Must};
use serde_json::{Value, json};

pub struct Account {
    pub fake: Fake,
    pub home: Home,
}

impl Account {
    pub fn new() -> Self {
        let home = Home::without_engine();
        home.write("config.yaml", "terminal:\n  backend: daytona\n");
        Self { fake: Fake::daytona().must(), home }
    }

    pub fn variables(&self) -> [(&'static str, String); 2] {
        self.fake.daytona_variables()
    }

    pub fn backend(&self) -> DaytonaBackend {
        DaytonaBackend::new(self.variables().into_iter().collect())
    }

    pub fn spec(&self) -> Spec {
        self.home.spec("default")
    }

    pub async fn open(&self, change: impl FnOnce(&mut Spec)) -> Sandbox {
        let mut spec = self.spec();
        change(&mut spec);
        Sandbox::open(&self.backend(), spec).await.must()
    }

    /// The program, with `settings` as `TERMINAL_*` variables.
    pub fn with(&self, settings: &[(&str, &str)], args: &[&str]) -> Command {
        let mut command = self.home.sandbox(args);
        command.envs(self.variables());
        command.envs(settings.iter().map(|(key, value)| (format!("TERMINAL_{}", key.to_uppercase()), value)));
        command
    }

    #[track_caller]
    pub fn order(&self, name: &str, arguments: Value) -> Value {
        self.fake.order(name, arguments).must()
    }

    #[track_caller]
    pub fn inject(&self, fault: Value) {
        self.fake.inject(fault).must();
    }

    /// Every planned fault has struck.
    #[track_caller]
    pub fn has_met_all_faults(&self) {
        assert_eq!(self.fake.clear().must(), [""; 0]);
        assert_eq!(self.order("report", json!({}))["traps"], json!([]));
    }

    /// Each sandbox that was ever made, as the fake sees it, oldest first.
    pub fn all(&self) -> Vec<Value> {
        serde_json::from_value(self.order("report", json!({}))["sandboxes"].take()).must()
    }

    pub fn states(&self) -> Vec<Value> {
        self.all().into_iter().map(|mut one| one["status"].take()).collect()
    }

    /// How many processes that the toolbox started are running.
    pub fn processes(&self) -> usize {
        let all = self.all();
        let processes = all.iter().flat_map(|one| one["processes"].as_array().into_iter().flatten());
        processes.filter(|process| process["state"] == "running").count()
    }

    /// How many requests to `route` came since the last call.
    pub fn count(&self, route: &str) -> usize {
        self.fake.requests().must().iter().filter(|one| *one == route).count()
    }
}

impl Cli for Account {
    fn sandbox(&self, args: &[&str]) -> Command {
        self.with(&[], args)
    }
}
