//! Draws the steps of a history. It cannot know what Kueue will admit, so it only guesses at that.

use queueproof_lab::{
    Job,
    steps::{
        CheckState::{Ready, Rejected, Retry},
        Entry, Name, Step,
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
    Rng, queues,
};

/// Some will find nothing to act on, and a history ends once enough of them have.
const ACTS: usize = 36;
/// For longer than a controller may act on what was true before.
const PAUSE: Step = Step::Wait(6);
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
    /// What would undo earlier steps.
    undoing: Vec<Step>,
    acts: Vec<Step>,
}

pub(super) fn draw(rng: &mut Rng, objects: &[Value], disruption: Option<Step>) -> Vec<Entry> {
    let moves: [(Option<Feature>, u32, Move); 14] = [
        (None, 14, |it| it.submit()),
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
    ];
    let (objects, [deleted, jobs]) = (objects.to_vec(), Default::default());
    let mut draft =
        Draft { rng, objects, deleted, jobs, submitted: 0, undoing: Vec::new(), acts: Vec::new() };
    while draft.acts.iter().filter(|it| **it != PAUSE).count() < ACTS {
        draft.rng.weighted(&moves)(&mut draft);
    }
    let Draft { rng, acts, .. } = draft;
    let mut steps =
        Vec::from_iter(acts.into_iter().map(|step| Entry { step, at_once: rng.uses(Hurry, 0.25) }));
    if let Some(step) = disruption {
        steps.insert(rng.number(6..=15) as usize, step.into());
    }
    steps
}

impl Draft<'_> {
    fn add(&mut self, act: Step) -> Option<()> {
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

    fn submit(&mut self) -> Option<()> {
        let local = self.object(&["LocalQueue"]).filter(|_| self.jobs.len() < MOST_JOBS)?;
        self.submitted += 1;
        let job =
            super::jobs::draw(self.rng, &format!("j{}", self.submitted), &local, &self.objects);
        self.jobs.push(job.clone());
        self.add(Step::Submit(Job(job.clone())));
        (Self::is_checked(&self.objects, &job) && self.rng.chance(0.6)).then_some(())?;
        self.add(Step::Answer { job: Name::of(&job), state: Ready })
    }

    fn end(&mut self) -> Option<()> {
        let job = self.job(|it| !is_server(it))?;
        let has_more = self.jobs.iter().any(|it| Name::of(it) == job && jobs::pod_count(it) > 1);
        let pods = (has_more && self.rng.chance(0.6)).then_some(1);
        if pods.is_none() {
            self.jobs.retain(|it| Name::of(it) != job);
        }
        self.add(Step::End { job, pods })
    }

    fn delete_job(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.jobs.retain(|it| Name::of(it) != job);
        self.add(Step::Delete(job))
    }

    fn undo(&mut self) -> Option<()> {
        let index = self.rng.number(0..=self.undoing.len().checked_sub(1)? as u32);
        let act = self.undoing.remove(index as usize);
        if let Step::Create { fields: object, .. } = &act {
            self.deleted.retain(|it| it != object);
        }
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
        self.add(act)
    }

    fn hold(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.undoing.push(Step::LetGo(job.clone()));
        self.add(Step::Hold(job))
    }

    fn resize(&mut self) -> Option<()> {
        let job = self.job(|it| it.kind() == "Job" || is_server(it))?;
        let pods = self.rng.number(u32::from(job.kind == "Job")..=3);
        self.add(Step::Resize { job, pods })
    }

    fn deactivate(&mut self) -> Option<()> {
        let job = self.job(|_| true)?;
        self.undoing.push(Step::Activate(job.clone()));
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
        json_patch::merge(self.objects.iter_mut().find(|it| *it == object)?, &patch);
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
        self.deleted.push(object.clone());
        self.undoing.push(Step::create(object.clone()));
        self.add_and_pause(Step::Delete(Name::of(&object)))
    }

    fn stop(&mut self) -> Option<()> {
        let queue = Name::of(&self.object(&["ClusterQueue", "LocalQueue"])?);
        self.undoing.push(Step::Resume(queue.clone()));
        let drain = self.rng.chance(0.5);
        self.add_and_pause(Step::Stop { queue, drain })
    }
}

fn is_server(job: &Value) -> bool {
    JobKind::of(job).is_some_and(|it| [&jobs::DEPLOYMENT, &jobs::STATEFUL_SET].contains(&it))
}
