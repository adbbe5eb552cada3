//! Kueue as a Helm release of its own chart.

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::helm_record;
use queueproof_model::{
    object::{Object, put, take},
    values::{CONFIG, IMAGE_TAG},
    yaml,
};
use queueproof_store::CRD_TEMPLATES;
use serde_json::Value;

use super::{
    Found,
    charts::{self, helm, helm_on, overlay, release_name},
    dropped,
};
use crate::{
    cluster::{Halt, Write},
    prepared::{Chart, Prepared},
    run::{Manager, Run},
};

pub(super) const OWNER: &str = "meta.helm.sh/release-name";
const MOST_SECRET_BYTES: usize = 1 << 20;
/// So many attempts that fail alike have made no progress.
const MOST_LIKE_FAILURES: usize = 3;

async fn records(run: &Run<'_>) -> Result<Vec<Value>> {
    let read =
        async || helm_record::records(&run.cluster.api, run.namespace(), release_name(run)).await;
    run.cluster.retry("read Helm's records", read).await
}

/// A revision of a release, as Helm has recorded it.
pub(super) fn of_record(release: &Value) -> Result<Prepared> {
    let chart = release.text("chart.metadata.name");
    ensure!(
        chart == "kueue",
        "the Helm release {} is of the chart {chart:?}, whose other objects an upgrade to Kueue's would delete",
        release.text("name")
    );
    let values = helm_record::values(release);
    let mut own = Prepared { chart: Chart::of_release(release)?, values, ..Prepared::default() };
    own.render(release.text("manifest")).map(|()| own)
}

pub(super) async fn installed(run: &Run<'_>, manager: &Manager) -> Result<Prepared> {
    let name = release_name(run);
    ensure!(
        manager.deployment.annotation(OWNER) == Some(name),
        "the manager is not part of the Helm release {name}"
    );
    let last = records(run).await?.pop();
    let last = last.with_context(|| format!("Helm has no Secret of the release {name}"))?;
    let status = last.label("status").unwrap_or_default();
    ensure!(status == "deployed", "the Helm release {name} is {status}");
    let own = of_record(&helm_record::open(&last)?)?;
    // Helm deletes what leaves a release, and a CRD takes its objects with it.
    match (own.crds.is_empty(), run.plan.installation.splits_crds) {
        (false, true) => {
            bail!("the CRDs are in the Helm release, and the plan was made for CRDs outside it")
        }
        (true, false) => {
            bail!("the CRDs are outside the Helm release. Make the plan with --split-crds")
        }
        _ => Ok(own),
    }
}

pub(super) async fn prepare(
    run: &Run<'_>,
    found: &Found<'_>,
    releases: &mut [Prepared],
) -> Result<()> {
    let own = charts::as_it_runs(found, &releases[0])?;
    overlay(&mut releases[0].values, &own);
    let mut values = releases[0].values.clone();
    // It would keep the old manager.
    take(&mut values, IMAGE_TAG);
    for (stop, release) in (found.stop..).zip(releases).skip(1) {
        let planned = &run.plan.stops[stop];
        release.values = values.clone();
        overlay(&mut release.values, run.plan.document(&planned.file("values")));
        put(&mut release.values, CONFIG, release.config.as_str().into());
        release.chart = charts::fetch(run, stop).await?;
        charts::render(run, release, &planned.name).await?;
        if run.plan.installation.splits_crds {
            release.chart.0.retain(|path, _| !path.starts_with(CRD_TEMPLATES));
        }
    }
    Ok(())
}

async fn upgrade(run: &Run<'_>, release: &Prepared, more: &[&str]) -> Result<String> {
    let version = helm(run, &["version", "--short"]).await?;
    // The server validates too, and would have to rebuild its OpenAPI document after each CRD.
    let mut flags = [more, &["--reset-values", "--disable-openapi-validation"]].concat();
    // Applied by the server, the chart would conflict with what Kueue and this run have written.
    flags.extend((!version.starts_with("v3.")).then_some("--server-side=false"));
    helm_on(run, "upgrade", release, &flags).await
}

