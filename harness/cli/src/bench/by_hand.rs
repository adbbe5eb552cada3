//! The script that the harness is measured against, on a cluster like its own.

use std::{
    cell::Cell,
    fs::{self, File},
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use queueproof_lab::{Lab, Scenario, Settings};
use queueproof_model::{
    jobs::SPARK_FRAMEWORK,
    object::{Object, add_item},
    yaml,
};
use queueproof_rehearsal::environment;
use queueproof_store::Store;
use queueproof_suites::bench;
use serde_json::{Value, json};

/// The seconds that the cluster takes to start and the script to run. Getting its files ready is free.
pub(super) async fn seconds(settings: &Settings, folder: &Path) -> Result<f64> {
    let tools = Store::open()?.tools(&["kubectl"], &settings.sources()).await?;
    fs::create_dir_all(folder)?;
    // A story can borrow nothing.
    let (kubectl, folder) =
        (&*Box::leak(tools.path("kubectl")?.into()), &*Box::leak(folder.into()));
    let (began, taken) = (Instant::now(), &*Box::leak(Box::new(Cell::new(None))));
    let ours = bench::upgrade(1);
    let releases = Vec::from_iter(ours.releases().iter().map(String::as_str));
    let scenario =
        Scenario::new("by-hand", "The same steps, by a script", &releases, async move |lab| {
            let start_up = began.elapsed();
            taken.set(Some(start_up + run(lab, kubectl, folder).await?));
            Ok(())
        });
    // The script declares nothing, so what the checks make of it means nothing.
    let report = scenario.run(settings, folder).await?;
    Ok(taken.get().with_context(|| report.doubts.join("; "))?.as_secs_f64())
}

async fn run(lab: &Lab, kubectl: &Path, folder: &Path) -> Result<Duration> {
    let variables = environment(lab, kubectl, Some("0.12.2")).await?;
    let charts = &variables.iter().find(|it| it.0 == "QUEUEPROOF_CHARTS").context("no charts")?.1;
    let values: Value = yaml::parse(&fs::read_to_string(charts.join("0.20.3/kueue/values.yaml"))?)?;
    let mut config = yaml::parse(values.text("managerConfig.controllerManagerConfigYaml"))?;
    add_item(&mut config, "integrations.frameworks", json!(SPARK_FRAMEWORK));
    add_item(&mut config, "resources.excludeResourcePrefixes", json!("ephemeral-storage"));
    let home = charts.with_file_name("work");
    fs::create_dir(&home)?;
    fs::write(home.join("config.yaml"), yaml::print(&config)?)?;
    fs::write(home.join("seed.json"), bench::seed()?.to_string())?;

    let (log, began) = (folder.join("logs/script.log"), Instant::now());
    let (mut bash, output) = (tokio::process::Command::new("bash"), File::create(&log)?);
    bash.args(["-c", bench::BY_HAND]).envs(variables).current_dir(home).kill_on_drop(true);
    let status = bash.stdout(output.try_clone()?).stderr(output).status().await?;
    ensure!(status.success(), "the script ended with {status}; see {}", log.display());
    Ok(began.elapsed())
}
