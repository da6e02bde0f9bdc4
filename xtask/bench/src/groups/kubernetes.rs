use std::fs::{self, File};
use std::os::fd::AsFd;
use std::thread;

use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use sandbox_config::Loader;
use sandbox_core::Sandbox;
use sandbox_kubernetes::KubernetesBackend;
use sandbox_rig::{Cluster, Result, needs};

use super::Group;
use crate::bench::Bench;
use crate::process::{self, time_output};
use crate::table::Row;
use crate::table::Target::TimesFaster;
use crate::timing::{race, time};

pub const GROUP: Group = Group {
    name: "kubernetes",
    title: "Kubernetes",
    method: "\
A one-node cluster runs on the same machine, so the network adds nothing; on a remote cluster a warm library
command costs one or two round trips more. Both sides use the same account, and for a warm command the same
pod. No volume claim is used. A new pod is timed up to the end of its first command, for `kubectl` by `run`,
`wait` and `exec`.",
    needs: needs::CLUSTER,
    run,
};

fn run(bench: &Bench) -> Result<Vec<Row>> {
    let cluster = Cluster::start()?;
    // Only this thread, and what it starts, enters the cluster's network.
    let measured = thread::scope(|scope| scope.spawn(|| measure(bench, &cluster)).join());
    measured.map_err(|_| "the measurement panicked")?
}

fn measure(bench: &Bench, cluster: &Cluster) -> Result<Vec<Row>> {
    let network = File::open(cluster.network_namespace())?;
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))?;
    let (scratch, image) = (&bench.scratch, Cluster::DEBIAN);
    let kubeconfig = scratch.path().join("kubeconfig");
    fs::write(&kubeconfig, cluster.namespace("bench")?)?;
    let settings = format!("backend: kubernetes, container_persistent: false, kubernetes_image: '{image}'");
    fs::write(scratch.path().join("config.yaml"), format!("terminal: {{{settings}}}\n"))?;

    let program = needs::KUBERNETES.program("kubectl")?;
    let kubectl = |args: &[&str]| {
        let mut command = scratch.command(&program);
        command.env("KUBECONFIG", &kubeconfig).args(args);
        command
    };
    let sandbox = |args: &[&str]| {
        let mut command = bench.sandbox(args);
        command.env("KUBECONFIG", &kubeconfig);
        command
    };

    let spec = Loader::new(scratch.variables(), scratch.work_dir()).load()?.spec("default");
    let pod = format!("hermes-{}", spec.identity.hash());
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let library = runtime.block_on(Sandbox::open(&KubernetesBackend::with_kubeconfig(&kubeconfig), spec))?;
    let execute = || match runtime.block_on(library.execute("true"))?.exit_code() {
        0 => Ok(()),
        status => Err(format!("a command ended with {status}").into()),
    };
    execute()?;
    let [warm, cli, peer] = race(
        bench.size(10, 2),
        [
            (20, &mut || time(execute)),
            (2, &mut || process::time(&mut sandbox(&["exec", "true"]))),
            (2, &mut || process::time(&mut kubectl(&["exec", &pod, "--", "true"]))),
        ],
    )?;

    let length = bench.size(200_000_000, 10_000_000);
    let head = ["head", "-c", &length.to_string(), "/dev/zero"].map(str::to_owned);
    let [stream, peer_stream] = race(
        bench.size(3, 1),
        [
            (1, &mut || Ok(time_output(sandbox(&["exec"]).args(&head), length)?.end)),
            (1, &mut || Ok(time_output(kubectl(&["exec", &pod, "--"]).args(&head), length)?.end)),
        ],
    )?;

    let (mut tasks, mut pods) = (0.., 0..);
    let [cold, peer_cold] = race(
        bench.size(5, 1),
        [
            (1, &mut || {
                let task = format!("--task=new-{}", tasks.next().unwrap_or(0));
                process::time(&mut sandbox(&[&task, "exec", "true"]))
            }),
            (1, &mut || {
                let name = format!("new-{}", pods.next().unwrap_or(0));
                let steps: [&[&str]; 3] = [
                    &["run", &name, "--image", image, "--", "sleep", "infinity"],
                    &["wait", "--for=condition=Ready", "pod", &name],
                    &["exec", &name, "--", "true"],
                ];
                steps.into_iter().map(|step| process::time(&mut kubectl(step))).sum()
            }),
        ],
    )?;
    Ok(vec![
        Row::times("a warm command, from the library", warm, ("`kubectl exec`", peer), &[TimesFaster(20.0)]),
        Row::times("a warm command, from the program", cli, ("`kubectl exec`", peer), &[]),
        Row::times("200 MB of output", stream, ("`kubectl exec`", peer_stream), &[]),
        Row::times("a new pod", cold, ("`kubectl`", peer_cold), &[]),
    ])
}
