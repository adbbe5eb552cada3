//! What a chart of Kueue's says of its release.

use std::{collections::BTreeMap, fs, path::Path};

use anyhow::{Context, Result};
use queueproof_model::{
    object::{Object, kueue_kinds},
    release::Api,
    values::CONFIG,
    yaml,
};
use serde_json::Value;

use crate::CRD_TEMPLATES;

/// The manager's configuration, if no values are given.
pub fn default_config(chart: &Path) -> Result<Value> {
    Ok(yaml::parse(default_values(chart)?.text(CONFIG))?)
}

pub fn default_values(chart: &Path) -> Result<Value> {
    Ok(yaml::parse(&fs::read_to_string(chart.join("values.yaml"))?)?)
}

/// The API of its CRDs, if it has one of each kind.
pub(super) fn api(chart: &Path) -> Result<Option<Api>> {
    let mut crds = BTreeMap::new();
    for file in crate::files::files_in(&chart.join(CRD_TEMPLATES))? {
        let text = fs::read_to_string(chart.join(CRD_TEMPLATES).join(&file))?;
        let crd: Value =
            yaml::parse(&outline(&text)).with_context(|| file.display().to_string())?;
        crds.insert(crd.text("spec.names.kind").to_owned(), crd);
    }
    crds.retain(|kind, _| kueue_kinds().any(|it| it == kind));
    if crds.len() < kueue_kinds().count() {
        return Ok(None);
    }
    let versions = |crd: &Value, flag: &str| {
        let flagged = crd.list("spec.versions").iter().filter(|it| it[flag] == true);
        Vec::from_iter(flagged.map(|it| it.text("name").to_owned()))
    };
    let stored = versions(&crds["Workload"], "storage").concat();
    let by_kind = crds.iter().map(|(kind, crd)| (kind.clone(), versions(crd, "storage").concat()));
    let mut converts = versions(&crds["Workload"], "served");
    converts.retain(|it| *it != stored);
    let converted = crds.iter().filter(|it| it.1.text("spec.conversion.strategy") == "Webhook");
    Ok(Some(Api {
        stored_by_kind: by_kind.filter(|it| it.1 != stored).collect(),
        stored,
        converts,
        webhook_kinds: Some(converted.map(|it| it.0.clone()).collect()),
        config: default_config(chart)?.version().into(),
    }))
}

/// A CRD's spec without its schemas, which are megabytes, and without what Helm fills in.
fn outline(template: &str) -> String {
    let (mut kept, mut schema_depth) = (String::new(), None);
    for line in template.lines().skip_while(|it| *it != "spec:") {
        let depth = line.len() - line.trim_start().len();
        if line.trim().is_empty() || schema_depth.is_some_and(|it| depth > it) {
            continue;
        }
        schema_depth = (line.trim() == "schema:").then_some(depth);
        if !line.contains("{{") {
            kept.extend([line, "\n"]);
        }
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chart(crd: impl Fn(&str) -> String) -> tempfile::TempDir {
        let chart = tempfile::tempdir().unwrap();
        let values = "managerConfig: {controllerManagerConfigYaml: 'apiVersion: config/v7'}";
        fs::write(chart.path().join("values.yaml"), values).unwrap();
        fs::create_dir_all(chart.path().join(CRD_TEMPLATES)).unwrap();
        for kind in kueue_kinds() {
            fs::write(chart.path().join(CRD_TEMPLATES).join(kind), crd(kind)).unwrap();
        }
        chart
    }

    #[test]
    fn versions_and_webhooks_are_read_from_the_templates() {
        let chart = chart(|kind| {
            let (stored, strategy) =
                if kind == "Cohort" { ("v3", "Webhook") } else { ("v2", "None") };
            format!(
                "metadata:\n  {{{{- include \"labels\" . }}}}\nspec:\n  conversion:\n    strategy: {strategy}\n    \
                 name: '{{{{ .Name }}}}'\n  names: {{kind: {kind}}}\n  versions:\n  - name: v0\n    served: false\n  \
                 - name: v1\n    schema:\n      a: [\n\n      b\n    served: true\n  - name: {stored}\n    \
                 served: true\n    storage: true\n"
            )
        });
        let api = api(chart.path()).unwrap().unwrap();
        assert_eq!([api.stored_version("Workload"), api.stored_version("Cohort")], ["v2", "v3"]);
        assert_eq!((api.converts, api.config), (vec!["v1".to_owned()], "v7".to_owned()));
        assert_eq!(api.webhook_kinds.unwrap(), ["Cohort"]);
    }

    #[test]
    fn a_chart_that_lacks_a_kind_says_nothing() {
        assert!(api(chart(|_| "spec:\n  names: {kind: Cohort}".into()).path()).unwrap().is_none());
    }
}
