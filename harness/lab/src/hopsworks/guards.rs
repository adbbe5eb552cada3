//! What the runbook refuses to start on.

use anyhow::Result;
use queueproof_model::{
    object::Object,
    release::{Release, ReleaseRef, split_image},
};
use serde_json::Value;

use crate::session::Refusal;

/// Either tool would undo a `helm upgrade` at its next sync. Flux may be given commits instead.
pub(super) fn refuse_gitops(objects: &[Value], by_commits: bool) -> Result<(), Refusal> {
    let marks = [
        ("Argo CD", "annotations", "argocd.argoproj.io/tracking-id"),
        ("Argo CD", "labels", "argocd.argoproj.io/instance"),
        ("Flux", "labels", "helm.toolkit.fluxcd.io/name"),
    ];
    for (tool, map, key) in marks.into_iter().filter(|it| !by_commits || it.0 != "Flux") {
        if let Some(object) = objects.iter().find(|it| !it["metadata"][map][key].is_null()) {
            return Err(Refusal(format!("{tool} manages the release ({} has {key})", object.id())));
        }
    }
    Ok(())
}

pub(super) fn refuse_admitted(workloads: &[Value]) -> Result<(), Refusal> {
    let running = workloads.iter().filter(|it| it.is("Admitted") && !it.is("Finished"));
    match Vec::from_iter(running.map(|it| it.id().to_string())).join(", ") {
        names if names.is_empty() => Ok(()),
        names => Err(Refusal(format!("admitted work has not finished: {names}"))),
    }
}

pub(super) fn refuse_downgrade(running_image: &str, target: &Release) -> Result<(), Refusal> {
    match split_image(running_image).1.and_then(|tag| ReleaseRef::parse(tag).version) {
        Some(running) if running <= target.version => Ok(()),
        Some(running) => {
            Err(Refusal(format!("Kueue {running} runs, so {} would be a downgrade", target.name)))
        }
        None => Err(Refusal(format!("the tag of {running_image} does not tell which Kueue runs"))),
    }
}

#[cfg(test)]
mod tests {
    use queueproof_store::Table;
    use rstest::rstest;
    use serde_json::json;

    use super::*;

    #[rstest]
    #[case(json!({"annotations": {"argocd.argoproj.io/tracking-id": "x"}}), "Argo CD")]
    #[case(json!({"labels": {"helm.toolkit.fluxcd.io/name": "x"}}), "Flux")]
    fn a_release_under_gitops_is_refused(#[case] metadata: Value, #[case] tool: &str) {
        let objects = [json!({"metadata": metadata})];
        assert_eq!(refuse_gitops(&objects, true).is_ok(), tool == "Flux");
        let refusal = refuse_gitops(&objects, false).unwrap_err();
        assert!(refusal.0.starts_with(tool), "{refusal}");
    }

    #[test]
    fn only_unfinished_admitted_work_is_refused() {
        let workload = |name: &str, conditions: &[&str]| {
            let conditions: Vec<_> =
                conditions.iter().map(|it| json!({"type": it, "status": "True"})).collect();
            json!({"kind": "Workload", "metadata": {"name": name}, "status": {"conditions": conditions}})
        };
        let all = [
            workload("waits", &[]),
            workload("done", &["Admitted", "Finished"]),
            workload("runs", &["Admitted"]),
        ];
        assert!(refuse_admitted(&all[..2]).is_ok());
        assert_eq!(
            refuse_admitted(&all).unwrap_err().0,
            "admitted work has not finished: Workload/runs"
        );
    }

    #[test]
    fn only_a_known_older_or_equal_manager_is_upgraded() {
        let table = Table::built_in().unwrap();
        let upgrade_from =
            |image| refuse_downgrade(image, &table.release("0.19.2").unwrap()).map_err(|it| it.0);
        assert_eq!(upgrade_from("mirror:5000/kueue:v0.18.1@sha256:00"), Ok(()));
        assert_eq!(upgrade_from("kueue:v0.19.2"), Ok(()));
        assert!(upgrade_from("kueue:v0.20.0-pre").unwrap_err().contains("would be a downgrade"));
        assert!(upgrade_from("kueue:release-0.18").unwrap_err().contains("does not tell"));
    }
}
