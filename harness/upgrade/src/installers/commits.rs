//! Kueue under Flux or Argo CD, where each change of the release is a commit that somebody makes.

use std::fs;

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::{Kind, helm_record};
use queueproof_host::private;
use queueproof_model::{
    gitops::{NEVER_PRUNE, Reconciled},
    installation::{Installation, InstalledBy},
    object::{Object, pick, put, take},
    values::CONFIG,
    yaml,
};
use queueproof_plan::{PAUSE, Step, reconciler_kind};
use serde_json::{Value, json};

use super::{Found, charts, helm};
use crate::{edits::is_within, prepared::Prepared, run::Run};

fn is_by_flux(run: &Run<'_>) -> bool {
    run.plan.installation.installed_by == InstalledBy::Flux
}

/// The HelmRelease or the Application.
async fn reconciled(run: &Run<'_>) -> Result<Value> {
    let Installation { reconciled, installed_by, .. } = &run.plan.installation;
    let own = reconciled.as_ref().context("the plan names no HelmRelease or Application")?;
    let (version, kind) = reconciler_kind(*installed_by);
    run.cluster.get(&Kind::new(version, kind).named(&own.namespace, &own.name)).await
}

/// The object that a commit changes, in a version that the cluster serves.
async fn changed_by(run: &Run<'_>, commit: &Value) -> Result<Value> {
    let mut named = pick(commit, &["apiVersion", "kind", "metadata"]);
    if commit.kind() == "OCIRepository" && run.cluster.find(&named).await?.is_none() {
        // Before 2.6, Flux has only this.
        named["apiVersion"] = json!(format!("{}/v1beta2", commit.group()));
    }
    run.cluster.get(&named).await
}

pub(super) async fn installed(run: &Run<'_>, stop: usize) -> Result<Prepared> {
    let mut own = reconciled(run).await?;
    if let Some(obstacle) = Reconciled::of(&own).obstacle {
        bail!("no commit can upgrade {}, as {obstacle}", own.id());
    }
    if is_by_flux(run) {
        let home = own.at("spec.storageNamespace").as_str().unwrap_or(own.namespace());
        let read =
            async || helm_record::deployed(&run.cluster.api, home, charts::release_name(run)).await;
        let record = run.cluster.retry("read Helm's records", read).await?;
        let missing = || format!("{} has no revision that is deployed", own.id());
        return helm::of_record(&record.with_context(missing)?);
    }
    let mut values = take(&mut own, InstalledBy::ArgoCd.values_path()).unwrap_or(json!({}));
    for parameter in own.list("spec.source.helm.parameters") {
        let text = parameter.text("value");
        let typed = serde_json::from_str(text).ok().filter(|_| parameter["forceString"] != true);
        put(&mut values, parameter.text("name"), typed.unwrap_or(json!(text)));
    }
    let mut release =
        Prepared { chart: charts::fetch(run, stop).await?, values, ..Prepared::default() };
    charts::render(run, &mut release, run.name(stop)).await.map(|()| release)
}

