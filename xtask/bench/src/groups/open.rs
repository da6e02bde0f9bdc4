use std::fs;

use sandbox_rig::{Result, Run};
use serde_json::Value;

use super::Group;
use crate::bench::Bench;
use crate::process;
use crate::table::Row;
use crate::table::Target::AtMostTimes;
use crate::timing::race;

pub const GROUP: Group = Group {
    name: "open",
    title: "Cold start",
    method: "\
From the start of `sandbox exec echo`, for a task that has no container, to its first byte of output.
The peer is `docker run -d` and then `docker exec`, with the capabilities, limits and mounts that the
engine reports for a sandbox. The image is present, and the home has opened a sandbox before.",
    needs: &[],
    run: |bench| Ok(vec![cold(bench)?]),
};

/// A new sandbox beside a new container.
pub fn cold(bench: &Bench) -> Result<Row> {
    let options = same_options(bench)?;
    let name = format!("{}-peer", bench.scratch.profile());
    let mut ours = || {
        let timed = process::time_output(&mut bench.sandbox(["--task", "cold", "exec", "echo"]), 1)?;
        bench.sandbox(["--task", "cold", "rm", "--purge"]).read()?;
        Ok(timed.first_output)
    };
    let mut theirs = || {
        let mut run = bench.docker(["run", "--detach", "--name", &name]);
        let started = process::time(run.args(&options).args([&bench.image, "sleep", "infinity"]))?;
        let timed = process::time_output(&mut bench.docker(["exec", &name, "echo"]), 1)?;
        bench.docker(["rm", "--force", &name]).read()?;
        Ok(started + timed.first_output)
    };
    let [ours, theirs] = race(bench.size(11, 1), [(1, &mut ours), (1, &mut theirs)])?;
    let peer = ("`docker run -d` and `docker exec`", theirs);
    Ok(Row::times("cold open to first output", ours, peer, &[AtMostTimes(1.0)]))
}

/// The flags of `docker run` that give what a sandbox has, less the guest's own mount.
pub fn same_options(bench: &Bench) -> Result<Vec<String>> {
    let inspected = bench.docker(["inspect", "--format", "{{json .}}", &bench.container()?]).read()?;
    let container: Value = serde_json::from_str(&inspected)?;
    let host = &container["HostConfig"];
    let mut options = Vec::new();
    for (flag, field) in [("cap-drop", "CapDrop"), ("cap-add", "CapAdd"), ("security-opt", "SecurityOpt")] {
        let values = host[field].as_array().into_iter().flatten().filter_map(Value::as_str);
        options.extend(values.map(|value| format!("--{flag}={value}")));
    }
    for (flag, field) in [("memory", "Memory"), ("memory-swap", "MemorySwap"), ("pids-limit", "PidsLimit")] {
        options.extend(host[field].as_i64().map(|value| format!("--{flag}={value}")));
    }
    options.extend(host["NanoCpus"].as_f64().map(|nano| format!("--cpus={}", nano / 1e9)));
    options.extend(host["NetworkMode"].as_str().map(|mode| format!("--network={mode}")));
    for (target, settings) in host["Tmpfs"].as_object().into_iter().flatten() {
        options.push(format!("--tmpfs={target}:{}", settings.as_str().unwrap_or_default()));
    }
    let writable = container["Mounts"].as_array().into_iter().flatten().filter(|mount| mount["RW"] == true);
    for (number, mount) in writable.filter(|mount| mount["Type"] == "bind").enumerate() {
        let source = bench.scratch.work_dir().join(format!("mount-{number}"));
        fs::create_dir_all(&source)?;
        options.push(format!(
            "--volume={}:{}",
            source.display(),
            mount["Destination"].as_str().unwrap_or_default()
        ));
    }
    Ok(options)
}
