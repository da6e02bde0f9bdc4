use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use sandbox_config::Loader;
use sandbox_core::{Notices, Pool, Sandbox};
use sandbox_docker::DockerBackend;
use sandbox_rig::{Result, Run};
use tokio::runtime::{Builder, Runtime};

use super::{Group, open};
use crate::bench::Bench;
use crate::process;
use crate::table::Row;
use crate::table::Target::{AtMostTimes, TimesFaster};
use crate::timing::{race, time};

pub const GROUP: Group = Group {
    name: "scale",
    title: "Pools, batches and 200 sandboxes",
    method: "\
The pool has 2 sandboxes, and is full before each run. The batch is 100 tasks of `echo`, 8 at a time on
both sides, and its time includes the removal of every container; the peers get a sandbox's capabilities,
limits and mounts. For memory, one process takes sandboxes from a pool and runs a command in each. The
figures are its growth in resident memory over the first 20, and over the next 180.",
    needs: &[],
    run,
};

const AT_ONCE: usize = 8;

fn run(bench: &Bench) -> Result<Vec<Row>> {
    let options = open::same_options(bench)?;
    let runtime = Builder::new_current_thread().enable_all().build()?;
    // First, while the process has no freed memory in which growth could hide.
    let mut rows = runtime.block_on(many(bench))?;
    rows.extend([from_a_pool(bench, &runtime, &options)?, batch(bench, &options)?]);
    Ok(rows)
}

fn pool(bench: &Bench, size: usize) -> Result<Pool> {
    let config = Loader::new(bench.scratch.variables(), bench.scratch.work_dir()).load()?;
    let backend = DockerBackend::new(bench.scratch.variables().into_iter().collect());
    Ok(Pool::new(Arc::new(backend), config.spec("pool"), Notices::default(), size))
}

fn from_a_pool(bench: &Bench, runtime: &Runtime, options: &[String]) -> Result<Row> {
    let pool = runtime.block_on(async { pool(bench, 2) })?;
    let mut ours = || {
        runtime.block_on(async {
            pool.wait_until_full().await?;
            let start = Instant::now();
            let sandbox = pool.take().await?;
            let mut running = sandbox.start("echo").await?;
            running.next().await.ok_or("the command gave no output")?;
            let time = start.elapsed();
            running.wait().await?;
            sandbox.cleanup(true).await?;
            pool.wait_until_full().await?;
            Ok(time)
        })
    };
    let name = format!("{}-peer", bench.scratch.profile());
    let mut theirs = || {
        let mut run = bench.docker(["run", "--detach", "--name", &name]);
        let time = process::time(run.args(options).args([&bench.image, "sleep", "infinity"]))?;
        bench.docker(["rm", "--force", &name]).read().map(|_| time)
    };
    let times = race(bench.size(11, 1), [(1, &mut ours), (1, &mut theirs)]);
    runtime.block_on(pool.shutdown());
    let [ours, theirs] = times?;
    Ok(Row::times(
        "from a ready pool to first output",
        ours,
        ("`docker run -d`", theirs),
        &[TimesFaster(50.0)],
    ))
}

fn batch(bench: &Bench, options: &[String]) -> Result<Row> {
    let (count, at_once) = (bench.size(100, 3), AT_ONCE.to_string());
    let (tasks, numbers) = (bench.scratch.work_dir().join("tasks"), bench.scratch.work_dir().join("numbers"));
    let lines = |line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<Vec<_>>().join("\n");
    fs::write(&tasks, lines(&|id| format!(r#"{{"id": {id}, "command": "echo done {id}"}}"#)))?;
    fs::write(&numbers, lines(&|id| id.to_string()))?;
    let check = |output: String| match output.matches("done ").count() {
        done if done == count => Ok(()),
        done => Err(format!("{done} of {count} tasks gave their output").into()),
    };
    let mut ours =
        || time(|| check(bench.sandbox(["batch", "--max-in-progress", &at_once]).arg(&tasks).read()?));
    let mut theirs = || {
        let mut xargs = bench.scratch.command("xargs");
        xargs.args(["-n", "1", "-P", &at_once, "-a"]).arg(&numbers).args(["docker", "run", "--rm"]);
        time(|| check(xargs.args(options).args([&bench.image, "echo", "done"]).read()?))
    };
    let [ours, theirs] = race(bench.size(3, 1), [(1, &mut ours), (1, &mut theirs)])?;
    let peer = ("`xargs -P` over `docker run --rm`", theirs);
    Ok(Row::times("a batch of 100 short tasks", ours, peer, &[AtMostTimes(1.0)]))
}

async fn many(bench: &Bench) -> Result<Vec<Row>> {
    let (few, all) = (bench.size(20, 2), bench.size(200, 4));
    let (pool, mut sandboxes) = (pool(bench, AT_ONCE)?, Vec::new());
    pool.wait_until_full().await?;
    let measured = async {
        let at_start = resident()?;
        let (with_few, among_few) = grow(&pool, &mut sandboxes, few).await?;
        let (with_all, among_all) = grow(&pool, &mut sandboxes, all).await?;
        let first = with_few.saturating_sub(at_start) / few as u64;
        let later = with_all.saturating_sub(with_few) / (all - few) as u64;
        Result::Ok(vec![
            Row::sizes("client memory for each sandbox, from 20 to 200", later, ("up to 20", first)),
            Row::times("a command among 200 live sandboxes", among_all, ("among 20", among_few), &[]),
            Row::memory("the whole client, with 200", with_all, None),
        ])
    };
    let measured = measured.await;
    pool.shutdown().await;
    for some in sandboxes.chunks(AT_ONCE) {
        for cleanup in some.iter().map(|sandbox| sandbox.cleanup(true)).collect::<Vec<_>>() {
            cleanup.await?;
        }
    }
    measured
}

/// Gives the resident memory with `count` sandboxes, and the median time of a command in each.
async fn grow(pool: &Pool, sandboxes: &mut Vec<Sandbox>, count: usize) -> Result<(u64, Duration)> {
    while sandboxes.len() < count {
        sandboxes.push(pool.take().await?);
    }
    pool.wait_until_full().await?;
    let mut times = Vec::new();
    for sandbox in sandboxes {
        let start = Instant::now();
        if sandbox.execute("echo alive").await?.stdout.text() != "alive\n" {
            return Err("a sandbox gave the wrong output".into());
        }
        times.push(start.elapsed());
    }
    Ok((resident()?, crate::timing::percentile(&mut times, 50)))
}

fn resident() -> Result<u64> {
    process::status_field(&fs::read_to_string("/proc/self/status")?, "VmRSS")
}
