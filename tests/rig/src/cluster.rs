//! A real Kubernetes cluster of one node.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::scratch::unique_dir;
use crate::{Image, Result, Run, TIMEOUT, is_root, needs, poll, workspace_dir};

const IMPORT: &str = r#"set -e
mkdir image; cd image; ln -s "$1" layer.tar
printf '{"os":"linux","architecture":"%s","rootfs":{"type":"layers","diff_ids":["sha256:%s"]},"config":%s}' \
    "$(dpkg --print-architecture)" "$(openssl dgst -sha256 -r layer.tar | cut -c-64)" "$2" >config.json
printf '[{"Config":"config.json","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$0" >manifest.json
tar -chf - manifest.json config.json layer.tar | ctr -a ../containerd.sock -n k8s.io images import -
cd ..; rm -r image"#;

/// Writes `$1`: the archive `$0`, and a user with a home.
const ADD_A_HOME: &str = r#"set -e
mkdir -p added/etc added/home/agent/bin; cp "$0" "$1"
echo agent:x:1000:1000::/home/agent:/bin/sh >added/etc/passwd; echo tool >added/home/agent/bin/tool
tar -rf "$1" -C added --owner=1000 ./etc/passwd ./home/agent"#;

/// A cluster with no registry, no DNS, no storage class and no way out of the machine. It accepts
/// network policies, and does not enforce them.
///
/// It needs root. It goes, with all its files, when this is dropped or this process dies.
#[derive(Debug)]
pub struct Cluster {
    keeper: Child,
    node: String,
    state: PathBuf,
    kubectl: PathBuf,
}

impl Cluster {
    /// The name here of [`Image::Debian`].
    pub const DEBIAN: &str = "localhost/debian:1";
    /// The name here of [`Image::BusyBox`].
    pub const BUSYBOX: &str = "localhost/busybox:1";
    /// [`Cluster::BUSYBOX`], as the user `nobody`.
    pub const NON_ROOT: &str = "localhost/non-root:1";
    /// [`Cluster::BUSYBOX`], as the user `agent`, whose home has `bin/tool`.
    pub const WITH_A_HOME: &str = "localhost/with-a-home:1";

