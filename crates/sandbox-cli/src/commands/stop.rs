//! `sandbox stop`.

use sandbox_core::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// Go on even if a project's latest changes cannot be saved
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let target = context.target(None)?;
        target.save_project(self.force).await?;
        let task = target.task_phrase();
        if target.backend.stop(&target.spec).await? {
            context
                .console
                .remark(&format!("stopped the sandbox of {task}; the next command starts it again"));
        } else {
            context.console.remark(&format!("{task} has no sandbox to stop"));
            context.mention_other_backends(&target).await;
            context.mention_project_here(&target, "stop").await;
        }
        Ok(Exit::SUCCESS)
    }
}
