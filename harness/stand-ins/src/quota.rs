//! How much a ClusterQueue can still get. Amounts are thousandths.

use serde_json::{Value, json};

use crate::cluster::{View, is, items, name, namespace, text};

/// A flavor and a resource.
pub(crate) type Pool<'a> = (&'a str, &'a str);

const SUFFIXES: [(&str, f64); 9] = [
    ("Ki", 1024.0),
    ("Mi", 1048576.0),
    ("Gi", 1073741824.0),
    ("Ti", 1099511627776.0),
    ("m", 1e-3),
    ("k", 1e3),
    ("M", 1e6),
    ("G", 1e9),
    ("T", 1e12),
];

pub(crate) fn amount(quantity: &Value) -> Option<i128> {
    let scaled = |(suffix, scale): &(&str, f64)| {
        Some(text(quantity).strip_suffix(suffix)?.parse::<f64>().ok()? * scale)
    };
    let units =
        quantity.as_f64().or(text(quantity).parse().ok()).or(SUFFIXES.iter().find_map(scaled))?;
    Some((units * 1000.0).round() as i128)
}

pub(crate) fn spelled(amount: i128) -> Value {
    json!(if amount % 1000 == 0 { format!("{}", amount / 1000) } else { format!("{amount}m") })
}

/// A quantity with a large unit keeps its spelling.
pub(crate) fn respelled(quantity: &Value) -> Value {
    let has_unit = text(quantity).ends_with(|c: char| c.is_ascii_alphabetic() && c != 'm');
    amount(quantity).filter(|_| !has_unit).map_or_else(|| quantity.clone(), spelled)
}

pub(crate) fn holds_quota(workload: &Value) -> bool {
    !workload["status"]["admission"].is_null()
        && !is(workload, "Finished")
        && workload["spec"]["active"] != false
}

pub(crate) fn holders<'a>(view: &'a View, queue: &'a Value) -> impl Iterator<Item = &'a Value> {
    let is_here = move |it: &Value| match text(&queue["kind"]) {
        "LocalQueue" => namespace(it) == namespace(queue) && it["spec"]["queueName"] == name(queue),
        _ => it["status"]["admission"]["clusterQueue"] == name(queue),
    };
    view.all("Workload").filter(move |it| holds_quota(it) && is_here(it))
}

pub(crate) fn reserved(view: &View, queue: &Value, (flavor, resource): Pool) -> i128 {
    holders(view, queue)
        .flat_map(|workload| items(&workload["status"]["admission"]["podSetAssignments"]))
        .filter(|assigned| assigned["flavors"][resource] == flavor)
        .filter_map(|assigned| amount(&assigned["resourceUsage"][resource]))
        .sum()
}

pub(crate) fn parent(node: &Value) -> Option<&str> {
    ["cohort", "cohortName", "parent", "parentName"].iter().find_map(|it| node["spec"][it].as_str())
}

pub(crate) fn flavors(node: &Value) -> impl Iterator<Item = &Value> {
    items(&node["spec"]["resourceGroups"]).flat_map(|group| items(&group["flavors"]))
}

/// The quotas that a ClusterQueue or Cohort declares.
pub(crate) fn declared(node: &Value) -> impl Iterator<Item = (Pool<'_>, &Value)> {
    flavors(node).flat_map(|flavor| {
        items(&flavor["resources"]).map(move |it| ((text(&flavor["name"]), text(&it["name"])), it))
    })
}

fn setting(node: &Value, pool: Pool, field: &str) -> Option<i128> {
    let (_, quota) = declared(node).find(|(declared, _)| *declared == pool)?;
    amount(&quota[field])
}

/// What a node and everything below it has left, which is negative when it borrows.
fn surplus(view: &View, node: &Value, pool: Pool) -> i128 {
    let nominal = setting(node, pool, "nominalQuota").unwrap_or(0);
    if node["kind"] == "ClusterQueue" {
        return nominal - reserved(view, node, pool);
    }
    let nodes = view.all("ClusterQueue").chain(view.all("Cohort"));
    let children = nodes.filter(|it| parent(it) == Some(name(node)));
    nominal + children.map(|child| offered(view, child, pool)).sum::<i128>()
}

/// The part of its surplus that a node lets its parent see.
fn offered(view: &View, node: &Value, pool: Pool) -> i128 {
    surplus(view, node, pool).min(setting(node, pool, "lendingLimit").unwrap_or(i128::MAX))
}

pub(crate) fn available(view: &View, node: &Value, pool: Pool) -> i128 {
    let own = surplus(view, node, pool);
    let Some(parent) = parent(node) else { return own };
    let implicit = json!({"kind": "Cohort", "metadata": {"name": parent}});
    let parent = view.find("Cohort", "", &json!(parent)).unwrap_or(&implicit);
    let from_others = available(view, parent, pool) - offered(view, node, pool);
    own + from_others.min(setting(node, pool, "borrowingLimit").unwrap_or(i128::MAX))
}
