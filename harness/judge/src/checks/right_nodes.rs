//! Do a job's pods select the nodes that its owner and its flavors say, and no others?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    cause::Source,
    jobs::{BATCH_JOB, ROLE_LABEL},
    object::Object as _,
};
use serde::Deserialize;
use serde_json::Value;

use super::checker::*;
use crate::{
    scheduler::domains,
    view::{Flavor, Job, Labels, Name, Object, Plain, Pod, PodSpec, Toleration, Workload},
};

pub(super) const ABOUT: About = About {
    follows: &[
        Topic::Written,
        Topic::QueueEdited,
        Topic::JobWritten,
        Topic::PodStarted,
        Topic::Assigned,
        Topic::Admitted,
    ],
    holds_when: "The pods of a job that Kueue starts select and tolerate what its owner wrote and \
        what their flavors demand, and select no label of another flavor. No topology domain is \
        assigned more than its nodes have. Affinity is not followed.",
    what_to_do: "Pods would run on the wrong nodes, or on none. Unless another webhook edits them, \
        this is a fault of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::StaleView),
    needs_manager: false,
};

/// What the owner of a job has asked of the nodes of one role's pods.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Wish {
    Label(Name, Name),
    /// In words.
    Toleration(String),
}

/// Each with its role. That is empty for a batch Job.
type Wishes = BTreeSet<(Name, Wish)>;

struct Admission {
    workload: Workload,
    /// A flavor that is edited from this time on may have reached the pods in either form.
    doubtful_from_ms: u64,
}

#[derive(Default)]
pub(super) struct RightNodes {
    /// When each flavor, by name, was last edited.
    edited_ms: BTreeMap<String, u64>,
    /// What the owner of each job, by UID, has written. Kueue adds to the same fields.
    asked: hashbrown::HashMap<Name, Wishes>,
    admissions: hashbrown::HashMap<Name, Admission>,
}

fn in_words(tolerations: &[Toleration]) -> impl Iterator<Item = String> {
    tolerations.iter().map(|it| format!("{}={}:{}", it.key, it.value, it.effect))
}

fn wishes(role: &str, selector: &Labels, tolerations: &[Toleration]) -> Wishes {
    let labels = selector.iter().map(|(key, value)| Wish::Label(key.into(), value.into()));
    labels.chain(in_words(tolerations).map(Wish::Toleration)).map(|it| (role.into(), it)).collect()
}

fn wishes_of_pods(role: &str, pod: &PodSpec) -> Wishes {
    wishes(role, &pod.node_selector, &pod.tolerations)
}

fn wishes_of(job: &Job) -> Wishes {
    if !job.row().is_spark {
        return wishes_of_pods("", &job.spec.template.spec);
    }
    let spec = &job.tree()["spec"];
    let of_role = |role: &str| {
        let in_conf = |prefix: String| -> Value {
            spec.entries("sparkConf")
                .filter_map(|(key, it)| Some((key.strip_prefix(&prefix)?, it.clone())))
                .collect()
        };
        // A later one wins.
        let sources = [
            spec[role].at("template.spec.nodeSelector"),
            &in_conf("spark.kubernetes.node.selector.".into()),
            &spec["nodeSelector"],
            &in_conf(format!("spark.kubernetes.{role}.node.selector.")),
            &spec[role]["nodeSelector"],
        ];
        let selector = sources
            .iter()
            .filter_map(|it| it.as_object())
            .flatten()
            .map(|(key, it)| (key, it.clone()));
        wishes(
            role,
            &Labels(selector.collect()),
            &Vec::deserialize(&spec[role]["tolerations"]).unwrap_or_default(),
        )
    };
    ["driver", "executor"].into_iter().flat_map(of_role).collect()
}

impl Checker for RightNodes {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        match change {
            Change::Assigned(workload, _)
                if workload.places().any(|it| domains::is_sure(&it)) && !now.is_early() =>
            {
                out.exercise(Check::RightNodes);
                if let Some(cause) = now.in_every_view(|view| domains::overfull(view, workload)) {
                    out.violation(&workload.id, cause);
                }
            }
            Change::QueueEdited(Write { old: Some(Object::Flavor(flavor)), .. }) => {
                self.edited_ms.insert(flavor.name().into(), now.ms);
            }
            Change::Written(Write { old: Some(gone), new: None, .. }) => {
                self.admissions.remove(&gone.uid);
                self.asked.remove(&gone.uid);
            }
            Change::Admitted(workload)
                if let Some(job) = started_by_kueue(now.cluster.job_of(workload)) =>
            {
                let doubtful_from_ms = now.ms.saturating_sub(now.manifest.bounds.stale_ms);
                self.admissions.insert(
                    job.uid.clone(),
                    Admission { workload: workload.clone(), doubtful_from_ms },
                );
            }
            Change::PodStarted(pod, _)
                if let Some(job) = started_by_kueue(now.cluster.job_of(pod)) =>
            {
                self.judge(now, job, pod, out);
            }
            Change::JobWritten(Write { old, new, .. })
                if let Some(job) = started_by_kueue(new).filter(|it| is_read_itself(it)) =>
            {
                self.follow_edit(now, old, job);
            }
            _ => {}
        }
    }
}

