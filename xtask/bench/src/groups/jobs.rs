use sandbox_rig::Result;

use super::Group;
use crate::bench::Bench;
use crate::library::Library;
use crate::table::Row;
use crate::table::Target::AtMostTimes;
use crate::timing::{race, time};

pub const GROUP: Group = Group {
    name: "jobs",
    title: "Jobs and stalled readers",
    method: "\
All of these use the library, on one connection. A job's start is timed until its id is back, and its end
is awaited untimed. The stalled stream is the output of `yes`, which nobody reads after its first piece.",
    needs: &[],
    run,
};

fn run(bench: &Bench) -> Result<Vec<Row>> {
    let library = Library::open(bench, "default")?;
    let (rounds, runs) = (bench.size(10, 1), bench.size(30, 3));
    let command = || time(|| library.execute("true"));
    let [plain, job] =
        race(rounds, [(runs, &mut || command()), (runs, &mut || library.time_job_start("true"))])?;
    let batch = || Ok(race(1, [(runs, &mut || command())])?[0]);
    let [alone, beside_stall] =
        race(rounds, [(1, &mut || batch()), (1, &mut || library.while_stalled("yes", batch))])?;
    Ok(vec![
        Row::times("starting a job", job, ("a command", plain), &[AtMostTimes(2.0)]),
        Row::times("a command beside a stalled stream", beside_stall, ("alone", alone), &[AtMostTimes(3.0)]),
    ])
}
