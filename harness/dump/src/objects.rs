//! Takes the objects out of a document, checks them and puts them in one form.

use serde_json::{Value, json};

use queueproof_model::{
    config::manager_config_in,
    health::SNAPSHOT_GROUP,
    jobs::{JobKind, KUBEFLOW_GROUP, is_job, part_with_queue},
    object::{GROUP, Object, QUEUE_LABEL, pick, put, take},
    quantity::Quantity,
    versions,
};

pub(super) const TEMPLATE: &str = "this is an unrendered template; give what `helm template` or the like makes of it, or leave it out";
/// Beside the kinds of job.
const NAMESPACED: [&str; 6] = [
    "LocalQueue",
    "Workload",
    "ConfigMap",
    "LimitRange",
    "ResourceQuota",
    "ScheduledSparkApplication",
];
const QUANTITIES: [&str; 4] = ["nominalQuota", "borrowingLimit", "lendingLimit", "weight"];
const QUANTITY_MAPS: [&str; 4] = ["requests", "limits", "overhead", "resourceUsage"];

/// Keys and positions, from the document's top.
type Path = Vec<String>;
type Problem = (Path, String);

#[derive(Default)]
pub(super) struct Contents {
    pub(super) objects: Vec<(Path, Value)>,
    /// Those that no check reads. Nothing in them is an error.
    pub(super) others: Vec<Value>,
}

pub(super) fn within(document: Value) -> Result<Contents, Problem> {
    let mut found = Contents::default();
    collect(document, Path::new(), &mut found)?;
    Ok(found)
}

fn below(path: &[String], steps: &[&str]) -> Path {
    path.iter().cloned().chain(steps.iter().map(|it| it.to_string())).collect()
}

fn collect(mut value: Value, path: Path, found: &mut Contents) -> Result<(), Problem> {
    let (version, kind) = (value.text("apiVersion").to_owned(), value.kind().to_owned());
    let (items, path_of_items) = match &mut value {
        Value::Null => return Ok(()),
        Value::Array(items) => (std::mem::take(items), path),
        Value::Object(_) if kind.is_empty() || version.is_empty() => {
            let missing = if kind.is_empty() { "kind" } else { "apiVersion" };
            // kubectl writes a list's kind after its items.
            let hint = if value.has("items") { "; the file seems to be cut short" } else { "" };
            let last = value
                .list("items")
                .len()
                .checked_sub(1)
                .map(|it| below(&path, &["items", &it.to_string()]));
            return Err((
                last.unwrap_or(path),
                format!("this is not a Kubernetes object: it has no {missing}{hint}"),
            ));
        }
        Value::Object(fields) if kind.ends_with("List") && !fields.contains_key("spec") => {
            match fields.remove("items").unwrap_or_default() {
                Value::Array(items) => (items, below(&path, &["items"])),
                Value::Null => return Ok(()),
                _ => {
                    return Err((
                        below(&path, &["items"]),
                        "the items of a list must be a list".into(),
                    ));
                }
            }
        }
        Value::Object(_) => {
            if [&version, &kind].into_iter().any(|it| is_template(it)) {
                return Err((path, TEMPLATE.into()));
            }
            if has_misspelt_group(&value) {
                let cause = format!("the apiVersion of a {kind} is {GROUP}/ and a version");
                return Err((below(&path, &["apiVersion"]), cause));
            }
            if is_wanted(&value) {
                settle(&mut value)
                    .map_err(|(inner, cause)| ([&path[..], &inner].concat(), cause))?;
                found.objects.push((path, value));
            } else {
                found.others.push(as_other(value));
            }
            return Ok(());
        }
        _ => {
            return Err((
                path,
                "this is not a Kubernetes object, but plain text or a number".into(),
            ));
        }
    };
    for (index, mut item) in items.into_iter().enumerate() {
        // The API server leaves these out of the items of a list of one kind.
        if let Some(own) = kind
            .strip_suffix("List")
            .filter(|it| !it.is_empty() && item.is_object() && !item.has("kind"))
        {
            (item["apiVersion"], item["kind"]) = (json!(version), json!(own));
        }
        collect(item, below(&path_of_items, &[&index.to_string()]), found)?;
    }
    Ok(())
}

