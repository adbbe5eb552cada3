//! The ways to make a history smaller. Each names a place in the history as it was found, so any set
//! of them can be made together.

use std::collections::BTreeSet;

use itertools::Itertools;
use queueproof_lab::{
    Job,
    steps::{
        Entry, History, Name, Step,
        references::{pointers, references, with_named},
    },
};
use queueproof_model::{
    jobs,
    object::{GROUP, Object},
};
use serde_json::{Value, json};

use crate::{causes::Clues, generate::JOB_LABEL};

/// The fields that an object or a job can do without, each under its name as a feature. Those in one
/// list go together.
pub(crate) const OPTIONAL: [(&str, &[&str]); 26] = [
    ("cohort", &["/spec/cohortName"]),
    ("parent", &["/spec/parentName"]),
    ("preemption", &["/spec/preemption"]),
    ("borrowWithinCohort", &["/spec/preemption/borrowWithinCohort"]),
    ("queueingStrategy", &["/spec/queueingStrategy"]),
    ("flavorFungibility", &["/spec/flavorFungibility"]),
    ("weight", &["/spec/fairSharing"]),
    ("admissionScope", &["/spec/admissionScope"]),
    ("borrowingLimit", &["/spec/resourceGroups/*/flavors/*/resources/*/borrowingLimit"]),
    ("lendingLimit", &["/spec/resourceGroups/*/flavors/*/resources/*/lendingLimit"]),
    ("nodeLabels", &["/spec/nodeLabels"]),
    ("nodeTaints", &["/spec/nodeTaints"]),
    ("tolerations", &["/spec/tolerations", "/spec/template/spec/tolerations"]),
    ("nodeSelector", &["/spec/nodeSelector", "/spec/template/spec/nodeSelector"]),
    ("affinity", &["/spec/affinity", "/spec/template/spec/affinity"]),
    ("initContainers", &["/spec/initContainers", "/spec/template/spec/initContainers"]),
    (
        "pod-resources",
        &[
            "/spec/resources",
            "/spec/template/spec/resources",
            "/spec/jobTemplate/spec/template/spec/resources",
        ],
    ),
    ("env", &["/spec/containers/*/env", "/spec/template/spec/containers/*/env"]),
    ("topology", &["/spec/template/metadata/annotations"]),
    (
        "slices",
        &[
            "/spec/template/metadata/annotations/kueue.x-k8s.io~1podset-slice-size",
            "/spec/template/metadata/annotations/kueue.x-k8s.io~1podset-slice-required-topology",
        ],
    ),
    (
        "parallelism",
        &[
            "/spec/parallelism",
            "/spec/completions",
            "/spec/completionMode",
            "/spec/backoffLimitPerIndex",
        ],
    ),
    ("backoffLimitPerIndex", &["/spec/backoffLimitPerIndex"]),
    ("elastic", &["/metadata/annotations/kueue.x-k8s.io~1elastic-job"]),
    ("min-parallelism", &["/metadata/annotations/kueue.x-k8s.io~1job-min-parallelism"]),
    ("max-exec-time", &["/metadata/labels/kueue.x-k8s.io~1max-exec-time-seconds"]),
    ("priority", &["/metadata/labels/kueue.x-k8s.io~1priority-class"]),
];
/// Stands where something is to go, so that the places after it in a list keep their numbers.
const GONE: &str = "\0";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Object(usize),
    Step(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cut {
    /// With all that needs it.
    Whole(Place),
    /// By their pointers.
    Fields(Place, Vec<String>),
    /// The step waits for the controllers.
    AtOnce(usize),
    /// The job that this step submits becomes a batch Job.
    PlainJob(usize),
}

/// By their likelihood to go together: other steps, jobs, objects and fields.
pub(crate) fn all(history: &History) -> [Vec<Cut>; 4] {
    let [mut steps, mut jobs, mut objects, mut fields] = [const { Vec::new() }; 4];
    let mut optional = |place, body: &Value| {
        let found = OPTIONAL
            .iter()
            .map(|(_, it)| Vec::from_iter(it.iter().flat_map(|it| pointers(body, it))));
        fields.extend(found.filter(|it| !it.is_empty()).map(|it| Cut::Fields(place, it)));
    };
    for (index, object) in history.objects.iter().enumerate() {
        // A LocalQueue goes with its ClusterQueue, or once it has no job.
        if object.kind() != "LocalQueue" {
            objects.push(Cut::Whole(Place::Object(index)));
        }
        optional(Place::Object(index), object);
    }
    for (index, step) in history.steps.iter().enumerate() {
        let place = Place::Step(index);
        match &step.step {
            Step::Submit(Job(job)) => {
                jobs.push(Cut::Whole(place));
                optional(place, job);
            }
            step if step.is_disruption() => {}
            _ => steps.push(Cut::Whole(place)),
        }
    }
    fields.extend(history.steps.iter().positions(|it| it.at_once).map(Cut::AtOnce));
    let is_of_other_kind =
        |it: &Entry| matches!(&it.step, Step::Submit(job) if job.0.kind() != "Job");
    fields.extend(history.steps.iter().positions(is_of_other_kind).map(Cut::PlainJob));
    [steps, jobs, objects, fields]
}

/// Rounds of guesses at all that is needless, the boldest first. Most faults need only the job that
/// shows them, the jobs that are in its way, and the last act.
pub(crate) fn guesses(history: &History, Clues { subject, holders }: &Clues) -> [Vec<Vec<Cut>>; 2] {
    let last = history.acts().last();
    let over = BTreeSet::from_iter(history.acts().filter_map(|it| match it {
        Step::End { job, pods: None } | Step::Delete(job) => Some(job.clone()),
        _ => None,
    }));
    let is_in_subject = |job: &&Value| {
        let named = with_named(&history.objects, vec![job]);
        named.iter().any(|it| Some(Name::of(it)) == *subject) && !over.contains(&Name::of(job))
    };
    let least = BTreeSet::from_iter(last.and_then(Step::target).into_iter().chain(subject.clone()));
    let near = &least | &history.submitted().filter(is_in_subject).map(Name::of).collect();
    let (rivals, alive) = (&least | holders, history.submitted().map(Name::of));
    let alive = &(&near | holders) | &alive.filter(|it| !over.contains(it)).collect();

    // Of the acts on what is kept, `is_bare` leaves only those that make it, and the last.
    let guess = |kept: &BTreeSet<Name>, is_bare: bool, with_queues: bool| {
        let is_needless = |act: &Step| {
            act.target().is_some_and(|it| match it.job_kind() {
                None if with_queues => false,
                _ if is_bare && Some(act) != last && !matches!(act, Step::Submit(_)) => true,
                _ => !kept.contains(&it),
            })
        };
        let steps = history.steps.iter().positions(|it| is_needless(&it.step)).map(Place::Step);
        let all = history.objects.iter().chain(history.submitted());
        let named =
            with_named(&history.objects, all.filter(|it| kept.contains(&Name::of(it))).collect());
        let is_spare = |it: &Value| {
            !with_queues && !["Node", "LocalQueue"].contains(&it.kind()) && !named.contains(&it)
        };
        let objects = history.objects.iter().positions(is_spare).map(Place::Object);
        Vec::from_iter(steps.chain(objects).map(Cut::Whole))
    };
    let mut seen = BTreeSet::new();
    [
        vec![guess(&near, false, false), guess(&rivals, true, false), guess(&least, false, true)],
        vec![guess(&rivals, false, true), guess(&alive, false, true)],
    ]
    .map(|round| round.into_iter().filter(|it| seen.insert(it.clone())).collect())
}

/// There is none if a queue would be left with no flavor.
pub(crate) fn make(history: &History, cuts: &BTreeSet<Cut>) -> Option<History> {
    let History { mut objects, mut steps } = history.clone();
    let (mut gone, mut dropped, mut plain) = (BTreeSet::new(), BTreeSet::new(), BTreeSet::new());
    for cut in cuts {
        match cut {
            Cut::Whole(Place::Object(index)) => drop(gone.insert(Name::of(&objects[*index]))),
            Cut::Whole(Place::Step(index)) => match &steps[*index].step {
                Step::Submit(Job(job)) => drop(gone.insert(Name::of(job))),
                _ => drop(dropped.insert(*index)),
            },
            Cut::Fields(place, pointers) => {
                let body = match place {
                    Place::Object(index) => &mut objects[*index],
                    Place::Step(index) => steps[*index].step.body()?,
                };
                pointers.iter().for_each(|it| strike(body, it));
            }
            Cut::AtOnce(index) => steps[*index].at_once = false,
            Cut::PlainJob(index) => plain.extend(steps[*index].step.target()),
        }
    }
    // From the last to the first, so that the others keep their indexes.
    dropped.into_iter().rev().for_each(|index| drop(steps.remove(index)));
    // A ClusterQueue takes its LocalQueue with it, and that its jobs.
    for body in objects.iter_mut().chain(steps.iter_mut().filter_map(|it| it.step.body())) {
        let needs = references(body).into_iter().filter(|it| gone.contains(&it.to));
        for pointer in Vec::from_iter(needs.filter_map(|it| it.dependent)) {
            match pointer.as_str() {
                "" if body.has("kind") => drop(gone.insert(Name::of(body))),
                "" => *body = json!({}),
                _ => strike(body, &pointer),
            }
        }
        sweep(body);
    }
    steps.retain(|it| {
        let is_empty = matches!(&it.step, Step::Edit { patch, .. } if *patch == json!({}));
        !is_empty && it.step.target().is_none_or(|it| !gone.contains(&it))
    });
    let bodies = steps.iter_mut().filter_map(|it| it.step.body());
    let mut used = BTreeSet::from_iter(bodies.flat_map(|it| references(it)).map(|it| it.to));
    used.extend(steps.iter().filter_map(|it| it.step.target()));
    objects.retain(|it| {
        !gone.contains(&Name::of(it)) && (it.kind() != "LocalQueue" || used.contains(&Name::of(it)))
    });
    for Entry { step, .. } in
        steps.iter_mut().filter(|it| it.step.target().is_some_and(|it| plain.contains(&it)))
    {
        match step {
            Step::Submit(job) => *job = as_batch_job(&job.0),
            other => other.target_mut()?.kind = "Job".into(),
        }
    }
    let lacks_flavors =
        |it: &Value| it.list("spec.resourceGroups").iter().any(|it| it.list("flavors").is_empty());
    (!objects.iter().any(lacks_flavors)).then_some(History { objects, steps })
}

/// A batch Job with this job's pods, in its queue.
fn as_batch_job(job: &Value) -> Job {
    let made = job.pointer("/spec/jobTemplate").unwrap_or(job);
    let mut template = made.pointer("/spec/template").unwrap_or(made).clone();
    let labels = made.entries("metadata.labels").filter(|(key, _)| key.starts_with(GROUP));
    let labels = Value::from_iter(labels.map(|(key, value)| (key.clone(), value.clone())));
    let requests =
        template.entries("metadata.annotations").filter(|(key, _)| key.contains("/podset-"));
    let requests = Value::from_iter(requests.map(|(key, value)| (key.clone(), value.clone())));
    template = json!({"metadata": {"labels": {JOB_LABEL: job.name()}}, "spec": template["spec"]});
    template["spec"]["restartPolicy"] = json!("Never");
    if requests != json!({}) {
        template["metadata"]["annotations"] = requests;
    }
    let metadata = json!({"name": job.name(), "labels": labels});
    let spec = json!({"backoffLimit": 0, "template": template});
    let plain =
        Job(json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}));
    match made.at("spec.parallelism").as_u64().unwrap_or(jobs::pod_count(job) as u64) {
        0 | 1 => plain,
        count => plain.pods(count as u32),
    }
}

fn strike(body: &mut Value, pointer: &str) {
    if let Some(place) = body.pointer_mut(pointer) {
        *place = json!(GONE);
    }
}

fn sweep(value: &mut Value) {
    match value {
        Value::Array(items) => {
            items.retain(|it| it != GONE);
            items.iter_mut().for_each(sweep);
        }
        Value::Object(fields) => {
            fields.retain(|_, it| it != GONE);
            fields.values_mut().for_each(sweep);
        }
        _ => {}
    }
}
