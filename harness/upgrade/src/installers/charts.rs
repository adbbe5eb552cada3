//! Gets and renders Kueue's chart, with the values that keep the manager as the cluster has it.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use queueproof_host::{private, process};
use queueproof_model::{
    config::feature_gates,
    object::{MANAGER_CONFIG_KEY, Object, put},
    release::split_image,
    values::{CONFIG, GATE_FLAGS, IMAGE_TAG},
};
use queueproof_plan::flag_values;
use queueproof_store::files::unpack_chart;
use serde_json::{Value, json};

use super::Found;
use crate::{
    prepared::{Chart, Prepared},
    run::Run,
};

const REPOSITORY: &str = "controllerManager.manager.image.repository";
/// Helm waits for nothing here, so only one that hangs takes this long.
const DEADLINE: Duration = Duration::from_secs(600);

pub(super) fn release_name<'a>(run: &'a Run<'_>) -> &'a str {
    run.plan.installation.helm_release.as_deref().unwrap_or_default()
}

pub(super) async fn helm(run: &Run<'_>, words: &[&str]) -> Result<String> {
    let mut command = (run.options.helm)();
    // Ctrl-C must not reach it: the run decides where to stop.
    command.args(words).args(["--namespace", run.namespace()]).process_group(0);
    process::output(&mut command, DEADLINE).await
}

/// Runs `helm VERB` on a release's chart and values.
pub(super) async fn helm_on(
    run: &Run<'_>,
    verb: &str,
    release: &Prepared,
    flags: &[&str],
) -> Result<String> {
    let folder = tempfile::tempdir_in(&run.scratch)?;
    let [chart, values] = ["kueue", "values.json"].map(|it| folder.path().join(it));
    release.chart.write(&chart)?;
    private::write(&values, release.values.to_string())?;
    let [chart, values] = [&chart, &values].map(|it| it.to_string_lossy());
    helm(run, &[&[verb, release_name(run), &chart, "--values", &values], flags].concat()).await
}

pub(super) async fn fetch(run: &Run<'_>, stop: usize) -> Result<Chart> {
    let (stop, folder) = (&run.plan.stops[stop], tempfile::tempdir_in(&run.scratch)?.keep());
    if let Some(files) = &run.options.files {
        let package = files.join(format!("kueue-{}.tgz", stop.version));
        unpack_chart(&package, &folder)
            .with_context(|| format!("cannot read {}", package.display()))?;
        return Chart::read(&folder);
    }
    let place = folder.to_string_lossy();
    let mut words = vec!["pull", "--untar", "--untardir", &place];
    words.extend(stop.chart.iter().map(String::as_str));
    let advice = "KUEUE_FILES can name a folder that has it";
    let failure = || format!("cannot download the chart of Kueue {}; {advice}", stop.name);
    helm(run, &words).await.with_context(failure)?;
    let unpacked =
        folder.read_dir()?.flatten().map(|it| it.path()).find(|it| it.join("Chart.yaml").exists());
    Chart::read(&unpacked.ok_or_else(|| anyhow!("Helm has unpacked no chart"))?)
}

/// Fills in a release's objects, from its chart and values.
pub(super) async fn render(run: &Run<'_>, release: &mut Prepared, name: &str) -> Result<()> {
    let text = helm_on(run, "template", release, &["--no-hooks"]).await;
    let refusal = || format!("the chart of Kueue {name} does not render with your values");
    release.render(&text.with_context(refusal)?)?;
    // A chart may add to the configuration that it is given.
    if let Some(config) =
        release.objects.iter().find_map(|it| it["data"][MANAGER_CONFIG_KEY].as_str())
    {
        release.config = config.into();
    }
    Ok(())
}

/// The values that make every release keep the edits. A null removes one of the chart's own.
pub(super) fn keeping_edits(found: &Found, installed: &Prepared) -> Result<Value> {
    let (mut values, live) = (json!({}), &found.manager.deployment);
    found.edits.iter().for_each(|it| it.put_in_values(&mut values, live));
    let repository = split_image(found.manager.image()).0;
    if repository != split_image(installed.image(live.name())?).0 {
        put(&mut values, REPOSITORY, repository.into());
    }
    Ok(values)
}

/// The further values with which the installed release would give the manager that runs.
pub(super) fn as_it_runs(found: &Found, installed: &Prepared) -> Result<Value> {
    let (manager, mut values) = (found.manager, keeping_edits(found, installed)?);
    let (name, image) = (manager.deployment.name(), manager.image());
    if let Some(tag) = image.strip_prefix(split_image(image).0).and_then(|it| it.strip_prefix(':'))
        && image != installed.image(name)?
    {
        put(&mut values, IMAGE_TAG, tag.into());
    }
    if manager.gate_flags() != feature_gates(installed.deployment(name)?.at("spec.template")) {
        put(&mut values, GATE_FLAGS, flag_values(&manager.flags()));
    }
    if !installed.objects.iter().any(|it| it["data"][MANAGER_CONFIG_KEY] == manager.config()) {
        put(&mut values, CONFIG, manager.config().into());
    }
    Ok(values)
}

/// Like a merge patch, but a null stays, as it does among Helm's values.
pub(super) fn overlay(values: &mut Value, more: &Value) {
    match more {
        Value::Object(fields) if values.is_object() => {
            fields.iter().for_each(|(key, it)| overlay(&mut values[key], it))
        }
        _ => *values = more.clone(),
    }
}
