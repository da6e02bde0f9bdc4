//! One test's namespace and home.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use sandbox_core::{Error, NoticeKind, Output, Sandbox, Setting, Spec};
use sandbox_kubernetes::KubernetesBackend;
use sandbox_rig::Cluster;
use sandbox_tests::{Expect, Home, Must, Run};
use serde_json::{Value, json};

pub struct Case {
    pub cluster: &'static Cluster,
    pub home: Home,
    pub kubeconfig: PathBuf,
    pub backend: KubernetesBackend,
}

impl Case {
    /// Also moves this thread, and so all that it starts, into the cluster's network.
    pub fn new() -> Self {
        static CLUSTER: LazyLock<Result<Cluster, String>> =
            LazyLock::new(|| Cluster::start().map_err(|cause| cause.to_string()));
        let (cluster, home) = (CLUSTER.as_ref().must(), Home::without_engine());
        let network = File::open(cluster.network_namespace()).must();
        move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).must();
        let kubeconfig = home.write("kubeconfig", cluster.namespace(home.profile()).must());
        let settings = format!(
            "backend: kubernetes, container_persistent: false, kubernetes_image: '{}'",
            Cluster::BUSYBOX
        );
        home.write("config.yaml", format!("terminal: {{{settings}}}\n"));
        Self { cluster, backend: KubernetesBackend::with_kubeconfig(&kubeconfig), kubeconfig, home }
    }

    /// What the home's settings give: `BusyBox`, and no volume claim.
    pub fn spec(&self, task: &str) -> Spec {
        let mut spec = self.home.spec(task);
        (spec.image, spec.persistent) = (Setting::Named(Cluster::BUSYBOX.into()), false);
        spec
    }

    pub async fn open(&self, spec: &Spec) -> Sandbox {
        Sandbox::open(&self.backend, spec.clone()).await.must()
    }

    pub async fn refused(&self, spec: &Spec) -> Error {
        Sandbox::open(&self.backend, spec.clone()).await.expect_err("it opened")
    }

    pub fn sandbox(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.home.sandbox(args);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    /// `kubectl` in the namespace, as the administrator.
    pub fn kubectl(&self, args: &[&str]) -> Command {
        self.cluster.kubectl(["--namespace", self.home.profile()].iter().chain(args))
    }

    pub fn create(&self, object: &Value) {
        self.kubectl(&["create", "--validate=false", "-f-"]).run_with_input(object.to_string()).succeeds();
    }

    pub fn all(&self, kinds: &str) -> Vec<Value> {
        serde_json::from_value(self.kubectl(&["get", kinds, "-ojson"]).run().json(0)["items"].take()).must()
    }

    #[track_caller]
    pub fn pod(&self) -> Value {
        let mut all = self.all("pods");
        assert_eq!(all.len(), 1, "expected one pod");
        all.remove(0)
    }

    /// Does a storage class's work for the claim of `spec`.
    pub fn provide_volume(&self, spec: &Spec) {
        let (namespace, name) = (self.home.profile(), name_of(spec));
        self.create(
            &json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": {
                "accessModes": ["ReadWriteOnce"],
                "capacity": {"storage": "50Gi"},
                "claimRef": {"namespace": namespace, "name": name},
                "hostPath": {"path": format!("/var/lib/volumes/{name}"), "type": "DirectoryOrCreate"},
            }}),
        );
    }

    /// One that every user may write, as provisioners make them.
    pub fn provide_open_volume(&self, spec: &Spec) {
        let directory = self.cluster.on_node(&format!("/var/lib/volumes/{}", name_of(spec)));
        Command::new("mkdir").args(["-p", "-m", "777"]).arg(directory).read().must();
        self.provide_volume(spec);
    }
}

pub fn name_of(spec: &Spec) -> String {
    format!("hermes-{}", spec.identity.hash())
}

/// The output of `script`, which must succeed.
pub async fn said(sandbox: &Sandbox, script: &str) -> String {
    let output = sandbox.execute(script).await.must();
    assert_eq!(output.exit_code(), 0, "{script}: {}", output.stderr.text());
    output.stdout.text().trim().to_owned()
}

#[track_caller]
pub fn noticed(output: &Output, kind: NoticeKind, phrase: &str) {
    let notices = &output.outcome.notices;
    assert!(notices.iter().any(|one| one.kind == kind && one.message.contains(phrase)), "{notices:?}");
}

#[track_caller]
pub fn says(error: &Error, phrases: &[&str]) {
    assert!(phrases.iter().all(|phrase| error.to_string().contains(phrase)), "expected {phrases:?}: {error}");
}
