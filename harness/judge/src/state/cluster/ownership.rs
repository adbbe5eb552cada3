//! Which job an object belongs to, by the rules with which Kueue decides what it queues.

use queueproof_model::{
    jobs::{DEPLOYMENT, Hold, JOB_KINDS, POD, POD_GROUP, pods},
    object::QUEUE_LABEL,
};

use super::{
    object_history::{JobRef, Ownership},
    store::Cluster,
};
use crate::view::{Object, Owner, Plain, Pod, Workload};

impl JobRef {
    fn to(owner: &Owner, namespace: &str) -> Option<Self> {
        let kind = owner.job_kind()?;
        Some(Self { id: kind.id(namespace, &owner.name).into(), uid: owner.uid.clone(), kind })
    }

    /// A group has no UID of its own, and Kueue too knows it by its name.
    fn to_pod_group(namespace: &str, name: &str) -> Self {
        let uid = format!("PodGroup/{namespace}/{name}").into();
        Self { id: POD_GROUP.id(namespace, name).into(), uid, kind: &POD_GROUP }
    }
}

impl Ownership {
    fn top(self) -> Option<JobRef> {
        self.parent.or(self.job)
    }
}

impl Cluster {
    pub(super) fn trace(&self, object: &Object, ms: u64) -> Ownership {
        let (kind, pod) = match object {
            Object::Workload(workload) => return self.trace_workload(workload),
            Object::Job(job) => (job.row(), None),
            Object::Pod(pod) => (&POD, Some(pod)),
            Object::Plain(_) | Object::ProvisioningRequest(_) => return self.trace_above(object),
            _ => return Ownership::default(),
        };
        let (above, has_label) = (self.trace_above(object), object.label(QUEUE_LABEL).is_some());
        let is_managed = pod.is_some_and(Pod::is_managed);
        let is_part = above.job.as_ref().is_some_and(|job| match (job.kind.hold, kind.hold) {
            (Hold::Suspension(_), Hold::Gate) if !is_managed => true,
            (Hold::Suspension(_), Hold::Children(_)) if !has_label => true,
            (Hold::Suspension(_), _) => self.queues_as_a_whole(job, ms),
            _ => false,
        });
        if is_part {
            return above;
        }
        let job = match (pod, pod.and_then(Pod::group_name)) {
            (Some(_), _) if !has_label && !is_managed => None,
            (_, Some(group)) => Some(JobRef::to_pod_group(object.namespace(), group)),
            (Some(pod), None) if awaits_its_group(pod) => None,
            _ => Some(JobRef { id: object.id.clone(), uid: object.uid.clone(), kind }),
        };
        Ownership { parent: above.top().filter(|_| job.is_some()), job }
    }

    fn queues_as_a_whole(&self, job: &JobRef, ms: u64) -> bool {
        let config = self.manager_config(ms);
        let is_caught = config.manage_jobs_without_queue_name
            || self.job(job).is_none_or(|it| it.label(QUEUE_LABEL).is_some());
        is_caught && job.kind.integration.is_none_or(|it| config.queues(it))
    }

    /// The ownership of an object's controller, or of the job that it is about or that its labels name.
    fn trace_above(&self, object: &Object) -> Ownership {
        let namespace = object.namespace();
        let of_deployment = || {
            // ReplicaSets are not recorded. Each has its Deployment's name, and a hash.
            let set = object.controller().filter(|it| it.kind == "ReplicaSet")?;
            self.get(&DEPLOYMENT.id(namespace, set.name.rsplit_once('-')?.0))
        };
        let named = || {
            self.get(
                &JOB_KINDS
                    .iter()
                    .find_map(|it| Some(it.id(namespace, object.label(it.name_label?)?)))?,
            )
        };
        let involved = object.as_a::<Plain>().and_then(|it| it.status.involved_object.as_ref());
        let mut references = [object.controller(), involved].into_iter().flatten();
        references
            .find_map(|it| self.follow(it, namespace))
            .or_else(|| Some(self.history_of(of_deployment().or_else(named)?)?.ownership.clone()))
            .unwrap_or_default()
    }

    /// A job that was never seen is taken to be gone only if its kind is surely recorded.
    fn follow(&self, reference: &Owner, namespace: &str) -> Option<Ownership> {
        let seen = self.histories.get(&reference.uid).map(|it| &it.ownership);
        seen.filter(|it| it.job.is_some()).cloned().or_else(|| {
            let job = JobRef::to(reference, namespace).filter(|it| it.kind.is_always_recorded())?;
            Some(Ownership { job: Some(job), parent: None })
        })
    }

    fn trace_workload(&self, workload: &Workload) -> Ownership {
        let (owners, namespace) = (workload.job_owners(), workload.namespace());
        let seen = || owners.iter().filter_map(|it| self.follow(it, namespace));
        let has_workload =
            |it: &Ownership| it.job.as_ref().is_some_and(|it| it.kind.has_workload());
        let pod = || owners.iter().find(|it| it.job_kind() == Some(&POD));
        let of_pod = pod().and_then(|it| self.follow(it, namespace)?.job);
        if let Some(job) = of_pod.filter(|it| it.kind.hold != Hold::Gate) {
            // A pod of a job that is queued as a whole has been queued a second time.
            return Ownership { job: None, parent: Some(job) };
        }
        seen().find(has_workload).unwrap_or_else(|| Ownership {
            // Its pods may come later.
            job: match workload.is_of_a_pod_group() {
                true => Some(JobRef::to_pod_group(namespace, workload.name())),
                false => pod().and_then(|it| JobRef::to(it, namespace)),
            },
            parent: seen().find_map(Ownership::top),
        })
    }
}

/// Kueue gates the pod of a StatefulSet or the like when it is made, and may name its group later.
fn awaits_its_group(pod: &Pod) -> bool {
    let makes_groups = |framework| {
        let mut parents = JOB_KINDS.iter().filter(|it| it.integration == Some(framework));
        parents.any(|it| it.hold == Hold::Children(POD_GROUP.title))
    };
    pod.is_gated() && pod.annotation(pods::PARENT_FRAMEWORK).is_some_and(makes_groups)
}