fn is_wanted(object: &Value) -> bool {
    match (object.group(), object.kind()) {
        (GROUP | SNAPSHOT_GROUP, _)
        | ("", "Namespace" | "LimitRange" | "ResourceQuota")
        | ("node.k8s.io", "RuntimeClass")
        | (KUBEFLOW_GROUP, "ScheduledSparkApplication")
        | ("scheduling.k8s.io", "PriorityClass") => true,
        ("", "ConfigMap") => manager_config_in(object).is_some(),
        _ => is_job(object),
    }
}

fn as_other(mut object: Value) -> Value {
    if JobKind::of(&object).is_some() && settle(&mut object).is_ok() {
        return object;
    }
    let mut named = pick(&object, &["apiVersion", "kind", "metadata.namespace", "metadata.name"]);
    if named.name().is_empty() {
        put(&mut named, "metadata.name", object.text("metadata.generateName").into());
    }
    if let Some(part) = part_with_queue(&object) {
        put(&mut named, "metadata.labels", json!({QUEUE_LABEL: part.label(QUEUE_LABEL)}));
    }
    named
}

/// It would be left out as another project's, and its loss would not show.
fn has_misspelt_group(object: &Value) -> bool {
    let group = object.group();
    group != GROUP
        && versions::known_kind(object.kind()).is_some()
        && (group.is_empty() || group.to_lowercase().starts_with("kueue"))
}

fn is_template(text: &str) -> bool {
    text.as_bytes().contains(&b'{')
        && (text.contains("{{") && text.contains("}}") || text.contains("${"))
}

fn settle(object: &mut Value) -> Result<(), Problem> {
    tidy(object);
    let problem = |steps: &[&str], cause: String| Err((below(&[], steps), cause));
    let (kind, is_kueues) = (object.kind().to_owned(), object.group() == GROUP);
    if let Some(field) = ["metadata", "spec", "status"]
        .into_iter()
        .find(|it| object.has(it) && !object[it].is_object())
    {
        return problem(&[field], format!("the {field} of this {kind} is not a map"));
    }
    if object.name().is_empty() {
        // A job's manifest may leave its name to the server.
        match object.at("metadata.generateName").as_str().filter(|_| !is_kueues) {
            Some(prefix) => object["metadata"]["name"] = json!(format!("{prefix}0")),
            None => return problem(&["metadata"], format!("this {kind} has no name that is text")),
        }
    }
    if let Some(field) =
        ["name", "namespace"].into_iter().find(|it| is_template(object["metadata"].text(it)))
    {
        return problem(&["metadata", field], TEMPLATE.into());
    }
    if !NAMESPACED.contains(&kind.as_str()) && JobKind::of(object).is_none() {
        take(object, "metadata.namespace");
    } else if object.has("metadata.namespace") && !object.at("metadata.namespace").is_string() {
        return problem(
            &["metadata", "namespace"],
            "a namespace must be text; put it in quotes".into(),
        );
    } else if object.namespace().is_empty() {
        object["metadata"]["namespace"] = json!("default");
    }
    let id = object.id();
    for map in ["labels", "annotations"] {
        let entries = &object["metadata"][map];
        if !entries.is_null() && !entries.is_object() {
            return problem(&["metadata", map], format!("the {map} of {id} are not a map"));
        }
        if let Some((key, _)) = object["metadata"].entries(map).find(|(_, it)| !it.is_string()) {
            return problem(
                &["metadata", map, key],
                format!("in the {map} of {id}, {key} must be text; put it in quotes"),
            );
        }
    }
    if is_template(object.text("value")) {
        return problem(&["value"], TEMPLATE.into());
    }
    if let Some(path) = quoted_scalar(object) {
        let cause = format!("{id}, {path}: the API server takes no text here; take the quotes off");
        return problem(&Vec::from_iter(path.split('.')), cause);
    }
    if !is_kueues {
        return Ok(());
    }
    if let Some((path, cause)) = versions::first_mismatch(object) {
        return Err((path, format!("{id}: {cause}")));
    }
    if let Some(path) = quota_without_amount(object) {
        return Err((
            path,
            format!("a resource of {id} has no nominalQuota; is the file cut short?"),
        ));
    }
    let Some(spec) = object.get_mut("spec") else { return Ok(()) };
    settle_spec(spec, false, kind != "Workload").map_err(|(mut path, cause)| {
        path.push("spec".into());
        path.reverse();
        let cause = format!("{id}, {}: {cause}", path.join("."));
        (path, cause)
    })
}

