//! Do a job's pods select the nodes that its owner and its flavors say, and no others?

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::{Moment, Tally, Write};
use crate::{
    Check,
    jobs::{Framework, ROLE_LABEL},
    object::Object,
    work,
};

/// A role, and a key and a value of a node selector, or [`TOLERATION`] and one in words.
type Selections = BTreeSet<(String, String, String)>;
const TOLERATION: &str = "";
const BY_OWNER: &str = "the job as it was written";

struct Grant {
    workload: Value,
    /// A flavor that is edited from this time on may have reached the pods in either form.
    doubtful_from_ms: u64,
}

#[derive(Default)]
pub(crate) struct Nodes {
    stale_ms: u64,
    /// When each flavor, by name, was last edited.
    edited_ms: BTreeMap<String, u64>,
    /// What the owner of each job, by UID, has written. Kueue adds to the same fields.
    asked: BTreeMap<String, Selections>,
    grants: BTreeMap<String, Grant>,
}

fn tolerations(spec: &Value) -> impl Iterator<Item = String> {
    spec.list("tolerations")
        .iter()
        .map(|it| format!("{}={}:{}", it.text("key"), it.text("value"), it.text("effect")))
}

fn selections(job: &Value) -> Selections {
    let specs = [
        ("", job.at("spec.template.spec")),
        ("driver", job.at("spec.driver")),
        ("executor", job.at("spec.executor")),
    ];
    let tolerated = specs.into_iter().flat_map(|(role, spec)| {
        tolerations(spec).map(move |it| (role.into(), TOLERATION.into(), it))
    });
    selectors(job).into_iter().chain(tolerated).collect()
}

fn selectors(job: &Value) -> Selections {
    let of = |role: &str, selector: &Value| {
        let entries = selector.as_object().into_iter().flatten();
        Vec::from_iter(entries.map(|(key, it)| {
            (role.to_owned(), key.clone(), it.as_str().unwrap_or_default().to_owned())
        }))
    };
    if job.kind() == "Job" {
        return of("", job.at("spec.template.spec.nodeSelector")).into_iter().collect();
    }
    let of_role = |role: &str| {
        let in_conf = |prefix: String| -> Value {
            job.entries("spec.sparkConf")
                .filter_map(|(key, it)| Some((key.strip_prefix(&prefix)?, it.clone())))
                .collect()
        };
        // A later one wins.
        let sources = [
            job["spec"][role].at("template.spec.nodeSelector"),
            &in_conf("spark.kubernetes.node.selector.".into()),
            job.at("spec.nodeSelector"),
            &in_conf(format!("spark.kubernetes.{role}.node.selector.")),
            &job["spec"][role]["nodeSelector"],
        ];
        of(
            role,
            &sources
                .iter()
                .filter_map(|it| it.as_object())
                .flatten()
                .map(|(key, it)| (key, it.clone()))
                .collect(),
        )
    };
    ["driver", "executor"].into_iter().flat_map(of_role).collect()
}

impl Nodes {
    pub(crate) fn new(stale_ms: u64) -> Self {
        Self { stale_ms, ..Self::default() }
    }

    pub(crate) fn on_write(&mut self, now: Moment, write: Write, tally: &mut Tally) {
        if write.id.kind == "ResourceFlavor"
            && write.old.is_some_and(|old| write.new.is_none_or(|new| old["spec"] != new["spec"]))
        {
            self.edited_ms.insert(write.id.name.clone(), now.ms);
        }
        if let (Some(gone), None) = (write.old, write.new) {
            self.grants.remove(gone.uid());
            self.asked.remove(gone.uid());
        }
        let Some((new, job)) = write.new.and_then(|it| Some((it, now.world.job_of(it)?))) else {
            return;
        };
        if Framework::of(job).is_none_or(Framework::is_apache) {
            return;
        }
        match new.kind() {
            "Workload" if work::is_admitted(new) && !write.old.is_some_and(work::is_admitted) => {
                let doubtful_from_ms = now.ms.saturating_sub(self.stale_ms);
                self.grants
                    .insert(job.uid().into(), Grant { workload: new.clone(), doubtful_from_ms });
            }
            "Pod"
                if write.old.is_none()
                    && now.world.parts(job.uid(), "Workload").any(work::is_admitted) =>
            {
                if let Some((asked, grant)) =
                    self.asked.get(job.uid()).zip(self.grants.get(job.uid()))
                {
                    tally.exercise(Check::RightNodes);
                    let is_sure = |flavor: &&Value| {
                        self.edited_ms
                            .get(flavor.name())
                            .is_none_or(|ms| *ms < grant.doubtful_from_ms)
                    };
                    let flavors = Vec::from_iter(now.world.all("ResourceFlavor").filter(is_sure));
                    let class =
                        now.world.find("RuntimeClass", "", new.text("spec.runtimeClassName"));
                    for problem in grant.problems(asked, &flavors, job, (new, class)) {
                        tally.violation(Check::RightNodes, job.id(), problem);
                    }
                }
            }
            _ if new.uid() == job.uid() => self.follow_edit(now, write.old, job),
            _ => {}
        }
    }

