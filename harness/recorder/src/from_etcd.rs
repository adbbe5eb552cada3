//! Records by watching etcd itself: one ordered stream of the stored bytes, which neither a replaced
//! CRD nor a dead conversion webhook can break.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, ensure};
use queueproof_api::Api;
use tokio::time::{interval, timeout};
use tonic::Streaming;

use super::{
    etcd::{Etcd, EtcdAddress, WatchResponse},
    writer::HistoryWriter,
};
use crate::{
    api_probe::{ApiProbe, HEARTBEAT},
    request::Requests,
};

const DEADLINE: Duration = Duration::from_secs(60);

/// From etcd's first revision.
pub(super) async fn record(
    address: EtcdAddress,
    api: Api,
    writer: &mut HistoryWriter,
    requests: &mut Requests,
) -> Result<()> {
    let mut etcd = Etcd::connect(address).await?;
    let mut changes = etcd.watch(writer.revision + 1).await?;
    let mut pulse = interval(HEARTBEAT);
    let probe = ApiProbe::default();
    let mut asking = pin!(probe.keep_asking(api));
    loop {
        let request = tokio::select! {
            response = changes.message() => {
                write(writer, response?)?;
                continue;
            }
            () = &mut asking => continue,
            _ = pulse.tick() => None,
            request = requests.recv() => match request {
                None => return Ok(()),
                request => request,
            },
        };
        timeout(DEADLINE, catch_up(&mut etcd, &mut changes, writer))
            .await
            .context("etcd does not answer, or is written to faster than can be recorded")??;
        writer.follow_api(&probe);
        writer.heartbeat()?;
        if let Some(request) = request
            && request.answer(writer)?
        {
            return Ok(());
        }
    }
}

async fn catch_up(
    etcd: &mut Etcd,
    changes: &mut Streaming<WatchResponse>,
    writer: &mut HistoryWriter,
) -> Result<()> {
    let latest = etcd.revision().await?;
    while writer.revision < latest {
        write(writer, changes.message().await?)?;
    }
    Ok(())
}

fn write(writer: &mut HistoryWriter, response: Option<WatchResponse>) -> Result<()> {
    let response = response.context("etcd closed the watch")?;
    ensure!(!response.canceled, "etcd cancelled the watch");
    response.changes.into_iter().try_for_each(|change| writer.change(change))
}
