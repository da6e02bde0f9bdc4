//! Finding a sandbox, and letting go of it.

use std::time::Duration;

use super::verdict::{Expect, Verdict, ensure, eventually, refused, same};
use super::{Case, Trial};
use crate::{ErrorKind, Notices, Sandbox, Sharing, State};

/// In this order: the last removes the sandbox.
pub(super) const CASES: &[Case] = cases![
    an_open_sandbox_is_listed_and_can_be_attached_to,
    cleanup_ends_commands_and_spares_background_processes,
    a_private_sandbox_is_apart_and_goes_at_cleanup,
    forced_cleanup_removes_where_the_capability_says_so,
];

async fn is_listed(trial: &Trial<'_>, id: &str) -> Verdict<bool> {
    Ok(trial.backend.list(&trial.spec).await?.iter().any(|one| one.id == id))
}

async fn an_open_sandbox_is_listed_and_can_be_attached_to(trial: &Trial<'_>) -> Verdict {
    trial.needs_sharing()?;
    let (backend, id, notices) = (trial.backend, trial.sandbox.describe().id, Notices::default());
    let status = backend.status(&trial.spec).await?.map(|status| (status.summary.id, status.summary.state));
    same(&status, &Some((id.clone(), State::Running)))?;
    ensure(is_listed(trial, &id).await?, "it is not listed")?;
    same(&backend.attach(&trial.spec, &notices).await?.map(|found| found.describe().id), &Some(id))?;
    let mut absent = trial.spec.clone();
    absent.identity = absent.identity.unique();
    ensure(backend.attach(&absent, &notices).await?.is_none(), "attaching made a sandbox")?;
    ensure(!backend.remove(&absent, false, &notices).await?, "a sandbox that never was is reported removed")
}

async fn cleanup_ends_commands_and_spares_background_processes(trial: &Trial<'_>) -> Verdict {
    let other = trial.reopen(|_| {}).await?;
    ensure(other.wait_for_cleanup(Duration::ZERO).await, "it waits for a cleanup that never began")?;
    other.execute(trial.command(format!("export KEPT=1; {} &", trial.sleeper("sh -c", "behind")))).await?;
    let running = other.start(trial.command(trial.sleeper("sh -c", "front"))).await?;
    trial.until_living("front", 1).await?;
    other.cleanup(false).await?;
    other.cleanup(false).await?;
    ensure(other.wait_for_cleanup(Duration::ZERO).await, "the cleanup is not finished")?;
    refused(other.execute(":").await, ErrorKind::Closed)?;
    trial.until_living("front", 0).await?;
    drop(running);
    same(&trial.living(&trial.sandbox, "behind").await?, &1)?;
    trial.run("echo $KEPT").await?.prints("1\n")
}

async fn a_private_sandbox_is_apart_and_goes_at_cleanup(trial: &Trial<'_>) -> Verdict {
    trial.run("export SHARED=1").await?.prints("")?;
    let mut spec = trial.spec.clone();
    spec.sharing = Sharing::Disposable;
    let private = Sandbox::open(trial.backend, spec).await?;
    let (id, seen) = (private.describe().id, private.execute(trial.command("echo ${SHARED-unset}")).await);
    private.cleanup(false).await?;
    private.cleanup(true).await?;
    seen?.prints("unset\n")?;
    eventually("the private sandbox is gone", async || Ok(!is_listed(trial, &id).await?)).await?;
    trial.run("echo $SHARED").await?.prints("1\n")
}

async fn forced_cleanup_removes_where_the_capability_says_so(trial: &Trial<'_>) -> Verdict {
    let (sandbox, description) = (&trial.sandbox, trial.sandbox.describe());
    trial.tidy(sandbox).await?;
    sandbox.cleanup(false).await?;
    sandbox.cleanup(true).await?;
    sandbox.cleanup(true).await?;
    refused(sandbox.execute(":").await, ErrorKind::Closed)?;
    if !description.capabilities.force_remove {
        return Ok(());
    }
    eventually("the sandbox is gone", async || Ok(!is_listed(trial, &description.id).await?)).await?;
    ensure(trial.backend.attach(&trial.spec, &Notices::default()).await?.is_none(), "it can be attached to")
}
