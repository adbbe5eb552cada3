//! Do pods take no more than their queue is charged?

use queueproof_model::{
    cause::{Cause, Omission},
    check::Check,
    jobs::spark,
    object::Object,
    quantity::Quantity,
    work::{self, Requests},
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker, Duty},
    findings::Findings,
    limits,
    moment::{Moment, Write},
    scheduler::{
        demand,
        transformations::{self, Rounding},
    },
};

pub(super) struct ChargeCoversPods;

impl Checker for ChargeCoversPods {
    fn about(&self) -> About {
        About {
            check: Check::ChargeCoversPods,
            holds_when: "A job's running pods ask for no more than its Workload is charged, and any \
                Workload is charged what its pod sets ask for, as the manager's configuration \
                excludes and transforms that. A Job that is resized has the stale-view bound to come \
                right.",
            what_to_do: "The queue's quota no longer limits what runs. Write the requests out in the \
                job's own template, and give a Spark application a fixed number of executors.",
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        if let Some(cause) = write.reserves().and_then(|it| mischarged_pod_set(now, it)) {
            out.violation(write.id, cause);
        }
        let part = write.new.filter(|_| write.is_to("Workload") || write.is_to("Pod"));
        let job = part.and_then(|it| now.cluster.job_of(it));
        let Some(job) = job.filter(|it| write.is_to("Workload") || now.is_queued(it)) else {
            return;
        };
        let Some((workload, shortfalls)) = shortfalls(now, job) else { return };
        out.exercise(Check::ChargeCoversPods);
        // A resize takes several writes. What it leaves wrong is found as a duty.
        if now
            .cluster
            .history_of(job)
            .and_then(|it| it.resized_ms)
            .is_none_or(|ms| !now.is_recent(ms))
        {
            shortfalls.into_iter().for_each(|it| out.violation(workload.id(), it));
        }
    }

    fn owed_for(&self, now: Moment, job: &Value, duties: &mut Vec<Duty>) {
        let resized = now.cluster.history_of(job).and_then(|it| it.resized_ms);
        if let Some((workload, shortfalls)) = resized.and_then(|_| shortfalls(now, job)) {
            // Quota that is in use and not charged may be handed out, so that cannot wait.
            let duty = |it| Duty { bound: Bound::StaleView, ..Duty::new(workload.id(), it) };
            duties.extend(shortfalls.into_iter().next().map(duty));
        }
    }
}

/// The Workload of a job whose running pods ask for something, and what it does not cover.
fn shortfalls<'a>(now: Moment<'a>, job: &'a Value) -> Option<(&'a Value, Vec<Cause>)> {
    let workloads: Vec<_> =
        now.cluster.parts(job.uid(), "Workload").filter(|it| work::holds_quota(it)).collect();
    let workload = *workloads.first()?;
    let (mut asked, mut charged) =
        (now.cluster.pod_totals(job.uid()).running_requests(), Requests::new());
    for workload in &workloads {
        work::add(&mut charged, work::by_resource(work::charge(workload)));
    }
    let config = now.config();
    let queue = now.cluster.cluster_queue_of(workload);
    asked
        .retain(|resource, _| !work::is_uncounted(config, queue.unwrap_or(&Value::Null), resource));
    let shortfall = |(resource, &asked): (&String, &Quantity)| {
        let charged = charged.get(resource).copied().unwrap_or_default();
        (asked > charged).then(|| {
            spark_shortfall(now, job, resource, charged, asked).unwrap_or_else(|| {
                let by_limit_range = limits::explain_shortfall(now.cluster, workload, resource);
                Cause::PodsUndercharged {
                    resource: resource.clone(),
                    charged,
                    asked,
                    by_limit_range,
                }
            })
        })
    };
    (!asked.is_empty()).then(|| (workload, asked.iter().filter_map(shortfall).collect()))
}

/// This holds whatever kind of job the Workload is for.
fn mischarged_pod_set(now: Moment, workload: &Value) -> Option<Cause> {
    let (config, queue) = (now.config(), now.cluster.cluster_queue_of(workload)?);
    workload.list("status.admission.podSetAssignments").iter().find_map(|assigned| {
        let set = workload.list("spec.podSets").iter().find(|it| it["name"] == assigned["name"])?;
        let count = assigned["count"].as_i64()?;
        let (pod, usage) = (set.at("template.spec"), work::amounts(assigned, "resourceUsage"));
        let least =
            transformations::charged(config, queue, &work::pod_requests(pod), Rounding::None);
        let too_little = least.into_iter().find_map(|(resource, each)| {
            let charged = usage.get(&resource).copied().unwrap_or_default();
            let (asked, pod_set) = (each.scaled(count, 1), set.text("name").into());
            (charged < asked).then(|| {
                let by_limit_range = limits::explain_shortfall(now.cluster, workload, &resource);
                Cause::PodSetUndercharged { pod_set, resource, charged, asked, by_limit_range }
            })
        });
        too_little.or_else(|| {
            let is_known = config.has("resources.transformations")
                && demand::unmodelled(now, workload, queue).is_none();
            let requests =
                is_known.then(|| limits::requests(now.cluster, workload.namespace(), pod))??;
            let most = transformations::charged(config, queue, &requests, Rounding::Up);
            usage
                .into_iter()
                .filter(|it| it.0 != "pods" && transformations::applies(config, &requests))
                .find_map(|(resource, charged)| {
                    let asked = most
                        .get(&resource)
                        .copied()
                        .unwrap_or_default()
                        .rounded_up()
                        .scaled(count, 1);
                    (charged > asked).then(|| Cause::PodSetOvercharged {
                        pod_set: set.text("name").into(),
                        resource,
                        charged,
                        asked,
                    })
                })
        })
    })
}

/// If the release's own arithmetic explains why pods ask for more than they are charged, says how
/// and by how much. Anything beyond that is another fault.
fn spark_shortfall(
    now: Moment,
    job: &Value,
    resource: &str,
    charged: Quantity,
    running: Quantity,
) -> Option<Cause> {
    let (asked, declared) =
        (spark::asked(job)?, spark::charged(job, now.subjects.spark_arithmetic())?);
    let short = spark::total(&asked, resource) - spark::total(&declared, resource);
    let is_as_declared = charged >= spark::total(&declared, resource) && running <= charged + short;
    let omission = match now.subjects.spark_arithmetic()? {
        _ if asked[1].count != declared[1].count => Omission::Executors,
        spark::SparkArithmetic::AsWritten => Omission::CoresAndOverhead,
        spark::SparkArithmetic::AsSparkAsks => return None,
    };
    let (resource, asked) = (resource.into(), charged + short);
    is_as_declared.then_some(Cause::SparkUndercharged { resource, charged, asked, short, omission })
}
