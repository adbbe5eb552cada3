//! Sends the requests of a step to the API server.

use anyhow::Result;
use queueproof_api::{Kind, write_each};
use queueproof_cluster::job_pod::{EXIT_CODE, HOLD};
use queueproof_model::{
    claim::Predicate,
    history::Intent,
    object::{Object, ObjectId, take},
    work,
};
use serde_json::{Value, json};

use super::{
    request::{Request, RequestBuilder, ToPod, ToWorkload},
    step::{CheckState, Step},
};
use crate::{Lab, autoscaler};

pub struct Executor<'a, Find> {
    pub lab: &'a Lab,
    pub requests: RequestBuilder<'a>,
    /// Returns the recorded objects that match. `explore` has a recording for each history.
    pub find: Find,
}

impl<Find: AsyncFn(Predicate) -> Result<Vec<Value>>> Executor<'_, Find> {
    /// Takes a step that writes to an object. Returns whether it found something to act on.
    pub async fn take(&self, step: &Step) -> Result<bool> {
        let Some((request, name)) = self.requests.of(step).zip(step.target()) else {
            return Ok(false);
        };
        let (api, id) = (&self.lab.api, self.requests.scope.id(&name));
        let current = self.owned(&id, &id.kind).await?.pop();
        match request {
            Request::Create(objects) if current.is_none() => {
                self.lab.objects.create_all(&objects).await?;
            }
            Request::Patch(object, mut patch) if current.is_some() => {
                if let Some(status) = take(&mut patch, "status") {
                    self.write(async || api.merge_status(&object, status.clone()).await).await?;
                }
                self.write(async || api.merge(&object, patch.clone()).await).await?;
            }
            Request::Delete(object) if current.is_some_and(|it| !it.is_terminating()) => {
                self.lab.session.intend(Intent::Deletes(id)).await?;
                let options = json!({"propagationPolicy": "Background"});
                self.write(async || api.delete_with(&object, options.clone()).await).await?;
            }
            Request::ToPods(most, what) => {
                let mut pods = self.owned(&id, "Pod").await?;
                pods.retain(|pod| match what {
                    ToPod::LetGo => pod.annotation(HOLD).is_some() && !work::pod_has_ended(pod),
                    _ => work::pod_is_running(pod) && pod.annotation(EXIT_CODE).is_none(),
                });
                let send = async |pod| self.write(async || self.to_pod(pod, what).await).await;
                write_each(pods.iter().rev().take(most.unwrap_or(usize::MAX)), send).await?;
                return Ok(!pods.is_empty());
            }
            Request::ToWorkloads(what) => {
                let mut workloads = self.owned(&id, "Workload").await?;
                workloads
                    .retain(|it| !it.is("Finished") && !it.is_terminating() && takes(it, what));
                if matches!(what, ToWorkload::Delete) && !workloads.is_empty() {
                    self.lab.session.intend(Intent::Deletes(id)).await?;
                }
                let send = async |it| self.write(async || self.to_workload(it, what).await).await;
                write_each(&workloads, send).await?;
                return Ok(!workloads.is_empty());
            }
            Request::ToProvisioningRequests(says, details) => {
                let mut requests = self.owned(&id, autoscaler::REQUEST).await?;
                requests.retain(|it| autoscaler::may_answer(it, says));
                for request in &requests {
                    self.write(async || {
                        autoscaler::answer(self.lab, request, says, &details).await
                    })
                    .await?;
                }
                return Ok(!requests.is_empty());
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// The objects of a kind that belong to an object, or the object itself, in the order of names.
    async fn owned(&self, id: &ObjectId, kind: &str) -> Result<Vec<Value>> {
        (self.find)(Predicate::of(id.clone(), kind)).await
    }

    async fn write(&self, write: impl AsyncFn() -> Result<()>) -> Result<()> {
        queueproof_host::wait::until("a write", self.lab.session.bound, write).await
    }

    async fn to_pod(&self, pod: &Value, what: ToPod) -> Result<()> {
        let jobs = &self.lab.jobs;
        match what {
            ToPod::Exit(code) => jobs.annotate(pod, EXIT_CODE, Some(&code.to_string())).await,
            ToPod::Hold => jobs.annotate(pod, HOLD, Some("true")).await,
            ToPod::LetGo => jobs.annotate(pod, HOLD, None).await,
            ToPod::Delete => self.lab.api.delete_with(pod, json!({})).await,
        }
    }

    async fn to_workload(&self, recorded: &Value, what: ToWorkload) -> Result<()> {
        let (api, mut workload) = (&self.lab.api, recorded.clone());
        let kind = Kind::kueue(self.requests.release.api.stored_version("Workload"), "Workload");
        workload["apiVersion"] = json!(kind.api_version);
        match what {
            ToWorkload::Activate(is_active) => {
                api.merge(&workload, json!({"spec": {"active": is_active}})).await
            }
            ToWorkload::Delete => api.delete_with(&workload, json!({})).await,
            ToWorkload::Answer(state) => {
                let current = api.find(&kind, workload.namespace(), workload.name()).await?;
                let Some(current) = current.filter(|it| takes(it, what)) else { return Ok(()) };
                self.lab.jobs.answer(&current, json!(state)).await
            }
        }
    }
}

/// Whether a write would change a Workload. A check's controller answers only for one that has
/// quota, but it may be late in asking for a retry.
fn takes(workload: &Value, what: ToWorkload) -> bool {
    match what {
        ToWorkload::Activate(is_active) => work::is_active(workload) != is_active,
        ToWorkload::Delete => true,
        ToWorkload::Answer(state) => {
            let (has_quota, is_evicted) = (work::holds_quota(workload), workload.is("Evicted"));
            let is_asked = match state {
                CheckState::Retry => has_quota || is_evicted && work::is_waiting(workload),
                _ => has_quota && !is_evicted,
            };
            let checks = workload.list("status.admissionChecks");
            is_asked && checks.iter().any(|check| check["state"] != json!(state))
        }
    }
}
