//! Do a job's pods select the nodes that its owner and its flavors say, and no others?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::{Cause, Source},
    check::Check,
    jobs::{BATCH_JOB, JobKind, ROLE_LABEL, is_spark, is_suspended, pods},
    object::Object,
    work,
};
use serde_json::Value;

use crate::{
    checker::{About, Bound, Checker},
    findings::Findings,
    moment::{Moment, Write},
    scheduler::domains,
};

/// A role, and a key and a value of a node selector, or [`TOLERATION`] and one in words.
type Selections = BTreeSet<(String, String, String)>;
const TOLERATION: &str = "";

struct Admission {
    workload: Value,
    /// A flavor that is edited from this time on may have reached the pods in either form.
    doubtful_from_ms: u64,
}

#[derive(Default)]
pub(super) struct RightNodes {
    /// When each flavor, by name, was last edited.
    edited_ms: BTreeMap<String, u64>,
    /// What the owner of each job, by UID, has written. Kueue adds to the same fields.
    asked: BTreeMap<String, Selections>,
    admissions: BTreeMap<String, Admission>,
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
    if !is_spark(job) {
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

impl Checker for RightNodes {
    fn about(&self) -> About {
        About {
            check: Check::RightNodes,
            holds_when: "The pods of a job that Kueue starts select and tolerate what its owner \
                wrote and what their flavors demand, and select no label of another flavor. No \
                topology domain is assigned more than its nodes have. Affinity is not followed.",
            what_to_do: "Pods would run on the wrong nodes, or on none. Unless another webhook edits \
                them, this is a fault of Kueue's.",
            needs_every_write: true,
            timed_by: Some(Bound::StaleView),
            needs_manager: false,
        }
    }

    fn on_write(&mut self, now: Moment, write: Write, out: &mut Findings) {
        let is_moved = |new: &&Value| {
            write
                .held_before()
                .is_none_or(|old| old.at("status.admission") != new.at("status.admission"))
        };
        if let Some(workload) =
            write.holder.filter(is_moved).filter(|it| domains::is_placed(it) && !now.is_early)
        {
            out.exercise(Check::RightNodes);
            if let Some(cause) = now.in_every_view(|view| domains::overfull(view, workload)) {
                out.violation(write.id, cause);
            }
        }
        if write.id.kind == "ResourceFlavor"
            && write.old.is_some_and(|old| write.new.is_none_or(|new| old["spec"] != new["spec"]))
        {
            self.edited_ms.insert(write.id.name.clone(), now.ms);
        }
        if let (Some(gone), None) = (write.old, write.new) {
            self.admissions.remove(gone.uid());
            self.asked.remove(gone.uid());
        }
        let Some((new, job)) = write.new.and_then(|it| Some((it, now.cluster.job_of(it)?))) else {
            return;
        };
        if JobKind::of(job).is_none_or(JobKind::makes_own_workloads) {
            return;
        }
        match new.kind() {
            "Workload" if write.admits().is_some() => {
                let doubtful_from_ms = now.ms.saturating_sub(now.manifest.bounds.stale_ms);
                self.admissions.insert(
                    job.uid().into(),
                    Admission { workload: new.clone(), doubtful_from_ms },
                );
            }
            "Pod"
                if write.became(|it| !pods::is_gated(it)).is_some()
                    && now.cluster.parts(job.uid(), "Workload").any(work::is_admitted) =>
            {
                let admission = self.admissions.get(job.uid());
                let wishes = match is_read_itself(job) {
                    true => {
                        let role =
                            new.label(ROLE_LABEL).filter(|_| is_spark(job)).unwrap_or_default();
                        self.asked.get(job.uid()).map(|it| (role, it.clone()))
                    }
                    false => admission
                        .and_then(|it| it.pod_set_of(new))
                        .filter(|_| !now.parent_moves(new)),
                };
                if let Some(((role, asked), admission)) = wishes.zip(admission) {
                    out.exercise(Check::RightNodes);
                    let is_sure = |flavor: &&Value| {
                        self.edited_ms
                            .get(flavor.name())
                            .is_none_or(|ms| *ms < admission.doubtful_from_ms)
                    };
                    let flavors = Vec::from_iter(now.cluster.all("ResourceFlavor").filter(is_sure));
                    let class =
                        now.cluster.find("RuntimeClass", "", new.text("spec.runtimeClassName"));
                    for problem in admission.problems(&asked, &flavors, role, (new, class)) {
                        out.violation(job.id(), problem);
                    }
                }
            }
            _ if new.uid() == job.uid() && is_read_itself(job) => {
                self.follow_edit(now, write.old, job)
            }
            _ => {}
        }
    }
}

impl RightNodes {
    fn follow_edit(&mut self, now: Moment, old: Option<&Value>, job: &Value) {
        let is_placed =
            now.cluster.parts(job.uid(), "Workload").any(|it| it.has("status.admission"));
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

/// Whether what a job's owner asked for is read from the job. For the other kinds, it is read from
/// the Workload's pod sets.
fn is_read_itself(job: &Value) -> bool {
    is_spark(job) || BATCH_JOB.is_kind_of(job)
}

impl Admission {
    /// The name of a pod's pod set and what that asks for, if it can be told.
    fn pod_set_of(&self, pod: &Value) -> Option<(&str, Selections)> {
        let set = work::pod_set_of(&self.workload, pod)?;
        let (name, spec) = (set.text("name"), set.at("template.spec"));
        let selectors = spec
            .entries("nodeSelector")
            .map(|(key, it)| (key.clone(), it.as_str().unwrap_or_default().to_owned()));
        let tolerated = tolerations(spec).map(|it| (TOLERATION.to_owned(), it));
        Some((name, selectors.chain(tolerated).map(|(key, it)| (name.into(), key, it)).collect()))
    }

    fn problems(
        &self,
        asked: &Selections,
        flavors: &[&Value],
        role: &str,
        (pod, class): (&Value, Option<&Value>),
    ) -> Vec<Cause> {
        let named_role = || (!role.is_empty()).then(|| role.to_owned());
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
                    Source::Flavor { name: flavor.name().into() },
                )
            };
            Vec::from_iter(flavor.entries("spec.nodeLabels").map(label))
        };
        let by_owner = asked
            .iter()
            .filter(|it| it.0 == role && it.1 != TOLERATION)
            .map(|(_, key, value)| (key.clone(), value.clone(), Source::Job));
        let wanted = Vec::from_iter(by_owner.chain(own.iter().flat_map(labels)));
        let selects = |key: &str, value: &str| pod.at("spec.nodeSelector")[key] == value;
        let mut problems = Vec::new();
        for (key, value, source) in wanted.iter().filter(|(key, value, _)| !selects(key, value)) {
            let (label, source) = (format!("{key}={value}"), source.clone());
            problems.push(Cause::SelectorMissing { role: named_role(), label, source });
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
                let label = format!("{key}={value}");
                problems.push(Cause::ForeignSelector { role: named_role(), label, source });
            }
        }
        let by_owner = asked
            .iter()
            .filter(|it| it.0 == role && it.1 == TOLERATION)
            .map(|it| (it.2.clone(), Source::Job));
        let by_flavors = own.iter().flat_map(|flavor| {
            tolerations(&flavor["spec"])
                .map(|it| (it, Source::Flavor { name: flavor.name().into() }))
        });
        for (wanted, source) in by_owner.chain(by_flavors) {
            if !tolerations(&pod["spec"]).any(|it| it == wanted) {
                problems.push(Cause::TolerationMissing {
                    role: named_role(),
                    toleration: wanted,
                    source,
                });
            }
        }
        problems
    }
}
