//! Workloads with no job, so that no pod of a probe's size is made.

use anyhow::{Context, Result, bail};
use queueproof_api::{self as api, Kind, now};
use queueproof_host::wait;
use queueproof_lab::Job;
use queueproof_model::{history::Intent, object::Object};
use serde_json::{Value, json};

use super::{Probe, Round};

const URGENT: i64 = 1000;
/// Kueue's words, in every release.
const PREEMPTS: &str = "Pending the preemption";

pub(super) enum Answer {
    /// With the admission checks that it then waits for.
    Reserved {
        flavor: String,
        checks: Vec<String>,
    },
    Waits(String),
}

/// Those of one probe. Each that gets quota keeps it until they are withdrawn.
pub(super) struct Offers<'a> {
    round: &'a Round<'a>,
    held: Vec<Value>,
    /// Whether one of them has been preempted, and so is no fair victim for another contest.
    pub(super) has_victims: bool,
}

impl<'a> Offers<'a> {
    pub(super) fn new(round: &'a Round<'a>) -> Self {
        Self { round, held: Vec::new(), has_victims: false }
    }

    pub(super) async fn offer(
        &mut self,
        probe: &Probe,
        amount: &str,
        should_fit: bool,
    ) -> Result<Answer> {
        self.submit(probe, amount, 0, should_fit).await
    }

    /// What becomes of a Workload that outranks those which hold quota, in words.
    pub(super) async fn contest(&mut self, rival: &Probe, amount: &str) -> Result<String> {
        Ok(match self.submit(rival, amount, URGENT, false).await? {
            Answer::Reserved { .. } => {
                self.delete(&self.held[self.held.len() - 1]).await?;
                self.held.pop();
                "fits"
            }
            Answer::Waits(word) if word.contains(PREEMPTS) => {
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

    async fn submit(
        &mut self,
        probe: &Probe,
        amount: &str,
        priority: i64,
        should_fit: bool,
    ) -> Result<Answer> {
        let Round { lab, name, patience, made, .. } = self.round;
        let purpose = format!("{name}-{}", made.replace(made.get() + 1));
        let (Job(job), way) =
            probe.job(&purpose, amount).zip(probe.way.as_ref()).context("it has no LocalQueue")?;
        let kind = lab.api.preferred("Workload").await?;
        let count = if probe.resource == "pods" { amount.parse().unwrap_or(1) } else { 1 };
        let pods = json!({"name": "main", "count": count, "template": job.at("spec.template")});
        let spec = json!({"queueName": way.local_queue, "priority": priority, "podSets": [pods]});
        let metadata = json!({"namespace": job.namespace(), "name": job.name()});
        let workload = json!({"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata, "spec": spec});
        lab.session.intend(Intent::Deletes(workload.id())).await?;
        if let Err(error) = lab.objects.create_all(std::slice::from_ref(&workload)).await {
            return api::refusal(&error).map(|it| Answer::Waits(it.into())).ok_or(error);
        }
        // What cannot fit needs only Kueue's word for it. A contest must have that word.
        let time =
            if should_fit || priority == URGENT { patience.get() } else { lab.session.stale_view };
        let mut word = "nothing".to_owned();
        let answer = wait::until(&format!("ClusterQueue/{}", probe.queue), time, async || {
            let current = lab.api.get(&kind, job.namespace(), job.name()).await?;
            let said = current.condition("QuotaReserved").map(|it| it.text("message"));
            word = said.unwrap_or(&word).into();
            match reservation(&current) {
                None if said.is_none() || should_fit || current.is("QuotaReserved") => {
                    bail!("{word}")
                }
                answer => Ok(answer),
            }
        })
        .await;
        if answer.is_err() && time == patience.get() {
            patience.set(lab.session.stale_view);
        }
        let Ok(Some(reserved)) = answer else {
            return self.delete(&workload).await.map(|()| Answer::Waits(word));
        };
        if self.round.blocks_admission {
            self.mark_ready(&kind, &workload).await?;
        }
        self.held.push(workload);
        Ok(reserved)
    }

    /// Or the manager would admit no other.
    async fn mark_ready(&self, kind: &Kind, workload: &Value) -> Result<()> {
        let lab = self.round.lab;
        let mark = async || {
            let current = lab.api.get(kind, workload.namespace(), workload.name()).await?;
            let ready = json!({"type": "PodsReady", "status": "True", "reason": "Started", "message": "", "lastTransitionTime": now()});
            let conditions = [current.list("status.conditions"), &[ready]].concat();
            lab.api.merge_status_if_unchanged(&current, json!({"conditions": conditions})).await
        };
        lab.session.until("a probe to be marked ready", mark).await
    }
}

/// There is none until a Workload with quota is admitted, or says which checks it waits for.
fn reservation(workload: &Value) -> Option<Answer> {
    let checks =
        workload.list("status.admissionChecks").iter().map(|it| it.text("name").to_owned());
    let mut checks = Vec::from_iter(checks.filter(|_| !workload.is("Admitted")));
    checks.sort();
    let assigned = workload.list("status.admission.podSetAssignments").first()?;
    let flavor = assigned
        .entries("flavors")
        .find(|it| it.0 != "pods")
        .or(assigned.entries("flavors").next());
    let flavor = flavor.and_then(|it| it.1.as_str()).unwrap_or_default().into();
    (workload.is("QuotaReserved") && (workload.is("Admitted") || !checks.is_empty()))
        .then_some(Answer::Reserved { flavor, checks })
}
