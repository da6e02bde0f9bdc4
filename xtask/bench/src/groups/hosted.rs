use std::fs;
use std::time::Duration;

use sandbox_config::Loader;
use sandbox_daytona::DaytonaBackend;
use sandbox_rig::{Result, Run, needs};
use sandbox_tests::Fake;

use super::Group;
use crate::bench::Bench;
use crate::library::Library;
use crate::table::Row;

pub const GROUP: Group = Group {
    name: "hosted",
    title: "Requests to hosted back ends",
    method: "\
A hosted sandbox's speed is that of the network, so these are counts and not times: the requests that a fake
on the loopback receives for `true`, as the median of 21 commands. On Daytona a library command is one write
to the guest's relay, and its output comes on a stream that is already open. A new process also reads the
sandbox, gets a token for it, starts a relay, opens its output, greets the guest, and closes the relay. A
sandbox that is in use has its deadline renewed once a minute besides.",
    needs: needs::FAKE_PLACES,
    run,
};

fn run(bench: &Bench) -> Result<Vec<Row>> {
    daytona(bench)
}

fn daytona(bench: &Bench) -> Result<Vec<Row>> {
    let fake = Fake::daytona()?;
    fs::write(bench.scratch.path().join("config.yaml"), "terminal:\n  backend: daytona\n")?;
    let config = Loader::new(bench.scratch.variables(), bench.scratch.work_dir()).load()?;
    let backend = DaytonaBackend::new(fake.daytona_variables().into_iter().collect());
    let library = Library::on(&backend, config.spec("default"))?;
    let in_library = median_requests(&fake, || {
        library.execute("true")?;
        // What a command sends after its end counts too.
        library.idle(Duration::from_millis(20));
        Ok(())
    })?;
    let mut program = bench.sandbox(["exec", "true"]);
    program.envs(fake.daytona_variables());
    let in_program = median_requests(&fake, || program.read().map(drop))?;
    Ok(vec![
        Row::requests("Daytona: a warm library command", in_library, Some(1)),
        Row::requests("Daytona: `sandbox exec true`, the whole process", in_program, None),
    ])
}

fn median_requests(fake: &Fake, mut command: impl FnMut() -> Result<()>) -> Result<usize> {
    fake.requests()?;
    let count = |_| command().and_then(|()| Ok(fake.requests()?.len()));
    let mut counts = (0..21).map(count).collect::<Result<Vec<_>>>()?;
    counts.sort_unstable();
    Ok(counts[counts.len() / 2])
}
