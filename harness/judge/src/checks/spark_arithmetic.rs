//! Do a Spark job's Workload and pods come to what the harness's own arithmetic says?

use queueproof_model::{
    jobs::{
        ROLE_LABEL,
        spark::{self, Role},
    },
    work,
};

use super::checker::*;
use crate::{
    scheduler::limits,
    view::{Job, Pod, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::PodWritten, Topic::WorkloadWritten],
    holds_when: "A Spark job's pods ask for what Spark's arithmetic gives, and its Workload is \
        charged what the release's arithmetic gives.",
    what_to_do: "If you run a fork or a release of your own, check `spark.arithmetic` in its row \
        of the release table. Otherwise the release charges Spark differently than is known.",
    needs_every_write: true,
    timed_by: None,
    needs_manager: false,
};

#[derive(Default)]
pub(super) struct SparkArithmetic;

impl Checker for SparkArithmetic {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            // A cluster's pods need not ask for the defaults that their Workload is charged.
            Change::PodWritten(Write { old: None, new: Some(pod), .. }) => {
                let job = now.cluster.job_of(pod).filter(|it| it.kind() == "SparkApplication");
                job.into_iter().for_each(|it| check_pod(it, pod, out));
            }
            Change::WorkloadWritten(write)
                if let Some(holder) = write.became(Workload::holds_quota) =>
            {
                let job = now.cluster.job_of(holder).filter(|it| it.row().is_spark);
                job.into_iter().for_each(|it| check_reservation(now, it, holder, out));
            }
            _ => {}
        }
    }
}

fn check_pod(job: &Job, pod: &Pod, out: &mut Findings) {
    let roles = spark::asked(job.tree()).unwrap_or_default();
    let Some(role) = roles.iter().find(|it| pod.label(ROLE_LABEL) == Some(it.name)) else { return };
    let asks = spark::own_container(&pod.json()["spec"], role.name);
    if asks != role.each {
        let (asks, wanted) = (work::in_words(&asks), work::in_words(&role.each));
        out.violation(&pod.id, Cause::WrongPodSize { asks, wanted });
    }
}

fn check_reservation(now: Context, job: &Job, workload: &Workload, out: &mut Findings) {
    let Some(roles) = spark::charged(job.tree(), now.subjects.spark_arithmetic()) else {
        return out.note(&workload.id, Cause::ChargeUnknown);
    };
    out.exercise(Check::SparkArithmetic);
    for cause in roles.iter().filter_map(|it| miscounted(now, workload, it)) {
        out.violation(&workload.id, cause);
    }
}

fn miscounted(now: Context, workload: &Workload, role: &Role) -> Option<Cause> {
    let pod_set = || role.name.to_owned();
    let Some(index) = workload.spec.pod_sets.iter().position(|it| it.name == role.name) else {
        return (role.count > 0).then(|| Cause::PodSetMissing { pod_set: pod_set() });
    };
    let (set, whole) = (&workload.spec.pod_sets[index], workload.json());
    let each =
        spark::own_container(&whole["spec"]["podSets"][index]["template"]["spec"], role.name);
    let count = set.count.unwrap_or(1);
    if (count, &each) != (role.count, &role.each) {
        let (each, wanted) = (work::in_words(&each), work::in_words(&role.each));
        return Some(Cause::WrongPodSet {
            pod_set: pod_set(),
            count,
            each,
            wanted_count: role.count,
            wanted,
        });
    }
    let usage = &workload.assignment(role.name)?.resource_usage;
    let pod = limits::adjusted(now.cluster, workload.namespace(), set.pod())
        .filter(|_| !limits::are_unknown(now.cluster, workload))?;
    role.each.keys().find_map(|resource| {
        // A resource that the manager leaves out of quota has no usage. `charge-covers-pods` judges that.
        let charged = *usage.get(resource)?;
        let wanted = pod.requests().get(resource).copied().unwrap_or_default().scaled(count, 1);
        (charged != wanted).then(|| Cause::WrongPodSetCharge {
            pod_set: pod_set(),
            resource: resource.clone(),
            charged,
            wanted,
        })
    })
}
