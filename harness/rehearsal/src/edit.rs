//! New files for the queues, which `--apply` tries in place of an upgrade.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use queueproof_judge::Check;
use queueproof_lab::Lab;
use queueproof_model::{
    BadInput,
    cause::some_of,
    config::manager_settings,
    convert::to_version,
    history::Intent,
    intended::Intended,
    masking::Masker,
    object::{GROUP, Object, ObjectId, kueue_kinds, take},
};
use queueproof_plan::{may_change, merge_patch};
use serde_json::{Value, json};

use crate::{input::Input, limits, refusal::or_refusal, request::NewFiles, seed, surroundings};

pub(super) struct Edit {
    /// The cluster as it is to be.
    pub(super) after: Input,
    /// Each object of the new files, with the form that an apply would change.
    applied: Vec<(Value, Option<Value>)>,
    pruned: Vec<ObjectId>,
}

impl Edit {
    /// Says among the remarks of `before` what is not applied.
    pub(super) fn of(files: &NewFiles, before: &mut Input, masker: &Masker) -> Result<Self> {
        let mut after = Input { config: before.config.clone(), ..Input::default() };
        for object in &files.objects {
            let settings = manager_settings(object);
            ensure!(
                settings.iter().all(|it| before.settings.as_ref() == Some(it)),
                BadInput(format!(
                    "--apply: {} changes the manager's configuration, which only --script can try",
                    object.id()
                ))
            );
            if settings.is_none() && object.kind() != "Workload" {
                after.sort(object, masker)?;
            }
        }
        let mut old = BTreeMap::from_iter(before.seeded().map(|it| (it.id(), it.clone())));
        old.retain(|id, _| id.kind != "Workload");
        let with_old_form = |new: &Value| {
            let mut old = old.remove(&new.id());
            // Other tools have put some of these on an object in a cluster, and an apply leaves those.
            if let Some(old) = old.as_mut().filter(|_| before.is_live) {
                take(old, "metadata.labels");
                take(old, "metadata.annotations");
            }
            (new.clone(), old)
        };
        let applied = Vec::from_iter(after.seeded().map(with_old_form));
        let absent = Vec::from_iter(old.keys().filter(|it| it.group == GROUP).cloned());
        if files.prunes {
            old.retain(|id, _| id.group != GROUP);
        } else if !absent.is_empty() {
            let names = some_of(&absent);
            let remark = format!("Not in the new files, and kept as there is no --prune: {names}.");
            before.remarks.push(remark);
        }
        old.into_values().for_each(|it| after.add(it));
        after.inactive_checks.clone_from(&before.inactive_checks);
        Ok(Self { after, applied, pruned: if files.prunes { absent } else { Vec::new() } })
    }

    /// What the files say is meant. What follows from it is not, unless the user has declared the change.
    pub(super) fn intended(&self, declared: &[Intended]) -> Vec<Intended> {
        let ids = self.applied.iter().map(|(new, _)| new.id());
        let changes = ids.map(|id| Intended { field: Some("*".into()), ..may_change(id) });
        // Nothing else would show that the jobs of a namespace have lost their way into a queue.
        let deletions = self.pruned.iter().filter(|it| it.kind != "LocalQueue");
        let deletions = deletions.map(|it| Intended { deleted: true, ..may_change(it) });
        let effects = declared.iter().filter(|it| it.check.is_none()).flat_map(|it| {
            [Check::BehaviourKept, Check::QueuesStayActive]
                .map(|check| Intended { check: Some(check), ..may_change(&it.object) })
        });
        changes.chain(deletions).chain(effects).collect()
    }

    /// As `kubectl apply` does, it goes on after a refusal. That is a violation.
    pub(super) async fn apply(&self, lab: &Lab) -> Result<()> {
        lab.step("apply the new files").await?;
        lab.session.intend(Intent::EditsQueues).await?;
        let mut made = surroundings::namespaces(&self.after);
        made.retain(|it| !self.applied.iter().any(|own| own.0.id() == it.id()));
        if !lab.session.cluster.has_kubelets() {
            made.extend(surroundings::nodes(&self.after, "edited-flavor"));
        }
        let mut writes = self.applied.clone();
        writes.extend(made.into_iter().map(|it| (it, None)));
        writes.sort_by_key(|it| {
            (it.0.kind() != "Namespace", kueue_kinds().position(|kind| kind == it.0.kind()))
        });
        for (new, old) in writes {
            let id = new.id();
            match write(lab, new, old).await? {
                Some(refusal) => lab.session.setback(Some(id), &anyhow::anyhow!(refusal)).await?,
                None => lab.session.intend(Intent::Adds(id)).await?,
            }
        }
        for kind in kueue_kinds().collect::<Vec<_>>().into_iter().rev() {
            let objects = lab.api.list_stored(kind).await?;
            for object in objects.iter().filter(|it| self.pruned.contains(&it.id())) {
                lab.api.delete_with(object, json!({})).await?;
            }
        }
        seed::activate_checks(lab, &self.after).await?;
        limits::until_in_force(lab, &self.after.limits).await?;
        lab.outlast_stale_views().await
    }
}

/// Returns why the object is refused, if it is.
async fn write(lab: &Lab, new: Value, old: Option<Value>) -> Result<Option<String>> {
    let mut new = match seed::in_a_served_version(lab, new).await? {
        Ok(new) => new,
        Err(refusal) => return Ok(Some(refusal)),
    };
    let mut old = old.unwrap_or(json!({}));
    if old.group() == GROUP {
        old = to_version(old, new.version());
        new = to_version(new, old.version());
    }
    let outcome = match lab.api.find_again(&new).await? {
        Some(_) => lab.api.merge(&new, merge_patch(&old, &new)).await,
        None => lab.objects.create_all(&[new]).await,
    };
    Ok(or_refusal(outcome)?.err())
}