/// Helm is tried again for as long as it fails in new ways, or makes more of a release's objects.
async fn persist<T>(
    run: &Run<'_>,
    release: &Prepared,
    mut attempt: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let mut failures = Vec::new();
    let attempt = async || {
        let error = match attempt().await {
            Err(error) if !error.is::<Halt>() => format!("{error:#}"),
            outcome => return outcome,
        };
        let find = async |it| Ok(run.cluster.find(&run.placed(it).await?).await?.is_some());
        let found = run.cluster.each("objects", &release.objects, find).await?;
        let made = found.into_iter().filter(|it| *it).count();
        failures.push((error.replace(|it: char| it.is_ascii_digit(), ""), made));
        let alike = failures.iter().rev().take_while(|it| Some(*it) == failures.last()).count();
        ensure!(alike < MOST_LIKE_FAILURES, Halt::Hopeless(error));
        bail!(error)
    };
    run.cluster.persist(run.cluster.longest_wait(), attempt).await
}

pub(super) async fn try_out(run: &Run<'_>, release: &Prepared, other: &Prepared) -> Result<()> {
    // Helm refuses even a dry run beside the revision of one that was killed.
    if !records(run).await?.last().is_some_and(is_pending) {
        let ask = async || upgrade(run, release, &["--dry-run=server", "--output", "json"]).await;
        let record: Value = serde_json::from_str(&persist(run, release, ask).await?)?;
        let size = helm_record::size(&record)?;
        ensure!(
            size <= MOST_SECRET_BYTES,
            "Helm's record of it would have {size} bytes, and a Secret holds 1 MiB"
        );
    }
    let try_one = async |(object, stays): (&Value, bool)| {
        let object = run.placed(object).await?;
        let write = match (run.cluster.find(&object).await?.is_some(), stays) {
            (true, true) => Write::Patch(&object),
            (true, false) => Write::Delete,
            (false, true) => Write::Create,
            (false, false) => return Ok(()),
        };
        run.cluster.try_out(write, &object).await.map(drop)
    };
    let staying = release.objects.iter().map(|it| (it, true));
    let all = staying.chain(dropped(release, other).map(|it| (it, false)));
    run.cluster.each("objects", all, try_one).await.map(drop)
}

fn is_pending(record: &Value) -> bool {
    record.label("status").is_some_and(|it| it.starts_with("pending-"))
}

fn is_deployed(record: &Value) -> bool {
    record.label("status") == Some("deployed")
}

pub(super) async fn install(run: &Run<'_>, release: &Prepared, other: &Prepared) -> Result<()> {
    super::apply_crds(run, release).await?;
    // A Helm that could not even record its revision has left nothing to undo.
    if run.is_recovering.get()
        && records(run).await?.last().is_some_and(is_deployed)
        && run.manager().await?.image() == release.image(&run.plan.installation.deployment)?
    {
        return Ok(());
    }
    let name = format!("helm upgrade {}", release_name(run));
    if run.cluster.would(|| format!("run {name}, which records a revision in a Secret, and would"))
    {
        let changed = release.objects.iter().filter(|it| !other.objects.contains(it));
        changed.for_each(|it| run.cluster.say(format!("    apply {}", it.id())));
        dropped(release, other).for_each(|it| run.cluster.say(format!("    delete {}", it.id())));
        return Ok(());
    }
    let attempt = async || {
        unlock(run, release).await?;
        run.cluster.check_lock()?;
        run.cluster.api.write_hook.write(&name, upgrade(run, release, &[])).await
    };
    persist(run, release, attempt).await.map(drop).context(name.clone())
}

/// Clears the way after a Helm that has failed or was killed.
async fn unlock(run: &Run<'_>, release: &Prepared) -> Result<()> {
    let records = records(run).await?;
    let Some(last) = records.last().filter(|it| !is_deployed(it)) else { return Ok(()) };
    let set_status = async |record: &Value, status| {
        run.cluster.write(Write::Patch(&helm_record::with_status(record, status)?), record).await
    };
    if is_pending(last) {
        set_status(last, "failed").await?;
    }
    // Helm takes away only what the revision has that it starts from. That is the deployed one, or
    // else the last, of which another release must undo all.
    let chart: Value = yaml::parse(&release.chart.0["Chart.yaml"])?;
    if helm_record::open(last)?.at("chart.metadata.version") != &chart["version"] {
        for deployed in records.iter().filter(|it| is_deployed(it)) {
            set_status(deployed, "superseded").await?;
        }
    }
    Ok(())
}
