//! The benchmarks. `cargo xtask bench` builds them, and gives them an engine.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "a program for a terminal")]

mod bench;
mod chart;
mod groups;
mod library;
mod page;
mod peer;
mod process;
mod table;
mod timing;

use std::process::ExitCode;
use std::time::Instant;

use sandbox_rig::Result;

use crate::bench::Bench;
use crate::groups::Group;

fn main() -> ExitCode {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with('-'));
    let is_chosen = |group: &&Group| names.is_empty() || names.iter().any(|name| name == group.name);
    let mut status = ExitCode::SUCCESS;
    for group in groups::ALL.iter().filter(is_chosen) {
        let done = match flags.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            ["--list"] => {
                println!("{}", group.name);
                Ok(())
            }
            ["--install"] => group.needs.iter().try_for_each(|need| need.meet()),
            ["--quick"] => measure(group, true),
            [] => measure(group, false),
            _ => Err("use `cargo xtask bench`".into()),
        };
        if let Err(error) = done {
            eprintln!("error: {}: {error}", group.name);
            status = ExitCode::FAILURE;
        }
    }
    status
}

fn measure(group: &Group, quick: bool) -> Result<()> {
    if cfg!(debug_assertions) && !quick {
        return Err("a debug build gives no figures that are worth keeping".into());
    }
    println!("\n## {}\n", group.title);
    let (start, bench) = (Instant::now(), Bench::new(quick)?);
    let machine = page::describe_machine(&bench.engine)?;
    let table = table::render(&(group.run)(&bench)?);
    drop(bench);
    println!("{table}\n{machine} That took {} s.", start.elapsed().as_secs());
    if quick {
        println!("A quick run is a debug build on small inputs. Its figures mean nothing, and are not kept.");
        return Ok(());
    }
    page::update(group, &table, &machine)
}
