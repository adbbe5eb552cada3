//! Draws a job for a queue, of a size at which it has to compete.

use queueproof_lab::{
    Job,
    steps::{
        nodes::{OWN_ZONE, RACK, ZONE},
        references::{PRIORITY, with_named},
    },
};
use queueproof_model::{
    jobs,
    object::{Object, PRIORITY_LABEL, QUEUE_LABEL, put},
    quantity::Quantity,
};
use serde_json::{Value, json};

use super::{Feature::*, Rng, queues::TAINT};

/// On each pod, with the name of its job.
pub(crate) const JOB_LABEL: &str = "example.com/job";

/// Where the queues are contended, an urgent job has a high priority and the others have a low one.
pub(super) fn draw(
    rng: &mut Rng,
    name: &str,
    local: &Value,
    objects: &[Value],
    is_urgent: bool,
) -> Value {
    let kind = rng.weighted(&[
        (None, 6, &jobs::BATCH_JOB),
        (Some(CronJobs), 1, &jobs::CRON_JOB),
        (Some(Pods), 2, &jobs::POD),
        (Some(Pods), 3, &jobs::POD_GROUP),
        (Some(Servers), 2, &jobs::DEPLOYMENT),
        (Some(Servers), 3, &jobs::STATEFUL_SET),
    ]);
    let named = with_named(objects, vec![local]);
    let count = if is_urgent { rng.pick([1, 1, 2]) } else { rng.pick([1, 1, 1, 2, 2, 3]) };
    let requests = requests(rng, &named, objects, is_urgent.then_some(4 / i64::from(count)));
    let mut job = json!({
        "kind": "Job",
        "apiVersion": "batch/v1",
        "metadata": {"name": name, "labels": {QUEUE_LABEL: local.name()}},
        "spec": {"backoffLimit": rng.pick([0, 0, 2]), "template": template(rng, name, requests, &named)},
    });
    let mut classes = Vec::from_iter(objects.iter().filter(|it| it.kind() == PRIORITY));
    classes.sort_by_key(|it| it["value"].as_i64());
    let (lower, higher) = classes.split_at(classes.len() * 2 / 3);
    let classes = match (is_urgent, rng.is_contended) {
        (true, _) => higher,
        (false, true) => lower,
        (false, false) => &classes,
    };
    if let Some(class) = rng.one_of(classes).filter(|_| is_urgent || rng.chance(0.7)) {
        job["metadata"]["labels"][PRIORITY_LABEL] = json!(class.name());
    }
    let mut job = if count > 1 { Job(job).pods(count) } else { Job(job) };
    if *kind == jobs::BATCH_JOB {
        job = as_batch(rng, job);
    }
    if let Some(level) = named.iter().find_map(|it| it.list("spec.levels").last())
        && job.0.has("spec.template.metadata.annotations")
        && rng.uses(Slices, 0.5)
    {
        // Each of these pods is a Workload by itself. A slice that is larger than its Workload keeps
        // the scheduler so busy that the whole batch is slow.
        let is_single = [&jobs::POD, &jobs::DEPLOYMENT].contains(&kind);
        let size = rng.pick([1, if is_single { 1 } else { job.pod_count() }]).to_string();
        let slices = json!({"kueue.x-k8s.io/podset-slice-required-topology": level["nodeLabel"], "kueue.x-k8s.io/podset-slice-size": size});
        json_patch::merge(&mut job.0["spec"]["template"]["metadata"]["annotations"], &slices);
    }
    job.as_kind(kind).unwrap_or(job).0
}

/// Some quarters of the largest quota that anyone in the tree has. With `own_quarters`, it is that
/// many quarters of its own queue's, which is as much as it can be sure to get by preempting.
fn requests(
    rng: &mut Rng,
    named: &[&Value],
    objects: &[Value],
    own_quarters: Option<i64>,
) -> Value {
    let groups = named.iter().filter(|it| it.kind() == "ClusterQueue");
    let groups = groups.flat_map(|it| it.list("spec.resourceGroups"));
    let covered = groups.flat_map(|it| it.list("coveredResources")).filter_map(Value::as_str);
    let mut requests = json!({});
    for (index, resource) in covered.filter(|it| *it != "pods").enumerate() {
        let is_own = |it: &&Value| it.kind() == "ClusterQueue" && named.contains(it);
        let queues = objects.iter().filter(|it| own_quarters.is_none() || is_own(it));
        let quotas = queues.flat_map(|it| it.list("spec.resourceGroups"));
        let quotas = quotas.flat_map(|it| it.list("flavors")).flat_map(|it| it.list("resources"));
        let quotas = quotas.filter(|it| it["name"] == resource);
        let most = quotas.filter_map(|it| Quantity::of(&it["nominalQuota"])).max();
        let quarter = Quantity::whole(most.unwrap_or_default().parts_of(Quantity::whole(4)).max(1));
        let amount = match resource {
            _ if let Some(quarters) = own_quarters => {
                let share = most.unwrap_or_default().scaled(quarters, 4);
                Quantity::whole(share.parts_of(Quantity::whole(1)).max(1))
            }
            "cpu" if rng.uses(OddTemplates, 0.2) => {
                quarter.scaled(rng.pick([0, 1, 500, 1001]), 1000)
            }
            _ => quarter.scaled(rng.pick([1, 1, 1, 2, 2, 3]), 1),
        };
        if index == 0 || rng.chance(0.6) {
            requests[resource] = json!(amount.to_string());
        }
    }
    requests
}

