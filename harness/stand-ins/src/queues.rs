//! Admits Workloads, and reports on the queues. It never preempts, and knows neither taints nor
//! StrictFIFO.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, View, is, items, name, namespace, now, set_condition, text},
    quota,
};

pub(crate) async fn admit(cluster: &Cluster, view: &mut View) {
    let is_live = |it: &Value| {
        it["kind"] == "Workload" && !is(it, "Finished") && it["spec"]["active"] != false
    };
    let mut order: Vec<_> = (0..view.0.len()).filter(|&index| is_live(&view.0[index])).collect();
    order.sort_by_key(|&index| {
        let workload = &view.0[index];
        (
            -workload["spec"]["priority"].as_i64().unwrap_or(0),
            text(&workload["metadata"]["creationTimestamp"]).to_owned(),
        )
    });
    let config = view.find("ConfigMap", &cluster.home, &json!("kueue-manager-config"));
    let config = config.map_or("", |it| text(&it["data"]["controller_manager_config.yaml"]));
    let config: Value = serde_saphyr::from_str(config).unwrap_or_default();
    for index in order {
        let workload = &view.0[index];
        let mut status = workload["status"].clone();
        if !quota::holds_quota(workload) {
            match reservation(view, &config, workload) {
                Ok((admission, checks)) => {
                    (status["admission"], status["admissionChecks"]) = (admission, checks);
                    set_condition(&mut status, "QuotaReserved", true, "quota is reserved");
                }
                Err(why) => set_condition(&mut status, "QuotaReserved", false, &why),
            }
        }
        let passed = items(&status["admissionChecks"]).all(|check| check["state"] == "Ready");
        if status.get("admission").is_some() && passed && !is(workload, "Admitted") {
            set_condition(&mut status, "Admitted", true, "it is admitted");
        }
        view.0[index] = cluster.write_status(workload, status).await;
    }
}

fn admission_checks(queue: &Value) -> impl Iterator<Item = &Value> {
    let ruled =
        items(&queue["spec"]["admissionChecksStrategy"]["admissionChecks"]).map(|it| &it["name"]);
    items(&queue["spec"]["admissionChecks"]).chain(ruled)
}

fn is_open(view: &View, queue: &Value) -> bool {
    queue["spec"]["stopPolicy"] == "None"
        && match text(&queue["kind"]) {
            "LocalQueue" => view
                .find("ClusterQueue", "", &queue["spec"]["clusterQueue"])
                .is_some_and(|it| is_open(view, it)),
            _ => {
                quota::declared(queue).all(|((flavor, _), _)| {
                    view.find("ResourceFlavor", "", &json!(flavor)).is_some()
                }) && admission_checks(queue).all(|it| {
                    view.find("AdmissionCheck", "", it).is_some_and(|it| is(it, "Active"))
                })
            }
        }
}

fn takes_namespace(view: &View, queue: &Value, namespace: &str) -> bool {
    let selector = &queue["spec"]["namespaceSelector"];
    let labels = view
        .find("Namespace", "", &json!(namespace))
        .map_or(&Value::Null, |it| &it["metadata"]["labels"]);
    let holds = |rule: &Value| {
        items(&rule["values"]).any(|it| *it == labels[text(&rule["key"])])
            == (rule["operator"] == "In")
    };
    !selector.is_null()
        && selector["matchLabels"]
            .as_object()
            .into_iter()
            .flatten()
            .all(|(key, value)| labels[key] == *value)
        && items(&selector["matchExpressions"]).all(holds)
}

/// The `admission` and `admissionChecks` of a Workload that fits, or why it does not.
fn reservation(view: &View, config: &Value, workload: &Value) -> Result<(Value, Value), String> {
    let local = view.find("LocalQueue", namespace(workload), &workload["spec"]["queueName"]);
    let queue = local
        .filter(|local| is_open(view, local))
        .and_then(|local| view.find("ClusterQueue", "", &local["spec"]["clusterQueue"]))
        .filter(|queue| takes_namespace(view, queue, namespace(workload)))
        .ok_or("its queue does not take it")?;
    let [pod_set] = Vec::from_iter(items(&workload["spec"]["podSets"]))[..] else {
        return Err("the stand-in admits only Workloads of one pod set".into());
    };
    let mut wanted = BTreeMap::<&str, i128>::new();
    for container in items(&pod_set["template"]["spec"]["containers"]) {
        for (resource, each) in container["resources"]["requests"].as_object().into_iter().flatten()
        {
            let count = i128::from(pod_set["count"].as_i64().unwrap_or(1));
            *wanted.entry(resource).or_default() += quota::amount(each).unwrap_or(0) * count;
        }
    }
    let excluded = || items(&config["resources"]["excludeResourcePrefixes"]).map(text);
    wanted.retain(|resource, _| !excluded().any(|prefix| resource.starts_with(prefix)));
    let mut assigned = json!({"name": pod_set["name"], "count": pod_set["count"]});
    for (&resource, &amount) in &wanted {
        // Resources that share a group must share a flavor.
        let has_room = |flavor: &str| {
            let mut needs = quota::declared(queue)
                .filter(|(pool, _)| pool.0 == flavor && wanted.contains_key(pool.1));
            needs.all(|(pool, _)| wanted[pool.1] <= quota::available(view, queue, pool))
        };
        let found = quota::declared(queue).find(|(pool, _)| pool.1 == resource && has_room(pool.0));
        let ((flavor, _), _) = found.ok_or(format!("no flavor has room for its {resource}"))?;
        assigned["flavors"][resource] = json!(flavor);
        assigned["resourceUsage"][resource] = quota::spelled(amount);
    }
    let pending = |check| json!({"name": check, "state": "Pending", "message": "", "lastTransitionTime": now()});
    let admission = json!({"clusterQueue": name(queue), "podSetAssignments": [assigned]});
    Ok((admission, admission_checks(queue).map(pending).collect()))
}

pub(crate) async fn report(cluster: &Cluster, view: &View) {
    for queue in view.all("ClusterQueue").chain(view.all("LocalQueue")) {
        let mut status = queue["status"].clone();
        let open = is_open(view, queue);
        set_condition(
            &mut status,
            "Active",
            open,
            if open { "it admits" } else { "it is stopped, or lacks something" },
        );
        if queue["kind"] == "ClusterQueue" {
            status["reservingWorkloads"] = json!(quota::holders(view, queue).count());
            status["admittedWorkloads"] =
                json!(quota::holders(view, queue).filter(|it| is(it, "Admitted")).count());
            let flavors =
                items(&queue["spec"]["resourceGroups"]).flat_map(|it| items(&it["flavors"]));
            status["flavorsReservation"] = flavors.map(|it| reserved(view, queue, it)).collect();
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
