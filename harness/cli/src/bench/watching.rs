//! The figure for `watch`: its memory on a cluster that keeps its size, while jobs come and go.

use std::{cell::Cell, env, ffi::OsStr};

use anyhow::Result;
use futures::future::try_join_all;
use queueproof_lab::{Job, Kueue, Lab, Scenario};
use serde_json::json;

use super::{Setup, against, judging::cost};

const RELEASE: &str = "0.18.1";
const JOBS_AT_ONCE: usize = 10;

pub(super) async fn watch(setup: &Setup) -> Result<Vec<String>> {
    let scenario = Scenario::new("watched", "Jobs come and go", &[RELEASE], async |_| Ok(()));
    let (folder, jobs) = (setup.folder.join("watched"), Cell::new(0));
    let seconds = [setup.arguments.duration.div_ceil(10), setup.arguments.duration];
    let measure = async |lab: &Lab| {
        make_queue(lab).await?;
        let watch = async |seconds: u64| {
            let (duration, out) =
                (seconds.to_string(), setup.folder.join(format!("watch-{seconds}")));
            let mut words = ["watch", "--duration", &duration, "--out"].map(OsStr::new).to_vec();
            let kubeconfig = &lab.releases.helm.access.kubeconfig;
            words.extend([out.as_os_str(), "--kubeconfig".as_ref(), kubeconfig.as_ref()]);
            cost(env::current_exe()?, &words).await.map(|it| it.megabytes)
        };
        tokio::select! {
            megabytes = try_join_all(seconds.map(watch)) => megabytes,
            Err(error) = try_join_all((0..JOBS_AT_ONCE).map(|_| run_jobs(lab, &jobs))) => Err(error),
        }
    };
    let megabytes = scenario.with_lab(&setup.settings, &folder, measure).await?;
    let ([short, long], [less, more]) = (seconds, [megabytes[0], megabytes[1]]);
    Ok(vec![format!(
        "watch: {short} s of Kueue {RELEASE} in {less:.0} MB, and {long} s with {} Jobs in {more:.0} MB: memory grows by {}",
        jobs.get(),
        against(more / less, 1.5)
    )])
}

async fn make_queue(lab: &Lab) -> Result<()> {
    Kueue::new(RELEASE).install(lab).await?;
    let resources = ["cpu", "memory"].map(|it| json!({"name": it, "nominalQuota": "1T"}));
    let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": "plain", "resources": resources}]});
    lab.create("ResourceFlavor/plain", json!({})).await?;
    lab.create(
        "ClusterQueue/main",
        json!({"spec": {"namespaceSelector": {}, "resourceGroups": [group]}}),
    )
    .await?;
    lab.create("LocalQueue/default/main", json!({"spec": {"clusterQueue": "main"}})).await?;
    lab.settle().await
}

/// Runs one Job after another, for as long as it is polled.
async fn run_jobs(lab: &Lab, count: &Cell<usize>) -> Result<()> {
    loop {
        let name = format!("job-{}", count.replace(count.get() + 1));
        let job = lab.start_running(Job::new("default", &name, "main", "10m")).await?;
        lab.end(&job).await?;
        lab.jobs.delete(&job).await?;
    }
}
