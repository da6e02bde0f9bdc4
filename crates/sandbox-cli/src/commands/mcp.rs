//! `sandbox mcp`.

use std::io::IsTerminal;

use sandbox_core::Result;

use crate::context::Context;
use crate::exit::Exit;

#[derive(clap::Args)]
pub struct Args {
    /// The image; a sandbox that exists must have it already
    #[arg(long)]
    image: Option<String>,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        if std::io::stdin().is_terminal() {
            context.console.remark("this is a server for an MCP client to start; Ctrl-C ends it");
        }
        // The settings are read at each try, so they can be mended while the client waits.
        let open = async || context.open(&context.target(self.image.as_deref())?).await;
        sandbox_mcp::serve(open, tokio::io::stdin(), tokio::io::stdout()).await?;
        Ok(Exit::SUCCESS)
    }
}
