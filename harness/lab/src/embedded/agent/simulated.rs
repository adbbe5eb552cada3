//! A job's pod, whatever its image: it runs until it is told to end. A Spark driver also makes its
//! executors.

use anyhow::Result;
use queueproof_judge::object::Object;
use queueproof_stand_ins::Driver;
use serde_json::{Value, json};

use super::{
    Pod,
    status::{State, has_ended},
};

/// An annotation: end now, with this exit code.
pub(crate) const EXIT_CODE: &str = "queueproof/exit-code";
/// An annotation: keep running after deletion, for as long as it is set.
pub(crate) const HOLD: &str = "queueproof/hold";
const KILLED_BY_SIGTERM: i32 = 143;

fn exit_code(pod: &Value) -> Option<i32> {
    let annotations = pod.at("metadata.annotations");
    match annotations[EXIT_CODE].as_str() {
        Some(code) => Some(code.parse().unwrap_or(1)),
        None => (pod.is_terminating() && annotations[HOLD].is_null()).then_some(KILLED_BY_SIGTERM),
    }
}

pub(super) async fn run(pod: &Pod) -> Result<()> {
    let driver = tokio::select! {
        biased;
        driver = read_plan(pod) => driver?,
        _ = pod.until(Object::is_terminating) => return Ok(()),
    };
    pod.report(&State::Running { ready: true }, 0).await;
    let is_over = |it: &Value| has_ended(it) || exit_code(it).is_some();
    if let Some(Driver { executors, deletes_executors }) = driver {
        let is_stopping = |it: &Value| is_over(it) || it.is_terminating();
        for executor in &executors {
            let create = async || match pod.current().filter(|it| !is_stopping(it)) {
                Some(_) => pod.agent.api.create(executor).await,
                None => Ok(()),
            };
            pod.insist(create).await;
        }
        // Spark deletes them as soon as it is told to stop, however long it then takes to end.
        pod.until(is_stopping).await;
        for executor in executors.iter().filter(|_| deletes_executors) {
            pod.insist(async || pod.agent.api.delete_with(executor, json!({})).await).await;
        }
    }
    if let Some(code) = pod.until(is_over).await.and_then(|it| exit_code(&it)) {
        pod.report(&State::Ended { code }, 0).await;
    }
    Ok(())
}

/// Waits for a driver's ConfigMaps, which are made after the pod. Any other pod has no plan.
async fn read_plan(pod: &Pod) -> Result<Option<Driver>> {
    let (names, mut maps) = (Driver::config_maps(&pod.spec), pod.agent.config_maps.clone());
    if names.is_empty() {
        return Ok(None);
    }
    loop {
        let found: Option<Vec<_>> =
            names.iter().map(|name| maps.get(pod.spec.namespace(), name)).collect();
        if let Some(found) = found {
            return Driver::of(&pod.spec, &Vec::from_iter(found.iter().map(AsRef::as_ref)))
                .map(Some);
        }
        maps.changed().await;
    }
}
