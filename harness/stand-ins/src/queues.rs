//! Admits Workloads, and reports on the queues. It knows neither taints nor StrictFIFO, and preempts
//! only the Apache operator's Workloads, which that operator then stops.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    cluster::{
        APACHE, Cluster, View, entries, is, items, name, namespace, now, set_condition, text,
    },
    quota,
};

pub(crate) async fn admit(cluster: &Cluster, config: &Value, view: &mut View) {
    let is_live = |it: &Value| {
        it["kind"] == "Workload" && !is(it, "Finished") && it["spec"]["active"] != false
    };
    let mut order: Vec<_> = (0..view.0.len()).filter(|&index| is_live(&view.0[index])).collect();
    order.sort_by_key(|&index| {
        let workload = &view.0[index];
        (-priority(workload), text(&workload["metadata"]["creationTimestamp"]).to_owned())
    });
    for index in order {
        let workload = &view.0[index];
        let mut status = workload["status"].clone();
        if !quota::holds_quota(workload) {
            match reservation(view, config, workload) {
                Ok((admission, checks)) => {
                    (status["admission"], status["admissionChecks"]) = (admission, checks);
                    set_condition(&mut status, "QuotaReserved", true, "quota is reserved");
                }
                Err(why) => {
                    set_condition(&mut status, "QuotaReserved", false, &why);
                    preempt_for(cluster, view, workload).await;
                }
            }
        }
        let passed = items(&status["admissionChecks"]).all(|check| check["state"] == "Ready");
        if status.get("admission").is_some() && passed && !is(workload, "Admitted") {
            set_condition(&mut status, "Admitted", true, "it is admitted");
        }
        view.0[index] = cluster.write_status(workload, status).await;
    }
}

fn priority(workload: &Value) -> i64 {
    workload["spec"]["priority"].as_i64().unwrap_or(0)
}

fn local_queue<'a>(view: &'a View, workload: &Value) -> Option<&'a Value> {
    view.find("LocalQueue", namespace(workload), &workload["spec"]["queueName"])
}

fn cluster_queue<'a>(view: &'a View, local_queue: &Value) -> Option<&'a Value> {
    view.find("ClusterQueue", "", &local_queue["spec"]["clusterQueue"])
}

async fn preempt_for(cluster: &Cluster, view: &View, workload: &Value) {
    let queue = local_queue(view, workload).and_then(|local| cluster_queue(view, local));
    let queue =
        queue.filter(|it| it["spec"]["preemption"]["withinClusterQueue"] == "LowerPriority");
    for victim in queue.into_iter().flat_map(|queue| quota::holders(view, queue)) {
        if priority(victim) < priority(workload)
            && victim["metadata"]["ownerReferences"][0]["apiVersion"] == APACHE
        {
            let mut status = victim["status"].clone();
            set_condition(&mut status, "Evicted", true, "it is preempted");
            cluster.write_status(victim, status).await;
        }
    }
}

fn admission_checks(queue: &Value) -> impl Iterator<Item = &Value> {
    let ruled =
        items(&queue["spec"]["admissionChecksStrategy"]["admissionChecks"]).map(|it| &it["name"]);
    items(&queue["spec"]["admissionChecks"]).chain(ruled)
}

fn is_open(view: &View, queue: &Value) -> bool {
    let exists = |flavor| view.find("ResourceFlavor", "", &json!(flavor)).is_some();
    let is_active =
        |check| view.find("AdmissionCheck", "", check).is_some_and(|it| is(it, "Active"));
    let is_whole = match text(&queue["kind"]) {
        "LocalQueue" => cluster_queue(view, queue).is_some_and(|it| is_open(view, it)),
        _ => {
            quota::declared(queue).all(|((flavor, _), _)| exists(flavor))
                && admission_checks(queue).all(is_active)
        }
    };
    is_whole && queue["spec"]["stopPolicy"] == "None"
}

