//! Tries a user's jobs of the kinds that are not Spark's.

use std::time::Duration;

use anyhow::{Result, bail};
use queueproof_api::{self as api, Kind};
use queueproof_lab::Lab;
use queueproof_model::{
    jobs::{self, BATCH_JOB, Controller, POD_GROUP, RAY_CLUSTER},
    object::{Object, STANDS_FOR},
    trial::{Attempt, Fate, Trial},
};
use serde_json::{Value, json};

use super::{attempt, trial_manifest::named, user_jobs::UserJob};

/// After so many in a row the manager is jammed, and would cost the bound for each further job.
const MOST_HANGS: usize = 3;

/// One try of one job. Controllers name what they make after its owner, so `name` finds all its parts.
struct Try<'a> {
    lab: &'a Lab,
    job: &'a UserJob,
    name: String,
}

/// One at a time, so that each has its queue to itself.
pub(super) async fn try_all(lab: &Lab, jobs: &[UserJob], round: &str) -> Result<Vec<Attempt>> {
    let mut attempts = Vec::<Attempt>::new();
    for (number, job) in jobs.iter().enumerate() {
        lab.step(&format!("try {}", job.id)).await?;
        let hangs = attempts.iter().rev().take_while(|it| it.fate == Fate::Hangs).count();
        let patience = match hangs < MOST_HANGS {
            true => attempt::patience(lab),
            false => attempt::patience(lab).min(lab.session.stale_view * 2),
        };
        attempts.push(Try { lab, job, name: format!("job-{number}-{round}") }.run(patience).await?);
    }
    Ok(attempts)
}

pub(super) fn pair(jobs: &[UserJob], before: Vec<Attempt>, after: Vec<Attempt>) -> Vec<Trial> {
    let trial = |(job, (before, after)): (&UserJob, _)| Trial::Job {
        object: job.id.to_string(),
        alike: job.alike.iter().map(ToString::to_string).collect(),
        is_suspendable: job.is_suspendable,
        may_be_running: job.may_be_running,
        before,
        after,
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
        let follow = || attempt::follow(lab, &self.job.id, patience, async || self.look().await);
        let mut attempt = match attempt::submit(lab, id, &objects).await? {
            Some(refused) => refused,
            None => follow().await?,
        };
        // A busy manager may not have come to it yet. The judge knows whether it is owed quota.
        if attempt.fate == Fate::DoesNotFit {
            lab.settle().await?;
            if self.look().await?.fate != Fate::DoesNotFit {
                attempt = follow().await?;
            }
        }
        self.clear(&objects).await?;
        attempt.because = attempt.because.replace(&self.name, &self.job.id.name);
        Ok(attempt)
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
        let failure = jobs.iter().find_map(failure);
        Ok(attempt::seen(has_pod, failure, workloads.first()))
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
                api::write_each(&parts, remove).await?;
                left = left.or(parts.first().map(Object::id));
            }
            left.map_or(Ok(()), |it| bail!("{it} is still there"))
        };
        self.lab.session.until(&format!("the try of {} to go", self.job.id), all_gone).await
    }
}

/// What its controller says, if it has given a job up.
fn failure(job: &Value) -> Option<&str> {
    if jobs::state(job).ends_with("Failed") {
        return Some(job.text("status.message"));
    }
    job.condition("Failed").filter(|_| job.is("Failed")).map(|it| it.text("message"))
}
