//! Readiness and liveness probes.

use std::{path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use hyper::{Request, header::HOST};
use queueproof_model::object::Object;
use serde_json::Value;
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at, timeout};

use super::{Pod, network};
use crate::proxying;

/// A kubelet too may probe a container that is not ready more often than its period says.
const UNTIL_READY: Duration = Duration::from_millis(250);

pub(super) struct Probe<'a> {
    pod: &'a Value,
    settings: &'a Value,
    port: u16,
    ticks: Interval,
}

impl<'a> Probe<'a> {
    pub(super) fn of(pod: &'a Pod, container: &'a Value, field: &str) -> Result<Option<Self>> {
        let Some(settings) = container.get(field) else { return Ok(None) };
        let http = settings.get("httpGet").filter(|it| it["scheme"] != "HTTPS");
        let action = http.or(settings.get("tcpSocket")).with_context(|| {
            format!("the node agent runs only HTTP and TCP probes, and {field} is neither")
        })?;
        let port = network::port_of(&pod.spec, &action["port"])
            .with_context(|| format!("{field} names no port"))?;
        let period = seconds(settings, "periodSeconds").max(Duration::from_secs(1));
        let mut ticks =
            interval_at(Instant::now() + seconds(settings, "initialDelaySeconds"), period);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Ok(Some(Self { pod: &pod.spec, settings, port, ticks }))
    }

    /// Probes until the result has been `passing` as many times in a row as the pod asks.
    pub(super) async fn until(&mut self, passing: bool) {
        let threshold = if passing { "successThreshold" } else { "failureThreshold" };
        let mut in_a_row = 0;
        while in_a_row < self.settings[threshold].as_u64().unwrap_or(1) {
            self.ticks.tick().await;
            let result = timeout(seconds(self.settings, "timeoutSeconds"), self.ask()).await;
            in_a_row = if matches!(result, Ok(Ok(()))) == passing { in_a_row + 1 } else { 0 };
            if passing && in_a_row == 0 {
                self.ticks.reset_after(UNTIL_READY);
            }
        }
    }

    async fn ask(&self) -> Result<()> {
        let stream = network::connect(Path::new("."), self.pod, self.port).await?;
        let Some(get) = self.settings.get("httpGet") else { return Ok(()) };
        let request =
            Request::get(get.text("path")).header(HOST, "localhost").body(Default::default())?;
        let status = proxying::send(stream, request).await?.status();
        ensure!(status.is_success() || status.is_redirection(), "{status}");
        Ok(())
    }
}

fn seconds(settings: &Value, field: &str) -> Duration {
    Duration::from_secs(settings[field].as_u64().unwrap_or(0))
}
