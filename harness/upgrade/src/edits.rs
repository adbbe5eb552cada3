//! What somebody has changed by hand in the objects that an installer wrote.

use std::{collections::BTreeSet, fmt};

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_model::{
    object::{MANAGER_CONFIG_KEY, Object, UPGRADE, pick},
    quantity::Quantity,
};
use serde_json::{Value, json};

use crate::{cluster::Write, run::Run};

pub(crate) const GATES_FLAG: &str = "--feature-gates=";
/// The lists whose items Kubernetes merges one by one, each with the field that names an item.
const KEYED: [(&str, &str); 8] = [
    ("containers", "name"),
    ("initContainers", "name"),
    ("env", "name"),
    ("ports", "name"),
    ("volumes", "name"),
    ("volumeMounts", "mountPath"),
    ("imagePullSecrets", "name"),
    ("webhooks", "name"),
];
/// The chart's values that set a part of the manager's Deployment, by the path of that part.
const VALUES: [(&str, &str); 14] = [
    ("spec.replicas", "replicas"),
    ("spec.strategy", "strategy"),
    ("spec.template.metadata.annotations", "manager.podAnnotations"),
    ("spec.template.spec.containers[manager].imagePullPolicy", "manager.image.pullPolicy"),
    ("spec.template.spec.containers[manager].livenessProbe", "livenessProbe"),
    ("spec.template.spec.containers[manager].readinessProbe", "readinessProbe"),
    ("spec.template.spec.containers[manager].resources", "manager.resources"),
    ("spec.template.spec.containers[manager].securityContext", "manager.containerSecurityContext"),
    ("spec.template.spec.imagePullSecrets", "imagePullSecrets"),
    ("spec.template.spec.nodeSelector", "nodeSelector"),
    ("spec.template.spec.priorityClassName", "manager.priorityClassName"),
    ("spec.template.spec.securityContext", "manager.podSecurityContext"),
    ("spec.template.spec.tolerations", "tolerations"),
    ("spec.template.spec.topologySpreadConstraints", "topologySpreadConstraints"),
];

#[derive(Clone, Debug, PartialEq)]
enum Key {
    Field(String),
    /// The item of a list in which this field has this value.
    Item(&'static str, String),
}

#[derive(Clone, Debug)]
pub(crate) struct Edit {
    kind: String,
    name: String,
    path: Vec<Key>,
    was: Value,
    is: Value,
    /// Whether the installer had set it. If not, it has been added.
    is_stated: bool,
}

/// Whether all that `part` says is so in `whole`, to which the server may have added its defaults.
pub(crate) fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Null, _) => true,
        (Value::Object(fields), Value::Object(_) | Value::Null) => {
            fields.iter().all(|(key, it)| is_within(it, &whole[key]))
        }
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len()
                && part.iter().zip(whole).all(|(part, it)| is_within(part, it))
        }
        // The server leaves out what is empty.
        (_, Value::Null) => [json!([]), json!(""), json!(false), json!(0)].contains(part),
        _ => part == whole || Quantity::of(part).is_some_and(|it| Quantity::of(whole) == Some(it)),
    }
}

/// The edits to `installed`. The gates, the image and the configuration are not among them, as the
/// plan carries those over.
pub(crate) async fn find(run: &Run<'_>, installed: &[Value]) -> Result<Vec<Edit>> {
    let of_object = async |stated: &Value| {
        let Some(live) = run.cluster.find(&run.placed(stated).await?).await? else {
            return Ok(Vec::new());
        };
        let is_manager = live.id() == run.deployment_name().id();
        if !is_manager {
            return Ok(between(stated, stated, &live, false));
        }
        // With the server's defaults, what has been added to it shows too.
        let mut trial = Kind::deployment().named(run.namespace(), UPGRADE);
        trial["spec"] = stated["spec"].clone();
        Ok(between(stated, &run.cluster.try_out(Write::Create, &trial).await?, &live, true))
    };
    // Controllers fill these in.
    let is_by_hand = |it: &&Value| it.kind() != "Secret" && !it.has("aggregationRule");
    Ok(run.cluster.each("objects", installed.iter().filter(is_by_hand), of_object).await?.concat())
}

