//! Hitting a limit. These apply only where the back end reports a small one in force, and each
//! asks for a bounded amount, so a limit that does not hold harms nothing.

use super::verdict::{Expect, Verdict, given, noticed};
use super::{Case, Trial};
use crate::{NoticeKind, Usage, quote};

pub(super) const CASES: &[Case] = cases![the_process_limit_is_named, the_memory_limit_is_named];

async fn limits(trial: &Trial<'_>) -> Verdict<Usage> {
    given(!trial.is_plain(), "the plain driver does not watch limits")?;
    Ok(trial.backend.status(&trial.spec).await?.map(|status| status.limits).unwrap_or_default())
}

async fn the_process_limit_is_named(trial: &Trial<'_>) -> Verdict {
    let most = limits(trial).await?.pids.unwrap_or(u64::MAX);
    given(most <= 512, "no limit of at most 512 processes is in force")?;
    let fill = format!(
        "trap 'kill $all; wait' EXIT; n=0; while [ $n -le {most} ]; do {} & all=\"$all $!\" n=$((n + 1)); done",
        trial.sleep()
    );
    let output = trial.run(format!("sh -c {}", quote(&fill))).await?;
    noticed(&output.outcome, NoticeKind::PidsLimit, "docker_pids_limit")?;
    trial.run("echo alive | cat").await?.prints("alive\n")
}

async fn the_memory_limit_is_named(trial: &Trial<'_>) -> Verdict {
    let most = limits(trial).await?.memory_bytes.unwrap_or(u64::MAX);
    given(most <= 512 << 20, "no limit of at most 512 MiB is in force")?;
    let output = trial.run(format!("dd if=/dev/zero of=/dev/null count=1 bs={}", most * 2)).await?;
    noticed(&output.outcome, NoticeKind::MemoryLimit, "container_memory")?;
    trial.run("echo alive | cat").await?.prints("alive\n")
}
