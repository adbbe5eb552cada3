//! The stand-in for Apache's spark-kubernetes-operator, written from the rules of its contract.

mod application;
mod defect;
mod queueing;
mod standalone;

use std::{cell::RefCell, collections::BTreeSet};

use anyhow::Result;
pub use defect::Defect;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::cluster::{APACHE, Cluster, View, entries, label, name, namespace, refusal, text};

const READ: [&str; 5] =
    ["SparkApplication", "SparkCluster", "Workload", "ResourceFlavor", "WorkloadPriorityClass"];

/// Runs the operator, inside its pod.
pub async fn run_apache_operator(defect: Option<Defect>) -> Result<()> {
    let cluster = &Cluster { spark_api: APACHE, ..Cluster::connect()? };
    let uses_kueue = std::env::var("KUEUE_ENABLED").is_ok_and(|it| it == "true");
    let told = &RefCell::default();
    let pass = async |view: View| {
        let pods = cluster.read(&["Pod"]).await.inspect_err(|error| eprintln!("{error:#}")).ok();
        let pods = pods.as_ref();
        for job in view.all("SparkApplication").chain(view.all("SparkCluster")) {
            let pass = Reconcile { cluster, view: &view, pods, job, defect, uses_kueue, told };
            let outcome = match text(&job["kind"]) {
                "SparkCluster" => pass.follow_cluster().await,
                _ => pass.follow_application().await,
            };
            if let Err(error) = outcome {
                eprintln!("{}: {error:#}", name(job));
            }
        }
    };
    cluster.reconcile(&READ, pass).await
}

/// One look at one application or cluster.
struct Reconcile<'a> {
    cluster: &'a Cluster,
    view: &'a View,
    /// Nothing, if they could not be listed.
    pods: Option<&'a View>,
    job: &'a Value,
    defect: Option<Defect>,
    uses_kueue: bool,
    /// The events that have been published, by UID and reason.
    told: &'a RefCell<BTreeSet<(String, String)>>,
}

fn time(value: &Value) -> Option<Timestamp> {
    text(value).parse().ok()
}

fn has_passed(from: Option<Timestamp>, millis: i64) -> bool {
    from.is_some_and(|from| {
        Timestamp::now().duration_since(from) >= SignedDuration::from_millis(millis)
    })
}

impl Reconcile<'_> {
    fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }

    fn state(&self) -> &str {
        text(&self.job["status"]["currentState"]["currentStateSummary"])
    }

    fn state_time(&self) -> Option<Timestamp> {
        time(&self.job["status"]["currentState"]["lastTransitionTime"])
    }

    fn name_label(&self) -> &'static str {
        match text(&self.job["kind"]) {
            "SparkCluster" => "spark.operator/spark-cluster-name",
            _ => "spark.operator/spark-app-name",
        }
    }

    fn labels(&self) -> Value {
        json!({self.name_label(): name(self.job), "spark.operator/name": "spark-kubernetes-operator"})
    }

    fn own_pods(&self) -> Option<Vec<&Value>> {
        let is_own = |pod: &&Value| {
            namespace(pod) == namespace(self.job) && label(pod, self.name_label()) == name(self.job)
        };
        Some(self.pods?.all("Pod").filter(is_own).collect())
    }

    /// Whether each pod is gone, or has outlived its own deletion by the grace period.
    fn pods_are_gone_or_overdue(&self, grace_millis: i64) -> bool {
        let is_overdue = |pod: &Value| {
            !self.has(Defect::WaitsForEver)
                && has_passed(time(&pod["metadata"]["deletionTimestamp"]), grace_millis)
        };
        self.own_pods().is_some_and(|pods| pods.into_iter().all(is_overdue))
    }

    async fn enter(&self, state: &str, message: &str) -> Result<()> {
        let state =
            json!({"currentStateSummary": state, "message": message, "suspendReason": null});
        self.enter_with(state, json!({})).await
    }

    /// `status` holds other fields that change with the state.
    async fn enter_with(&self, mut state: Value, mut status: Value) -> Result<()> {
        state["lastTransitionTime"] = json!(Timestamp::now().to_string());
        let number = entries(&self.job["status"]["stateTransitionHistory"]).count();
        status["stateTransitionHistory"][number.to_string()] = state.clone();
        status["currentState"] = state;
        self.cluster.merge_status(self.job, status).await
    }

    async fn fail_to_schedule(&self, cause: &str) -> Result<()> {
        self.enter("SchedulingFailure", cause).await?;
        self.tell("Warning", "SchedulingFailure").await
    }

    /// Whether a job may go on after one of its objects was made. It may if that was there already,
    /// and it fails for good if the API server has refused it.
    async fn may_go_on<T>(&self, made: Result<T>) -> Result<bool> {
        let Err(error) = made else { return Ok(true) };
        match refusal(&error) {
            Some(409) => Ok(true),
            Some(403 | 422) => self.fail_to_schedule(&format!("{error:#}")).await.map(|()| false),
            _ => Err(error),
        }
    }

    /// Publishes an Event, once.
    async fn tell(&self, kind: &str, reason: &str) -> Result<()> {
        let (job, uid) = (self.job, &self.job["metadata"]["uid"]);
        if self.told.borrow_mut().insert((text(uid).into(), reason.into())) {
            self.cluster.create(json!({
                "kind": "Event",
                "metadata": {"namespace": namespace(job), "generateName": format!("{}.", name(job)).replace('.', "-")},
                "involvedObject": {"apiVersion": APACHE, "kind": job["kind"], "namespace": namespace(job), "name": name(job), "uid": uid},
                "type": kind,
                "reason": reason,
            })).await?;
        }
        Ok(())
    }

    async fn delete(&self, kind: &str, name: &str) -> Result<()> {
        self.cluster.delete(kind, namespace(self.job), name, Default::default()).await
    }
}
