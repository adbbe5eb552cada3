//! `doctor` and `clean`.

use anyhow::Result;
use queueproof_judge::Verdict;
use queueproof_lab::{embedded, store::Store};

use crate::{artifacts, output};

pub(crate) async fn doctor() -> Result<Verdict> {
    let store = Store::open()?;
    let tools = store.find_tools().await?;
    let mut lines = Vec::new();
    for (program, tool) in &tools.0 {
        lines.push(match tool {
            Some(tool) => Ok(format!("{program} {} at {}", tool.version, tool.path.display())),
            None => Err(format!("{program}: `queueproof artifacts fetch tools` installs it")),
        });
    }
    if tools.path("bwrap").is_ok() {
        let sandbox = embedded::try_sandbox(&tools).await;
        lines
            .push(sandbox.map(|()| "sandboxes start".into()).map_err(|error| format!("{error:#}")));
    }
    for name in artifacts::needed_releases() {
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
    for line in &lines {
        output::print(&match line {
            Ok(found) => format!("ok     {found}\n"),
            Err(lack) => format!("LACKS  {lack}\n"),
        })?;
    }
    Ok(if lines.iter().all(Result::is_ok) { Verdict::Pass } else { Verdict::Inconclusive })
}

pub(crate) async fn clean(stop_kept: bool) -> Result<Verdict> {
    let mut text = String::new();
    for folder in embedded::kept() {
        if stop_kept {
            embedded::stop(&folder).await?;
            text += &format!("stopped the cluster in {}\n", folder.display());
        } else {
            text += &format!(
                "left the kept cluster in {}; `clean --kept` stops it\n",
                folder.display()
            );
        }
    }
    for folder in [embedded::remove_abandoned()?, Store::open()?.clean()?].concat() {
        text += &format!("removed {}\n", folder.display());
    }
    output::print(if text.is_empty() { "nothing to remove\n" } else { &text })?;
    Ok(Verdict::Pass)
}
