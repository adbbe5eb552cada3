//! Does Kueue ask the cluster autoscaler for the right nodes, and heed its answers?

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::object::{
    CONSUMED_REQUEST, ObjectId, PROVISIONING_CONTROLLER, PROVISIONING_CRD,
};

use super::checker::*;
use crate::view::{
    CheckState, ConditionType::*, Id, Name, Object, Pod, ProvisioningConfig, ProvisioningRequest,
    Workload,
};

pub(super) const ABOUT: About = About {
    follows: &[Topic::Written, Topic::PodStarted, Topic::End],
    holds_when: "A Workload behind a provisioning check gets one ProvisioningRequest at a time, for the \
        pods that it has quota for. It is admitted only once that is provisioned, and its pods name it. \
        A failed request is retried after its backoff and up to its limit. No request or PodTemplate \
        outlives its use by more than the bound.",
    what_to_do: "If no request is made at all, make sure that the cluster serves the version of \
        `autoscaling.x-k8s.io` that this Kueue uses, and restart the manager. Otherwise this is a fault \
        of Kueue's.",
    needs_every_write: true,
    timed_by: Some(Bound::Act),
    needs_manager: true,
};

/// Kueue counts a backoff in whole seconds.
const SLACK_MS: u64 = 2_000;

/// The attempts of one admission check for one Workload.
#[derive(Default)]
struct Attempts {
    requests: BTreeMap<Id, ProvisioningRequest>,
    /// The request that was last provisioned, and when.
    provisioned: Option<(Id, u64)>,
    /// The number of the attempt that has failed last, and when, until the next one is made.
    failed: Option<(i64, u64)>,
}

#[derive(Default)]
struct Followed {
    reserved_ms: u64,
    /// By admission check.
    checks: BTreeMap<Name, Attempts>,
    templates: BTreeSet<Id>,
}

#[derive(Default)]
pub(super) struct ProvisioningHolds {
    /// By the UID of a Workload, as are the duties.
    workloads: BTreeMap<Name, Followed>,
    duties: BTreeMap<Name, Vec<Duty>>,
    /// The Workload for which each PodTemplate was made. Its request takes it over later.
    templates: BTreeMap<Id, Name>,
    is_unrecorded: bool,
}

impl Checker for ProvisioningHolds {
    fn on(&mut self, now: Context, change: Change, out: &mut Findings) {
        let uid = match change {
            Change::Written(write) => match write.last() {
                Some(Object::Workload(_)) => {
                    write.of().and_then(|it| self.on_workload(now, it, out))
                }
                Some(Object::ProvisioningRequest(_)) => {
                    write.of().and_then(|it| self.on_request(now, it, out))
                }
                _ if write.is_to("PodTemplate") => self.on_template(write),
                _ => None,
            },
            Change::PodStarted(pod, _) if !self.workloads.is_empty() => {
                return self
                    .wrong_pod(now, pod)
                    .into_iter()
                    .for_each(|it| out.violation(&pod.id, it));
            }
            Change::End if self.is_unrecorded => {
                let remark = "Not judged: whether Kueue asks the autoscaler for the right nodes, as ProvisioningRequests were not recorded.";
                return out.remarks.push(remark.into());
            }
            _ => None,
        };
        if let Some((uid, followed)) = uid.as_ref().and_then(|it| self.workloads.get_key_value(it))
        {
            let duties = followed.duties(now, now.cluster.workload_by_uid(uid));
            self.duties.remove(uid);
            self.duties.extend((!duties.is_empty()).then(|| (uid.clone(), duties)));
        }
    }

    fn owed(&mut self, _: Context, scope: Scope, duties: &mut Vec<Duty>) {
        if let Scope::Cluster = scope {
            duties.extend(self.duties.values().flatten().cloned());
        }
    }
}

/// The provisioning checks of a Workload that need a request for it, each with its settings.
fn needed<'a>(
    now: Context<'a>,
    workload: &'a Workload,
) -> impl Iterator<Item = (&'a CheckState, &'a ProvisioningConfig)> {
    now.checks_of(workload, PROVISIONING_CONTROLLER).filter_map(move |state| {
        let name = &now.cluster.admission_check(&state.name)?.spec.parameters.name;
        let config = now.cluster.get(&ObjectId::new("ProvisioningRequestConfig", "", name))?;
        let config: &ProvisioningConfig = config.as_a()?;
        config.pod_sets_of(workload).next().map(|_| (state, config))
    })
}