fn takes_namespace(view: &View, queue: &Value, namespace: &str) -> bool {
    let selector = &queue["spec"]["namespaceSelector"];
    let labels =
        &view.find("Namespace", "", &json!(namespace)).unwrap_or_default()["metadata"]["labels"];
    let holds = |rule: &Value| {
        items(&rule["values"]).any(|it| *it == labels[text(&rule["key"])])
            == (rule["operator"] == "In")
    };
    !selector.is_null()
        && entries(&selector["matchLabels"]).all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(holds)
}

/// The `admission` and `admissionChecks` of a Workload that fits, or why it does not.
fn reservation(view: &View, config: &Value, workload: &Value) -> Result<(Value, Value), String> {
    let queue = local_queue(view, workload)
        .filter(|local| is_open(view, local))
        .and_then(|local| cluster_queue(view, local))
        .filter(|queue| takes_namespace(view, queue, namespace(workload)))
        .ok_or("its queue does not take it")?;
    let pod_sets = || items(&workload["spec"]["podSets"]);
    let mut wanted = BTreeMap::<&str, i128>::new();
    for (resource, amount) in pod_sets().flat_map(|it| usage(config, it)) {
        *wanted.entry(resource).or_default() += amount;
    }
    // Resources that share a group must share a flavor.
    let has_room = |flavor: &str| {
        let mut needs = quota::declared(queue)
            .filter(|(pool, _)| pool.0 == flavor && wanted.contains_key(pool.1));
        needs.all(|(pool, _)| wanted[pool.1] <= quota::available(view, queue, pool))
    };
    let mut assignments = Vec::new();
    for pod_set in pod_sets() {
        let mut assigned = json!({"name": pod_set["name"], "count": pod_set["count"]});
        for (resource, amount) in usage(config, pod_set) {
            let found =
                quota::declared(queue).find(|(pool, _)| pool.1 == resource && has_room(pool.0));
            let ((flavor, _), _) = found.ok_or(format!("no flavor has room for its {resource}"))?;
            assigned["flavors"][resource] = json!(flavor);
            assigned["resourceUsage"][resource] = quota::spelled(amount);
        }
        assignments.push(assigned);
    }
    let pending = |check| json!({"name": check, "state": "Pending", "message": "", "lastTransitionTime": now()});
    let admission = json!({"clusterQueue": name(queue), "podSetAssignments": assignments});
    Ok((admission, admission_checks(queue).map(pending).collect()))
}

fn usage<'a>(config: &Value, pod_set: &'a Value) -> BTreeMap<&'a str, i128> {
    let count = i128::from(pod_set["count"].as_i64().unwrap_or(1));
    let mut used = BTreeMap::<&str, i128>::new();
    for container in items(&pod_set["template"]["spec"]["containers"]) {
        for (resource, each) in entries(&container["resources"]["requests"]) {
            *used.entry(resource).or_default() += quota::amount(each).unwrap_or(0) * count;
        }
    }
    let excluded = || items(&config["resources"]["excludeResourcePrefixes"]).map(text);
    used.retain(|resource, _| !excluded().any(|prefix| resource.starts_with(prefix)));
    used
}

pub(crate) async fn report(cluster: &Cluster, view: &View) {
    for queue in view.all("ClusterQueue").chain(view.all("LocalQueue")) {
        let mut status = queue["status"].clone();
        let open = is_open(view, queue);
        let message = if open { "it admits" } else { "it is stopped, or lacks something" };
        set_condition(&mut status, "Active", open, message);
        status["reservingWorkloads"] = json!(quota::holders(view, queue).count());
        status["admittedWorkloads"] =
            json!(quota::holders(view, queue).filter(|it| is(it, "Admitted")).count());
        if queue["kind"] == "ClusterQueue" {
            status["flavorsReservation"] =
                quota::flavors(queue).map(|it| reserved(view, queue, it)).collect();
        }
        cluster.write_status(queue, status).await;
    }
}

fn reserved(view: &View, queue: &Value, flavor: &Value) -> Value {
    let total = |resource: &Value| {
        let amount = quota::reserved(view, queue, (text(&flavor["name"]), text(&resource["name"])));
        json!({"name": resource["name"], "total": quota::spelled(amount)})
    };
    json!({"name": flavor["name"], "resources": items(&flavor["resources"]).map(total).collect::<Value>()})
}
