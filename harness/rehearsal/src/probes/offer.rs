//! Workloads with no job, so that no pod of a probe's size is made.

use anyhow::{Context, Result, ensure};
use queueproof_api::now;
use queueproof_host::wait;
use queueproof_judge::forecast;
use queueproof_lab::{Job, Lab};
use queueproof_model::{history::Intent, object::Object};
use serde_json::{Value, json};

use super::{Probe, Round};
use crate::{provisioning, refusal::or_refusal};

const URGENT: i64 = 1000;

/// The reason of a Workload at which the scheduler has yet to look.
const NOT_YET_SEEN: &str = "PendingEvaluation";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    ForQuota,
    /// For quota, or for Kueue's reason against it.
    ForReason,
    /// For quota or Kueue's reason, but only as long as a view can be stale.
    Briefly,
}

pub(super) enum Answer {
    /// With the admission checks that it then waits for.
    Reserved {
        flavor: String,
        /// The quota that it holds, in words.
        charge: String,
        checks: Vec<String>,
    },
    Waits(String),
}

/// The Workloads of one probe. Each that gets quota keeps it until all are withdrawn.
pub(super) struct ProbeWorkloads<'a> {
    round: &'a Round<'a>,
    held: Vec<Value>,
    /// Whether one of them has been preempted, and so is no fair victim for another contest.
    pub(super) has_victims: bool,
}

impl<'a> ProbeWorkloads<'a> {
    pub(super) fn new(round: &'a Round<'a>) -> Self {
        Self { round, held: Vec::new(), has_victims: false }
    }

    /// What becomes of a Workload that outranks those which hold quota, in words.
    pub(super) async fn contest(&mut self, rival: &Probe, amount: &str) -> Result<String> {
        Ok(match self.submit(rival, amount, URGENT, Wait::ForReason).await? {
            Answer::Reserved { .. } => {
                self.delete(&self.held[self.held.len() - 1]).await?;
                self.held.pop();
                "fits"
            }
            Answer::Waits(word) if forecast::tells_of_preemption(&word) => {
                self.has_victims = true;
                "preempts"
            }
            Answer::Waits(_) => "waits",
        }
        .into())
    }

    pub(super) async fn withdraw(&mut self) -> Result<()> {
        for workload in std::mem::take(&mut self.held) {
            self.delete(&workload).await?;
        }
        self.has_victims = false;
        Ok(())
    }

    async fn delete(&self, workload: &Value) -> Result<()> {
        self.round.lab.api.delete_with(workload, json!({})).await
    }

    pub(super) async fn submit(
        &mut self,
        probe: &Probe,
        amount: &str,
        priority: i64,
        wait: Wait,
    ) -> Result<Answer> {
        let (Job(job), route) =
            probe.job("", amount).zip(probe.route.as_ref()).context("it has no LocalQueue")?;
        let count = if probe.resource == "pods" { amount.parse().unwrap_or(1) } else { 1 };
        let pods = json!({"name": "main", "count": count, "template": job.at("spec.template")});
        let spec = json!({"queueName": route.local_queue, "priority": priority, "podSets": [pods]});
        self.submit_spec(job.namespace(), spec, wait).await
    }

    pub(super) async fn submit_spec(
        &mut self,
        namespace: &str,
        spec: Value,
        wait: Wait,
    ) -> Result<Answer> {
        let Round { lab, name, patience, made, provisioning, .. } = self.round;
        let kind = lab.api.preferred("Workload").await?;
        let name = format!("probe-{name}-{}", made.replace(made.get() + 1));
        let metadata = json!({"namespace": namespace, "name": name});
        let workload = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
        lab.session.intend(Intent::Deletes(workload.id())).await?;
        if let Err(why) = or_refusal(lab.objects.create_all(std::slice::from_ref(&workload)).await)?
        {
            return Ok(Answer::Waits(why));
        }
        let time = if wait == Wait::Briefly { lab.session.stale_view } else { patience.get() };
        let (mut word, mut reserved) = ("nothing".to_owned(), None);
        let answer = wait::until(&name, time, async || {
            let current = lab.api.get(&kind, namespace, &name).await?;
            let said = current.condition("QuotaReserved").filter(|it| it["reason"] != NOT_YET_SEEN);
            let said = said.map(|it| it.text("message"));
            word = said.unwrap_or(&word).into();
            reserved = reservation(&current, provisioning);
            let may_get_quota =
                said.is_none() || wait == Wait::ForQuota || current.is("QuotaReserved");
            ensure!(reserved.is_some() || !may_get_quota, "{word}");
            ensure!(!provisioning.hold_back(&current), "it waits for the autoscaler");
            Ok(())
        })
        .await;
        if answer.is_err() && time == patience.get() {
            patience.set(lab.session.stale_view);
        }
        let Some(reserved) = reserved else {
            return self.delete(&workload).await.map(|()| Answer::Waits(word));
        };
        if self.round.blocks_admission {
            mark_ready(lab, &workload).await?;
        }
        self.held.push(workload);
        Ok(reserved)
    }
}

pub(crate) fn ready() -> Value {
    json!({"type": "PodsReady", "status": "True", "reason": "Started", "message": "", "lastTransitionTime": now()})
}

/// A manager that waits for pods would evict it, and might admit no other until then.
pub(crate) async fn mark_ready(lab: &Lab, workload: &Value) -> Result<()> {
    let mark = async || {
        let current = lab.api.get_again(workload).await?;
        let others =
            current.list("status.conditions").iter().filter(|it| it["type"] != "PodsReady");
        let conditions = Value::from_iter(others.cloned().chain([ready()]));
        lab.api.merge_status_if_unchanged(&current, json!({"conditions": conditions})).await
    };
    lab.session.until(&format!("{} to be marked ready", workload.id()), mark).await
}

/// The answer for a Workload with quota, once it is admitted, or says which checks it waits for.
fn reservation(workload: &Value, provisioning: &provisioning::Checks) -> Option<Answer> {
    let states = workload.list("status.admissionChecks").iter();
    let checks =
        states.filter(|it| !provisioning.has_passed(it)).map(|it| it.text("name").to_owned());
    let mut checks = Vec::from_iter(checks.filter(|_| !workload.is("Admitted")));
    checks.sort();
    let assigned = workload.list("status.admission.podSetAssignments").first()?;
    let flavors = || assigned.entries("flavors");
    let flavor = flavors().find(|it| it.0 != "pods").or(flavors().next());
    let flavor = flavor.and_then(|it| it.1.as_str()).unwrap_or_default().into();
    let charge = forecast::held_by(workload);
    (workload.is("QuotaReserved") && (workload.is("Admitted") || !checks.is_empty()))
        .then_some(Answer::Reserved { flavor, charge, checks })
}
