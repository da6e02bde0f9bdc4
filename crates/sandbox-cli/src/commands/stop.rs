//! `sandbox stop`.

use sandbox_core::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Args;

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let target = context.target(None)?;
        context.console.remark(&if target.backend.stop(&target.spec).await? {
            format!("stopped the sandbox of {}; the next command starts it again", target.task_phrase())
        } else {
            format!("{} has no sandbox to stop", target.task_phrase())
        });
        Ok(Exit::SUCCESS)
    }
}
