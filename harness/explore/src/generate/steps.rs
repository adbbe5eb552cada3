//! Draws the steps of a history. It cannot know what Kueue will admit, so it only guesses at that.

use queueproof_lab::{
    Job,
    steps::{
        CheckState::{Ready, Rejected, Retry},
        Entry, History, Name, Step,
        references::{PRIORITY, references, with_named},
    },
};
use queueproof_model::{
    jobs::{self, JobKind},
    object::{Object, PRIORITY_LABEL, QUEUE_LABEL},
};
use serde_json::{Value, json};

use super::{
    Feature::{self, *},
    Rng, Style, queues,
};

/// Some will find nothing to act on, and a history ends once enough of them have.
const ACTS: usize = 36;
/// For histories that are played to their end, because a user waits for them or they have a fleet.
const FEW_ACTS: usize = 12;
/// For longer than a controller may act on what was true before.
const PAUSE: Step = Step::Wait(6);
/// For longer than the Job controller waits before it replaces a pod that has failed.
const BACKOFF: Step = Step::Wait(12);
/// Past this many, most of them only wait.
const MOST_JOBS: usize = 6;

type Move = fn(&mut Draft) -> Option<()>;

struct Draft<'a> {
    rng: &'a mut Rng,
    /// As the steps so far have left them.
    objects: Vec<Value>,
    deleted: Vec<Value>,
    /// Those that have not been ended or deleted, the oldest first.
    jobs: Vec<Value>,
    submitted: usize,
    /// The last job that was submitted to preempt others.
    urgent: Option<Name>,
    /// What would undo earlier steps.
    undoing: Vec<Step>,
    acts: Vec<Step>,
}

/// Returns `start` with more steps.
pub(super) fn go_on(rng: &mut Rng, start: &History) -> History {
    let contention = if rng.is_contended { 16 } else { 0 };
    let moves: [(Option<Feature>, u32, Move); 16] = [
        (None, 14, |it| it.submit_anywhere()),
        (None, contention, |it| it.preempt()),
        (None, 5, |it| it.end()),
        (None, 3, |it| it.delete_job()),
        (None, 6, |it| it.undo()),
        (None, 4, |it| it.answer()),
        (Some(Failures), 4, |it| it.fail()),
        (Some(Holds), 2, |it| it.hold()),
        (Some(Resizes), 4, |it| it.resize()),
        (Some(Deactivation), 4, |it| it.deactivate()),
        (Some(JobEdits), 3, |it| it.edit_job()),
        (Some(QueueEdits), 4, |it| it.edit_queue()),
        (Some(FlavorEdits), 3, |it| it.edit_flavor()),
        (Some(QueueDeletion), 2, |it| it.delete_queue()),
        (Some(Stops), 3, |it| it.stop()),
        (Some(NodeChanges), 6, |it| it.change_node()),
    ];
    let (objects, [deleted, jobs], [undoing, acts]) =
        (start.objects.clone(), Default::default(), Default::default());
    let mut draft =
        Draft { rng, objects, deleted, jobs, submitted: 0, urgent: None, undoing, acts };
    for entry in &start.steps {
        draft.add(entry.step.clone());
    }
    let is_short = matches!(draft.rng.style, Style::Everyday | Style::Fleet { .. });
    let acts = if is_short { FEW_ACTS } else { ACTS };
    while draft.acts.iter().filter(|it| !matches!(it, Step::Wait(_))).count() < acts {
        draft.rng.weighted(&moves)(&mut draft);
    }
    let Draft { rng, acts, .. } = draft;
    let new = acts.into_iter().skip(start.steps.len());
    let new = new.map(|step| Entry { at_once: rng.uses(Hurry, 0.25), ..step.into() });
    History {
        objects: start.objects.clone(),
        steps: start.steps.iter().cloned().chain(new).collect(),
    }
}

