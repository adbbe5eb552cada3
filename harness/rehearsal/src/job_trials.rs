//! Submits each of a user's jobs, of any kind, and sees what becomes of it.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use queueproof_api::{Kind, write_each};
use queueproof_host::wait;
use queueproof_judge::forecast::{asked_by, charge_of};
use queueproof_lab::Lab;
use queueproof_model::{
    history::Intent,
    jobs::{self, BATCH_JOB, Controller, POD_GROUP, RAY_CLUSTER},
    object::{Object, STANDS_FOR},
    trial::{Attempt, JobOutcome, Trial},
};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{refusal::or_refusal, trial_manifest::named, user_jobs::UserJob};

/// After so many in a row the manager is jammed, and would cost the bound for each further job.
const MOST_HANGS: usize = 3;

/// One try of one job. Controllers name what they make after its owner, so `name` finds all its parts.
struct Try<'a> {
    lab: &'a Lab,
    job: &'a UserJob,
    name: String,
}

/// Tries one job at a time, so that each has its queue to itself.
pub(super) async fn try_all(lab: &Lab, jobs: &[UserJob], round: &str) -> Result<Vec<Attempt>> {
    let (mut attempts, stale_view) = (Vec::<Attempt>::new(), lab.session.stale_view);
    // This is less than the bound, so that a job which never started is no fault of the upgrade's.
    let patience = lab.session.bound.saturating_sub(stale_view).max(stale_view);
    for (number, job) in jobs.iter().enumerate() {
        lab.step(&format!("try {}", job.id)).await?;
        let hangs = attempts
            .iter()
            .rev()
            .take_while(|it| it.fate == JobOutcome::Hangs && it.because.is_empty());
        let patience =
            if hangs.count() < MOST_HANGS { patience } else { patience.min(stale_view * 2) };
        attempts.push(Try { lab, job, name: format!("job-{number}-{round}") }.run(patience).await?);
    }
    Ok(attempts)
}

pub(super) fn pair(jobs: &[UserJob], before: Vec<Attempt>, after: Vec<Attempt>) -> Vec<Trial> {
    let trial = |(job, (before, after)): (&UserJob, _)| {
        let UserJob { is_suspendable, may_be_running, .. } = *job;
        let object = job.id.to_string();
        if job.kind.is_spark {
            let asks = asked_by(&job.manifests[0]);
            return Trial::Spark { object, asks, may_be_running, before, after };
        }
        let alike = job.alike.iter().map(ToString::to_string).collect();
        Trial::Job { object, alike, is_suspendable, may_be_running, before, after }
    };
    jobs.iter().zip(before.into_iter().zip(after)).map(trial).collect()
}