fn comparable(object: &Value) -> Value {
    let mut object = pick(object, &["spec", "data", "rules", "subjects", "webhooks"]);
    if let Some(Value::Object(data)) = object.get_mut("data") {
        data.remove(MANAGER_CONFIG_KEY);
    }
    if let Some(container) = manager_container(&mut object) {
        container["image"].take();
        set_gates(container, "");
    }
    object
}

pub(crate) fn manager_container(deployment: &mut Value) -> Option<&mut Value> {
    let containers = deployment.pointer_mut("/spec/template/spec/containers")?.as_array_mut()?;
    containers.iter_mut().find(|it| it["name"] == "manager")
}

pub(crate) fn set_gates(container: &mut Value, gates: &str) {
    let mut arguments = container.list("args").to_vec();
    arguments.retain(|it| !it.as_str().is_some_and(|it| it.starts_with(GATES_FLAG)));
    arguments.extend((!gates.is_empty()).then(|| json!(format!("{GATES_FLAG}{gates}"))));
    container["args"] = arguments.into();
}

fn between(stated: &Value, baseline: &Value, live: &Value, with_additions: bool) -> Vec<Edit> {
    let (mut changes, [own, baseline, edited]) =
        (Vec::new(), [stated, baseline, live].map(comparable));
    compare(&mut Vec::new(), &baseline, &edited, with_additions, &mut changes);
    let edit = |(path, was, is): (Vec<Key>, Value, Value)| Edit {
        kind: stated.kind().into(),
        name: stated.name().into(),
        is_stated: !at(&own, &path).is_null(),
        path,
        was,
        is,
    };
    changes.into_iter().map(edit).collect()
}

fn compare(
    path: &mut Vec<Key>,
    was: &Value,
    is: &Value,
    with_additions: bool,
    changes: &mut Vec<(Vec<Key>, Value, Value)>,
) {
    let sides = || [was, is].into_iter().take(1 + usize::from(with_additions));
    let keyed =
        KEYED.iter().find(|it| path.last() == Some(&Key::Field(it.0.into()))).map(|it| it.1);
    let items = || sides().filter_map(Value::as_array).flatten();
    let is_item = matches!(path.last(), Some(Key::Item(..)));
    let below: Vec<Key> = match (was, is) {
        (Value::Object(_), Value::Object(_))
        | (Value::Object(_), Value::Null)
        | (Value::Null, Value::Object(_))
            if !is_item || was.is_object() && is.is_object() =>
        {
            let names = sides().filter_map(Value::as_object).flat_map(|it| it.keys().cloned());
            BTreeSet::from_iter(names).into_iter().map(Key::Field).collect()
        }
        _ if let Some(key) = keyed.filter(|key| items().all(|it| it[key].is_string())) => {
            let names = BTreeSet::from_iter(items().map(|it| it.text(key).to_owned()));
            names.into_iter().map(|it| Key::Item(key, it)).collect()
        }
        _ if is_within(was, is) && (!with_additions || is_within(is, was)) => return,
        _ => return changes.push((path.clone(), was.clone(), is.clone())),
    };
    for key in below {
        let [was, is] = [was, is].map(|it| at(it, std::slice::from_ref(&key)));
        path.push(key);
        compare(path, was, is, with_additions, changes);
        path.pop();
    }
}

fn at<'a>(object: &'a Value, path: &[Key]) -> &'a Value {
    path.iter().fold(object, |place, key| match key {
        Key::Field(name) => &place[name],
        Key::Item(field, name) => {
            let mut items = place.as_array().into_iter().flatten();
            items.find(|it| it[field] == **name).unwrap_or(&Value::Null)
        }
    })
}