pub(super) async fn prepare(
    run: &Run<'_>,
    found: &Found<'_>,
    releases: &mut [Prepared],
) -> Result<()> {
    let path = run.plan.installation.installed_by.values_path();
    // In a commit a null takes a value away, and so cannot take away one of the chart's.
    let without_nulls = |values: Value| {
        let mut plain = json!({});
        json_patch::merge(&mut plain, &values);
        plain
    };
    let kept = without_nulls(charts::keeping_edits(found, &releases[0])?);
    let as_it_runs = without_nulls(charts::as_it_runs(found, &releases[0])?);
    let (mut values, mut in_git) = (releases[0].values.clone(), Vec::<Value>::new());
    for index in 1..releases.len() {
        let (stop, mut commits, mut back) =
            (&run.plan.stops[found.stop + index], Vec::new(), Vec::new());
        for name in [stop.source_file(), stop.file("commit")] {
            let mut commit = run.plan.document(&name).clone();
            if commit.is_null() {
                continue;
            }
            let live = changed_by(run, &commit).await?;
            commit["apiVersion"] = live["apiVersion"].clone();
            if !in_git.iter().any(|it| it.id() == live.id()) {
                let mut own = live.clone();
                if commit.has(path) {
                    json_patch::merge(&mut own, &below(path, as_it_runs.clone()));
                }
                in_git.push(own);
            }
            if commit.has(path) {
                json_patch::merge(&mut commit, &below(path, kept.clone()));
                let config = releases[index].config.as_str();
                put(&mut commit, &format!("{path}.{CONFIG}"), config.into());
                json_patch::merge(&mut values, commit.at(path));
            }
            for object in in_git.iter_mut().filter(|it| it.id() == live.id()) {
                back.push(undoing(&commit, object));
                json_patch::merge(object, &commit);
            }
            commits.push(commit);
        }
        releases[index - 1].commits_back = back;
        let release = &mut releases[index];
        (release.commits, release.values) = (commits, values.clone());
        release.chart = charts::fetch(run, found.stop + index).await?;
        charts::render(run, release, &stop.name).await?;
    }
    // The reconciler gets its own.
    releases.iter_mut().for_each(|it| it.chart.0.clear());
    Ok(())
}

fn below(path: &str, value: Value) -> Value {
    let mut object = json!({});
    put(&mut object, path, value);
    object
}

/// The commit that gives each field of another the value that it had in `before`.
fn undoing(commit: &Value, before: &Value) -> Value {
    fn fields(changed: &Value, before: &Value) -> Value {
        match (changed, before) {
            (Value::Object(changed), Value::Object(_)) => {
                changed.iter().map(|(key, it)| (key.clone(), fields(it, &before[key]))).collect()
            }
            _ => before.clone(),
        }
    }
    let mut undo = commit.clone();
    undo["spec"] = fields(&commit["spec"], &before["spec"]);
    // A remediation would bring back a manager that can no longer read its objects.
    take(&mut undo, "spec.upgrade");
    undo
}

/// Flux's Helm refuses an object that exists and is not of its release. Argo CD takes it over.
pub(super) async fn try_out(run: &Run<'_>, release: &Prepared) -> Result<()> {
    let try_one = async |object| {
        let live = run.cluster.find(&run.placed(object).await?).await?;
        let name = charts::release_name(run);
        match live.filter(|it| it.annotation(helm::OWNER) != Some(name)) {
            Some(other) => bail!(
                "{} exists and is not of the Helm release {name}, so Helm would refuse it",
                other.id()
            ),
            None => Ok(()),
        }
    };
    let objects = release.objects.iter().filter(|_| is_by_flux(run));
    run.cluster.each("objects", objects, try_one).await.map(drop)
}

async fn ask_for(run: &Run<'_>, name: &str, objects: &[Value], what: &str) -> Result<()> {
    let file = run.options.commits.join(name);
    if run.cluster.would(|| format!("ask for a commit of {}", file.display())) {
        return Ok(());
    }
    let documents: Vec<String> = objects.iter().map(yaml::print).collect::<Result<_, _>>()?;
    private::write(&file, documents.join("---\n"))
        .with_context(|| format!("cannot write {}", file.display()))?;
    match &run.options.committer {
        Some(it) => {
            run.cluster.api.write_hook.write(&format!("commit {name}"), it.commit(file)).await?
        }
        None => {
            run.cluster.say(format!("Now commit {}: {what}. This waits for that.", file.display()))
        }
    }
    Ok(())
}

/// A person may take long, or decide against it, so Ctrl-C ends this wait even with no manager.
async fn until_committed(
    run: &Run<'_>,
    what: &str,
    probe: impl AsyncFnMut() -> Result<()>,
) -> Result<()> {
    let must_go_on = run.cluster.must_go_on.replace(run.is_recovering.get());
    let outcome = run.cluster.until(what, probe).await;
    run.cluster.must_go_on.set(must_go_on);
    outcome
}

