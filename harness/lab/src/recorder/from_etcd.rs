//! Records by watching etcd itself: one ordered stream of the stored bytes, which neither a replaced
//! CRD nor a dead conversion webhook can break.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use tokio::time::{interval, timeout};
use tonic::Streaming;

use super::{
    ApiProbe, PULSE, Requests,
    etcd::{Etcd, EtcdAddress, WatchResponse},
    tape::Tape,
};
use crate::api::Api;

const DEADLINE: Duration = Duration::from_secs(60);

/// From etcd's first revision.
pub(super) async fn record(
    address: EtcdAddress,
    api: Api,
    tape: &mut Tape,
    requests: &mut Requests,
) -> Result<()> {
    let mut etcd = Etcd::connect(address).await?;
    let mut changes = etcd.watch(tape.revision + 1).await?;
    let mut pulse = interval(PULSE);
    let probe = ApiProbe::default();
    let mut asking = pin!(probe.keep_asking(api));
    loop {
        let request = tokio::select! {
            response = changes.message() => {
                write(tape, response?)?;
                continue;
            }
            () = &mut asking => continue,
            _ = pulse.tick() => None,
            request = requests.recv() => match request {
                None => return Ok(()),
                request => request,
            },
        };
        timeout(DEADLINE, catch_up(&mut etcd, &mut changes, tape))
            .await
            .context("etcd does not answer, or is written to faster than can be recorded")??;
        tape.follow_api(&probe);
        tape.take_pulse()?;
        if let Some(request) = request
            && request.answer(tape)?.is_break()
        {
            return Ok(());
        }
    }
}

async fn catch_up(
    etcd: &mut Etcd,
    changes: &mut Streaming<WatchResponse>,
    tape: &mut Tape,
) -> Result<()> {
    let latest = etcd.revision().await?;
    while tape.revision < latest {
        write(tape, changes.message().await?)?;
    }
    Ok(())
}

fn write(tape: &mut Tape, response: Option<WatchResponse>) -> Result<()> {
    let response = response.context("etcd closed the watch")?;
    ensure!(!response.canceled, "etcd cancelled the watch");
    response.changes.into_iter().try_for_each(|change| tape.change(change))
}
