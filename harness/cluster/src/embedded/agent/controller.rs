//! A controller's pod, which really runs: started, probed, restarted and stopped.

use std::{fs, time::Duration};

use anyhow::{Result, bail};
use queueproof_model::object::Object;
use queueproof_store::layers::unpack_layers;
use serde_json::Value;
use tokio::time::timeout;

use super::{
    Pod, network,
    paths::{ROOT, SOCKETS, folder_of},
    probe::Probe,
    sandbox::Sandbox,
    status::State,
    volumes::Volumes,
};
use crate::images::Image;

const LONGEST_BACK_OFF_SECONDS: u64 = 10;

pub(super) async fn run(pod: &Pod, image: &Image) -> Result<()> {
    let ([container], []) =
        (pod.spec.list("spec.containers"), pod.spec.list("spec.initContainers"))
    else {
        bail!("the node agent runs controllers with one container only");
    };
    let folder = folder_of(pod.spec.uid());
    fs::create_dir_all(folder.join(SOCKETS))?;
    if image.program.is_dir() {
        let (layers, root) = (image.program.clone(), folder.join(ROOT));
        tokio::task::spawn_blocking(move || unpack_layers(&layers, &root)).await??;
    }
    let mut volumes = Volumes::new(pod);
    tokio::select! {
        mounted = volumes.first_sync() => mounted?,
        _ = pod.lifecycle.until(Object::is_terminating) => return Ok(()),
    }
    let lives = async {
        let mut restarts = 0;
        loop {
            let code = live_once(pod, container, image, restarts).await?;
            if pod.lifecycle.current().is_some_and(|it| !it.is_terminating()) {
                restarts += 1;
                let message = format!("its last run ended with code {code}");
                pod.report(&State::Waiting { reason: "CrashLoopBackOff", message }, restarts).await;
            }
            let back_off = Duration::from_secs(u64::from(restarts).min(LONGEST_BACK_OFF_SECONDS));
            if timeout(back_off, pod.lifecycle.until(Object::is_terminating)).await.is_ok() {
                pod.report(&State::Ended { code }, restarts).await;
                return Ok(());
            }
        }
    };
    let outcome = tokio::select! {
        outcome = lives => outcome,
        failure = volumes.keep_in_sync() => failure,
        failure = network::serve_calls(&pod.agent, &pod.spec) => failure,
        failure = network::serve_api(&folder, pod) => failure,
    };
    fs::remove_dir_all(folder)?;
    outcome
}

/// Runs the container until it ends, fails its liveness probe or is deleted.
async fn live_once(pod: &Pod, container: &Value, image: &Image, restarts: u32) -> Result<i32> {
    let mut sandbox = Sandbox::start(pod, container, image).await?;
    let readiness = Probe::of(pod, container, "readinessProbe")?;
    let liveness = Probe::of(pod, container, "livenessProbe")?;
    let report_readiness = async {
        let mut ready = readiness.is_none();
        pod.report(&State::Running { ready }, restarts).await;
        let Some(mut probe) = readiness else { return std::future::pending().await };
        loop {
            ready = !ready;
            probe.until(ready).await;
            pod.report(&State::Running { ready }, restarts).await;
        }
    };
    let dead = async {
        match liveness {
            Some(mut probe) => probe.until(false).await,
            None => std::future::pending().await,
        }
    };
    let grace = tokio::select! {
        code = sandbox.wait() => return code,
        () = report_readiness => None,
        () = dead => pod.spec.at("spec.terminationGracePeriodSeconds").as_u64(),
        last = pod.lifecycle.until(Object::is_terminating) => {
            last.and_then(|it| it.at("metadata.deletionGracePeriodSeconds").as_u64())
        }
    };
    sandbox.stop(Duration::from_secs(grace.unwrap_or(0))).await
}
