//! Which of the input's objects are jobs for Kueue, and which are only parts of one.

use std::collections::{BTreeMap, BTreeSet};

use queueproof_model::{
    jobs::{
        self, CRON_JOB, DEPLOYMENT, JOB_FRAMEWORK, JobKind, POD, POD_FRAMEWORK, POD_GROUP, pods,
    },
    object::{Object, ObjectId},
    queues::selects,
};
use serde_json::Value;

use super::{
    left_out::Reason,
    selectors::{NAME_LABEL, wanted_labels},
};

pub(super) struct Dump<'a> {
    objects: BTreeMap<ObjectId, &'a Value>,
    /// The owners of Workloads, of the kinds that have a row.
    owners: BTreeSet<ObjectId>,
    /// The manager's configuration, as far as the user has given it.
    pub(super) config: &'a Value,
}

impl<'a> Dump<'a> {
    pub(super) fn new(objects: &[&'a Value], config: &'a Value) -> Self {
        let mut owners = BTreeSet::new();
        for workload in objects.iter().filter(|it| it.kind() == "Workload") {
            let mut own = jobs::owners(workload);
            // Beside a StatefulSet or the like, pods are only its parts.
            if !own.iter().all(|it| POD.is_kind_of(it)) {
                own.retain(|it| !POD.is_kind_of(it));
            }
            let id = |it: &Value| Some(JobKind::of(it)?.id(workload.namespace(), it.text("name")));
            owners.extend(own.into_iter().filter_map(id));
        }
        Self { objects: objects.iter().map(|it| (it.id(), *it)).collect(), owners, config }
    }

    pub(super) fn all(&self, kind: &str) -> impl Iterator<Item = &'a Value> {
        self.objects.values().copied().filter(move |it| it.kind() == kind)
    }

    pub(super) fn has(&self, kind: &str, name: &str) -> bool {
        self.objects.contains_key(&ObjectId::new(kind, "", name))
    }

    pub(super) fn jobs(&self) -> impl Iterator<Item = (&'static JobKind, &'a Value)> {
        self.objects.values().filter_map(|it| Some((JobKind::of(it)?, *it)))
    }

    /// Why an object of a kind of job is no job of its own for Kueue, if it is none.
    pub(super) fn why_no_job(&self, job: &Value) -> Option<Reason> {
        let parent = self.parent_of(job);
        let is_dumped = parent.as_ref().is_some_and(|it| self.objects.contains_key(&it.1));
        let is_part = match parent {
            // Kueue queues it by itself, whatever has made it.
            Some((kind, _)) if POD.is_kind_of(job) && pods::is_managed(job) => {
                is_dumped && !kind.has_workload()
            }
            Some((kind, _)) => is_dumped || *kind != CRON_JOB,
            None => false,
        };
        let is_of_a_server =
            POD.is_kind_of(job) && job.annotation(pods::PARENT_FRAMEWORK).is_some();
        if is_part && is_dumped {
            Some(Reason::Part)
        } else if !self.would_be_queued(job) {
            Some(Reason::NotQueued)
        } else {
            (is_part || is_of_a_server).then_some(Reason::OwnerMissing)
        }
    }

    /// The job that has made another.
    fn parent_of(&self, job: &Value) -> Option<(&'static JobKind, ObjectId)> {
        let owner = job.controller()?;
        let (kind, name) = match owner.kind() {
            // It has its Deployment's name, and a hash.
            "ReplicaSet" => (&DEPLOYMENT, owner.text("name").rsplit_once('-')?.0),
            _ => (JobKind::of(owner)?, owner.text("name")),
        };
        Some((kind, kind.id(job.namespace(), name)))
    }

    fn would_be_queued(&self, job: &Value) -> bool {
        // What a live cluster's Kueue has taken in these ways bears its marks, or has a Workload.
        let default_queue = ObjectId::new("LocalQueue", job.namespace(), "default");
        let is_caught = job.uid().is_empty()
            && (self.config["manageJobsWithoutQueueName"] == true
                || self.objects.contains_key(&default_queue));
        let is_handed = jobs::is_handed_to_kueue(job) || jobs::part_with_queue(job).is_some();
        // Such a RayJob runs in a cluster that is there already.
        let is_guest = job.entries("spec.clusterSelector").next().is_some();
        self.owners.contains(&job.id())
            || !is_guest && (is_handed || is_caught && self.is_in_managed_namespace(job))
    }

    /// Whether the manager looks at a job's namespace.
    fn is_in_managed_namespace(&self, job: &Value) -> bool {
        let (selector, name) = (self.config.at("managedJobsNamespaceSelector"), job.namespace());
        if selector.is_null() {
            return !["kube-system", "kueue-system"].contains(&name);
        }
        let mut labels = match self.objects.get(&ObjectId::new("Namespace", "", name)) {
            Some(namespace) => namespace.at("metadata.labels").clone(),
            None => wanted_labels(selector).collect(),
        };
        labels[NAME_LABEL] = name.into();
        selects(selector, &labels)
    }

    /// Each job that is meant for Kueue, with the framework that it needs. Of some, the input holds
    /// only a part or the Workload.
    pub(super) fn uses(&self) -> BTreeMap<ObjectId, String> {
        let absent = self.owners.iter().filter(|it| !self.objects.contains_key(it));
        let absent =
            absent.filter_map(|it| Some((it.clone(), JobKind::named_in(it)?.integration?)));
        let managed = self.jobs().filter(|(_, job)| {
            self.is_in_managed_namespace(job) || self.owners.contains(&job.id())
        });
        let present = managed.filter_map(|(_, job)| match self.why_no_job(job) {
            None => Some((id_of(job), framework_of(job)?)),
            Some(Reason::OwnerMissing) => match self.parent_of(job) {
                Some((_, id)) if pods::is_managed(job) => Some((id, jobs::framework_of(job)?)),
                Some((kind, id)) => Some((id, kind.integration?)),
                None => Some((job.id(), jobs::framework_of(job)?)),
            },
            Some(_) => None,
        });
        absent.chain(present).map(|(job, framework)| (job, framework.into())).collect()
    }
}

/// The id of a job. A pod of a group has the id of its group.
pub(super) fn id_of(job: &Value) -> ObjectId {
    match pods::group_name(job).filter(|_| POD.is_kind_of(job)) {
        Some(group) => POD_GROUP.id(job.namespace(), group),
        None => job.id(),
    }
}

/// Where only a template names a queue, Kueue queues what is made from that, and not the job.
pub(super) fn queued_template(job: &Value) -> Option<&Value> {
    jobs::part_with_queue(job).filter(|_| !jobs::is_handed_to_kueue(job))
}

fn framework_of(job: &Value) -> Option<&str> {
    match queued_template(job) {
        Some(template) if template.has("spec.template") => Some(JOB_FRAMEWORK),
        Some(_) => Some(POD_FRAMEWORK),
        // Kueue's webhook would give it the default queue, under the framework of its own kind.
        None if !jobs::is_handed_to_kueue(job) => JobKind::of(job)?.integration,
        None => jobs::framework_of(job),
    }
}
