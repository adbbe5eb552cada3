//! A subject's chart, with its CRDs split out: left among the templates, they would take every
//! queue with them on an uninstall.

use std::{
    cell::OnceCell,
    fs,
    path::{Path, PathBuf},
    rc::Rc,
};

use anyhow::{Context, Result, ensure};
use include_dir::{Dir, include_dir};
use queueproof_model::{
    object::{KINDS, Object},
    yaml,
};
use queueproof_store::{Build, CRD_TEMPLATES, files::copy_folder};
use serde_json::{Value, json};

use crate::{
    helm::{self, Installation},
    lab::Lab,
    releases::RenderedCrds,
};

static STAND_IN: Dir = include_dir!("$CARGO_MANIFEST_DIR/fixtures/stand-in");

pub struct KueueChart {
    pub folder: PathBuf,
    pub split_out: Rc<RenderedCrds>,
}

/// What makes a chart run this build. These go among its defaults: among a release's own values,
/// a plain `helm upgrade` would carry the old image into the next release.
fn own_defaults(build: &Build) -> Result<Value> {
    // A chart from a source tree names a moving staging image, so the image is always set.
    let (repository, tag) = build.subject.image.rsplit_once(':').context("the image has no tag")?;
    let image = json!({"repository": repository, "tag": tag, "pullPolicy": "IfNotPresent"});
    // The chart's own probe is first made after 5 s and then every 10 s, which only adds waiting.
    let probe = json!({"initialDelaySeconds": 1, "periodSeconds": 1});
    Ok(json!({"controllerManager": {"manager": {"image": image}, "readinessProbe": probe}}))
}

impl KueueChart {
    pub async fn of(lab: &Lab, release: &str, installation: Installation) -> Result<Self> {
        let whole = Self::with_crds(lab, release)?;
        let key = (release.to_owned(), installation.namespace);
        let known = lab.releases.rendered_crds.borrow().get(&key).cloned();
        let crds = match known {
            Some(crds) => crds,
            None => {
                let only_crds = ["--show-only", &format!("{CRD_TEMPLATES}/*")];
                let values = json!({"fullnameOverride": lab.releases.full_name.get()});
                let helm = &lab.releases.helm;
                let text = helm.render(installation, &whole.folder, &values, &only_crds).await?;
                Rc::new(RenderedCrds { text, parsed: OnceCell::new() })
            }
        };
        lab.releases.rendered_crds.borrow_mut().insert(key, crds.clone());
        fs::remove_dir_all(whole.folder.join(CRD_TEMPLATES))?;
        Ok(Self { split_out: crds, ..whole })
    }

    /// The chart as upstream ships it.
    pub fn with_crds(lab: &Lab, release: &str) -> Result<Self> {
        let build = lab.releases.build(release)?;
        let folder = lab.session.scratch_folder()?.join("kueue");
        copy_chart(build, &folder)?;
        helm::add_defaults(&folder, &own_defaults(build)?)?;
        Ok(Self { folder, split_out: Rc::default() })
    }

    /// The same under the version of the release that it plays, by which a repository knows it.
    pub fn published(lab: &Lab, release: &str) -> Result<Self> {
        Self::with_crds(lab, release)?
            .with_version(&lab.releases.store.table.release(release)?.version.to_string())
    }

    pub(crate) fn with_version(self, version: &str) -> Result<Self> {
        let file = self.folder.join("Chart.yaml");
        let mut description: Value = yaml::parse(&fs::read_to_string(&file)?)?;
        description["version"] = version.into();
        fs::write(file, yaml::print(&description)?)?;
        Ok(self)
    }

    pub fn crds(&self) -> Result<Vec<Value>> {
        if let Some(crds) = self.split_out.parsed.get() {
            return Ok(crds.clone());
        }
        let crds: Vec<Value> = yaml::parse_all(&self.split_out.text).context("the chart's CRDs")?;
        for (kind, _) in KINDS {
            let is_there = crds.iter().any(|crd| crd.text("spec.names.kind") == kind);
            ensure!(is_there, "the chart has no CRD of {kind}");
        }
        Ok(self.split_out.parsed.get_or_init(|| crds).clone())
    }
}

fn copy_chart(build: &Build, to: &Path) -> Result<()> {
    if let Some(chart) = &build.chart {
        return copy_folder(chart, to);
    }
    let generation = build.subject.release.stand_in.context("the release has no stand-in")?;
    fs::create_dir_all(to.join(CRD_TEMPLATES))?;
    STAND_IN.extract(to)?;
    for (path, content) in queueproof_stand_ins::generated_chart_files(generation)? {
        fs::write(to.join(path), content)?;
    }
    Ok(())
}
