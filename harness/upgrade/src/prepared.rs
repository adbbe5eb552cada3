//! A release as it is, or will be, installed in one cluster.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use queueproof_api::{Kind, manager::image_of};
use queueproof_model::{
    object::{GROUP, Object, crd_name},
    yaml,
};
use queueproof_store::{files, plain_manifests::documents};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Holds all that it takes to install a release, so that no way back depends on a download.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Prepared {
    /// The text of the manager's configuration.
    pub(crate) config: String,
    pub(crate) replicas: u64,
    pub(crate) crds: Vec<Value>,
    /// All else that the installer writes.
    pub(crate) objects: Vec<Value>,
    pub(crate) chart: Chart,
    pub(crate) values: Value,
    /// Under Flux or Argo CD, what leads here from the stop before, and from the one after.
    pub(crate) commits: Vec<Value>,
    pub(crate) commits_back: Vec<Value>,
}

impl Prepared {
    /// Takes in what a chart or a kustomization renders.
    pub(crate) fn render(&mut self, text: &str) -> Result<()> {
        (self.crds, self.objects) = objects_in(text)?.into_iter().partition(is_crd_of_kueue);
        Ok(())
    }

    pub(crate) fn crd(&self, kind: &str) -> Result<&Value> {
        let own = self.crds.iter().find(|it| Some(it.name()) == crd_name(kind).as_deref());
        own.with_context(|| format!("the release came without the CRD of {kind}"))
    }

    pub(crate) fn deployment(&self, name: &str) -> Result<&Value> {
        let own =
            self.objects.iter().find(|it| Kind::of(it) == Kind::deployment() && it.name() == name);
        own.with_context(|| {
            format!("the release has no Deployment {name}, so it would install a second Kueue")
        })
    }

    pub(crate) fn image(&self, deployment: &str) -> Result<&str> {
        Ok(image_of(self.deployment(deployment)?.at("spec.template")))
    }
}

pub(crate) fn is_crd_of_kueue(object: &Value) -> bool {
    Kind::of(object) == Kind::crd() && object.text("spec.group") == GROUP
}

/// Parses one document at a time, since all together are past the reader's limits.
pub fn objects_in(text: &str) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for document in documents(text) {
        objects.extend(yaml::parse_all(document)?.into_iter().filter(Value::is_object));
    }
    Ok(objects)
}

/// The files of a chart, by their paths.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Chart(pub(crate) BTreeMap<String, String>);

impl Chart {
    pub(crate) fn read(folder: &Path) -> Result<Self> {
        let read = |path: std::path::PathBuf| {
            let text = fs::read_to_string(folder.join(&path));
            let name = path.display().to_string();
            text.with_context(|| format!("the chart's {name}")).map(|text| (name, text))
        };
        Ok(Self(files::files_in(folder)?.into_iter().map(read).collect::<Result<_>>()?))
    }

    /// The chart that a revision of a Helm release was installed from.
    pub(crate) fn of_release(release: &Value) -> Result<Self> {
        let chart = &release["chart"];
        let mut all = BTreeMap::from([
            ("Chart.yaml".into(), chart["metadata"].to_string()),
            ("values.yaml".into(), chart["values"].to_string()),
        ]);
        for file in chart.list("templates").iter().chain(chart.list("files")) {
            let text = String::from_utf8(BASE64_STANDARD.decode(file.text("data"))?);
            let text = text.with_context(|| format!("the chart's {}", file["name"]))?;
            all.insert(file.text("name").into(), text);
        }
        Ok(Self(all))
    }

    pub(crate) fn write(&self, folder: &Path) -> Result<()> {
        for (path, text) in &self.0 {
            let is_inside =
                files::below_root(path.as_ref()).is_some_and(|it| it == Path::new(path));
            ensure!(is_inside, "the chart's file {path:?} is outside it");
            files::write_file(&folder.join(path), text.as_bytes())?;
        }
        Ok(())
    }
}