impl Try<'_> {
    async fn run(&self, patience: Duration) -> Result<Attempt> {
        let (lab, mut objects) = (self.lab, named(&self.job.manifests, &self.name));
        for object in &mut objects {
            object["metadata"]["annotations"][STANDS_FOR] = self.job.id.to_string().into();
        }
        let id = match *self.job.kind == POD_GROUP {
            true => POD_GROUP.id(&self.job.id.namespace, &self.name),
            false => objects[0].id(),
        };
        // Kubeflow's operator never makes a driver for such an application.
        let is_hopeless = objects[0].text("spec.sparkVersion").split('.').count() > 3;
        let patience = if is_hopeless { lab.session.stale_view } else { patience };
        let account = Kind::core("ServiceAccount").named(&id.namespace, "default");
        lab.objects.create_all(&[account]).await?;
        lab.session.intend(Intent::Tries(id)).await?;
        let mut attempt = match or_refusal(lab.objects.create_all(&objects).await)? {
            Ok(()) => self.follow(patience).await?,
            Err(because) => Attempt { fate: JobOutcome::Refused, charge: None, because },
        };
        if is_hopeless && attempt.fate == JobOutcome::Hangs {
            attempt.because = "its sparkVersion has more than three parts".into();
        }
        // A busy manager may not have come to it yet. The judge knows whether it is owed quota.
        if attempt.fate == JobOutcome::DoesNotFit {
            lab.settle().await?;
            if self.look().await?.fate != JobOutcome::DoesNotFit {
                attempt = self.follow(patience).await?;
            }
        }
        self.clear(&objects).await?;
        attempt.because = attempt.because.replace(&self.name, &self.job.id.name);
        Ok(attempt)
    }

    /// An outcome that may yet change counts once it has stood for as long as a view can be stale.
    async fn follow(&self, patience: Duration) -> Result<Attempt> {
        let (mut last, mut since, what) = (None, Instant::now(), self.job.id.to_string());
        let is_settled = async || {
            let seen = self.look().await?;
            if last.as_ref() != Some(&seen) {
                since = Instant::now();
            }
            let seen = last.insert(seen);
            let may_change = matches!(seen.fate, JobOutcome::DoesNotFit | JobOutcome::AwaitsChecks)
                && since.elapsed() <= self.lab.session.stale_view;
            ensure!(!may_change && seen.fate != JobOutcome::Hangs, "it {seen}");
            Ok(())
        };
        let settled = wait::until(&what, patience, is_settled).await;
        match last {
            Some(attempt) => Ok(attempt),
            None => settled.map(|()| None)?.with_context(|| format!("{what} was never seen")),
        }
    }

    async fn parts(&self, kind: &Kind) -> Result<Vec<Value>> {
        let mut parts = self.lab.api.list(kind, &self.job.id.namespace).await?;
        parts.retain(|part| {
            let owners = part.list("metadata.ownerReferences").iter().map(|it| it.text("name"));
            owners.chain([part.name()]).any(|it| it.starts_with(&self.name))
        });
        Ok(parts)
    }

    async fn look(&self) -> Result<Attempt> {
        // In this order, a pod that is seen with no gate has had its Workload, if it has one.
        let pods = self.parts(&Kind::core("Pod")).await?;
        let workloads = self.parts(&self.lab.api.preferred("Workload").await?).await?;
        let has_pod = pods.iter().any(|it| it.list("spec.schedulingGates").is_empty());
        let jobs = self.parts(&Kind::of(&self.job.manifests[0])).await?;
        let workload = workloads.first();
        let reservation = workload.and_then(|it| it.condition("QuotaReserved"));
        let (fate, because) = match (jobs.iter().find_map(jobs::failure), reservation) {
            _ if has_pod => (JobOutcome::Starts, ""),
            (Some(failure), _) => (JobOutcome::Fails, failure),
            (_, Some(it)) if it["status"] != "True" => (JobOutcome::DoesNotFit, it.text("message")),
            (_, Some(_)) if !workload.is_some_and(|it| it.is("Admitted")) => {
                (JobOutcome::AwaitsChecks, "")
            }
            _ => (JobOutcome::Hangs, ""),
        };
        let because = because.split_whitespace().collect::<Vec<_>>().join(" ");
        Ok(Attempt { fate, charge: workload.map(charge_of), because })
    }

    /// The garbage collector may not know the kinds yet, and the next job needs the quota.
    async fn clear(&self, objects: &[Value]) -> Result<()> {
        let api = &self.lab.api;
        let mut kinds = vec![Kind::of(&objects[0])];
        if self.job.kind.controller == RAY_CLUSTER.controller {
            kinds.push(Kind::of_jobs(&RAY_CLUSTER));
        }
        kinds.push(match self.job.kind.controller {
            Controller::Kubernetes => Kind::new("apps/v1", "ReplicaSet"),
            _ => Kind::of_jobs(&BATCH_JOB),
        });
        kinds.extend([Kind::core("Pod"), api.preferred("Workload").await?]);
        let remove = async |part: &Value| {
            let options = json!({"gracePeriodSeconds": 0, "propagationPolicy": "Background"});
            api.delete_with(part, options).await?;
            api.merge(part, json!({"metadata": {"finalizers": null}})).await
        };
        let all_gone = async || {
            let mut left = None;
            for kind in &kinds {
                let parts = self.parts(kind).await?;
                write_each(&parts, remove).await?;
                left = left.or(parts.first().map(Object::id));
            }
            left.map_or(Ok(()), |it| bail!("{it} is still there"))
        };
        self.lab.session.until(&format!("the try of {} to go", self.job.id), all_gone).await
    }
}
