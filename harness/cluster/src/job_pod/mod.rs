//! What a job's pod does, be it simulated or a container: it runs until it is told to end. A Spark
//! driver also makes its executors.

mod container;
mod reflector;

use anyhow::Result;
use queueproof_api::Api;
use queueproof_model::{object::Object, work::pod_has_ended};
use queueproof_stand_ins::Driver;
use serde_json::{Value, json};

pub use container::{rbac_objects, run_container};
pub use reflector::{Cached, Reflector};

/// An annotation: end now, with this exit code.
pub const EXIT_CODE: &str = "queueproof/exit-code";
/// An annotation: keep running after deletion, while it is set and the grace period lasts.
pub const HOLD: &str = "queueproof/hold";
/// The images of jobs. They are one and the same.
pub const IMAGES: [&str; 2] = ["localhost/queueproof/job:1", "localhost/queueproof/spark:1"];
/// What a node of ours claims to have. Jobs ask for far more than they use.
pub const NODE_SIZE: [(&str, &str); 4] =
    [("cpu", "256"), ("memory", "1Ti"), ("ephemeral-storage", "4Ti"), ("nvidia.com/gpu", "8")];
const KILLED_BY_SIGTERM: i32 = 143;

fn exit_code(pod: &Value) -> Option<i32> {
    let annotations = pod.at("metadata.annotations");
    match annotations[EXIT_CODE].as_str() {
        Some(code) => Some(code.parse().unwrap_or(1)),
        None => (pod.is_terminating() && annotations[HOLD].is_null()).then_some(KILLED_BY_SIGTERM),
    }
}

/// Waits for a driver's ConfigMaps, which are made after the pod. Any other pod has no plan.
pub async fn read_plan(pod: &Value, mut maps: Reflector) -> Result<Option<Driver>> {
    let names = Driver::config_maps(pod);
    if names.is_empty() {
        return Ok(None);
    }
    loop {
        let found: Option<Vec<_>> =
            names.iter().map(|name| maps.get(pod.namespace(), name)).collect();
        if let Some(found) = found {
            return Driver::of(pod, &Vec::from_iter(found.iter().map(|it| &**it))).map(Some);
        }
        maps.changed().await;
    }
}

/// One pod, followed through its changes.
pub struct PodLifecycle {
    pub pods: Reflector,
    /// The pod as it was first seen.
    pub spec: Cached,
}

impl PodLifecycle {
    /// Returns the exit code, unless the pod is gone or someone else has given it a final phase.
    pub async fn play(&self, api: &Api, driver: Option<Driver>) -> Option<i32> {
        let is_over = |it: &Value| pod_has_ended(it) || exit_code(it).is_some();
        if let Some(Driver { executors, deletes_executors }) = driver {
            let is_stopping = |it: &Value| is_over(it) || it.is_terminating();
            for executor in &executors {
                let create = async || match self.current().filter(|it| !is_stopping(it)) {
                    Some(_) => api.create(executor).await,
                    None => Ok(()),
                };
                self.retry_write(create).await;
            }
            // Spark deletes them as soon as it is told to stop, however long it then takes to end.
            self.until(is_stopping).await;
            for executor in executors.iter().filter(|_| deletes_executors) {
                self.retry_write(async || api.delete_with(executor, json!({})).await).await;
            }
        }
        self.until(is_over).await.and_then(|it| exit_code(&it))
    }

    /// The pod as it is now, unless it is gone.
    pub fn current(&self) -> Option<Cached> {
        let named = self.pods.get(self.spec.namespace(), self.spec.name());
        named.filter(|it| it.uid() == self.spec.uid())
    }

    /// Waits until the pod satisfies `condition` or is gone. Like a kubelet, it has no deadline.
    pub async fn until(&self, condition: impl Fn(&Value) -> bool) -> Option<Cached> {
        let mut pods = self.pods.clone();
        loop {
            match self.current() {
                Some(pod) if !condition(&pod) => pods.changed().await,
                settled => return settled,
            }
        }
    }

    /// Repeats a write for as long as the pod exists: the API server may be away for a while.
    pub async fn retry_write(&self, write: impl AsyncFn() -> Result<()>) {
        while self.current().is_some() {
            let Err(error) = write().await else { return };
            eprintln!("{}: {error:#}", self.spec.id());
            let _ = tokio::time::timeout(std::time::Duration::from_secs(1), self.until(|_| false))
                .await;
        }
    }
}