fn template(rng: &mut Rng, name: &str, requests: Value, named: &[&Value]) -> Value {
    let mut container = json!({"name": "work", "resources": {"requests": requests}});
    // Kubernetes wants a limit for each extended resource.
    let amounts = requests.as_object().into_iter().flatten();
    for (resource, amount) in amounts.filter(|it| it.0.contains('/')) {
        container["resources"]["limits"][resource] = amount.clone();
    }
    let mut pod = json!({"restartPolicy": "Never"});
    if rng.uses(OddTemplates, 0.25) {
        let twice = json!([{"name": "MODE", "value": "a"}, {"name": "MODE", "value": "b"}]);
        let init = json!({"name": "init", "resources": {"requests": {"cpu": "2"}}});
        let sidecar = json!({"name": "side", "restartPolicy": "Always", "resources": {"requests": {"cpu": "1"}}});
        match rng.number(0..=4) {
            0 => container["env"] = twice,
            1 => container["resources"] = json!({"limits": requests}),
            2 => pod["initContainers"] = json!([init]),
            3 => pod["initContainers"] = json!([sidecar]),
            _ if requests.has("cpu") => {
                pod["resources"] =
                    json!({rng.pick(["limits", "requests"]): {"cpu": requests["cpu"]}});
                container["resources"] = json!({});
            }
            _ => {}
        }
    }
    pod["containers"] = json!([container]);
    let rack = rng.pick(["rack-1", "rack-2"]);
    if rng.uses(Labels, 0.3) {
        let both = json!({RACK: rack, ZONE: OWN_ZONE});
        pod["nodeSelector"] = rng.pick([json!({RACK: rack}), json!({ZONE: OWN_ZONE}), both]);
    } else if rng.uses(Labels, 0.2) {
        let expression =
            json!({"key": RACK, "operator": rng.pick(["In", "NotIn"]), "values": [rack]});
        let path = "affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms";
        put(&mut pod, path, json!([{"matchExpressions": [expression]}]));
    }
    let taints = named.iter().flat_map(|it| it.list("spec.nodeTaints")).map(|it| it.text("key"));
    if let Some(key) = rng.one_of(&Vec::from_iter(taints.chain(rng.has(Taints).then_some(TAINT))))
        && rng.chance(0.4)
    {
        pod["tolerations"] = json!([{"key": key, "operator": "Exists"}]);
    }
    let mut template = json!({"metadata": {"labels": {JOB_LABEL: name}}, "spec": pod});
    let levels = Vec::from_iter(named.iter().flat_map(|it| it.list("spec.levels")));
    if let Some(level) = rng.one_of(&levels).filter(|_| rng.chance(0.75)) {
        let (how, value) = match rng.pick(["required", "required", "preferred", "unconstrained"]) {
            how @ "unconstrained" => (how, "true"),
            how => (how, level.text("nodeLabel")),
        };
        template["metadata"]["annotations"] =
            json!({format!("kueue.x-k8s.io/podset-{how}-topology"): value});
    }
    template
}

/// What only a batch Job can be.
fn as_batch(rng: &mut Rng, mut job: Job) -> Job {
    if rng.uses(PartialAdmission, 0.3) {
        job = job.pods(rng.number(3..=4));
        job.0["metadata"]["annotations"] =
            json!({"kueue.x-k8s.io/job-min-parallelism": rng.pick(["1", "2"])});
    } else if rng.uses(Elastic, 0.4) {
        job = job.pods(rng.number(2..=4)).with("spec.completionMode", "Indexed");
        job.0["metadata"]["annotations"] = json!({"kueue.x-k8s.io/elastic-job": "true"});
    } else if rng.uses(Indexed, 0.4) {
        job = job.pods(rng.number(2..=3)).with("spec.completionMode", "Indexed");
        if rng.chance(0.6) {
            job = job.with("spec.backoffLimit", ()).with("spec.backoffLimitPerIndex", 0);
        }
    } else if !rng.is_plain && rng.chance(0.15) {
        let count = jobs::pod_count(&job.0);
        job = job.with("spec.completions", count + 1);
    }
    if rng.uses(ExecutionTime, 0.2) {
        job.0["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] =
            json!(rng.pick(["5", "15"]));
    }
    job
}
