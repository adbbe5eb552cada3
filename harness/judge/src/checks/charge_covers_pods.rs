//! Do pods take no more than their queue is charged?

use queueproof_model::{cause::Omission, jobs::spark, quantity::Quantity};

use super::checker::*;
use crate::{
    scheduler::{
        demand, limits,
        transformations::{self, Rounding},
    },
    view::{Job, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::WorkloadWritten, Topic::PodWritten],
    holds_when: "A job's running pods ask for no more than its Workload is charged, and any \
        Workload is charged what its pod sets ask for, as the manager's configuration excludes and \
        transforms that. A Job that is resized has the stale-view bound to come right.",
    what_to_do: "The queue's quota no longer limits what runs. Write the requests out in the job's \
        own template, and give a Spark application a fixed number of executors.",
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct ChargeCoversPods;

impl Checker for ChargeCoversPods {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let job = match change {
            Change::WorkloadWritten(write @ Write { new: Some(workload), .. }) => {
                if let Some(cause) = write.reserves().and_then(|it| mischarged_pod_set(now, it)) {
                    out.violation(write.id, cause);
                }
                now.cluster.job_of(workload)
            }
            Change::PodWritten(Write { new: Some(pod), .. }) => {
                now.cluster.job_of(pod).filter(|it| now.is_queued(it))
            }
            _ => None,
        };
        let Some((job, (workload, shortfalls))) =
            job.and_then(|it| Some((it, shortfalls(now, it)?)))
        else {
            return;
        };
        out.exercise(Check::ChargeCoversPods);
        // A resize takes several writes. What it leaves wrong is found as a duty.
        if now.cluster.resized_ms(job).is_none_or(|ms| !now.is_recent(ms)) {
            shortfalls.into_iter().for_each(|it| out.violation(&workload.id, it));
        }
    }

    fn owed(&mut self, now: Context, scope: Scope, duties: &mut Vec<Duty>) {
        if let Scope::Job(job) = scope
            && let Some((workload, shortfalls)) =
                now.cluster.resized_ms(job).and_then(|_| shortfalls(now, job))
        {
            // Quota that is in use and not charged may be handed out, so that cannot wait.
            let duty = |it| Duty { bound: Bound::StaleView, ..Duty::new(&workload.id, it) };
            duties.extend(shortfalls.into_iter().next().map(duty));
        }
    }
}

/// The Workload of a job whose running pods ask for something, and what it does not cover.
fn shortfalls<'a>(now: Context<'a>, job: &Job) -> Option<(&'a Workload, Vec<Cause>)> {
    let holders = || now.cluster.workloads_of(&job.uid).filter(|it| it.holds_quota());
    let workload = holders().next()?;
    let (config, queue) = (now.config(), now.cluster.cluster_queue_of(workload));
    let asked = now.cluster.pod_totals(&job.uid).running_requests();
    let mut asked = asked.filter(|(resource, _)| !config.is_uncounted(queue, resource)).peekable();
    asked.peek()?;
    let shortfall = |(resource, asked): (&str, Quantity)| {
        let charges = holders().flat_map(Workload::charge).filter(|((_, own), _)| own == resource);
        let charged = charges.map(|(_, amount)| *amount).sum();
        (asked > charged).then(|| {
            spark_shortfall(now, job, resource, charged, asked).unwrap_or_else(|| {
                let by_limit_range = limits::explain_shortfall(now.cluster, workload, resource);
                Cause::PodsUndercharged {
                    resource: resource.into(),
                    charged,
                    asked,
                    by_limit_range,
                }
            })
        })
    };
    Some((workload, asked.filter_map(shortfall).collect()))
}

/// This holds whatever kind of job the Workload is for.
fn mischarged_pod_set(now: Context, workload: &Workload) -> Option<Cause> {
    let (config, queue) = (now.config(), now.cluster.cluster_queue_of(workload)?);
    workload.assignments().iter().find_map(|assigned| {
        let (pod, count, usage) =
            (workload.pod_set(&assigned.name)?.pod(), assigned.count?, &assigned.resource_usage);
        let pod_set = || assigned.name.to_string();
        let least = transformations::charged(config, queue, pod.requests(), Rounding::None);
        let too_little = least.into_iter().find_map(|(resource, each)| {
            let (charged, asked) =
                (usage.get(&resource).copied().unwrap_or_default(), each.scaled(count, 1));
            (charged < asked).then(|| {
                let by_limit_range = limits::explain_shortfall(now.cluster, workload, &resource);
                Cause::PodSetUndercharged {
                    pod_set: pod_set(),
                    resource,
                    charged,
                    asked,
                    by_limit_range,
                }
            })
        });
        too_little.or_else(|| {
            let is_known = !config.transformations().is_empty()
                && demand::unmodelled(now, workload, queue).is_none();
            let pod =
                is_known.then(|| limits::adjusted(now.cluster, workload.namespace(), pod))??;
            transformations::applies(config, pod.requests()).then_some(())?;
            let most = transformations::charged(config, queue, pod.requests(), Rounding::Up);
            usage.iter().filter(|(resource, _)| *resource != "pods").find_map(
                |(resource, &charged)| {
                    let asked = most
                        .get(resource)
                        .copied()
                        .unwrap_or_default()
                        .rounded_up()
                        .scaled(count, 1);
                    let resource = resource.clone();
                    (charged > asked).then(|| Cause::PodSetOvercharged {
                        pod_set: pod_set(),
                        resource,
                        charged,
                        asked,
                    })
                },
            )
        })
    })
}

/// If the release's own arithmetic explains why pods ask for more than they are charged, says how
/// and by how much. Anything beyond that is another fault.
fn spark_shortfall(
    now: Context,
    job: &Job,
    resource: &str,
    charged: Quantity,
    running: Quantity,
) -> Option<Cause> {
    let (asked, declared) =
        (spark::asked(job.tree())?, spark::charged(job.tree(), now.subjects.spark_arithmetic())?);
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