impl Draft<'_> {
    /// Notes what an act does to the objects and the jobs, and what would undo it.
    fn add(&mut self, act: Step) -> Option<()> {
        self.undoing.retain(|it| *it != act);
        let is_target = |it: &Value| Some(Name::of(it)) == act.target();
        match &act {
            Step::Submit(Job(job)) => {
                self.submitted = job.name().trim_start_matches('j').parse().ok()?;
                self.jobs.push(job.clone());
            }
            Step::End { pods: None, .. } => self.jobs.retain(|it| !is_target(it)),
            Step::Delete(_) => {
                self.jobs.retain(|it| !is_target(it));
                let object = self.objects.iter().find(|it| is_target(it));
                self.deleted.extend(object.cloned());
                // A simulated node that came back under its name would still have its pods.
                let may_return = object.filter(|it| it.kind() != "Node");
                self.undoing.extend(may_return.cloned().map(Step::create));
            }
            Step::Create { fields, .. } => {
                self.deleted.retain(|it| !is_target(it));
                self.objects.retain(|it| !is_target(it));
                self.objects.push(fields.clone());
            }
            Step::Edit { object, patch } if object.kind != "Node" => {
                let edited = self.objects.iter_mut().filter(|it| is_target(it));
                edited.for_each(|it| json_patch::merge(it, patch));
            }
            Step::Hold(job) => self.undoing.push(Step::LetGo(job.clone())),
            Step::Deactivate(job) => self.undoing.push(Step::Activate(job.clone())),
            Step::Stop { queue, .. } => self.undoing.push(Step::Resume(queue.clone())),
            _ => {}
        }
        self.acts.push(act);
        Some(())
    }

    /// For a change to the queues, which the next steps are judged by only once it is no longer new.
    fn add_and_pause(&mut self, act: Step) -> Option<()> {
        self.add(act);
        self.rng.chance(0.5).then(|| self.acts.push(PAUSE))
    }

    fn object(&mut self, kinds: &[&str]) -> Option<Value> {
        let all = Vec::from_iter(self.objects.iter().filter(|it| kinds.contains(&it.kind())));
        self.rng.one_of(&all).copied().cloned()
    }

    /// The older ones are likelier to run.
    fn job(&mut self, is_fit: impl Fn(&Value) -> bool) -> Option<Name> {
        let all = Vec::from_iter(self.jobs.iter().filter(|it| is_fit(it)));
        let older = if self.rng.chance(0.5) { all.len().min(2) } else { all.len() };
        self.rng.one_of(&all[..older]).map(|it| Name::of(it))
    }

    fn is_checked(objects: &[Value], job: &Value) -> bool {
        with_named(objects, vec![job]).iter().any(|it| it.kind() == "AdmissionCheck")
    }

    /// With this chance, that of the oldest job, which is the likeliest to hold quota.
    fn local_queue(&mut self, chance_of_oldest: f64) -> Option<Value> {
        let named = with_named(&self.objects, self.jobs.iter().take(1).collect());
        let of_oldest = named.into_iter().find(|it| it.kind() == "LocalQueue").cloned();
        of_oldest.filter(|_| self.rng.chance(chance_of_oldest)).or(self.object(&["LocalQueue"]))
    }

    fn submit_anywhere(&mut self) -> Option<()> {
        let local = self.local_queue(if self.rng.is_contended { 0.4 } else { 0.0 })?;
        (self.jobs.len() < MOST_JOBS).then(|| self.submit(&local, false))?
    }

    /// An urgent job preempts only once the others have filled the queues. The last urgent one
    /// mostly goes first, so that its victims come back.
    fn preempt(&mut self) -> Option<()> {
        let last =
            self.urgent.take().filter(|last| self.jobs.iter().any(|it| Name::of(it) == *last));
        if let Some(last) = last.filter(|_| self.rng.chance(0.8)) {
            return self.add(Step::Delete(last));
        }
        let queues = self.objects.iter().filter(|it| it.kind() == "ClusterQueue").count();
        if self.jobs.len() <= queues.min(2) {
            return self.submit_anywhere();
        }
        let local = self.local_queue(0.7).filter(|_| self.jobs.len() < MOST_JOBS + 2)?;
        self.submit(&local, true)
    }

    fn submit(&mut self, local: &Value, is_urgent: bool) -> Option<()> {
        let name = format!("j{}", self.submitted + 1);
        let job = super::jobs::draw(self.rng, &name, local, &self.objects, is_urgent);
        self.urgent = is_urgent.then(|| Name::of(&job)).or(self.urgent.take());
        self.add(Step::Submit(Job(job.clone())));
        (Self::is_checked(&self.objects, &job) && self.rng.chance(0.6)).then_some(())?;
        self.add(Step::Answer { job: Name::of(&job), state: Ready })
    }

    fn end(&mut self) -> Option<()> {
        let job = self.job(|it| !is_server(it))?;
        let has_more = self.jobs.iter().any(|it| Name::of(it) == job && jobs::pod_count(it) > 1);
        let pods = (has_more && !self.rng.is_plain && self.rng.chance(0.6)).then_some(1);
        self.add(Step::End { job, pods })
    }

    fn delete_job(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.add(Step::Delete(job))
    }

    fn undo(&mut self) -> Option<()> {
        let index = self.rng.number(0..=self.undoing.len().checked_sub(1)? as u32);
        let act = self.undoing.remove(index as usize);
        self.add(act)
    }

    fn answer(&mut self) -> Option<()> {
        let objects = self.objects.clone();
        let job = self.job(|it| Self::is_checked(&objects, it))?;
        let state = self.rng.pick([Ready, Ready, Retry, Retry, Rejected]);
        self.add(Step::Answer { job, state })
    }

    /// A server's pod does not fail: its container is started again.
    fn fail(&mut self) -> Option<()> {
        let act = match self.rng.chance(0.6) {
            true => Step::Fail(self.job(|it| !is_server(it))?),
            false => Step::DeletePod(self.job(|_| true)?),
        };
        let may_back_off = act.target().is_some_and(|it| it.kind.ends_with("Job"));
        self.add(act);
        (may_back_off && self.rng.style != Style::Full).then(|| self.acts.push(BACKOFF))
    }

    fn hold(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.add(Step::Hold(job))
    }

    fn resize(&mut self) -> Option<()> {
        let job = self.job(|it| it.kind() == "Job" || is_server(it))?;
        let pods = self.rng.number(u32::from(job.kind == "Job")..=3);
        self.add(Step::Resize { job, pods })
    }

    fn deactivate(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.add(Step::Deactivate(job))
    }

    fn edit_job(&mut self) -> Option<()> {
        let object = self.job(|it| it.kind() == "Job" || is_server(it))?;
        let other = self.object(&["LocalQueue", PRIORITY])?;
        let label = if other.kind() == PRIORITY { PRIORITY_LABEL } else { QUEUE_LABEL };
        let patch = json!({"metadata": {"labels": {label: other.name()}}});
        self.add(Step::Edit { object, patch })
    }

    fn edit(&mut self, object: &Value, patch: Value) -> Option<()> {
        self.add_and_pause(Step::Edit { object: Name::of(object), patch })
    }

    fn edit_queue(&mut self) -> Option<()> {
        let queue = self.object(&["ClusterQueue", "Cohort"])?;
        let named = self.objects.iter().flat_map(references).map(|it| it.to);
        let cohorts = Vec::from_iter(named.filter(|it| it.kind == "Cohort").map(|it| it.name));
        let patch = queues::queue_edit(self.rng, &queue, &cohorts)?;
        self.edit(&queue, patch)
    }

    fn edit_flavor(&mut self) -> Option<()> {
        let flavor = self.object(&["ResourceFlavor"])?;
        let patch = queues::flavor_edit(self.rng, &flavor)?;
        self.edit(&flavor, patch)
    }

    fn delete_queue(&mut self) -> Option<()> {
        let kinds: &[_] = match self.rng.chance(0.6) {
            true => &["ClusterQueue"],
            false => &["LocalQueue", "Cohort", "ResourceFlavor", "AdmissionCheck", "Topology"],
        };
        let object = self.object(kinds).filter(|it| !self.deleted.contains(it))?;
        self.add_and_pause(Step::Delete(Name::of(&object)))
    }

    fn stop(&mut self) -> Option<()> {
        let queue = Name::of(&self.object(&["ClusterQueue", "LocalQueue"])?);
        let drain = self.rng.chance(0.5);
        self.add_and_pause(Step::Stop { queue, drain })
    }

    fn change_node(&mut self) -> Option<()> {
        let mut node = self.object(&["Node"]).filter(|it| !self.deleted.contains(it))?;
        let (object, number) = (Name::of(&node), self.acts.len());
        let act = match self.rng.number(0..=5) {
            0 => Step::Delete(object),
            1 => {
                node["metadata"]["name"] = json!(format!("new-node-{number}"));
                Step::create(node)
            }
            _ => {
                let [patch, back] = queues::node_edit(self.rng, &node);
                self.undoing.push(Step::Edit { object: object.clone(), patch: back });
                Step::Edit { object, patch }
            }
        };
        self.add_and_pause(act)
    }
}

fn is_server(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| [&jobs::DEPLOYMENT, &jobs::STATEFUL_SET].contains(&it))
}