/// A number or a boolean that is text would be read as 0 or false.
fn quoted_scalar(object: &Value) -> Option<String> {
    let paths: &[&str] = match (object.group(), object.kind()) {
        (_, "WorkloadPriorityClass" | "PriorityClass") => &["value", "globalDefault"],
        (GROUP, "ClusterQueue") => &["spec.preemption.borrowWithinCohort.maxPriorityThreshold"],
        (GROUP, "ProvisioningRequestConfig") => &[
            "spec.retryStrategy.backoffLimitCount",
            "spec.retryStrategy.backoffBaseSeconds",
            "spec.retryStrategy.backoffMaxSeconds",
        ],
        (GROUP, "Workload") => {
            &["spec.priority", "spec.active", "spec.maximumExecutionTimeSeconds"]
        }
        ("batch" | "apps", _) => {
            &["spec.parallelism", "spec.completions", "spec.replicas", "spec.suspend"]
        }
        _ => &[],
    };
    let in_pod_sets = || {
        let pod_sets = object.list("spec.podSets").iter().enumerate();
        let mut counts =
            pod_sets.flat_map(|(at, it)| ["count", "minCount"].map(|name| (at, name, &it[name])));
        counts.find(|it| it.2.is_string()).map(|(at, name, _)| format!("spec.podSets.{at}.{name}"))
    };
    paths.iter().find(|it| object.at(it).is_string()).map(|it| it.to_string()).or_else(in_pod_sets)
}

/// YAML that is cut short is mostly still YAML. No release accepts this.
fn quota_without_amount(object: &Value) -> Option<Path> {
    for (g, group) in object.list("spec.resourceGroups").iter().enumerate() {
        for (f, flavor) in group.list("flavors").iter().enumerate() {
            if let Some(r) = flavor.list("resources").iter().position(|it| !it.has("nominalQuota"))
            {
                let path = format!("spec.resourceGroups.{g}.flavors.{f}.resources.{r}");
                return Some(path.split('.').map(Into::into).collect());
            }
        }
    }
    None
}

/// Drops nulls and makes whole numbers integers, as kubectl and the API server do.
fn tidy(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, it| !it.is_null());
            fields.values_mut().for_each(tidy);
        }
        Value::Array(items) => items.iter_mut().for_each(tidy),
        Value::Number(number) if number.is_f64() => {
            let whole = number.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15);
            whole.into_iter().for_each(|it| *number = (it as i64).into());
        }
        _ => {}
    }
}

/// Writes each quantity as text. The path of a problem is innermost first. A pod's template may
/// hold anything, and so `is_plain` is false for it.
fn settle_spec(value: &mut Value, is_quantity: bool, is_plain: bool) -> Result<(), Problem> {
    let within = |step: String| {
        move |(mut path, cause): Problem| {
            path.push(step);
            (path, cause)
        }
    };
    match value {
        Value::String(text) if (is_plain || is_quantity) && is_template(text) => {
            Err((Path::new(), TEMPLATE.into()))
        }
        _ if is_quantity && Quantity::of(value).is_none() => {
            Err((Path::new(), "this is not a quantity, such as 500m or 16Gi".into()))
        }
        Value::Number(number) if is_quantity => {
            *value = json!(number.to_string());
            Ok(())
        }
        Value::Array(items) => (0..).zip(items).try_for_each(|(index, item): (usize, _)| {
            settle_spec(item, false, is_plain).map_err(|it| within(index.to_string())(it))
        }),
        Value::Object(fields) => fields.iter_mut().try_for_each(|(key, field)| {
            let settled = match field {
                Value::Object(amounts) if !is_plain && QUANTITY_MAPS.contains(&key.as_str()) => {
                    amounts.iter_mut().try_for_each(|(name, it)| {
                        settle_spec(it, true, false).map_err(|it| within(name.clone())(it))
                    })
                }
                // Their keys are the user's own.
                _ if key == "parameters" => Ok(()),
                Value::Object(labels) if ["nodeLabels", "matchLabels"].contains(&key.as_str()) => {
                    labels.iter_mut().try_for_each(|(name, it)| {
                        settle_spec(it, false, true).map_err(|it| within(name.clone())(it))
                    })
                }
                _ => settle_spec(field, is_plain && QUANTITIES.contains(&key.as_str()), is_plain),
            };
            settled.map_err(|it| within(key.clone())(it))
        }),
        _ => Ok(()),
    }
}
