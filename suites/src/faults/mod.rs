//! Runbooks with one mistake each. A scenario passes when the checks find just what the mistake does.

mod helm;
mod phases;

use anyhow::Result;
pub(crate) use helm::with_alpha_crds_refused;
use queueproof_lab::{Lab, Platform, Scenario};

use crate::{queues::one_busy_project, releases::BUNDLED};

const FLAVOR: &str = "ResourceFlavor/default-flavor";

pub(crate) fn scenarios() -> impl Iterator<Item = Scenario> {
    phases::scenarios().chain(helm::scenarios())
}

/// A platform with one running Job, and with whatever `set_up` adds.
async fn small_platform<'a>(
    lab: &'a Lab,
    version: &str,
    set_up: impl AsyncFn(&Lab) -> Result<()>,
) -> Result<Platform<'a>> {
    let platform = Platform::install(lab, version).await?;
    one_busy_project(lab).await?;
    set_up(lab).await?;
    lab.checkpoint("bundled", BUNDLED).await?;
    Ok(platform)
}

async fn nothing(_: &Lab) -> Result<()> {
    Ok(())
}
