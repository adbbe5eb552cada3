//! What a run would lose, most of all on the way back to a release that cannot hold it.

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_judge::Check;
use queueproof_model::{
    cause::some_of,
    config::frameworks,
    difference::differences,
    intended::Intended,
    jobs::{self, JobKind},
    object::{Object, kueue_kinds},
    yaml,
};
use queueproof_plan::{Step, may_change};
use serde_json::Value;

use crate::{
    prepared::Prepared,
    run::Run,
    steps::{crds, older},
};

#[derive(Default)]
pub(crate) struct Losses {
    pub(crate) in_words: Vec<String>,
    /// The losses as the comparison at the end will find them.
    pub(crate) intended: Vec<Intended>,
}

/// The objects that are being deleted, and that a hop would let go too early or never.
pub(crate) async fn of_deletions(run: &Run<'_>, legs: &[(usize, usize)]) -> Result<Vec<String>> {
    let mut harms = vec![("ResourceFlavor", "a new manager may let them go while queues use them")];
    for step in legs.iter().flat_map(|(from, to)| run.steps(*from, *to).all()) {
        if let Step::ConvertAlpha { kinds } = step {
            let harm = "the controller that holds them may not know their next version";
            harms.extend(kinds.iter().map(|it| (it.as_str(), harm)));
        }
    }
    let mut lost = Vec::new();
    for (kind, harm) in harms {
        let objects = run.cluster.list(kind).await?;
        let dying = some_of(objects.iter().filter(|it| it.is_terminating()).map(Object::id));
        if !dying.is_empty() {
            lost.push(format!("{dying}: these are being deleted, and {harm}"));
        }
    }
    Ok(lost)
}

/// `path` is the releases from the one that is left to the oldest, each with its stop.
pub(crate) async fn of_objects(run: &Run<'_>, path: &[(usize, &Prepared)]) -> Result<Losses> {
    let mut losses = Losses::default();
    let [(_, new), .., (stop, oldest)] = path else { return Ok(losses) };
    let declare = |object: String, check| Intended { check: Some(check), ..may_change(object) };
    let mut workloads = Vec::new();
    for kind in kueue_kinds() {
        let (objects, live) = (run.cluster.list(kind).await?, crds::live(run.cluster, kind).await?);
        for object in objects.iter().filter(|it| !it.is("Finished")) {
            for (stop, old) in &path[1..] {
                let fields = some_of(older::losses(object, &live, old.crd(kind)?));
                if !fields.is_empty() {
                    let (id, release) = (object.id().to_string(), run.name(*stop));
                    losses.in_words.push(format!("{id}: Kueue {release} has no {fields}"));
                    losses.intended.push(declare(id, Check::MeaningKept));
                    break;
                }
            }
        }
        workloads = objects;
    }

    for crd in new.crds.iter().filter(|own| !oldest.crds.iter().any(|it| it.name() == own.name())) {
        let kind = Kind::kueue(crds::storage(crd), crd.text("spec.names.kind"));
        if run.cluster.find(crd).await?.is_some()
            && let objects @ [_, ..] = &run.cluster.select(&kind, "", "").await?[..]
        {
            let objects = some_of(objects.iter().map(Object::id));
            losses.in_words.push(format!("{objects}: Kueue {} has no such kind", run.name(*stop)));
        }
    }

    let [new, old] = [new, oldest].map(|it| yaml::parse::<Value>(&it.config).unwrap_or_default());
    let unqueued =
        Vec::from_iter(frameworks(&new).into_iter().filter(|it| !frameworks(&old).contains(it)));
    let is_stranded = |workload: &&Value| {
        let mut owners =
            jobs::owners(workload).into_iter().filter_map(|it| JobKind::of(it)?.integration);
        !workload.is("Finished") && owners.any(|it| unqueued.contains(&it))
    };
    let stranded = some_of(workloads.iter().filter(is_stranded).map(Object::id));
    if !stranded.is_empty() {
        losses.in_words.push(format!(
            "{stranded}: Kueue {} does not queue their kind of job, so it would neither start them nor free their quota",
            run.name(*stop)
        ));
    }
    if !unqueued.is_empty() {
        losses.intended.push(declare("Configuration".into(), Check::SettingsKept));
    }
    Ok(losses)
}

/// What has been changed in the manager since the upgrade installed it. Going back undoes that.
pub(crate) fn of_settings(installed: &Prepared, now: &Prepared) -> Option<String> {
    let parts = |it: &Prepared| {
        let mut values = it.values.clone();
        queueproof_model::object::take(&mut values, queueproof_model::values::CONFIG);
        let deployments =
            it.objects.iter().filter(|own| own.kind() == "Deployment" && it.values.is_null());
        serde_json::json!({
            "configuration": yaml::parse::<Value>(&it.config).unwrap_or_default(),
            "values": values,
            "Deployment": Value::from_iter(deployments.map(|it| (it.name(), it["spec"].clone()))),
        })
    };
    let changed = differences(&parts(installed), &parts(now));
    let paths = some_of(changed.iter().map(|it| &it.path));
    (!changed.is_empty())
        .then(|| format!("the manager's settings have been changed since the upgrade, in {paths}"))
}
