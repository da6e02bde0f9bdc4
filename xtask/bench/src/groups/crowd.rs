use std::fmt::Write;
use std::fs;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use sandbox_rig::{Image, Result, Run};
use serde_json::Value;

use super::{Group, commands, open};
use crate::bench::Bench;
use crate::process;
use crate::table::Row;
use crate::table::Target::AtMostTimes;
use crate::timing::race;

pub const GROUP: Group = Group {
    name: "crowd",
    title: "A full configuration and 200 other sandboxes",
    method: "\
The home has a 15 KB `config.yaml` in the shape of Hermes Agent's. The other sandboxes are of the same home
and profile, with the network off. Every second one has just exited, so the reaper has to look at it and
spare it. Ten times as many sandboxes may take ten times as long.",
    needs: &[],
    run,
};

const WORKERS: usize = 4;

fn run(bench: &Bench) -> Result<Vec<Row>> {
    fs::write(bench.scratch.path().join("config.yaml"), full_config(&bench.image))?;
    let (few, many) = (bench.size(20, 2), bench.size(200, 6));
    populate(bench, 0..few)?;
    let [list_few, reap_few] = list_and_reap(bench, few)?;
    populate(bench, few..many)?;
    let [list_many, reap_many] = list_and_reap(bench, many)?;
    Ok(vec![
        commands::whole_process(bench)?,
        open::cold(bench)?,
        Row::times("`sandbox ls` of 200", list_many, ("of 20", list_few), &[AtMostTimes(10.0)]),
        Row::times("`sandbox reap` among 200", reap_many, ("among 20", reap_few), &[AtMostTimes(10.0)]),
    ])
}

fn populate(bench: &Bench, numbers: Range<usize>) -> Result<()> {
    let image = Image::BusyBox.ensure(&bench.engine)?;
    let make = |number: usize| -> Result<()> {
        let mut exec =
            bench.sandbox(["--task", &format!("other-{number}"), "exec", "--image", &image, "true"]);
        exec.env("TERMINAL_DOCKER_NETWORK", "false")
            .env("TERMINAL_DOCKER_ORPHAN_REAPER", "false")
            .read()
            .map(drop)
    };
    thread::scope(|scope| {
        let share = |worker| numbers.clone().skip(worker).step_by(WORKERS).try_for_each(make);
        let workers: Vec<_> = (0..WORKERS).map(|worker| scope.spawn(move || share(worker))).collect();
        workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| "a worker panicked")?)
    })?;
    let doomed: Vec<_> = numbers.step_by(2).map(|number| Value::from(format!("other-{number}"))).collect();
    let all = list(bench)?;
    let ids = all.iter().filter(|one| doomed.contains(&one["task"])).filter_map(|one| one["id"].as_str());
    // Docker 20.10 can hang for good when it is asked to kill dozens at once.
    ids.collect::<Vec<_>>()
        .chunks(WORKERS)
        .try_for_each(|some| bench.docker(["kill"]).args(some).read().map(drop))
}

fn list_and_reap(bench: &Bench, expected: usize) -> Result<[Duration; 2]> {
    let contestant = |word| move || process::time(&mut bench.sandbox([word]));
    let times = race(bench.size(7, 1), [(1, &mut contestant("ls")), (1, &mut contestant("reap"))])?;
    match list(bench)?.len() {
        found if found == expected => Ok(times),
        found => Err(format!("{found} of {expected} sandboxes are listed").into()),
    }
}

fn list(bench: &Bench) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&bench.sandbox(["ls", "--json"]).read()?)?)
}

/// The `terminal` section, amid the many that other parts of Hermes Agent keep.
fn full_config(image: &str) -> String {
    let section = "  enabled: true\n  provider: auto\n  model: ''\n  timeout: 30\n  threshold: 0.5\n  \
                   tools:\n  - search\n  - browser\n  limits:\n    max_turns: 90\n    extra_body: {}\n";
    let mut config = String::new();
    for number in 0..15_000 / section.len() {
        if number == 10 {
            let _ = writeln!(config, "terminal:\n  backend: docker\n  timeout: 180\n  docker_image: {image}");
        }
        let _ = write!(config, "part_{number}:\n{section}");
    }
    config
}