/// A null removes what is there.
fn set(place: &mut Value, path: &[Key], value: Value) {
    match path.split_first() {
        None => *place = value,
        Some(_) if value.is_null() && at(place, path).is_null() => {}
        Some((Key::Field(name), [])) if value.is_null() => {
            drop(place.as_object_mut().map(|it| it.remove(name)))
        }
        Some((Key::Field(name), rest)) => set(&mut place[name], rest, value),
        Some((Key::Item(field, name), rest)) => {
            let mut items = place.as_array().cloned().unwrap_or_default();
            match items.iter_mut().find(|it| it[field] == **name) {
                Some(item) => set(item, rest, value),
                // A part of an item that the new release does not have means nothing by itself.
                None if rest.is_empty() => items.push(value),
                None => {}
            }
            items.retain(|it| !it.is_null());
            *place = items.into();
        }
    }
}

fn text_of(path: &[Key]) -> String {
    let keys = path.iter().map(|key| match key {
        Key::Field(name) => format!(".{name}"),
        Key::Item(_, name) => format!("[{name}]"),
    });
    String::from_iter(keys).trim_start_matches('.').into()
}

impl Edit {
    fn is_of(&self, object: &Value) -> bool {
        object.kind() == self.kind && object.name() == self.name
    }

    /// What it makes of the value that another release has there. Of a list, only the items count
    /// that were added or taken away.
    fn applied_to(&self, value: &Value) -> Value {
        let Some(is) = self.is.as_array() else { return self.is.clone() };
        let was = self.was.as_array().map_or(&[][..], Vec::as_slice);
        let is_among = |item: &Value, list: &[Value]| {
            list.iter().any(|it| is_within(item, it) || is_within(it, item))
        };
        let mut items = value.as_array().cloned().unwrap_or_default();
        items.retain(|it| !is_among(it, was) || is_among(it, is));
        let is_added = |it: &&Value| !is_among(it, was) && !is_among(it, &items);
        let added = Vec::from_iter(is.iter().filter(is_added).cloned());
        [items, added].concat().into()
    }

    pub(crate) fn apply(&self, objects: &mut [Value]) {
        for object in objects.iter_mut().filter(|it| self.is_of(it)) {
            let value = self.applied_to(at(object, &self.path));
            set(object, &self.path, value);
        }
    }

    /// Whether it would be lost if a release with these objects were installed. An installer leaves
    /// alone what neither release sets.
    pub(crate) fn is_undone_by(&self, objects: &[Value]) -> bool {
        let Some(object) = objects.iter().find(|it| self.is_of(it)).map(comparable) else {
            return false;
        };
        let value = at(&object, &self.path);
        let wanted = self.applied_to(value);
        let is_kept = wanted.is_null() == value.is_null() && is_within(&wanted, value);
        !is_kept && (self.is_stated || !value.is_null())
    }

    /// Sets the chart's value that keeps it, if there is one. `live` is the manager's Deployment.
    pub(crate) fn put_in_values(&self, values: &mut Value, live: &Value) {
        if !self.is_stated || !self.is_of(live) {
            return;
        }
        if text_of(&self.path).ends_with("[manager].args") {
            let mut arguments = self.is.as_array().into_iter().flatten().filter_map(Value::as_str);
            if let Some(level) = arguments.find_map(|it| it.strip_prefix("--zap-log-level=")) {
                values["controllerManager"]["manager"]["logLevel"] = level.into();
            }
        }
        for length in 1..=self.path.len() {
            let (part, rest) = self.path.split_at(length);
            let Some((_, value)) = VALUES.iter().find(|it| it.0 == text_of(part)) else { continue };
            let plain = Vec::from_iter(rest.iter().map_while(|key| match key {
                Key::Field(name) => Some(name.as_str()),
                Key::Item(..) => None,
            }));
            let own = at(live, &self.path[..length + plain.len()]).clone();
            let keys = ["controllerManager"].into_iter().chain(value.split('.')).chain(plain);
            *keys.fold(&mut *values, |place, key| &mut place[key]) = own;
        }
    }
}

