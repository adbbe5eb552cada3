//! Do a Spark job's Workload and pods come to what the harness's own arithmetic says?

use serde_json::Value;

use super::{Moment, Tally, Write};
use crate::{
    Check,
    jobs::{Framework, ROLE_LABEL},
    limits,
    object::Object,
    quantity::Quantity,
    release::SparkArithmetic,
    spark::{self, Role},
    work,
};

const CHECK: Check = Check::SparkArithmetic;

pub(crate) fn on_write(now: Moment, write: Write, tally: &mut Tally) {
    let Some((new, job)) = write.new.and_then(|it| Some((it, now.world.job_of(it)?))) else {
        return;
    };
    match new.kind() {
        _ if Framework::of(job) == Some(Framework::Batch) => {}
        "Workload" if work::holds_quota(new) && !write.old.is_some_and(work::holds_quota) => {
            reservation(now, job, new, tally);
        }
        // A cluster's pods need not ask for the defaults that their Workload is charged.
        "Pod" if write.old.is_none() && job.kind() == "SparkApplication" => pod(job, new, tally),
        _ => {}
    }
}

fn pod(job: &Value, pod: &Value, tally: &mut Tally) {
    let roles = spark::asked(job).unwrap_or_default();
    let Some(role) = roles.iter().find(|it| pod.label(ROLE_LABEL) == Some(it.name)) else { return };
    let asks = spark::own_container(&pod["spec"], role.name);
    if asks != role.each {
        let (asks, wanted) = (work::in_words(&asks), work::in_words(&role.each));
        tally.violation(
            CHECK,
            pod.id(),
            format!("asks for {asks}, and by its job's settings Spark asks for {wanted}"),
        );
    }
}

fn reservation(now: Moment, job: &Value, workload: &Value, tally: &mut Tally) {
    let Some(roles) = spark::charged(job, now.spark_arithmetic) else {
        let message =
            "has a charge that cannot be worked out, from its job's sizes or its release's row";
        return tally.note(CHECK, workload.id(), message.into());
    };
    tally.exercise(CHECK);
    for role in &roles {
        if let Some(problem) = miscounted(now, workload, role) {
            tally.violation(CHECK, workload.id(), format!("its pod set {} {problem}", role.name));
        }
    }
}

fn miscounted(now: Moment, workload: &Value, role: &Role) -> Option<String> {
    let named = |list| workload.list(list).iter().find(|it| it["name"] == role.name);
    let Some(set) = named("spec.podSets") else {
        return (role.count > 0).then(|| "is missing".into());
    };
    let (count, pod) = (set["count"].as_i64().unwrap_or(1), set.at("template.spec"));
    let each = spark::own_container(pod, role.name);
    if (count, &each) != (role.count, &role.each) {
        let (each, wanted) = (work::in_words(&each), work::in_words(&role.each));
        return Some(format!(
            "has {count} pods of {each}, and must have {} of {wanted}",
            role.count
        ));
    }
    let usage =
        named("status.admission.podSetAssignments").map_or(&Value::Null, |it| &it["resourceUsage"]);
    let requests = limits::requests(now.world, workload.namespace(), pod)
        .filter(|_| !limits::are_unknown(now.world, workload))?;
    role.each.keys().find_map(|resource| {
        // A resource that the manager leaves out of quota has no usage. `charge-covers-pods` judges that.
        let charged = Quantity::of(&usage[resource])?;
        let wanted = requests.get(resource).copied().unwrap_or_default().scaled(count, 1);
        (charged != wanted)
            .then(|| format!("is charged {charged} {resource}, and comes to {wanted}"))
    })
}

/// If the release's own arithmetic explains why pods ask for more than they are charged, says how
/// and by how much. Anything beyond that is another fault.
pub(super) fn explain_shortfall(
    now: Moment,
    job: &Value,
    resource: &str,
    charged: Quantity,
    running: Quantity,
) -> Option<String> {
    let (asked, declared) = (spark::asked(job)?, spark::charged(job, now.spark_arithmetic)?);
    let short = spark::total(&asked, resource) - spark::total(&declared, resource);
    let is_as_declared = charged >= spark::total(&declared, resource) && running <= charged + short;
    let why = match now.spark_arithmetic? {
        _ if asked[1].count != declared[1].count => {
            "counts only the executors in spec.executor.instances"
        }
        SparkArithmetic::AsWritten => "leaves out Spark's cores and memory overhead",
        SparkArithmetic::AsSparkAsks => return None,
    };
    is_as_declared.then(|| {
        format!("is charged {charged} {resource}, and its pods ask for {}: {short} too little, because Kueue {why}", charged + short)
    })
}
