//! The features of a history: what it has beyond one queue and one plain Job. A shrunk history has
//! only those that its fault needs, so they tell one fault from another with the same cause.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use queueproof_lab::steps::{
    History, Name, Step,
    references::{pointers, references},
};
use queueproof_model::{object::Object, quantity::Quantity};
use serde_json::Value;

use crate::{
    causes::{name_of, subject},
    cuts::OPTIONAL,
    symptom::Symptom,
};

pub(crate) type Features = BTreeSet<String>;

/// Every history has one of each of these.
const BASIC_KINDS: [&str; 3] = ["ResourceFlavor", "ClusterQueue", "LocalQueue"];

/// With a symptom, also those of the job that it is about, and the act that it followed.
pub(crate) fn of(history: &History, settings: &Value, symptom: Option<&Symptom>) -> Features {
    let mut all = Features::new();
    for (kind, count) in history.objects.iter().map(Object::kind).counts() {
        all.extend((!BASIC_KINDS.contains(&kind)).then(|| format!("object.{kind}")));
        all.extend((BASIC_KINDS.contains(&kind) && count > 1).then(|| format!("several.{kind}")));
    }
    all.extend((history.submitted().count() > 1).then(|| "several.jobs".into()));
    all.extend(has_cohort_cycle(history).then(|| "cohort-cycle".into()));
    let edits = history.acts().filter_map(|step| match step {
        Step::Edit { object, patch } if object.job_kind().is_none() => Some(patch),
        _ => None,
    });
    all.extend(history.objects.iter().chain(edits).flat_map(of_queue));
    let own = symptom.and_then(|it| subject(it.object(), history));
    for step in history.acts() {
        let features = match step {
            Step::Submit(job) => {
                Vec::from_iter(of_job(&job.0, history).map(|it| format!("job.{it}")))
            }
            other => vec![format!("step.{}", name_of(other))],
        };
        if own.is_some() && step.target() == own {
            all.extend(features.iter().map(|it| format!("subject.{it}")));
        }
        all.extend(features);
    }
    all.extend(history.steps.iter().any(|it| it.at_once).then(|| "step.at-once".into()));
    // A step that is taken at once does not wait for what the one before it has set off.
    let acts = history.steps.iter().rev().filter(|it| !it.step.is_wait());
    let last = acts.take_while_inclusive(|it| it.at_once);
    let last = last.filter(|_| symptom.is_some_and(Symptom::follows_last_act));
    all.extend(last.map(|it| format!("last.{}", name_of(&it.step))));
    for (key, value) in settings.as_object().into_iter().flatten() {
        match value.as_object().filter(|_| ["featureGates", "resources"].contains(&key.as_str())) {
            Some(parts) => all.extend(parts.keys().map(|part| format!("settings.{key}.{part}"))),
            None => all.extend([format!("settings.{key}")]),
        }
    }
    all
}

fn optional_fields(body: &Value) -> impl Iterator<Item = String> {
    let has = |places: &[&str]| places.iter().any(|it| !pointers(body, it).is_empty());
    OPTIONAL.into_iter().filter(move |(_, places)| has(places)).map(|(name, _)| name.into())
}

fn of_queue(body: &Value) -> impl Iterator<Item = String> {
    let covered =
        body.list("spec.resourceGroups").iter().flat_map(|it| it.list("coveredResources"));
    let several = covered.clone().nth(1).map(|_| "several-resources".into());
    let counts_pods = covered.filter(|it| *it == "pods").map(|_| "counts-pods".into());
    optional_fields(body).chain(several).chain(counts_pods).map(|it| format!("queue.{it}"))
}

fn of_job(job: &Value, history: &History) -> impl Iterator<Item = String> {
    let amounts = ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"]
        .iter()
        .cartesian_product(["/containers/*/resources/*/*", "/resources/*/*"])
        .flat_map(|(pod, amounts)| pointers(job, &format!("{pod}{amounts}")));
    let mut amounts = amounts.filter_map(|it| Quantity::of(job.pointer(&it)?));
    let resized = history.acts().filter_map(|step| match step {
        Step::Resize { job: name, pods } if *name == Name::of(job) => Some(u64::from(*pods)),
        _ => None,
    });
    let most_pods = resized.chain(job.at("spec.parallelism").as_u64()).max();
    let completions = job.at("spec.completions").as_u64();
    let special = [
        (job.kind(), job.kind() != "Job"),
        ("no-requests", amounts.all(|it| it == Quantity::ZERO)),
        ("parallelism-above-completions", completions.is_some() && most_pods > completions),
    ];
    optional_fields(job).chain(special.into_iter().filter(|it| it.1).map(|it| it.0.into()))
}

/// Whether an edit makes a Cohort its own ancestor.
fn has_cohort_cycle(history: &History) -> bool {
    let made = history.objects.iter().map(|it| (Name::of(it), it));
    let edited = history.acts().filter_map(|step| match step {
        Step::Edit { object, patch: body } | Step::Create { object, fields: body } => {
            Some((object.clone(), body))
        }
        _ => None,
    });
    let mut parents = BTreeMap::new();
    made.chain(edited).filter(|(name, _)| name.kind == "Cohort").any(|(name, body)| {
        let parent = references(body).into_iter().map(|it| it.to).find(|it| it.kind == "Cohort");
        parents.extend(parent.map(|it| (name.clone(), it)));
        let above = std::iter::successors(parents.get(&name), |it| parents.get(*it));
        above.take(parents.len()).any(|it| *it == name)
    })
}
