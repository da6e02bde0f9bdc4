use std::fs;
use std::time::Duration;

use sandbox_config::Loader;
use sandbox_daytona::DaytonaBackend;
use sandbox_modal::ModalBackend;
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
sandbox that is in use has its deadline renewed once a minute besides.

On Modal a process's count is the median of 3. Direct mode uses the relay too, and a new process also logs in, finds
the sandbox and saves its files. A managed command is one request if the gateway answers it at once, as the fake
does, and otherwise one more for each poll. There a new process also makes a sandbox from the saved files, and ends it.",
    needs: needs::FAKE_PLACES,
    run,
};

fn run(bench: &Bench) -> Result<Vec<Row>> {
    Ok([daytona(bench)?, modal(bench, true)?, modal(bench, false)?].into_iter().flatten().collect())
}

fn modal(bench: &Bench, is_direct: bool) -> Result<Vec<Row>> {
    let (fake, mode) =
        if is_direct { (Fake::modal()?, "direct") } else { (Fake::modal_gateway()?, "managed") };
    fs::write(
        bench.scratch.path().join("config.yaml"),
        format!("terminal:\n  backend: modal\n  modal_mode: {mode}\n"),
    )?;
    let config = Loader::new(bench.scratch.variables(), bench.scratch.work_dir()).load()?;
    let variables = [bench.scratch.variables(), fake.modal_variables(is_direct)?].concat();
    let backend = ModalBackend::new(variables.iter().cloned().collect());
    let mut program = bench.sandbox(["exec", "true"]);
    program.envs(variables).read()?;
    // With no other handle open, which is the dearer case in managed mode.
    let in_program = median_requests(&fake, 3, || program.read().map(drop))?;
    let library = Library::on(&backend, config.spec("default"))?;
    let in_library = library_requests(&fake, &library)?;
    Ok(vec![
        Row::requests(&format!("Modal, {mode}: a warm library command"), in_library, Some(1)),
        Row::requests(&format!("Modal, {mode}: `sandbox exec true`, the whole process"), in_program, None),
    ])
}

fn daytona(bench: &Bench) -> Result<Vec<Row>> {
    let fake = Fake::daytona()?;
    fs::write(bench.scratch.path().join("config.yaml"), "terminal:\n  backend: daytona\n")?;
    let config = Loader::new(bench.scratch.variables(), bench.scratch.work_dir()).load()?;
    let backend = DaytonaBackend::new(fake.daytona_variables().into_iter().collect());
    let library = Library::on(&backend, config.spec("default"))?;
    let in_library = library_requests(&fake, &library)?;
    let mut program = bench.sandbox(["exec", "true"]);
    program.envs(fake.daytona_variables());
    let in_program = median_requests(&fake, 21, || program.read().map(drop))?;
    Ok(vec![
        Row::requests("Daytona: a warm library command", in_library, Some(1)),
        Row::requests("Daytona: `sandbox exec true`, the whole process", in_program, None),
    ])
}

fn library_requests(fake: &Fake, library: &Library) -> Result<usize> {
    median_requests(fake, 21, || {
        library.execute("true")?;
        // What a command sends after its end counts too.
        library.idle(Duration::from_millis(20));
        Ok(())
    })
}

fn median_requests(fake: &Fake, runs: usize, mut command: impl FnMut() -> Result<()>) -> Result<usize> {
    fake.requests()?;
    let count = |_| command().and_then(|()| Ok(fake.requests()?.len()));
    let mut counts = (0..runs).map(count).collect::<Result<Vec<_>>>()?;
    counts.sort_unstable();
    Ok(counts[counts.len() / 2])
}
