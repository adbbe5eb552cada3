//! `upgrade.sh`: the plan's values, the functions that its steps need, and the steps.

use anyhow::Result;
use queueproof_model::{BadInput, installation::InstalledBy, release::Release};
use queueproof_store::plain_manifests::{RELEASE_PAGES, UPSTREAM_CHART};
use sha2::{Digest, Sha256};

use crate::{plan::Plan, warnings::Level};

const COMMON: &str = include_str!("../steps/common.sh");
const HELM: &str = include_str!("../steps/helm.sh");
const MANIFESTS: &str = include_str!("../steps/manifests.sh");
const COMMITS: &str = include_str!("../steps/commits.sh");
const CHECK_SPARK: &str = include_str!("../steps/check_spark.sh");
const PATCH_EACH: &str = include_str!("../steps/patch_each.sh");
/// Each with the step that needs it. All but the first patch objects.
const OPTIONAL: [(&str, &str); 6] = [
    ("stop_manager", include_str!("../steps/stop_manager.sh")),
    ("make_again", include_str!("../steps/make_again.sh")),
    ("migrate_storage", include_str!("../steps/migrate_storage.sh")),
    ("move_managed_fields", include_str!("../steps/move_managed_fields.sh")),
    ("free_stateful_pods", include_str!("../steps/free_stateful_pods.sh")),
    ("mark_ready", include_str!("../steps/mark_ready.sh")),
];

/// One line of the shell's, in which each word stays text.
fn line<'a>(words: impl IntoIterator<Item = &'a str>) -> Result<String> {
    let line =
        shlex::try_join(words).map_err(|_| BadInput("a name in the input holds a NUL".into()))?;
    Ok(line)
}

impl Plan {
    pub(crate) fn is_by_helm(&self) -> bool {
        self.installation.installed_by != InstalledBy::Manifests
    }

    pub(crate) fn script(&self) -> Result<String> {
        let steps = self.step_lines()?;
        let has = |function: &str| self.steps.iter().any(|it| it.command[0] == function);
        let installer = match (&self.installation.reconciled, self.is_by_helm()) {
            (Some(_), _) => COMMITS,
            (None, true) => HELM,
            (None, false) => MANIFESTS,
        };
        let mut parts = vec![COMMON, installer];
        parts.extend(self.restarts_spark.then_some(CHECK_SPARK));
        parts.extend(OPTIONAL[1..].iter().any(|it| has(it.0)).then_some(PATCH_EACH));
        parts.extend(OPTIONAL.iter().filter(|it| has(it.0)).map(|it| it.1));
        Ok([&self.head(&steps)?, &parts.join("\n"), &self.checks()?, &steps]
            .map(String::as_str)
            .join("\n"))
    }

    fn head(&self, steps: &str) -> Result<String> {
        let (own, from, to) = (&self.installation, &self.route.from.release, self.route.to());
        let context = match &own.context {
            Some(name) => line([name.as_str()])?,
            None => "$(command kubectl config current-context)".into(),
        };
        let digest = hex::encode(&Sha256::digest(steps)[..4]);
        let mut values = vec![
            ("plan", format!("{} to {} ({digest})", from.name, to.name)),
            ("cluster", own.cluster.clone().unwrap_or_default()),
            ("namespace", own.namespace.clone()),
            ("deployment", own.deployment.clone()),
        ];
        let mut text = format!(
            "#!/usr/bin/env bash\n\
             # Takes Kueue from {} to {}. plan.md says why, and the steps are at the end of this file.\n\
             # If it stops for any reason, run it again: it goes on with the step that it was in.\n\
             # shellcheck disable=SC2016 # Templates and your own names are quoted so as not to expand.\n\
             set -euo pipefail\n\n\
             context=${{KUBE_CONTEXT:-}}\n\
             [[ -n $context ]] || context={context}\n",
            from.name, to.name
        );
        if let Some(reconciled) = &own.reconciled {
            let crds = match (own.splits_crds, own.has_crds_in_git) {
                (false, _) => "in-chart",
                (true, true) => "in-git",
                (true, false) => "by-hand",
            };
            let (kind, key) = self.reconciler();
            let name = format!("{}/{}", reconciled.namespace, reconciled.name);
            values.extend([
                ("reconciler", kind.into()),
                ("reconciled", name),
                ("values_key", key.into()),
                ("crds", crds.into()),
            ]);
        } else if self.is_by_helm() {
            values.push(("release", own.helm_release.clone().unwrap_or_default()));
            values.push(("splits_crds", if own.splits_crds { "yes" } else { "no" }.into()));
        } else {
            let folder = self.kustomization.as_ref().map(|it| it.to_string_lossy().into_owned());
            values.extend([
                ("from", from.version.to_string()),
                ("kustomization", folder.unwrap_or_default()),
            ]);
        }
        for (name, value) in values {
            text += &format!("{name}={}\n", line([value.as_str()])?);
        }
        Ok(text)
    }