    /// Starts one, and waits until it can run pods.
    pub fn start() -> Result<Self> {
        if !is_root() {
            return Err("only root can start the test cluster".into());
        }
        let (programs, kubectl) = (needs::KUBERNETES.program("")?, needs::KUBERNETES.program("kubectl")?);
        let (busybox, debian) = (Image::BusyBox.root_file_system()?, Image::Debian.root_file_system()?);
        let (state, _) = unique_dir()?;
        fs::write(state.join("cluster.sh"), include_str!("cluster.sh"))?;
        let mut command = Command::new("bash");
        command.args(["cluster.sh", "keep"]).current_dir(&state).env_clear();
        command.env("PATH", format!("{}:/usr/sbin:/usr/bin:/sbin:/bin", programs.display()));
        // In a group of its own, it is spared the Ctrl-C after which it has to clear up.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped());
        let log = File::options().append(true).read(true).create(true).open(state.join("keeper.log"))?;
        let mut keeper = command.stderr(log.try_clone()?).spawn()?;
        let mut node = String::new();
        BufReader::new(keeper.stdout.take().ok_or("the keeper has no output")?).read_line(&mut node)?;
        let cluster = Self { keeper, node: node.trim().to_owned(), state, kubectl };
        if cluster.node.is_empty() {
            // The file is gone with the directory, and this descriptor is at its end.
            std::io::Seek::rewind(&mut &log)?;
            return Err(format!("the cluster did not start: {}", std::io::read_to_string(log)?).into());
        }

        cluster.wait_for("its runtime", || cluster.state.join("containerd.sock").exists())?;
        cluster.import("localhost/pause:1", &busybox, r#""Cmd":["sleep","2147483647"]"#)?;
        cluster.import(Self::BUSYBOX, &busybox, r#""Cmd":["sh"]"#)?;
        cluster.import(Self::NON_ROOT, &busybox, r#""User":"nobody""#)?;
        let with_a_home = cluster.state.join("with-a-home.tar");
        let mut add = Command::new("sh");
        add.args(["-c", ADD_A_HOME]).args([&busybox, &with_a_home]).current_dir(&cluster.state).read()?;
        cluster.import(Self::WITH_A_HOME, &with_a_home, r#""User":"agent""#)?;
        cluster.import(Self::DEBIAN, &debian, r#""Cmd":["bash"]"#)?;
        // A new node is tainted until the controllers have seen that it is ready.
        let node = ["get", "node/node", "--output=jsonpath={.metadata.name}{.spec.taints}"];
        cluster.wait_for("its node", || cluster.kubectl(node).read().is_ok_and(|said| said == "node"))?;
        Ok(cluster)
    }

    /// The file that stands for the network namespace in which the API is at `127.0.0.1:6443`.
    #[must_use]
    pub fn network_namespace(&self) -> PathBuf {
        format!("/proc/{}/ns/net", self.node).into()
    }

    /// Where this process finds the node's `path`.
    #[must_use]
    pub fn on_node(&self, path: &str) -> PathBuf {
        format!("/proc/{}/root{path}", self.node).into()
    }

    /// The certificate of the API's authority.
    #[must_use]
    pub fn authority(&self) -> PathBuf {
        self.state.join("ca.crt")
    }

    /// `program`, in the node's network and with no variable but `PATH`.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
        command.arg(format!("--net={}", self.network_namespace().display())).arg(program);
        command
    }

    /// `kubectl`, as the administrator.
    pub fn kubectl(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = self.command(&self.kubectl);
        command.env("KUBECONFIG", self.state.join("admin.yaml")).env("HOME", &self.state).args(args);
        command
    }

    /// Makes the namespace `name`, which enforces the baseline Pod Security Standard, and gives the
    /// text of a kubeconfig that has there only the Role of the manual.
    pub fn namespace(&self, name: &str) -> Result<String> {
        let role = fs::read_to_string(workspace_dir().join("docs/kubernetes-role.yaml"))?;
        let labels = "{pod-security.kubernetes.io/enforce: baseline}";
        let all = format!(
            "apiVersion: v1\nkind: Namespace\nmetadata: {{name: {name}, labels: {labels}}}\n---\n{role}"
        );
        let kubectl = |args: &[&str]| self.kubectl(["--namespace", name].iter().chain(args));
        kubectl(&["create", "--validate=false", "--filename=-"]).run_with_input(all)?.checked()?;
        let token = kubectl(&["create", "token", "sandbox"]).read()?;
        // No pod is admitted without it.
        self.wait_for("a default account", || kubectl(&["get", "serviceaccount/default"]).read().is_ok())?;
        let authority = self.authority().display().to_string();
        Ok(format!(
            "apiVersion: v1\nkind: Config\ncurrent-context: test\n\
             contexts: [{{name: test, context: {{cluster: test, user: test, namespace: {name}}}}}]\n\
             clusters: [{{name: test, cluster: {{server: 'https://127.0.0.1:6443', certificate-authority: '{authority}'}}}}]\n\
             users: [{{name: test, user: {{token: {token}}}}}]\n"
        ))
    }

    fn import(&self, name: &str, files: &Path, settings: &str) -> Result<()> {
        let config = format!(r#"{{"Env":["PATH=/usr/sbin:/usr/bin:/sbin:/bin"],{settings}}}"#);
        let mut import = Command::new("sh");
        import.args(["-c", IMPORT, name]).arg(files).arg(config).current_dir(&self.state).read().map(drop)
    }

    fn wait_for(&self, what: &str, mut is_ready: impl FnMut() -> bool) -> Result<()> {
        let has_ended = || !self.network_namespace().exists();
        if poll(TIMEOUT, || is_ready().then_some(true).or_else(|| has_ended().then_some(false))) == Some(true)
        {
            return Ok(());
        }
        let logs = Command::new("sh").args(["-c", "tail -n 5 *.log"]).current_dir(&self.state).read()?;
        Err(format!("the cluster never got {what}:\n{logs}").into())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // Waiting closes its input.
        let _ = self.keeper.wait();
    }
}