/// Keeps the reconciler from starting the manager again, and from bringing back its CRDs.
pub(crate) async fn pause(run: &Run<'_>) -> Result<()> {
    let is_paused = async || {
        let own = reconciled(run).await?;
        let is_so = match is_by_flux(run) {
            true => own.at("spec.suspend") == true,
            false => Reconciled::of(&own).automated.is_none() && !own.has("operation"),
        };
        ensure!(is_so, "{} is not paused", own.id());
        Ok(())
    };
    if is_paused().await.is_ok() {
        return Ok(());
    }
    let what = format!("merge it into {}", reconciled(run).await?.id());
    ask_for(run, "pause.yaml", std::slice::from_ref(run.plan.document(PAUSE)), &what).await?;
    until_committed(run, "the commit that pauses it", is_paused).await
}

pub(super) async fn install(
    run: &Run<'_>,
    (from, to): (usize, usize),
    release: &Prepared,
) -> Result<()> {
    let (own, [left, stop]) = (&run.plan.installation, [from, to].map(|it| &run.plan.stops[it]));
    for sort in ["crds", "source", "kueue"].into_iter().filter(|_| !run.cluster.is_dry) {
        let file = run.options.commits.join(left.file(sort));
        if run.is_recovering.get() && fs::remove_file(&file).is_ok() {
            run.cluster.say(format!("Do not commit {} any more.", file.display()));
        }
    }
    if own.has_crds_in_git {
        commit_crds(run, to, release).await?;
    } else if own.splits_crds || run.plan.hops[from.min(to)].forward.switch.contains(&Step::Stop) {
        super::apply_crds(run, release).await?;
    }
    for commit in if to > from { &release.commits } else { &release.commits_back } {
        let (sort, what) = match commit.kind() {
            "OCIRepository" => ("source", "in one commit with the next"),
            _ => ("kueue", "and sync that if nothing else does"),
        };
        let what = format!("merge it into {}, {what}", commit.id());
        ask_for(run, &stop.file(sort), std::slice::from_ref(commit), &what).await?;
    }
    let has_image = async || {
        let image = run.manager().await?.image().to_owned();
        ensure!(run.plan.runs(to, &image), "the manager's Deployment has {image}");
        Ok(())
    };
    until_committed(run, &format!("the commit of Kueue {} to take effect", stop.name), has_image)
        .await
}

async fn commit_crds(run: &Run<'_>, stop: usize, release: &Prepared) -> Result<()> {
    let mut crds = release.crds.clone();
    crds.iter_mut()
        .for_each(|it| it["metadata"]["annotations"][NEVER_PRUNE.0] = json!(NEVER_PRUNE.1));
    let file = run.plan.stops[stop].file("crds");
    ask_for(run, &file, &crds, "it takes the place of Kueue's CRDs").await?;
    // A CRD may look like the new one already, and would go back at the next sync without the commit.
    let are_applied = async || {
        for crd in &crds {
            let live = run.cluster.api.crd(crd.name()).await?;
            let own = pick(crd, &["spec", "metadata.annotations"]);
            ensure!(live.is_some_and(|it| is_within(&own, &it)), "{} is as it was", crd.id());
        }
        Ok(())
    };
    until_committed(run, "the commit of the CRDs", are_applied).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_way_back_restores_what_a_commit_changed_and_nothing_else() {
        let values = json!({"image": {"tag": "v1"}, "replicas": 2});
        let before = json!({"spec": {"version": "1", "values": values, "interval": "5m"}});
        let values = json!({"image": {"tag": null}, "config": "new"});
        let commit = json!({"spec": {"version": "2", "suspend": false, "values": values, "upgrade": {"retries": 0}}});
        let mut live = before.clone();
        json_patch::merge(&mut live, &commit);
        json_patch::merge(&mut live, &json!({"spec": {"suspend": true, "interval": "1h"}}));
        json_patch::merge(&mut live, &undoing(&commit, &before));
        let mut wanted = before;
        let kept = json!({"spec": {"interval": "1h", "upgrade": {"retries": 0}}});
        json_patch::merge(&mut wanted, &kept);
        assert_eq!(live, wanted);
    }
}