impl RightNodes {
    fn judge(&self, now: Context, job: &Job, pod: &Pod, out: &mut Findings) {
        let is_admitted = now.cluster.workloads_of(&job.uid).any(Workload::is_admitted);
        let Some(admission) = self.admissions.get(&job.uid).filter(|_| is_admitted) else { return };
        let asked = if is_read_itself(job) {
            let role = pod.label(ROLE_LABEL).filter(|_| job.row().is_spark).unwrap_or_default();
            self.asked.get(&job.uid).map(|it| (role, it.clone()))
        } else {
            let set = admission.workload.pod_set_of(pod).filter(|_| !now.parent_moves(pod));
            set.map(|it| (it.name.as_str(), wishes_of_pods(&it.name, it.pod())))
        };
        let Some((role, asked)) = asked else { return };
        out.exercise(Check::RightNodes);
        let is_sure = |flavor: &&Flavor| {
            self.edited_ms.get(flavor.name()).is_none_or(|ms| *ms < admission.doubtful_from_ms)
        };
        let flavors = Vec::from_iter(now.cluster.all("ResourceFlavor").filter(is_sure));
        let class = now.cluster.runtime_class(&pod.spec.runtime_class_name);
        for problem in admission.problems(&asked, &flavors, role, (&pod.spec, class)) {
            out.violation(&job.id, problem);
        }
    }

    fn follow_edit(&mut self, now: Context, old: Option<&Job>, job: &Job) {
        let is_placed = now.cluster.workloads_of(&job.uid).any(|it| it.status.admission.is_some());
        match (old, self.asked.get_mut(&job.uid)) {
            // Of a job that was already running, the owner's own words are not known.
            (_, None) if job.is_suspended() && !is_placed => {
                drop(self.asked.insert(job.uid.clone(), wishes_of(job)))
            }
            (Some(old), _)
                if !job.row().is_spark && old.spec.template.spec == job.spec.template.spec => {}
            // Kueue edits these fields when it starts or stops a job, and while it holds its admission.
            (Some(old), Some(asked))
                if old.is_suspended() == job.is_suspended()
                    && !(job.is_suspended() && is_placed) =>
            {
                let (before, after) = (wishes_of(old), wishes_of(job));
                asked.retain(|it| after.contains(it) || !before.contains(it));
                asked.extend(after.difference(&before).cloned());
            }
            _ => {}
        }
    }
}

/// Whether what a job's owner asked for is read from the job. For the other kinds, it is read from
/// the Workload's pod sets.
fn is_read_itself(job: &Job) -> bool {
    job.row().is_spark || *job.row() == BATCH_JOB
}

fn started_by_kueue(job: Option<&Job>) -> Option<&Job> {
    job.filter(|it| !it.row().makes_own_workloads())
}

impl Admission {
    fn problems(
        &self,
        asked: &Wishes,
        flavors: &[&Flavor],
        role: &str,
        (pod, class): (&PodSpec, Option<&Plain>),
    ) -> Vec<Cause> {
        let sets =
            self.workload.assignments().iter().filter(|it| role.is_empty() || it.name == role);
        let given = BTreeSet::from_iter(sets.flat_map(|it| it.flavors.values()).map(Name::as_str));
        let (own, others): (Vec<&Flavor>, Vec<_>) =
            flavors.iter().partition(|it| given.contains(it.name()));
        let source = |flavor: Option<&Flavor>| {
            flavor.map_or(Source::Job, |it| Source::Flavor { name: it.name().into() })
        };
        let (named_role, mut problems) =
            (|| (!role.is_empty()).then(|| role.to_owned()), Vec::new());
        let (mut labels, mut tolerations) = (Vec::new(), Vec::new());
        for (_, wish) in asked.iter().filter(|(own, _)| own == role) {
            match wish {
                Wish::Label(key, value) => labels.push((key.as_str(), value.as_str(), None)),
                Wish::Toleration(words) => tolerations.push((words.clone(), None)),
            }
        }
        for &flavor in &own {
            labels.extend(
                flavor.spec.node_labels.iter().map(|(key, value)| (key, value, Some(flavor))),
            );
            tolerations.extend(in_words(&flavor.spec.tolerations).map(|it| (it, Some(flavor))));
        }
        let selects = |key: &str, value: &str| pod.node_selector.get(key) == Some(value);
        for &(key, value, flavor) in labels.iter().filter(|(key, value, _)| !selects(key, value)) {
            let (role, label, source) = (named_role(), format!("{key}={value}"), source(flavor));
            problems.push(Cause::SelectorMissing { role, label, source });
        }
        let is_explained = |key: &str| {
            let mut updates = self
                .workload
                .status
                .admission_checks
                .iter()
                .flat_map(|it| it.pod_set_updates.iter());
            // A RuntimeClass adds to the selector too, and one that was not recorded may have added anything.
            let by_class =
                class.is_none_or(|it| it.status.scheduling.node_selector.get(key).is_some());
            labels.iter().any(|(wanted, ..)| *wanted == key)
                || updates.any(|it| it.node_selector.get(key).is_some())
                || pod.runtime_class_name.is_some() && by_class
        };
        for flavor in others.into_iter().filter(|_| own.len() == given.len()) {
            for (key, value) in flavor
                .spec
                .node_labels
                .iter()
                .filter(|(key, value)| selects(key, value) && !is_explained(key))
            {
                let (role, label, source) =
                    (named_role(), format!("{key}={value}"), source(Some(flavor)));
                problems.push(Cause::ForeignSelector { role, label, source });
            }
        }
        tolerations.retain(|(wanted, _)| !in_words(&pod.tolerations).any(|it| it == *wanted));
        for (toleration, flavor) in tolerations {
            problems.push(Cause::TolerationMissing {
                role: named_role(),
                toleration,
                source: source(flavor),
            });
        }
        problems
    }
}
