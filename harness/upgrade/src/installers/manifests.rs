//! Kueue from upstream's `manifests.yaml`, or from a kustomization of that.

use std::{fs, path::Path};

use anyhow::{Context, Result, bail, ensure};
use queueproof_model::{
    object::{MANAGER_CONFIG_KEY, Object},
    release::split_image,
    yaml,
};
use queueproof_plan::flag_list;
use queueproof_store::{
    Mirrors,
    files::copy_folder,
    kustomize::Kustomize,
    plain_manifests::{MOST_BYTES, RELEASE_PAGES},
    release_page,
};
use serde_json::{Value, json};

use super::{Found, dropped};
use crate::{
    cluster::Write,
    edits::{manager_container, set_gates},
    prepared::Prepared,
    run::{Manager, Run, config_map_of},
};

/// Upstream tells its users to apply as this field manager, which then takes away what a release has dropped.
const APPLIER: &str = "kubectl";
const UPSTREAM: &str = "github.com/kubernetes-sigs/kueue/";
const OWN_COPY: &str = "kueue-manifests.yaml";

/// Renders a copy of a kustomization, with these manifests in place of upstream's address.
/// `retagged` is a tag that its `images` may pin, with the one that takes its place.
pub fn kustomized(
    folder: &Path,
    manifests: &str,
    retagged: Option<(&str, &str)>,
) -> Result<String> {
    let copy = tempfile::tempdir()?;
    copy_folder(folder, copy.path())
        .with_context(|| format!("cannot read {}", folder.display()))?;
    let names = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
    let file = names.map(|it| copy.path().join(it)).into_iter().find(|it| it.is_file());
    let file = file.with_context(|| format!("{} has no kustomization", folder.display()))?;
    let mut kustomization: Value = yaml::parse(&fs::read_to_string(&file)?)?;
    let mut listed =
        kustomization.get_mut("resources").and_then(Value::as_array_mut).into_iter().flatten();
    let Some(own) = listed.find(|it| it.as_str().is_some_and(|it| it.contains(UPSTREAM))) else {
        bail!("the kustomization in {} does not list Kueue's manifests", folder.display());
    };
    *own = json!(OWN_COPY);
    if let Some(((old, new), images)) =
        retagged.zip(kustomization.get_mut("images").and_then(Value::as_array_mut))
    {
        images.iter_mut().filter(|it| it["newTag"] == old).for_each(|it| it["newTag"] = json!(new));
    }
    fs::write(file, yaml::print(&kustomization)?)?;
    fs::write(copy.path().join(OWN_COPY), manifests)?;
    let rendered = Kustomize::default().render(copy.path(), MOST_BYTES);
    Ok(String::from_utf8(rendered.map_err(anyhow::Error::msg)?)?)
}

async fn render(run: &Run<'_>, stop: usize, release: &mut Prepared) -> Result<()> {
    let (first, own) = (&run.plan.stops[0], &run.plan.stops[stop]);
    let mut text = match &run.options.files {
        Some(files) => {
            let file = files.join(format!("manifests-{}.yaml", own.version));
            fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))?
        }
        None => {
            let url = format!("{RELEASE_PAGES}/v{}/manifests.yaml", own.version);
            let bytes = release_page::download(&url, &Mirrors::from_environment()).await;
            String::from_utf8(bytes.with_context(|| {
                format!("cannot download {url}; KUEUE_FILES can name a folder that has it")
            })?)?
        }
    };
    if let Some(folder) = &run.plan.kustomization {
        text = kustomized(folder, &text, Some((&first.tags[0], &own.tags[0])))?;
    }
    release.render(&text)
}

pub(super) async fn installed(run: &Run<'_>, manager: &Manager, stop: usize) -> Result<Prepared> {
    if let Some(chart) = manager.deployment.label("helm.sh/chart") {
        bail!(
            "the manager comes from the chart {chart}, and the plan was made for plain manifests"
        );
    }
    let mut own = Prepared::default();
    render(run, stop, &mut own).await.map(|()| own)
}

pub(super) async fn prepare(
    run: &Run<'_>,
    found: &Found<'_>,
    releases: &mut [Prepared],
) -> Result<()> {
    let (name, running) = (found.manager.deployment.name(), found.manager.image());
    for (stop, release) in (found.stop..).zip(releases) {
        let image = if stop == found.stop {
            running.to_owned()
        } else {
            render(run, stop, release).await?;
            let upstreams = release.image(name)?;
            [split_image(running).0, &upstreams[split_image(upstreams).0.len()..]].concat()
        };
        found.edits.iter().for_each(|it| it.apply(&mut release.objects));
        let config_map = config_map_of(release.deployment(name)?).to_owned();
        let mut has_config = false;
        for object in &mut release.objects {
            if (object.kind(), object.name()) == ("ConfigMap", &config_map) {
                object["data"][MANAGER_CONFIG_KEY] = release.config.as_str().into();
                has_config = true;
            } else if object.name() == name
                && let Some(container) = manager_container(object)
            {
                container["image"] = image.as_str().into();
                set_gates(container, &flag_list(&run.plan.stops[stop].gate_flags));
            }
        }
        let kueue = run.name(stop);
        ensure!(has_config, "the manifests of Kueue {kueue} have no ConfigMap {config_map}");
        let namespace = release.deployment(name)?.namespace();
        ensure!(
            namespace == run.namespace(),
            "the manifests would install a second Kueue, in {namespace}"
        );
    }
    Ok(())
}

pub(super) async fn try_out(run: &Run<'_>, release: &Prepared) -> Result<()> {
    let try_one =
        async |it| run.cluster.try_out(Write::Apply(APPLIER), &run.placed(it).await?).await;
    run.cluster.each("objects", &release.objects, try_one).await.map(drop)
}

pub(super) async fn install(run: &Run<'_>, release: &Prepared, other: &Prepared) -> Result<()> {
    super::apply_crds(run, release).await?;
    let apply = async |it| run.cluster.write(Write::Apply(APPLIER), &run.placed(it).await?).await;
    // The new pods must find their configuration and their rights.
    let (last, first): (Vec<_>, Vec<_>) =
        release.objects.iter().partition(|it| it.kind() == "Deployment");
    run.cluster.each("objects", first, apply).await?;
    run.cluster.each("objects", last, apply).await?;
    // One that nothing serves would keep every namespace from being deleted.
    for service in dropped(release, other).filter(|it| it.kind() == "APIService") {
        run.cluster.write(Write::Delete, &run.placed(service).await?).await?;
    }
    Ok(())
}
