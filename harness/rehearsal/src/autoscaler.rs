//! The simulated autoscaler of a rehearsal, which provisions all that the probes and the tried jobs ask for.

use std::collections::BTreeSet;

use anyhow::Result;
use queueproof_lab::{
    Lab,
    autoscaler::{self, Answer, REQUEST, VERSIONS},
};
use queueproof_model::{
    history::Event,
    installation::Installation,
    object::{Object, PROVISIONING_GROUP},
};
use serde_json::{Map, Value};

use super::{input::Input, provisioning::is_its_check};

/// The versions of ProvisioningRequest that the user's cluster serves, if its queues need any. There are
/// none if the input lacks the settings of a check, as Kueue would then close the queues behind it.
pub(super) fn versions(input: &Input, installation: &Installation) -> Vec<&'static str> {
    let has_config = |check: &&Value| {
        let is_it = |it: &Value| {
            it.kind() == "ProvisioningRequestConfig"
                && it.name() == check.text("spec.parameters.name")
        };
        input.queue_objects.iter().any(is_it)
            || input.inactive_checks.iter().any(|it| it == check.name())
    };
    let checks = Vec::from_iter(input.queue_objects.iter().filter(|it| is_its_check(it)));
    let is_needed = !checks.is_empty() && checks.iter().all(has_config);
    let is_served =
        |it: &&str| installation.serves(&format!("{PROVISIONING_GROUP}/{it}")) != Some(false);
    VERSIONS.into_iter().filter(|it| is_needed && is_served(it)).collect()
}

/// Answers each new request until the recording ends. Those of the user's backlog get no answer, so
/// that its Workloads go through the upgrade as they are.
pub(super) async fn provision(lab: &Lab, input: &Input) -> Result<()> {
    let copies = BTreeSet::from_iter(input.backlog.iter().map(|it| it.manifest.id()));
    let mut following = lab.session.recorder.follow(true).await?;
    while let Some(record) = following.records.recv().await {
        let Event::Put(request) = record.event else { continue };
        if request.kind() == REQUEST
            && autoscaler::may_answer(&request, Answer::Provisioned)
            && request.controller_id().is_some_and(|it| !copies.contains(&it))
        {
            let answer =
                async || autoscaler::answer(lab, &request, Answer::Provisioned, &Map::new()).await;
            lab.session.until(&format!("{} to be answered", request.id()), answer).await?;
        }
    }
    Ok(())
}