/// The text quotes no value, which may be secret.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{} {}", self.kind, self.name, text_of(&self.path))
    }
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    fn manager(own: Value) -> Value {
        let resources = json!({"limits": {"cpu": "2", "memory": "512Mi"}});
        let mut container = json!({"name": "manager", "image": "a:1", "args": ["--zap-log-level=2"], "resources": resources});
        json_patch::merge(&mut container, &own);
        let spec = json!({"template": {"spec": {"containers": [container]}}});
        json!({"kind": "Deployment", "metadata": {"name": "m"}, "spec": spec})
    }

    fn edits_of(own: Value) -> (Vec<Edit>, Value) {
        let (stated, live) = (manager(json!({})), manager(own));
        (between(&stated, &stated, &live, true), live)
    }

    #[rstest]
    #[case(json!({"resources": {"limits": {"cpu": "2000m"}}}))]
    #[case(json!({"image": "mirror/a:1", "args": ["--zap-log-level=2", "--feature-gates=A=true"]}))]
    fn another_spelling_and_what_the_plan_carries_over_are_no_edits(#[case] own: Value) {
        assert!(edits_of(own).0.is_empty());
    }

    #[rstest]
    #[case(json!({"resources": {"limits": {"memory": "8Gi"}}}), json!({"resources": {"limits": {"memory": "8Gi"}}}))]
    #[case(json!({"resources": {"limits": {"cpu": null}}}), json!({"resources": {"limits": {"cpu": null}}}))]
    #[case(json!({"args": ["--zap-log-level=5"]}), json!({"logLevel": "5"}))]
    #[case(json!({"args": ["--zap-log-level=2", "--zap-devel"]}), json!({"logLevel": "2"}))]
    fn an_edit_is_undone_by_a_release_that_lacks_it_and_becomes_a_value(
        #[case] own: Value,
        #[case] wanted: Value,
    ) {
        let ((edits, live), mut values) = (edits_of(own), json!({}));
        let [edit] = &edits[..] else { panic!("{edits:?}") };
        assert!(edit.is_undone_by(&[manager(json!({}))]));
        assert!(!edit.is_undone_by(std::slice::from_ref(&live)));
        edit.put_in_values(&mut values, &live);
        assert_eq!(values, json!({"controllerManager": {"manager": wanted}}));
    }

    #[test]
    fn an_addition_is_undone_only_by_a_release_that_sets_the_same() {
        let with = |value: &str| json!({"env": [{"name": "GOGC", "value": value}]});
        let (edits, _) = edits_of(with("50"));
        assert_eq!(
            edits[0].to_string(),
            "Deployment/m spec.template.spec.containers[manager].env[GOGC]"
        );
        assert!(!edits[0].is_undone_by(&[manager(json!({}))]));
        assert!(edits[0].is_undone_by(&[manager(with("100"))]));
    }

    #[test]
    fn edits_are_made_again_beside_what_a_new_release_brings() {
        let own = json!({"args": ["--zap-log-level=5"], "resources": {"limits": {"cpu": null}}, "env": [{"name": "A"}]});
        let mut new = [manager(json!({"args": ["--new", "--zap-log-level=2"]}))];
        edits_of(own.clone()).0.iter().for_each(|it| it.apply(&mut new));
        let mut wanted = own;
        wanted["args"] = json!(["--new", "--zap-log-level=5"]);
        assert_eq!(new, [manager(wanted)]);
    }

    #[test]
    fn a_rule_that_was_added_to_a_role_is_an_edit_and_a_default_is_not() {
        let role =
            |rules| json!({"kind": "ClusterRole", "metadata": {"name": "r"}, "rules": rules});
        let stated = role(json!([{"verbs": ["get"]}]));
        let edits = |rules| between(&stated, &stated, &role(rules), false);
        assert!(edits(json!([{"verbs": ["get"], "scope": "*"}])).is_empty());
        let added = edits(json!([{"verbs": ["get"]}, {"verbs": ["list"]}]));
        assert!(added[0].is_undone_by(&[stated]));
    }
}
