//! A job's pod, whatever its image: it runs until it is told to end.

use anyhow::Result;
use queueproof_judge::object::Object;
use serde_json::Value;

use super::{
    Pod,
    status::{State, has_ended},
};

/// An annotation: end now, with this exit code.
pub(crate) const EXIT_CODE: &str = "queueproof/exit-code";
/// An annotation: keep running after deletion, for as long as it is set.
const HOLD: &str = "queueproof/hold";
const KILLED_BY_SIGTERM: i32 = 143;

fn exit_code(pod: &Value) -> Option<i32> {
    let annotations = pod.at("metadata.annotations");
    match annotations[EXIT_CODE].as_str() {
        Some(code) => Some(code.parse().unwrap_or(1)),
        None => (pod.is_terminating() && annotations[HOLD].is_null()).then_some(KILLED_BY_SIGTERM),
    }
}

pub(super) async fn run(pod: &Pod) -> Result<()> {
    pod.report(&State::Running { ready: true }, 0).await;
    let last = pod.until(|it| has_ended(it) || exit_code(it).is_some()).await;
    if let Some(code) = last.and_then(|it| exit_code(&it)) {
        pod.report(&State::Ended { code }, 0).await;
    }
    Ok(())
}
