//! The life of a SparkApplication, attempt by attempt.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use kube::api::DeleteParams;
use serde_json::{Value, json};

use super::{Defect, Reconcile, has_passed, time};
use crate::{
    cluster::{
        entries, is, is_suspended, is_terminating, items, label, name, namespace, reference_to,
        text,
    },
    spark::{self, Conf},
};

const FINALIZER: &str = "sparkapplications.spark.apache.org/finalizer";
const RETAINED: &str = "TerminatedWithoutReleaseResources";

impl Reconcile<'_> {
    pub(super) async fn follow_application(&self) -> Result<()> {
        let finalizers = || items(&self.job["metadata"]["finalizers"]).map(text);
        let set_finalizers = |list: Vec<&str>| {
            self.cluster.patch(self.job, json!({"metadata": {"finalizers": list}}))
        };
        let has_finalizer = finalizers().any(|it| it == FINALIZER);
        if is_terminating(self.job) {
            let deleted = time(&self.job["metadata"]["deletionTimestamp"]);
            if has_finalizer && self.clean_up(deleted, false).await? {
                set_finalizers(finalizers().filter(|it| *it != FINALIZER).collect()).await?;
            }
            return Ok(());
        }
        if !has_finalizer {
            return set_finalizers(finalizers().chain([FINALIZER]).collect()).await;
        }
        let backoff = self.millis("restartConfig", "restartBackoffMillis", 30_000);
        match self.state() {
            "ScheduledToRestart" if !has_passed(self.state_time(), backoff) => Ok(()),
            "" | "Submitted" | "ScheduledToRestart" => self.start_attempt().await,
            "DriverRequested" | "DriverReady" | "RunningHealthy" => self.watch_attempt().await,
            "Suspended" => self.stay_suspended().await,
            RETAINED => self.let_retention_expire().await,
            "ResourceReleased" => Ok(()),
            _ => self.end_attempt().await,
        }
    }

    fn tolerations(&self) -> &Value {
        &self.job["spec"]["applicationTolerations"]
    }

    fn millis(&self, group: &str, setting: &str, default: i64) -> i64 {
        self.tolerations()[group][setting].as_i64().unwrap_or(default)
    }

    fn grace_millis(&self) -> i64 {
        self.millis("applicationTimeoutConfig", "forceTerminationGracePeriodMillis", 300_000)
    }

    fn attempt(&self, counter: &str) -> i64 {
        self.job["status"]["currentAttemptSummary"]["attemptInfo"][counter].as_i64().unwrap_or(0)
    }

    fn driver_name(&self) -> String {
        format!("{}-{}-driver", name(self.job), self.attempt("id"))
    }

    async fn next_attempt(&self, state: &str, restarts: i64) -> Result<()> {
        let info = json!({"id": self.attempt("id") + 1, "restartCounter": self.attempt("restartCounter") + restarts});
        let state = json!({"currentStateSummary": state, "message": "", "suspendReason": null});
        self.enter_with(state, json!({"currentAttemptSummary": {"attemptInfo": info}})).await
    }

    fn template(&self, role: &str) -> &Value {
        &self.job["spec"][format!("{role}Spec")]["podTemplateSpec"]
    }

    fn conf(&self) -> Conf {
        let mut conf = Conf::of(&self.job["spec"]["sparkConf"]);
        conf.set("spark.kubernetes.namespace", namespace(self.job));
        conf.set("spark.kubernetes.driver.pod.name", self.driver_name());
        if !self.job["spec"]["pyFiles"].is_null() {
            conf.set("spark.kubernetes.resource.type", "python");
        }
        // Executors are left to the garbage collector, unless the application says otherwise.
        conf.0.entry(spark::DELETES_EXECUTORS.into()).or_insert("false".into());
        for role in ["driver", "executor"] {
            for (key, value) in entries(&self.labels()) {
                conf.set(format!("spark.kubernetes.{role}.label.{key}"), text(value));
            }
        }
        conf
    }

    /// Why the size of the application cannot be known before it runs, if so.
    fn unqueueable(&self, conf: &Conf) -> Option<&'static str> {
        let reserves = self.job["metadata"]["annotations"]["spark.operator/kueue-reserve-max-executors"]
            == "true";
        let only_as_file = |role| {
            conf.get(&format!("spark.kubernetes.{role}.podTemplateFile")).is_some()
                && self.template(role).is_null()
        };
        if conf.is_on("spark.dynamicAllocation.enabled") && !reserves {
            return Some("an application with dynamic allocation cannot be queued");
        }
        (only_as_file("driver") || only_as_file("executor"))
            .then_some("a podTemplateFile cannot be queued")
    }

    async fn start_attempt(&self) -> Result<()> {
        let mut conf = self.conf();
        if let Some(why) = self.unqueueable(&conf).filter(|_| self.is_queued()) {
            return self.fail_to_schedule(why).await;
        }
        let mut sets = vec![spark::pod_set("driver", 1, conf.requests("driver")?)];
        if conf.executors()? > 0 {
            sets.push(spark::pod_set("executor", conf.executors()?, conf.requests("executor")?));
        }
        let Some(node_labels) = self.admission(sets.into()).await? else { return Ok(()) };
        for (key, value) in entries(&node_labels) {
            conf.set(format!("spark.kubernetes.node.selector.{key}"), text(value));
        }
        if self.may_go_on(self.request_driver(conf).await).await? {
            self.enter("DriverRequested", "").await?;
        }
        Ok(())
    }

    async fn request_driver(&self, conf: Conf) -> Result<Value> {
        let metadata = |name: &str, owner| json!({"namespace": namespace(self.job), "name": name, "ownerReferences": [reference_to(owner, false)]});
        for map in items(&self.job["spec"]["configMapSpecs"]) {
            let map = json!({"kind": "ConfigMap", "metadata": metadata(text(&map["name"]), self.job), "data": map["data"]});
            self.cluster.create(map).await?;
        }
        let mut driver_template = self.template("driver").clone();
        driver_template["metadata"]["ownerReferences"] = json!([reference_to(self.job, false)]);
        let executor_template =
            Some(self.template("executor").clone()).filter(|it| !it.is_null()).unwrap_or(json!({}));
        let driver = spark::launch(self.cluster, conf, driver_template, executor_template).await?;
        let metadata = metadata(&format!("{}-svc", name(&driver)), &driver);
        let service =
            json!({"kind": "Service", "metadata": metadata, "spec": {"clusterIP": "None"}});
        self.cluster.create(service).await
    }

    async fn watch_attempt(&self) -> Result<()> {
        if self.follow_workload().await? {
            return Ok(());
        }
        let driver = self.cluster.get("Pod", namespace(self.job), &self.driver_name()).await?;
        let Some(driver) = driver else { return self.enter("Failed", "the driver is gone").await };
        let is_late = |setting| {
            has_passed(self.state_time(), self.millis("applicationTimeoutConfig", setting, 300_000))
        };
        let is_executor = |pod: &&Value| label(pod, "spark-role") == "executor" && is(pod, "Ready");
        let executors = self.own_pods().into_iter().flatten().filter(is_executor).count() as i64;
        let has_enough = executors >= self.millis("instanceConfig", "initExecutors", 0);
        let next = match (self.state(), text(&driver["status"]["phase"])) {
            (_, "Succeeded") => "Succeeded",
            (_, "Failed") if driver["status"]["reason"] == "Evicted" => "DriverEvicted",
            (_, "Failed") => "Failed",
            ("DriverRequested", _) if is(&driver, "Ready") => "DriverReady",
            ("DriverRequested", _) if is_late("driverStartTimeoutMillis") => "DriverStartTimedOut",
            ("DriverReady", _) if has_enough => "RunningHealthy",
            ("DriverReady", _) if is_late("executorStartTimeoutMillis") => "ExecutorsStartTimedOut",
            _ => return Ok(()),
        };
        self.enter(next, "").await
    }

    async fn stay_suspended(&self) -> Result<()> {
        self.delete_driver(false).await?;
        if !self.pods_are_gone_or_overdue(self.grace_millis()) {
            return Ok(());
        }
        self.release().await?;
        if is_suspended(self.job) { Ok(()) } else { self.next_attempt("Submitted", 0).await }
    }

    async fn end_attempt(&self) -> Result<()> {
        let (state, restart) = (self.state(), &self.tolerations()["restartConfig"]);
        let applies =
            |policy: &Value| policy == "Always" || policy == "OnFailure" && state != "Succeeded";
        let may_restart = !["", "Never"].contains(&text(&restart["restartPolicy"]));
        if applies(&self.tolerations()["resourceRetainPolicy"]) && !may_restart {
            match state {
                "Succeeded" => self.mark("Finished", "Succeeded").await?,
                "Failed" | "DriverEvicted" => self.mark("Finished", "Failed").await?,
                _ => {}
            }
            return self.enter(RETAINED, "").await;
        }
        let restarts = applies(&restart["restartPolicy"])
            && self.attempt("restartCounter") < restart["maxRestartAttempts"].as_i64().unwrap_or(3);
        let keeps_workload = restarts && self.has(Defect::ReusesAdmission);
        match self.clean_up(self.state_time(), keeps_workload).await? {
            true if restarts => self.next_attempt("ScheduledToRestart", 1).await,
            true => self.enter("ResourceReleased", "").await,
            false => Ok(()),
        }
    }

    async fn let_retention_expire(&self) -> Result<()> {
        let lasts = self.tolerations()["resourceRetainDurationMillis"].as_i64();
        let lasts = lasts.filter(|it| *it >= 0).map(SignedDuration::from_millis);
        let expiry = self.state_time().zip(lasts).map(|(from, lasts)| from + lasts);
        if has_passed(expiry, 0) && self.clean_up(expiry, false).await? {
            self.enter("ResourceReleased", "the retention has expired").await?;
        }
        Ok(())
    }

    /// Deletes the attempt's resources, then its Workload once no pod is left or the grace period
    /// from `since` is over. Returns whether all that is done.
    async fn clean_up(&self, since: Option<Timestamp>, keeps_workload: bool) -> Result<bool> {
        if self.has(Defect::ReleasesFirst) {
            self.release().await?;
        }
        let mut outcome = Ok(());
        for map in items(&self.job["spec"]["configMapSpecs"]) {
            outcome = outcome.and(self.delete("ConfigMap", text(&map["name"])).await);
        }
        if outcome.is_ok() || !self.has(Defect::StopsAtForbidden) {
            self.delete_driver(has_passed(self.state_time(), self.grace_millis())).await?;
        }
        let counts = |pod: &Value| {
            !self.has(Defect::IgnoresExecutors) || label(pod, "spark-role") == "driver"
        };
        // Pods that cannot be listed may still be there.
        let pods_remain = self.own_pods().is_none_or(|pods| pods.into_iter().any(counts));
        let is_overdue = has_passed(since, self.grace_millis()) && !self.has(Defect::WaitsForEver);
        let holds_quota = self.workload().is_some_and(|it| !is(it, "Finished"));
        if holds_quota && pods_remain && !is_overdue {
            return Ok(false);
        }
        if !keeps_workload {
            self.release().await?;
        }
        outcome.map(|()| true)
    }

    async fn delete_driver(&self, by_force: bool) -> Result<()> {
        let grace_period_seconds = by_force.then_some(0);
        let how = DeleteParams { grace_period_seconds, ..DeleteParams::foreground() };
        self.cluster.delete("Pod", namespace(self.job), &self.driver_name(), how).await
    }
}