impl ProvisioningHolds {
    /// This and the next two return the UID of the Workload whose duties may have changed.
    fn on_workload(
        &mut self,
        now: Context,
        write: Write<Workload>,
        out: &mut Findings,
    ) -> Option<Name> {
        let workload = write.last()?;
        // The scheduler may give it quota before its checks are listed.
        let waits = |it: &Workload| it.holds_quota() && needed(now, it).next().is_some();
        if write.became(waits).is_some() {
            let crd = ObjectId::new("CustomResourceDefinition", "", PROVISIONING_CRD);
            match now.cluster.get(&crd).is_some() && now.has_real_scheduler() {
                true => {
                    self.workloads.entry(workload.uid.clone()).or_default().reserved_ms = now.ms
                }
                false => self.is_unrecorded |= now.manifest.through_api,
            }
        }
        let followed = self.workloads.get_mut(&workload.uid)?;
        for (state, config) in needed(now, workload) {
            let attempts = followed.checks.entry(state.name.clone()).or_default();
            let admission_check = state.name.to_string();
            if write.became(Workload::is_admitted).is_some() {
                out.exercise(Check::ProvisioningHolds);
                let provisioned = attempts.provisioned.as_ref();
                if provisioned.is_none_or(|it| it.1 < followed.reserved_ms) {
                    let earlier = provisioned.map(|it| it.0.name.clone());
                    out.violation(
                        write.id,
                        Cause::AdmittedUnprovisioned { admission_check, earlier },
                    );
                }
            }
            let (limit, is_rejected) = (config.retry_limit(), state.state == "Rejected");
            if let Some((failures, _)) = attempts.failed.filter(|it| is_rejected && it.0 <= limit) {
                out.violation(write.id, Cause::WrongRetryCount { failures, limit, rejected: true });
            }
            // Whoever activates it again starts over.
            attempts.failed.take_if(|_| !workload.is_active());
        }
        Some(workload.uid.clone())
    }

    fn on_request(
        &mut self,
        now: Context,
        write: Write<ProvisioningRequest>,
        out: &mut Findings,
    ) -> Option<Name> {
        let request = write.last()?;
        let (uid, (check, attempt)) = (&request.controller()?.uid, request.check_and_attempt()?);
        let attempts = self.workloads.get_mut(uid)?.checks.entry(check.into()).or_default();
        attempts.requests.remove(write.id);
        attempts.requests.extend(write.new.map(|it| (it.id.clone(), it.clone())));
        let Some(workload) = now.cluster.workload_by_uid(uid) else { return Some(uid.clone()) };
        if write.became(|it| it.is(Provisioned)).is_some() {
            attempts.provisioned = Some((write.id.clone(), now.ms));
        }
        if write.became(|it| it.has_failed(workload)).is_some() {
            attempts.failed = Some((attempt, now.ms));
        }
        let config = needed(now, workload).find(|it| it.0.name == check).map(|it| it.1);
        if let Some(config) = config.filter(|_| write.old.is_none()) {
            out.exercise(Check::ProvisioningHolds);
            let retry = attempts.failed.take().and_then(|it| wrong_retry(now, config, it, attempt));
            let causes = retry.into_iter().chain(wrong_count(request, config, workload));
            causes.for_each(|it| out.violation(&workload.id, it));
        }
        Some(uid.clone())
    }

    fn on_template(&mut self, write: Write<Object>) -> Option<Name> {
        let owner = write.last()?.controller().filter(|it| it.kind == "Workload");
        let uid = self.templates.remove(write.id).or(owner.map(|it| it.uid.clone()))?;
        let templates = &mut self.workloads.get_mut(&uid)?.templates;
        templates.remove(write.id);
        if write.new.is_some() {
            templates.insert(write.id.clone());
            self.templates.insert(write.id.clone(), uid.clone());
        }
        Some(uid)
    }

    fn wrong_pod(&self, now: Context, pod: &Pod) -> Option<Cause> {
        let mut workloads = now.cluster.workloads_of(&now.cluster.job_ref(pod)?.uid);
        let workload = workloads.find(|it| it.may_run())?;
        let (checks, set) = (&self.workloads.get(&workload.uid)?.checks, workload.pod_set_of(pod)?);
        let of_pod = needed(now, workload)
            .filter(|it| it.1.pod_sets_of(workload).any(|it| it.name == set.name))
            .filter_map(|it| Some(&checks.get(&it.0.name)?.provisioned.as_ref()?.0.name));
        let (requests, named) = (Vec::from_iter(of_pod), pod.annotation(CONSUMED_REQUEST));
        let request = requests.first().filter(|_| !requests.iter().any(|it| named == Some(it)))?;
        Some(Cause::PodNamesOtherRequest {
            named: named.map(Into::into),
            request: request.to_string(),
        })
    }
}