    /// All that comes before the first change.
    fn checks(&self) -> Result<String> {
        let (from, to) = (&self.route.from, self.route.hops.last().unwrap_or(&self.route.from));
        let mut text = "echo \"Upgrading Kueue in context $context.\"\ncheck_cluster\n".to_owned();
        for warning in self.warnings.iter().filter(|it| it.level == Level::Blocks) {
            let message = format!("{} Then make a new plan.", warning.in_one_line());
            text += &format!("[[ -n $begun ]] || {}\n", line(["stop", &message])?);
        }
        text += "if [[ -z $begun ]]; then\n";
        let runs =
            |tags: &[String]| line(["runs"].into_iter().chain(tags.iter().map(String::as_str)));
        let mut own_tags = from.tags.clone();
        let seen = queueproof_model::release::alias_of(&self.installation.image).split_once(':');
        own_tags.extend(seen.map(|it| it.1.to_owned()).filter(|it| !from.tags.contains(it)));
        if from.release.version != to.release.version {
            let name = &to.release.name;
            text += &format!(
                "  if {}; then\n    echo 'Kueue is on {name} already.'\n    exit\n  fi\n",
                runs(&to.tags)?
            );
        }
        // An image that is named by its digest alone has no tag to go by.
        let same_image =
            format!("[[ $image == {} ]] || ", line([self.installation.image.as_str()])?);
        text += &format!(
            "  {}{} || stop \"the manager runs $image, and the plan was made for {}\"\n  check_release\n  {}\n  check_flavors\n",
            if self.installation.image.contains('@') { &same_image } else { "" },
            runs(&own_tags)?,
            from.release.name,
            line(["check_settings", &self.settings[0].flag_list(), &self.unguarded().to_string()])?,
        );
        text += if self.restarts_spark { "  check_spark\n" } else { "" };
        text += &format!("elif {}; then\n  begin_again\nfi\n", runs(&own_tags)?);
        text += if self.is_by_helm() && self.installation.reconciled.is_none() {
            "read_values\n"
        } else {
            ""
        };
        for (hop, settings) in self.route.hops.iter().zip(&self.settings[1..]) {
            let version = hop.release.version.to_string();
            let source = match self.is_by_helm() {
                true => chart_of(&hop.release),
                false => {
                    vec![format!("{RELEASE_PAGES}/v{version}/manifests.yaml"), settings.flag_list()]
                }
            };
            text += &(line(
                ["prepare", &version].into_iter().chain(source.iter().map(String::as_str)),
            )? + "\n");
        }
        Ok(text + "if [[ -z $begun ]]; then back_up; fi\n")
    }

    fn step_lines(&self) -> Result<String> {
        let mut text = String::new();
        for step in &self.steps {
            let again =
                ["wait_for", "this step to succeed"].into_iter().filter(|_| step.is_repeated);
            let words = ["step", &step.title]
                .into_iter()
                .chain(again)
                .chain(step.command.iter().map(String::as_str));
            text += &(line(words)? + "\n");
        }
        Ok(text + &line(["finish", &self.route.to().name])? + "\n")
    }
}

/// The arguments of `helm pull`.
fn chart_of(release: &Release) -> Vec<String> {
    let (place, version) = match &release.chart {
        Some(pin) => (pin.repository.as_str(), pin.tag.clone()),
        None => (UPSTREAM_CHART, release.version.to_string()),
    };
    let chart = match place.rsplit_once('/').filter(|_| place.starts_with("http")) {
        Some((repository, name)) => vec![name.into(), "--repo".into(), repository.into()],
        None => vec![format!("oci://{place}")],
    };
    [chart, vec!["--version".into(), version]].concat()
}
