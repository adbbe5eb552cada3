//! Chooses the jobs of the input that are tried: each Spark application, and of the other kinds one
//! job of each shape and queue.

use std::collections::{BTreeMap, btree_map::Entry};

use queueproof_model::{
    jobs::{self, CRON_JOB, Hold, JobKind, KUBEFLOW_APPLICATION, POD_GROUP, pods},
    masking::Masker,
    object::{Object, ObjectId, QUEUE_LABEL},
};
use serde_json::{Value, json};

use super::{
    dump::{Dump, id_of, queued_template},
    left_out::{LeftOut, Reason},
    trial_manifest::{spark_manifest, templates, trial_manifest},
};

/// The try of one shape takes a few seconds, and is made twice.
const MOST_SHAPES: usize = 100;
const LARGEST_GROUP: usize = 500;

pub(super) struct UserJob {
    /// The name by which the user knows it.
    pub(super) id: ObjectId,
    pub(super) kind: &'static JobKind,
    /// Its manifest, or those of the pods of a group. Each try gives them a name of its own.
    pub(super) manifests: Vec<Value>,
    /// The others of its shape and queue.
    pub(super) alike: Vec<ObjectId>,
    /// Whether Kueue suspends it as a whole.
    pub(super) is_suspendable: bool,
    /// Whether the input leaves open that it, or one like it, runs during the real upgrade.
    pub(super) may_be_running: bool,
}

pub(super) fn choose(dump: &Dump, masker: &Masker, left_out: &mut LeftOut) -> Vec<UserJob> {
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for (_, job) in dump.jobs().filter(|it| !it.0.is_spark) {
        match dump.why_no_job(job).or_else(|| obstacle(job)) {
            Some(reason) => left_out.add(reason, job.id()),
            None => members.entry(id_of(job)).or_default().push(job),
        }
    }
    let levels = dump.all("Topology").flat_map(|it| it.list("spec.levels"));
    let levels = Vec::from_iter(levels.map(|it| it.text("nodeLabel")));
    let mut shapes = BTreeMap::<_, UserJob>::new();
    for (id, members) in members {
        let job = user_job(id, members, |it| trial_manifest(it, dump, &levels, masker));
        match shapes.entry(json!([job.kind.title, job.manifests]).to_string()) {
            Entry::Vacant(place) => drop(place.insert(job)),
            Entry::Occupied(mut first) => {
                first.get_mut().may_be_running |= job.may_be_running;
                first.get_mut().alike.push(job.id);
            }
        }
    }
    let mut jobs = Vec::from_iter(shapes.into_values());
    jobs.sort_by(|left, right| left.id.cmp(&right.id));
    jobs
}

/// A Kubeflow application, or one run of a schedule.
pub(super) fn spark_run(object: &Value, masker: &Masker) -> UserJob {
    UserJob {
        id: object.id(),
        kind: &KUBEFLOW_APPLICATION,
        manifests: vec![spark_manifest(object, masker)],
        alike: Vec::new(),
        is_suspendable: true,
        may_be_running: !jobs::has_ended(object) && !jobs::is_suspended(object),
    }
}

fn obstacle(job: &Value) -> Option<Reason> {
    let prebuilt = "kueue.x-k8s.io/prebuilt-workload-name";
    let pods = templates(job);
    if job.is_terminating() {
        Some(Reason::BeingDeleted)
    } else if !job.has("spec") {
        Some(Reason::NoSpec)
    } else if job.label(prebuilt).or(job.annotation(prebuilt)).is_some() {
        Some(Reason::PrebuiltWorkload)
    } else if pods.iter().any(|it| !it.list("spec.resourceClaims").is_empty()) {
        Some(Reason::ClaimsDevices)
    } else {
        (pods::group_size(job) > LARGEST_GROUP as i64).then_some(Reason::TooLarge)
    }
}

fn user_job(id: ObjectId, mut members: Vec<&Value>, manifest: impl Fn(&Value) -> Value) -> UserJob {
    let kind = JobKind::named_in(&id).expect("only kinds with a row are chosen");
    // Kueue makes no Workload for a group that is not whole. A dump may also hold pods that failed
    // beside those that replace them.
    members.sort_by_key(|it| it.text("status.phase") == "Failed");
    let first = members[0];
    let size = if *kind == POD_GROUP { pods::group_size(first).max(1) as usize } else { 1 };
    let mut manifests = Vec::from_iter(members.iter().take(size).map(|it| manifest(it)));
    manifests.resize(size, manifests[manifests.len() - 1].clone());
    // Many a manifest is suspended, for Kueue to resume.
    let is_at_rest = jobs::has_ended(first) || !first.uid().is_empty() && jobs::is_suspended(first);
    let is_suspendable = (matches!(kind.hold, Hold::Suspension(_)) || *kind == CRON_JOB)
        && queued_template(first).is_none();
    UserJob { id, kind, manifests, alike: Vec::new(), is_suspendable, may_be_running: !is_at_rest }
}

/// Whether there is time for each job. Spark's are all tried. The other kinds take turns, and within a kind the queues.
pub(super) fn chosen_in_turn(jobs: &[UserJob]) -> Vec<bool> {
    fn turn<K: Ord>(taken: &mut BTreeMap<K, usize>, key: K) -> usize {
        *taken.entry(key).and_modify(|it| *it += 1).or_default()
    }
    let (mut by_queue, mut by_kind) = (BTreeMap::new(), BTreeMap::new());
    let mut order = Vec::from_iter((0..jobs.len()).filter(|it| !jobs[*it].kind.is_spark));
    let turns = Vec::from_iter(jobs.iter().map(|job| {
        let queue = jobs::part_with_queue(&job.manifests[0]).and_then(|it| it.label(QUEUE_LABEL));
        turn(&mut by_queue, (job.kind.title, &job.id.namespace, queue))
    }));
    order.sort_by_key(|it| turns[*it]);
    let mut order =
        Vec::from_iter(order.into_iter().map(|it| (turn(&mut by_kind, jobs[it].kind.title), it)));
    order.sort();
    let mut chosen = Vec::from_iter(jobs.iter().map(|it| it.kind.is_spark));
    order.into_iter().take(MOST_SHAPES).for_each(|(_, it)| chosen[it] = true);
    chosen
}
