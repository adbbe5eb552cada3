//! Do pods run only under an admission, and within what it is charged?

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Moment, Tally, Write, reservation::queue_of, spark_charge};
use crate::{
    Check,
    jobs::{Framework, queues_jobs},
    limits,
    object::{Object, QUEUE_LABEL},
    placement::selects,
    quantity::Quantity,
    work::{self, Requests},
};

pub(crate) struct Pods {
    stale_ms: u64,
    /// When each job, by UID, last lost its admission.
    unadmitted_ms: BTreeMap<String, u64>,
}

/// Whether this is a job that must go through Kueue.
pub(crate) fn is_queued(now: Moment, job: &Value) -> bool {
    let has_label = job.label(QUEUE_LABEL).is_some();
    // A job that another owns is queued through that one.
    let is_caught = || {
        now.world.manager_config(now.ms)["manageJobsWithoutQueueName"] == true
            && job.controller().is_none()
    };
    match Framework::of(job) {
        None => false,
        Some(Framework::Kubeflow) if !now.queues_spark => false,
        Some(Framework::Batch) if !queues_jobs(now.world.manager_config(now.ms)) => false,
        // One of a JobSet or the like is queued through its owner, which is not recorded.
        Some(Framework::Batch) if job.controller().is_some_and(|it| it.kind() != "CronJob") => {
            false
        }
        Some(Framework::Batch | Framework::Kubeflow) => {
            (has_label || is_caught()) && is_in_scope(now, job)
        }
        Some(_) => has_label && !now.intents.bypassing.contains(&job.id()),
    }
}

/// Whether Kueue manages the jobs of this one's namespace.
pub(crate) fn is_in_scope(now: Moment, job: &Value) -> bool {
    let selector = now.world.manager_config(now.ms).at("managedJobsNamespaceSelector");
    let namespace = now.world.find("Namespace", "", job.namespace());
    if selector.is_null() {
        // Kueue's default leaves out these two.
        let mut homes = now.world.all("ConfigMap").map(Object::namespace);
        return job.namespace() != "kube-system" && !homes.any(|it| it == job.namespace());
    }
    namespace.is_none_or(|it| selects(selector, it.at("metadata.labels")))
}

impl Pods {
    pub(crate) fn new(stale_ms: u64) -> Self {
        Self { stale_ms, unadmitted_ms: BTreeMap::new() }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        match write.id.kind.as_str() {
            "Workload" => self.on_workload(now, write, tally),
            "Pod" => self.on_pod(now, write, tally),
            _ => {}
        }
    }

    fn on_workload(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        let unadmitted = write
            .old
            .filter(|old| work::is_admitted(old) && !write.new.is_some_and(work::is_admitted));
        if let Some(job) = unadmitted.and_then(Object::controller) {
            self.unadmitted_ms.insert(job.text("uid").into(), now.ms);
        }
        if let Some(job) = write.new.and_then(|workload| now.world.job_of(workload)) {
            self.charge_covers_pods(now, job, tally);
        }
    }

    fn on_pod(&self, now: Moment, write: Write, tally: &mut Tally) {
        let job = write.new.and_then(|pod| now.world.job_of(pod));
        let Some(job) = job.filter(|job| is_queued(now, job)) else { return };
        if write.old.is_none() {
            tally.exercise(Check::AdmittedBeforePods);
            let just_lost = self.unadmitted_ms.get(job.uid());
            let just_lost = just_lost.is_some_and(|ms| now.ms.saturating_sub(*ms) <= self.stale_ms);
            let workloads = || now.world.parts(job.uid(), "Workload");
            if !just_lost && !now.is_early && !workloads().any(work::is_admitted) {
                let mut endings = workloads().filter_map(|it| it.condition("Finished"));
                let when = if now.world.leaders(now.ms).next().is_none() {
                    ", while no manager led"
                } else if endings.any(|it| it.text("message").contains("spark-submit")) {
                    ", after a failed submission had finished the one that it had"
                } else {
                    ""
                };
                let message = format!("has pod {} with no admitted Workload{when}", write.id.name);
                tally.violation(Check::AdmittedBeforePods, job.id(), message);
            }
        }
        self.charge_covers_pods(now, job, tally);
    }

    fn charge_covers_pods(&self, now: Moment, job: &Value, tally: &mut Tally) {
        let Some((workload, shortfalls)) = shortfalls(now, job) else { return };
        tally.exercise(Check::ChargeCoversPods);
        // A resize takes several writes. What it leaves wrong is found as a duty.
        let resized = now.world.past(job).and_then(|it| it.resized_ms);
        if resized.is_none_or(|ms| now.ms.saturating_sub(ms) > self.stale_ms) {
            shortfalls
                .into_iter()
                .for_each(|it| tally.violation(Check::ChargeCoversPods, workload.id(), it));
        }
    }
}

/// What a Job that has been resized is charged too little.
pub(crate) fn unsettled_resize<'a>(now: Moment<'a>, job: &'a Value) -> Option<(&'a Value, String)> {
    now.world.past(job)?.resized_ms?;
    let (workload, shortfalls) = shortfalls(now, job)?;
    Some((workload, shortfalls.into_iter().next()?))
}

/// The Workload of a job whose running pods ask for something, and what it does not cover.
fn shortfalls<'a>(now: Moment<'a>, job: &'a Value) -> Option<(&'a Value, Vec<String>)> {
    let workloads: Vec<_> =
        now.world.parts(job.uid(), "Workload").filter(|it| work::holds_quota(it)).collect();
    let workload = *workloads.first()?;
    let (mut asked, mut charged) = (Requests::new(), Requests::new());
    for pod in now.world.parts(job.uid(), "Pod").filter(|pod| work::pod_is_running(pod)) {
        work::add(&mut asked, work::pod_requests(&pod["spec"]));
    }
    for workload in &workloads {
        work::add(&mut charged, work::by_resource(work::charge(workload)));
    }
    let config = now.world.manager_config(now.ms);
    let queue = queue_of(now.world, workload);
    asked
        .retain(|resource, _| !work::is_uncounted(config, queue.unwrap_or(&Value::Null), resource));
    let shortfall = |(resource, &asked): (&String, &Quantity)| {
        let charged = charged.get(resource).copied().unwrap_or_default();
        (asked > charged).then(|| {
            let explained = spark_charge::explain_shortfall(now, job, resource, charged, asked);
            explained.unwrap_or_else(|| {
                let cause = limits::cause_of_shortfall(now.world, workload, resource);
                format!(
                    "is charged {charged} {resource}, and its running pods ask for {asked}{cause}"
                )
            })
        })
    };
    (!asked.is_empty()).then(|| (workload, asked.iter().filter_map(shortfall).collect()))
}
