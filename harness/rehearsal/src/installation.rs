//! Installs the first release as the user has it.

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_lab::{
    Lab,
    chart::KueueChart,
    helm::{self, Installation},
    published,
};
use queueproof_model::{
    config::{ADMISSION_SETTINGS, manager_config_in},
    installation::{InstalledBy, is_manager},
    object::{MANAGER_CONFIG_KEY, Object, add_item, kueue_kinds, put, take},
    values::{CONFIG, GATE_FLAGS},
    yaml,
};
use queueproof_plan::{Plan, REHEARSAL_OF, flag_list, flag_values, full_name};
use queueproof_upgrade::installers::manifests::kustomized;
use serde_json::{Value, json};

use super::{commits, input::Input};

/// The whole configuration: the user's own or the default, with the settings that the plan rests on.
fn config(plan: &Plan, input: &Input, default: &Value) -> Result<Value> {
    let mut config = input.values.at(CONFIG).as_str().map_or(Ok(default.clone()), yaml::parse)?;
    ADMISSION_SETTINGS.iter().for_each(|it| drop(take(&mut config, it)));
    json_patch::merge(&mut config, &plan.settings[0].config);
    Ok(config)
}

/// The values of Kueue's chart with which the first release is installed.
pub(super) fn values(plan: &Plan, input: &Input) -> Result<Value> {
    let (mut values, default) = (input.values.clone(), &plan.route.from.default_config);
    let (own, mut config) = (&plan.installation, config(plan, input, default)?);
    let name = own.deployment.trim_end_matches("-controller-manager");
    if name != full_name(own.helm_release.as_deref().unwrap_or_default(), None) {
        values["fullnameOverride"] = json!(name);
    }
    if name != helm::KUEUE.name {
        // The oldest charts leave these to the user.
        config["internalCertManagement"] = json!({
            "webhookServiceName": format!("{name}-webhook-service"),
            "webhookSecretName": format!("{name}-webhook-server-cert"),
        });
    }
    if config != *default {
        put(&mut values, CONFIG, yaml::print(&config)?.into());
    }
    let start = &plan.settings[0];
    if !start.flags.is_empty() && !values.has(GATE_FLAGS) {
        put(&mut values, GATE_FLAGS, flag_values(&start.flags));
    }
    Ok(values)
}

pub(super) async fn install(lab: &Lab, plan: &Plan, input: &Input) -> Result<()> {
    let (own, from) = (&plan.installation, &plan.route.from.release.name);
    lab.step(&format!("install {}", lab.releases.build(from)?.subject.short_name())).await?;
    match own.installed_by {
        InstalledBy::Manifests => apply_manifests(lab, plan, input).await?,
        _ => install_chart(lab, plan, input).await?,
    }
    lab.releases.until_serving(&own.namespace, from).await?;
    if let Some(cluster) = &own.cluster {
        let namespace = lab.api.get(&Kind::core("Namespace"), "", &own.namespace).await?;
        let patch = json!({"metadata": {"annotations": {REHEARSAL_OF: cluster}}});
        lab.api.merge(&namespace, patch).await?;
    }
    Ok(())
}

async fn install_chart(lab: &Lab, plan: &Plan, input: &Input) -> Result<()> {
    let (own, from) = (&plan.installation, &plan.route.from.release.name);
    // A process has one rehearsal.
    let kept = |text: &str| &*String::from(text).leak();
    let release = Installation {
        name: kept(own.helm_release.as_deref().unwrap_or_default()),
        namespace: kept(&own.namespace),
    };
    lab.releases.kueue.set(release);
    lab.releases.full_name.set(kept(own.deployment.trim_end_matches("-controller-manager")));
    if own.reconciled.is_some() {
        return commits::install(lab, own, from, &values(plan, input)?).await;
    }
    let chart = if own.splits_crds {
        let chart = KueueChart::of(lab, from, release).await?;
        lab.objects.apply_crds(&chart.crds()?).await?;
        chart
    } else {
        KueueChart::with_crds(lab, from)?
    };
    lab.releases.helm.upgrade(release, &chart.folder, &values(plan, input)?, &[]).await
}

async fn apply_manifests(lab: &Lab, plan: &Plan, input: &Input) -> Result<()> {
    let mut text = published::manifests(lab, &plan.route.from.release.name).await?;
    if let Some(folder) = &plan.kustomization {
        text = kustomized(folder, &text, None)?;
    }
    let mut objects: Vec<Value> = yaml::parse_all(&text)?;
    objects.retain(Value::is_object);
    objects.sort_by_key(|it| it.kind() != "Namespace");
    let flags = flag_list(&plan.settings[0].flags);
    for object in &mut objects {
        if let Some(default) = manager_config_in(object) {
            object["data"][MANAGER_CONFIG_KEY] =
                yaml::print(&config(plan, input, &default)?)?.into();
        }
        let is_flagged = object.kind() == "Deployment" && is_manager(object) && !flags.is_empty();
        if let Some(container) =
            object.pointer_mut("/spec/template/spec/containers/0").filter(|_| is_flagged)
        {
            add_item(container, "args", json!(format!("--feature-gates={flags}")));
        }
        lab.session.apply(object, &plan.installation.namespace, "kubectl").await?;
    }
    Ok(())
}

/// What earlier releases have left in the user's cluster, which a new installation lacks.
pub(super) async fn add_leftovers(lab: &Lab, plan: &Plan, input: &Input) -> Result<()> {
    let api = &lab.releases.build(&plan.route.from.release.name)?.subject.release.api;
    for kind in kueue_kinds() {
        let mut stored = plan.installation.stored_versions.get(kind).cloned().unwrap_or_default();
        stored.retain(|it| api.reads(kind, it));
        if let Some(crd) = lab.api.crd_of(kind).await?.filter(|_| stored.len() > 1) {
            lab.api.merge_status(&crd, json!({"storedVersions": stored})).await?;
        }
        let objects = lab.api.list_stored(kind).await?;
        let stale = objects.iter().filter_map(|it| Some((it, input.stale.get(&it.id())?)));
        let stale = stale.filter(|it| api.reads(kind, it.1.rsplit('/').next().unwrap_or_default()));
        queueproof_api::write_each(stale, async |(object, version): (&Value, &String)| {
            let mut entries = object.list("metadata.managedFields").to_vec();
            entries.iter_mut().for_each(|it| it["apiVersion"] = json!(version));
            lab.api.merge(object, json!({"metadata": {"managedFields": entries}})).await
        })
        .await?;
    }
    Ok(())
}
