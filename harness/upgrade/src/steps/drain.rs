//! Keeps a hop from beginning while a MultiKueue manager has work that the hop would harm.

use anyhow::{Result, bail};
use queueproof_model::{cause::some_of, object::Object};
use queueproof_plan::skew::{Drain, dispatching};

use crate::{cluster::Client, options::Options};

/// `manager` is the manager's cluster. Nothing is waited for, as jobs may run for days.
pub(crate) async fn require(
    manager: &Client<'_>,
    options: &Options<'_>,
    drain: Drain,
) -> Result<()> {
    let (checks, workloads) =
        (manager.list("AdmissionCheck").await?, manager.list("Workload").await?);
    let checks = dispatching(&checks);
    let left = some_of(workloads.iter().filter(|it| drain.waits_for(it, &checks)).map(Object::id));
    let (what, harm, advice) = (drain.what(), drain.harm(), drain.advice());
    if left.is_empty() {
        return Ok(());
    } else if options.accepts_loss || manager.is_dry {
        manager.say(format!("  has not drained: {left}. {harm}"));
        return Ok(());
    }
    bail!(
        "{what} must end first, and these have not: {left}. {harm} {advice} Or give --accept-loss"
    )
}
