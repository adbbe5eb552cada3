//! `doctor` and `clean`.

use anyhow::Result;
use queueproof_judge::Verdict;
use queueproof_lab::{
    Provider, Settings,
    cluster::{self, docker},
    store::Store,
};

use crate::{artifacts, output};

pub(crate) async fn doctor(provider: &Provider) -> Result<Verdict> {
    let store = Store::open()?;
    let mut lines = Vec::new();
    if *provider != Provider::Embedded {
        let ready =
            provider.check(&Settings::default()).await.map_err(|error| format!("{error:#}"));
        let lacks_provider = ready.is_err();
        lines.push(ready.map(|()| format!("the {} provider can give a cluster", provider.name())));
        if lacks_provider {
            return conclude(&lines);
        }
    }
    let tools = store.find_tools(provider.programs()).await?;
    for (program, tool) in &tools.0 {
        lines.push(match tool {
            Some(tool) => Ok(format!("{program} {} at {}", tool.version, tool.path.display())),
            None => Err(format!("{program}: `queueproof artifacts fetch {program}` installs it")),
        });
    }
    if tools.path("bwrap").is_ok() {
        let sandbox = cluster::try_sandbox(&tools).await;
        lines
            .push(sandbox.map(|()| "sandboxes start".into()).map_err(|error| format!("{error:#}")));
    }
    for name in artifacts::needed_releases(provider) {
        let release = store.table.release(&name)?;
        let intact = store
            .best_entry(release)
            .and_then(|best| best.map_or(Ok(()), |(row, it)| it.verify(row)));
        let title = release.title();
        let fetch =
            release.image.as_ref().map(|_| format!("`queueproof artifacts fetch {name}`, or "));
        lines.push(match intact.and_then(|()| artifacts::stored_build(&store, &name)) {
            Ok(Some(build)) => Ok(format!("{title}: {build}")),
            Ok(None) => {
                Err(format!("{title}: {}`artifacts add` a build", fetch.unwrap_or_default()))
            }
            Err(error) => Err(format!("{title}: {error:#}")),
        });
    }
    conclude(&lines)
}

fn conclude(lines: &[Result<String, String>]) -> Result<Verdict> {
    for line in lines {
        output::print(&match line {
            Ok(found) => format!("ok     {found}\n"),
            Err(lack) => format!("LACKS  {lack}\n"),
        })?;
    }
    Ok(if lines.iter().all(Result::is_ok) { Verdict::Pass } else { Verdict::Inconclusive })
}

pub(crate) async fn clean(stop_kept: bool) -> Result<Verdict> {
    let mut text = String::new();
    for folder in cluster::kept() {
        if stop_kept {
            cluster::stop(&folder).await?;
            text += &format!("stopped the cluster in {}\n", folder.display());
        } else {
            text += &format!(
                "left the kept cluster in {}; `clean --kept` stops it\n",
                folder.display()
            );
        }
    }
    if docker::check().await.is_ok() {
        for node in docker::remove_abandoned().await? {
            text += &format!("removed the kind node {node}\n");
        }
    }
    for folder in [cluster::remove_abandoned()?, Store::open()?.clean()?].concat() {
        text += &format!("removed {}\n", folder.display());
    }
    output::print(if text.is_empty() { "nothing to remove\n" } else { &text })?;
    Ok(Verdict::Pass)
}
