use sandbox_rig::Result;

use super::Group;
use crate::bench::Bench;
use crate::process::{peak_memory, time_output};
use crate::table::Row;
use crate::table::Target::TimesFaster;
use crate::timing::race;

pub const GROUP: Group = Group {
    name: "stream",
    title: "Streamed output",
    method: "\
`head -c` reads 1 GB of `/dev/zero` in the sandbox, and the benchmark counts the bytes that come out of a
pipe. Both sides use the same container. Memory is the peak resident size in one more, untimed, run.",
    needs: &[],
    run,
};

fn run(bench: &Bench) -> Result<Vec<Row>> {
    let (container, length) = (bench.container()?, bench.size(1_000_000_000, 20_000_000));
    let head = ["head", "-c", &length.to_string(), "/dev/zero"].map(str::to_owned);
    let [ours, theirs] = race(
        bench.size(5, 1),
        [
            (1, &mut || Ok(time_output(bench.sandbox(["exec"]).args(&head), length)?.end)),
            (1, &mut || Ok(time_output(bench.docker(["exec", &container]).args(&head), length)?.end)),
        ],
    )?;
    let memory = peak_memory(bench.sandbox(["exec"]).args(&head), length)?;
    Ok(vec![
        Row::times("1 GB of output", ours, ("`docker exec`", theirs), &[TimesFaster(1.5), TimesFaster(2.0)]),
        Row::memory("the client's memory meanwhile", memory, Some(32.0)),
    ])
}
