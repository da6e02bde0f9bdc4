//! `sandbox rm`.

use sandbox_core::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// Delete its persistent directories too
    #[arg(long)]
    purge: bool,
    /// Go on even if that loses changes to a project's copy that were never applied
    #[arg(long)]
    force: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let target = context.target(None)?;
        // A removal that is cut short would leave a stopped sandbox, or half of its files.
        let guard = context.signals.handle();
        let removed = target.remove(self.purge, self.force).await?;
        let task = target.task_phrase();
        context.console.remark(&match (removed, self.purge) {
            (false, _) => format!("{task} has no sandbox to remove"),
            (true, false) => format!("removed the sandbox of {task}"),
            (true, true) => format!("removed the sandbox of {task} and its persistent directories"),
        });
        drop(guard);
        context.mention_what_is_left(&target, removed, self.purge).await;
        if !removed {
            context.mention_project_here(&target, "rm").await;
        }
        Ok(Exit::SUCCESS)
    }
}
