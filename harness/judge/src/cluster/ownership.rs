//! Which job an object belongs to, by the rules with which Kueue decides what it queues.

use queueproof_model::{
    config::frameworks,
    jobs::{self, DEPLOYMENT, Hold, JOB_KINDS, JobKind, JobRef, POD, POD_GROUP, pods},
    object::{Object, QUEUE_LABEL},
};
use serde_json::Value;

use super::Cluster;

#[derive(Clone, Default)]
pub(super) struct Ownership {
    /// The job that the object is or belongs to. Of several above each other, it is the one that
    /// has the Workload.
    pub(super) job: Option<JobRef>,
    /// What made that job and has no share in its Workload, such as the Deployment of a pod.
    pub(super) parent: Option<JobRef>,
}

impl Ownership {
    fn top(self) -> Option<JobRef> {
        self.parent.or(self.job)
    }
}

impl Cluster {
    pub(super) fn trace(&self, object: &Value, ms: u64) -> Ownership {
        if object.kind() == "Workload" {
            return self.trace_workload(object);
        }
        let (above, namespace) = (self.trace_above(object), object.namespace());
        let Some(own) = JobRef::to(object, namespace) else { return above };
        let has_label = object.label(QUEUE_LABEL).is_some();
        let is_part = above.job.as_ref().is_some_and(|job| match (job.kind.hold, own.kind.hold) {
            (Hold::Suspension(_), Hold::Gate) if !pods::is_managed(object) => true,
            (Hold::Suspension(_), Hold::Children(_)) if !has_label => true,
            (Hold::Suspension(_), _) => self.queues_as_a_whole(job, ms),
            _ => false,
        });
        if is_part {
            return above;
        }
        let job = match pods::group_name(object) {
            _ if *own.kind != POD => Some(own),
            _ if !has_label && !pods::is_managed(object) => None,
            Some(group) => Some(JobRef::to_pod_group(namespace, group)),
            None if awaits_its_group(object) => None,
            None => Some(own),
        };
        Ownership { parent: above.top().filter(|_| job.is_some()), job }
    }

    fn queues_as_a_whole(&self, job: &JobRef, ms: u64) -> bool {
        let config = self.manager_config(ms);
        let is_caught = config["manageJobsWithoutQueueName"] == true
            || self.job(job).is_none_or(|it| it.label(QUEUE_LABEL).is_some());
        is_caught && job.kind.integration.is_none_or(|it| frameworks(config).contains(&it))
    }

    /// That of an object's controller, or of the job that it is about or that its labels name.
    fn trace_above(&self, object: &Value) -> Ownership {
        let namespace = object.namespace();
        let of_deployment = || {
            // ReplicaSets are not recorded. Each has its Deployment's name, and a hash.
            let set = object.controller().filter(|it| it.kind() == "ReplicaSet")?;
            self.get(&DEPLOYMENT.id(namespace, set.text("name").rsplit_once('-')?.0))
        };
        let named = || self.get(&jobs::named_by(object)?);
        let mut references =
            [object.controller(), object.get("involvedObject")].into_iter().flatten();
        references
            .find_map(|it| self.follow(it, namespace))
            .or_else(|| Some(self.history_of(of_deployment().or_else(named)?)?.ownership.clone()))
            .unwrap_or_default()
    }

    /// A job that was never seen is taken to be gone only if its kind is surely recorded.
    fn follow(&self, reference: &Value, namespace: &str) -> Option<Ownership> {
        let seen = self.histories.get(reference.text("uid")).map(|it| &it.ownership);
        seen.filter(|it| it.job.is_some()).cloned().or_else(|| {
            let job = JobRef::to(reference, namespace).filter(|it| it.kind.is_always_recorded())?;
            Some(Ownership { job: Some(job), parent: None })
        })
    }

    fn trace_workload(&self, workload: &Value) -> Ownership {
        let (owners, namespace) = (jobs::owners(workload), workload.namespace());
        let seen = || owners.iter().filter_map(|it| self.follow(it, namespace));
        let has_workload =
            |it: &Ownership| it.job.as_ref().is_some_and(|it| it.kind.has_workload());
        let pod = || owners.iter().find(|it| JobKind::of(it) == Some(&POD));
        let of_pod = pod().and_then(|it| self.follow(it, namespace)?.job);
        if let Some(job) = of_pod.filter(|it| it.kind.hold != Hold::Gate) {
            // A pod of a job that is queued as a whole has been queued a second time.
            return Ownership { job: None, parent: Some(job) };
        }
        seen().find(has_workload).unwrap_or_else(|| Ownership {
            // Its pods may come later.
            job: match pods::is_group_workload(workload) {
                true => Some(JobRef::to_pod_group(namespace, workload.name())),
                false => pod().and_then(|it| JobRef::to(it, namespace)),
            },
            parent: seen().find_map(Ownership::top),
        })
    }
}

/// Kueue gates the pod of a StatefulSet or the like when it is made, and may name its group later.
fn awaits_its_group(pod: &Value) -> bool {
    let makes_groups = |framework| {
        let mut parents = JOB_KINDS.iter().filter(|it| it.integration == Some(framework));
        parents.any(|it| it.hold == Hold::Children(POD_GROUP.title))
    };
    pods::is_gated(pod) && pod.annotation(pods::PARENT_FRAMEWORK).is_some_and(makes_groups)
}
