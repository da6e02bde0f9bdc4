//! From a configuration file to a command: `cargo run -p sandbox-config --example run FILE COMMAND`.

#![expect(clippy::print_stdout, clippy::print_stderr, reason = "this is a program")]

use sandbox_config::Loader;
use sandbox_core::Sandbox;
use sandbox_docker::DockerBackend;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [file, command] = &std::env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: run FILE COMMAND".into());
    };
    let config = Loader::from_env().file(file).load()?;
    if config.backend() != "docker" {
        return Err(format!("this example has only Docker, not {}", config.backend()).into());
    }

    let sandbox = Sandbox::open(&DockerBackend::from_env(), config.spec("example")).await?;
    let output = sandbox.execute(command.as_str()).await;
    // `false` would leave it running, for the next process to attach to.
    sandbox.cleanup(true).await?;

    let output = output?;
    for notice in config.warnings().iter().chain(&output.outcome.notices) {
        eprintln!("notice: {}", notice.message);
    }
    print!("{}", output.stdout.text());
    eprintln!("{}exit status {}", output.stderr.text(), output.exit_code());
    Ok(())
}
