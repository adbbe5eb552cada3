//! What happens to jobs that run or wait.

use jiff::{SignedDuration, Timestamp};
use queueproof_model::{
    jobs::{self, SPARK_FRAMEWORK, STATEFUL_SET, pods, spark},
    object::Object,
    release::{Release, Trait},
};
use serde_json::{Value, json};

use super::{Level, Upgrade, Warning, holds, ids, warn};
use crate::steps::STUCK_PODS;

const DEFAULT_TIMEOUT: SignedDuration = SignedDuration::from_mins(30);

impl Upgrade<'_> {
    pub(super) fn is_new(&self, it: Trait) -> bool {
        let (from, to) = self.ends();
        to.traits.contains(&it) && !from.traits.contains(&it)
    }

    pub(super) fn terminating_flavors(&self) -> Option<Warning> {
        warn(
            "flavor-terminating",
            Level::Decide,
            ids(self.cluster.all("ResourceFlavor").filter(|it| it.is_terminating())),
            "A manager that starts may let a deleted flavor go before it has read the queues that use it, which then admit nothing.",
            "Take it out of its queues, or make it again. The script does not begin while one is terminating.",
        )
    }

    pub(super) fn jobs_being_deleted(&self) -> Option<Warning> {
        let deviates = |it: &Release| it.deviates_by("release-while-job-is-deleted");
        let first = self.route.legs().find(|(old, new)| deviates(new) && !deviates(old))?.1;
        warn(
            "job-being-deleted",
            Level::Decide,
            ids(self.cluster.jobs().filter(|it| it.is_terminating() && it.kind() != "Pod")),
            format!(
                "A finalizer keeps them. {} hands out their quota at once, while their pods may still run.",
                first.title()
            ),
            "Let them go before the upgrade.",
        )
    }

    pub(super) fn old_jobs(&self) -> Option<Warning> {
        let (from, to) = self.ends();
        let begins =
            self.last_settings().waits_for_pods(to) && !self.settings[0].waits_for_pods(from);
        let is_unmarked = |it: &&Value| {
            it.is("Admitted") && !it.is("Finished") && it.condition("PodsReady").is_none()
        };
        let running =
            Vec::from_iter(self.cluster.all("Workload").filter(is_unmarked).filter(|_| begins));
        let now = self.cluster.taken_at().unwrap_or_else(Timestamp::now);
        let since = running
            .iter()
            .filter_map(|it| it.condition("Admitted")?.text("lastTransitionTime").parse().ok());
        let old = since.filter(|it| now.duration_since(*it) > DEFAULT_TIMEOUT).count();
        warn(
            "old-jobs-evicted",
            Level::Handled,
            ids(running.into_iter()),
            format!(
                "{} evicts work whose pods are not ready within 30 minutes, and may evict healthy work that is older before it has looked. {old} of these are that old already.",
                to.title()
            ),
            "The script first marks each admitted Workload as PodsReady.",
        )
    }

    pub(super) fn stateful_pods(&self) -> Option<Warning> {
        let (from, to) = self.ends();
        let holds_them = from.traits.contains(&Trait::HoldsStatefulPods);
        let is_affected = |it: &&Value| {
            let is_its_pod = pods::has_finalizer(it)
                && it.controller().is_some_and(|it| STATEFUL_SET.is_kind_of(it));
            is_its_pod || holds_them && STATEFUL_SET.is_kind_of(it)
        };
        let is_new = to.deviates_by(STUCK_PODS) && !from.deviates_by(STUCK_PODS);
        warn(
            "statefulset-pods-stuck",
            Level::Handled,
            ids(self.cluster.jobs().filter(is_affected).filter(|_| is_new)),
            format!(
                "Their pods have a finalizer that {} never removes. Once deleted they stay, and hold their quota.",
                to.title()
            ),
            "The script takes the finalizer off.",
        )
    }

    pub(super) fn spark_restarts(&self) -> Option<Warning> {
        warn(
            "spark-restarts",
            Level::Decide,
            ids(self.cluster.spark().filter(|_| self.choices.starts_to_queue_spark)),
            "They have a queue label, so the script turns the Spark integration on. That restarts each one that runs then, from the beginning.",
            "Let them end first: the script does not begin while one runs. To leave Spark unqueued, take the label off and make a new plan.",
        )
    }

    /// Each application, with what it is charged before and after.
    fn spark_charges(&self) -> impl Iterator<Item = (String, [Option<Vec<spark::Role>>; 2])> {
        let (from, to) = self.ends();
        let is_queued =
            self.settings[0].queues(SPARK_FRAMEWORK) && !self.choices.starts_to_queue_spark;
        self.cluster.spark().filter(move |_| is_queued).map(move |it| {
            let spec = it["spec"].get("template").unwrap_or(&it["spec"]);
            let run =
                json!({"apiVersion": it["apiVersion"], "kind": "SparkApplication", "spec": spec});
            (
                it.id().to_string(),
                [from, to]
                    .map(|release| spark::charged(&run, release.spark.map(|it| it.arithmetic))),
            )
        })
    }

    pub(super) fn spark_costs_more(&self) -> Option<Warning> {
        let words = |roles: &[spark::Role]| {
            format!("cpu {}, memory {}", spark::total(roles, "cpu"), spark::total(roles, "memory"))
        };
        let dearer = self.spark_charges().filter_map(|(id, [old, new])| {
            let (old, new) = old.zip(new).filter(|(old, new)| old != new)?;
            Some(format!("{id} ({} becomes {})", words(&old), words(&new)))
        });
        warn(
            "spark-costs-more",
            Level::Decide,
            dearer,
            format!(
                "{} charges Spark for its cores and its memory overhead. One that runs then is restarted, and may no longer fit its queue.",
                self.route.to().title()
            ),
            "Raise the quotas, and let them end first: the script does not begin while one runs.",
        )
    }

    pub(super) fn spark_refused(&self) -> Option<Warning> {
        warn(
            "spark-size-refused",
            Level::Decide,
            self.spark_charges()
                .filter(|(_, [old, new])| old.is_some() && new.is_none())
                .map(|it| it.0),
            format!(
                "{} reads sizes as Spark does, and cannot read theirs.",
                self.route.to().title()
            ),
            "Write memory as Spark does, such as 512m for 512Mi.",
        )
    }

    pub(super) fn ray_costs_more(&self) -> Option<Warning> {
        let is_charged = |key: &str, it: &Value| match key {
            "enableInTreeAutoscaling" => it == true && self.is_new(Trait::ChargesRayAutoscaler),
            "submissionMode" => it == "SidecarMode" && self.is_new(Trait::ChargesRaySubmitter),
            _ => false,
        };
        warn(
            "ray-costs-more",
            Level::Decide,
            ids(self.cluster.jobs().filter(|it| it.group() == "ray.io" && holds(it, &is_charged))),
            format!(
                "{} also charges Ray's autoscaler and submitter sidecars. One that runs then may be restarted, and may no longer fit its queue.",
                self.route.to().title()
            ),
            "Raise the quotas, and let them end first.",
        )
    }

    pub(super) fn empty_slices(&self) -> Option<Warning> {
        let is_empty = |key: &str, it: &Value| {
            key == "podSetSliceSize" && it.as_i64().is_some_and(|it| it < 1)
        };
        let workloads =
            self.cluster.all("Workload").filter(|it| !it.is("Finished") && holds(it, &is_empty));
        let named = workloads.filter(|_| self.is_new(Trait::RefusesEmptySlices)).map(|it| {
            let owner = jobs::owners(it).first().and_then(|owner| {
                jobs::JobKind::of(owner).map(|kind| kind.id(it.namespace(), owner.text("name")))
            });
            owner.unwrap_or(it.id())
        });
        warn(
            "slice-size-refused",
            Level::Decide,
            named,
            format!("{} refuses a slice size below 1.", self.route.to().title()),
            "Give them a size, or let them end first.",
        )
    }
}