fn wrong_retry(
    now: Context,
    config: &ProvisioningConfig,
    (failures, failed_ms): (i64, u64),
    attempt: i64,
) -> Option<Cause> {
    let (limit, wanted_seconds) = (config.retry_limit(), config.backoff(failures));
    let waited_ms = now.ms - failed_ms;
    if failures > limit {
        Some(Cause::WrongRetryCount { failures, limit, rejected: false })
    } else if attempt != failures + 1 {
        Some(Cause::WrongAttempt { attempt, failed: failures })
    } else {
        let is_early = waited_ms + SLACK_MS < wanted_seconds.unsigned_abs().saturating_mul(1000);
        is_early.then_some(Cause::RetriedTooSoon {
            attempt,
            seconds: waited_ms / 1000,
            wanted_seconds,
        })
    }
}

fn wrong_count(
    request: &ProvisioningRequest,
    config: &ProvisioningConfig,
    workload: &Workload,
) -> Option<Cause> {
    let assigned = config.pod_sets_of(workload).filter_map(|it| workload.assignment(&it.name));
    let admitted =
        assigned.map(|it| workload.admitted_and_charged(it).0).fold(0, i64::saturating_add);
    let pods = request.spec.pod_sets.iter().map(|it| it.count).fold(0, i64::saturating_add);
    (workload.holds_quota() && pods != admitted).then(|| Cause::WrongRequestSize {
        request: request.name().into(),
        pods,
        admitted,
    })
}

impl Followed {
    fn requests(&self) -> impl Iterator<Item = &ProvisioningRequest> {
        self.checks.values().flat_map(|it| it.requests.values())
    }

    /// The Workload is missing if it has gone.
    fn duties(&self, now: Context, workload: Option<&Workload>) -> Vec<Duty> {
        let holder = workload.filter(|it| it.holds_quota());
        // A failed request may stay through the backoff, as the count of attempts.
        let waits = workload.is_some_and(|it| !it.is(Finished));
        let left = self.requests().filter(|it| holder.is_none() && (it.is_live() || !waits));
        let mut duties = Vec::from_iter(
            left.map(|it| Duty::new(&it.id, Cause::RequestLeft { is_over: !waits })),
        );
        let is_named = |template: &Id| {
            let mut sets = self.requests().flat_map(|it| &it.spec.pod_sets);
            sets.any(|it| it.pod_template_ref.name == template.name)
        };
        let unused = self.templates.iter().filter(|it| !is_named(it));
        duties.extend(unused.map(|it| Duty::new(it, Cause::TemplateLeft)));
        if let Some(holder) = holder.filter(|it| !it.is(Evicted)) {
            let owed =
                needed(now, holder).find_map(|it| self.checks.get(&it.0.name)?.owed(holder, it.0));
            duties.extend(owed.map(|it| Duty::new(&holder.id, it)));
        }
        duties
    }
}

impl Attempts {
    fn owed(&self, holder: &Workload, state: &CheckState) -> Option<Cause> {
        let admission_check = state.name.to_string();
        let live = Vec::from_iter(self.requests.values().filter(|it| it.is_live()));
        let unheeded = |request: &ProvisioningRequest, says: &'static str| {
            Some(Cause::AnswerIgnored { request: request.name().into(), says })
        };
        let revoked = self.requests.values().find(|it| it.is(CapacityRevoked));
        match (&live[..], &*state.state) {
            (_, "Retry" | "Rejected") => None,
            ([_, _, ..], _) => Some(Cause::SeveralRequests { admission_check, count: live.len() }),
            ([], _) if let Some(request) = revoked => unheeded(request, "CapacityRevoked"),
            ([], "Pending") => Some(Cause::RequestMissing {
                admission_check,
                after_failure: self.failed.is_some(),
                said: state.quote().into(),
            }),
            ([request], "Pending") if request.is(Provisioned) && !holder.is(Admitted) => {
                unheeded(request, "Provisioned")
            }
            _ => None,
        }
    }
}
