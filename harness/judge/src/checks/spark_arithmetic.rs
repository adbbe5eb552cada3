//! Do a Spark job's Workload and pods come to what the harness's own arithmetic says?

use queueproof_model::{
    cause::Cause,
    check::Check,
    jobs::spark::{self, Role},
    jobs::{ROLE_LABEL, is_spark},
    object::Object,
    quantity::Quantity,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Checker},
    findings::Findings,
    limits,
    moment::{Moment, Write},
};

pub(super) struct SparkArithmetic;

impl Checker for SparkArithmetic {
    fn about(&self) -> About {
        About {
            check: Check::SparkArithmetic,
            holds_when: "A Spark job's pods ask for what Spark's arithmetic gives, and its Workload is \
                charged what the release's arithmetic gives.",
            what_to_do: "If you run a fork or a release of your own, check `spark.arithmetic` in its row \
                of the release table. Otherwise the release charges Spark differently than is \
                known.",
            needs_every_write: true,
            timed_by: None,
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let is_new = if write.is_to("Pod") {
            write.old.is_none()
        } else {
            write.holder.is_some() && write.former_holder.is_none()
        };
        let Some((new, job)) =
            write.new.filter(|_| is_new).and_then(|it| Some((it, now.cluster.job_of(it)?)))
        else {
            return;
        };
        if write.is_to("Workload") && is_spark(job) {
            check_reservation(now, job, new, out);
        } else if job.kind() == "SparkApplication" {
            // A cluster's pods need not ask for the defaults that their Workload is charged.
            check_pod(job, new, out);
        }
    }
}

fn check_pod(job: &Value, pod: &Value, out: &mut Findings) {
    let roles = spark::asked(job).unwrap_or_default();
    let Some(role) = roles.iter().find(|it| pod.label(ROLE_LABEL) == Some(it.name)) else { return };
    let asks = spark::own_container(&pod["spec"], role.name);
    if asks != role.each {
        let (asks, wanted) = (work::in_words(&asks), work::in_words(&role.each));
        out.violation(pod.id(), Cause::WrongPodSize { asks, wanted });
    }
}

fn check_reservation(now: Moment, job: &Value, workload: &Value, out: &mut Findings) {
    let Some(roles) = spark::charged(job, now.subjects.spark_arithmetic()) else {
        return out.note(workload.id(), Cause::ChargeUnknown);
    };
    out.exercise(Check::SparkArithmetic);
    for cause in roles.iter().filter_map(|it| miscounted(now, workload, it)) {
        out.violation(workload.id(), cause);
    }
}

fn miscounted(now: Moment, workload: &Value, role: &Role) -> Option<Cause> {
    let pod_set = || role.name.to_owned();
    let named = |list| workload.list(list).iter().find(|it| it["name"] == role.name);
    let Some(set) = named("spec.podSets") else {
        return (role.count > 0).then(|| Cause::PodSetMissing { pod_set: pod_set() });
    };
    let (count, pod) = (set["count"].as_i64().unwrap_or(1), set.at("template.spec"));
    let each = spark::own_container(pod, role.name);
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
    let usage =
        named("status.admission.podSetAssignments").map_or(&Value::Null, |it| &it["resourceUsage"]);
    let requests = limits::requests(now.cluster, workload.namespace(), pod)
        .filter(|_| !limits::are_unknown(now.cluster, workload))?;
    role.each.keys().find_map(|resource| {
        // A resource that the manager leaves out of quota has no usage. `charge-covers-pods` judges that.
        let charged = Quantity::of(&usage[resource])?;
        let wanted = requests.get(resource).copied().unwrap_or_default().scaled(count, 1);
        (charged != wanted).then(|| Cause::WrongPodSetCharge {
            pod_set: pod_set(),
            resource: resource.clone(),
            charged,
            wanted,
        })
    })
}
