//! `sandbox doctor`.

use sandbox_core::backend::try_commands;
use sandbox_core::{Check, CheckResult, Result, Setting, Spec};

use crate::context::{Context, Target};
use crate::exit::Exit;
use crate::human;
use crate::table::Table;

/// Their own checks include a trial.
const TRY_THEMSELVES: [&str; 3] = ["local", "native", "singularity"];
const BILLED: [&str; 2] = ["daytona", "modal"];

#[derive(clap::Args)]
pub struct Args {
    /// Check this image in place of the configured one
    #[arg(long)]
    image: Option<String>,
    /// Try commands even where that pulls an image or is billed
    #[arg(long = "try")]
    always_tries: bool,
    /// Print a JSON array
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn run(self, context: &Context) -> Result<Exit> {
        let word = |check: Check| check.worded(|step| context.console.suggestions().word(step));
        let checks: Vec<_> = self.checks(context).await.into_iter().map(word).collect();
        context.console.report(self.json, &checks, |checks| table(checks));
        let failed = checks.iter().any(|check| check.result == CheckResult::Failed);
        Ok(if failed { Exit::FAILED } else { Exit::SUCCESS })
    }

    async fn checks(&self, context: &Context) -> Vec<Check> {
        let config = match context.loader(self.image.as_deref()).load() {
            Ok(config) => config,
            Err(error) => return vec![Check::failed("config", &error)],
        };
        let mut checks = vec![Check::ok("config", super::config::summary(&config))];
        let warnings = config.warnings().iter();
        checks.extend(
            warnings.map(|warning| Check::warning("config", &warning.message, "fix or remove that setting")),
        );
        match context.target_of(config) {
            Ok(target) => {
                checks.push(Check::ok("backend", target.backend.name()));
                checks.extend(target.backend.diagnose(&target.spec).await);
                checks.extend(self.trial(&target, &checks).await);
            }
            Err(error) => checks.push(Check::failed("backend", &error)),
        }
        checks
    }

    async fn trial(&self, target: &Target, so_far: &[Check]) -> Option<Check> {
        let name = target.backend.name();
        let lacks_image = so_far.iter().any(|check| check.name == "image" && check.result != CheckResult::Ok);
        if so_far.iter().any(|check| check.result == CheckResult::Failed) {
            return None;
        }
        let cost = match name {
            _ if BILLED.contains(&name) => Some("a sandbox is billed"),
            _ if lacks_image => Some("that may fetch the image"),
            _ if TRY_THEMSELVES.contains(&name) => return None,
            _ => None,
        };
        Some(match cost.filter(|_| !self.always_tries) {
            Some(cost) => {
                Check::warning("trial", format!("no command was tried, since {cost}"), "add `--try`")
            }
            None => try_commands(target.backend.as_ref(), &for_trial(target).await, "trial").await,
        })
    }
}

async fn for_trial(Target { backend, spec, .. }: &Target) -> Spec {
    let mut spec = spec.clone();
    // On ssh, credentials would stay in the account.
    spec.file_sync = false;
    // An image that is not named is that of the task's sandbox, as it is for the next command.
    let present = backend.status(&spec).await.ok().flatten().and_then(|status| status.summary.image);
    if let (Setting::Default(image), Some(present)) = (&mut spec.image, present) {
        *image = present;
    }
    spec
}

fn table(checks: &[Check]) -> String {
    let mut table = Table::default();
    for check in checks {
        table.row([&human::word(check.result), &check.name, &check.message]);
        if let Some(hint) = &check.hint {
            table.row(["", "", &format!("hint: {hint}")]);
        }
    }
    table.to_string()
}
