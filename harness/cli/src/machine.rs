//! `doctor` and `clean`.

use anyhow::Result;
use queueproof_cluster::{self as cluster, docker};
use queueproof_judge::Verdict;
use queueproof_lab::{Provider, Settings};
use queueproof_store::Store;

use crate::{artifacts, output};

/// What `rehearse --script` needs, on every provider.
const FOR_SCRIPTS: [&str; 2] = ["bwrap", "kubectl"];

enum Line {
    Found(String),
    Lacks(String),
    /// A lack that stops no scenario.
    Note(String),
}

pub(crate) async fn doctor(provider: &Provider) -> Result<Verdict> {
    let store = Store::open()?;
    let mut lines = vec![match store.check_writable() {
        Ok(()) => Line::Found(format!("the store {} can be written", store.home().display())),
        Err(error) => Line::Lacks(format!(
            "a store that can be written: {error:#}; QUEUEPROOF_HOME chooses another"
        )),
    }];
    if *provider != Provider::Embedded {
        if let Err(error) = cluster::check(provider, &Settings::default().sources()).await {
            lines.push(Line::Lacks(format!("{error:#}")));
            return conclude(&lines);
        }
        lines.push(Line::Found(format!("the {} provider can give a cluster", provider.name())));
    }
    let tools = store.find_tools(&[provider.programs(), &FOR_SCRIPTS].concat()).await?;
    let lack = |program: &str, text: String| match provider.programs().contains(&program) {
        true => Line::Lacks(text),
        false => Line::Note(format!("`rehearse --script` needs {text}")),
    };
    lines.extend(tools.0.iter().map(|(name, tool)| match tool {
        Some(tool) => Line::Found(format!("{name} {} at {}", tool.version, tool.path.display())),
        None => lack(name, format!("{name}: `queueproof artifacts fetch {name}` installs it")),
    }));
    if tools.path("bwrap").is_ok() {
        lines.push(match cluster::try_sandbox(&tools).await {
            Ok(()) => Line::Found("sandboxes start".into()),
            Err(error) => lack("bwrap", format!("a sandbox: {error:#}")),
        });
    }
    for name in artifacts::needed_releases(provider) {
        let release = &store.table.release(&name)?;
        let intact = store
            .best_entry(release)
            .and_then(|best| best.map_or(Ok(()), |(row, it)| it.verify(row)));
        let title = release.title();
        let fetch = format!("`queueproof artifacts fetch {name}`, or ");
        let fetch = if release.image.is_some() { &fetch } else { "" };
        lines.push(match intact.and_then(|()| artifacts::stored_build(&store, &name)) {
            Ok(Some(build)) => Line::Found(format!("{title}: {build}")),
            Ok(None) => Line::Lacks(format!("{title}: {fetch}`artifacts add` a build")),
            Err(error) => Line::Lacks(format!("{title}: {error:#}")),
        });
    }
    conclude(&lines)
}

fn conclude(lines: &[Line]) -> Result<Verdict> {
    for line in lines {
        output::print(&match line {
            Line::Found(text) => format!("ok     {text}\n"),
            Line::Lacks(text) => format!("LACKS  {text}\n"),
            Line::Note(text) => format!("note   {text}\n"),
        })?;
    }
    let is_lacking = lines.iter().any(|it| matches!(it, Line::Lacks(_)));
    Ok(if is_lacking { Verdict::Inconclusive } else { Verdict::Pass })
}

pub(crate) async fn clean(stop_kept: bool) -> Result<Verdict> {
    let mut text = String::new();
    for folder in cluster::kept() {
        let shown = folder.display();
        if stop_kept {
            cluster::stop(&folder).await?;
            text += &format!("stopped the cluster in {shown}\n");
        } else {
            text += &format!("left the kept cluster in {shown}; `clean --kept` stops it\n");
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