    fn follow_edit(&mut self, now: Moment, old: Option<&Value>, job: &Value) {
        let is_suspended = |job: &Value| job.at("spec.suspend") == true;
        let is_placed = now.world.parts(job.uid(), "Workload").any(|it| it.has("status.admission"));
        match (old, self.asked.get_mut(job.uid())) {
            // Of a job that was already running, the owner's own words are not known.
            (_, None) if is_suspended(job) && !is_placed => {
                drop(self.asked.insert(job.uid().into(), selections(job)))
            }
            // Kueue edits these fields when it starts or stops a job, and while it holds its admission.
            (Some(old), Some(asked))
                if is_suspended(old) == is_suspended(job) && !(is_suspended(job) && is_placed) =>
            {
                let (before, after) = (selections(old), selections(job));
                asked.retain(|it| after.contains(it) || !before.contains(it));
                asked.extend(after.difference(&before).cloned());
            }
            _ => {}
        }
    }
}

impl Grant {
    fn problems(
        &self,
        asked: &Selections,
        flavors: &[&Value],
        job: &Value,
        (pod, class): (&Value, Option<&Value>),
    ) -> Vec<String> {
        let role = if job.kind() == "Job" { "" } else { pod.label(ROLE_LABEL).unwrap_or_default() };
        let whose = format!("its {role} pods").replace("  ", " ");
        let sets = self.workload.list("status.admission.podSetAssignments").iter();
        let given = sets
            .filter(|it| role.is_empty() || it["name"] == role)
            .flat_map(|it| it.entries("flavors"));
        let given = BTreeSet::from_iter(given.filter_map(|(_, it)| it.as_str()));
        let (own, others): (Vec<_>, Vec<_>) =
            flavors.iter().copied().partition(|it| given.contains(it.name()));
        let labels = |flavor: &&Value| {
            let label = |(key, value): (&String, &Value)| {
                (
                    key.clone(),
                    value.as_str().unwrap_or_default().to_owned(),
                    format!("flavor {}", flavor.name()),
                )
            };
            Vec::from_iter(flavor.entries("spec.nodeLabels").map(label))
        };
        let by_owner = asked
            .iter()
            .filter(|it| it.0 == role && it.1 != TOLERATION)
            .map(|(_, key, value)| (key.clone(), value.clone(), BY_OWNER.into()));
        let wanted = Vec::from_iter(by_owner.chain(own.iter().flat_map(labels)));
        let selects = |key: &str, value: &str| pod.at("spec.nodeSelector")[key] == value;
        let mut problems = Vec::new();
        for (key, value, source) in wanted.iter().filter(|(key, value, _)| !selects(key, value)) {
            problems.push(format!("{whose} do not select {key}={value}, which {source} demands"));
        }
        let by_checks = self
            .workload
            .list("status.admissionChecks")
            .iter()
            .flat_map(|it| it.list("podSetUpdates"));
        let by_checks =
            Vec::from_iter(by_checks.flat_map(|it| it.entries("nodeSelector")).map(|(key, _)| key));
        // A RuntimeClass adds to the selector too, and one that was not recorded may have added anything.
        let is_by_class = |key: &str| {
            pod.has("spec.runtimeClassName")
                && class.is_none_or(|it| !it.at("scheduling.nodeSelector")[key].is_null())
        };
        for (key, value, source) in
            others.iter().filter(|_| own.len() == given.len()).flat_map(labels)
        {
            if selects(&key, &value)
                && !wanted.iter().any(|it| it.0 == key)
                && !by_checks.contains(&&key)
                && !is_by_class(&key)
            {
                problems.push(format!(
                    "{whose} select {key}={value} of {source}, which they were not given"
                ));
            }
        }
        let by_owner = asked
            .iter()
            .filter(|it| it.0 == role && it.1 == TOLERATION)
            .map(|it| (it.2.clone(), BY_OWNER.to_owned()));
        let by_flavors = own.iter().flat_map(|flavor| {
            tolerations(&flavor["spec"]).map(|it| (it, format!("flavor {}", flavor.name())))
        });
        for (wanted, source) in by_owner.chain(by_flavors) {
            if !tolerations(&pod["spec"]).any(|it| it == wanted) {
                problems.push(format!("{whose} do not tolerate {wanted}, which {source} demands"));
            }
        }
        problems
    }
}
