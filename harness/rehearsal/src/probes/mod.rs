//! Finds out what each queue admits and preempts, by asking it.

mod jobs;
mod offer;
mod priorities;
mod routes;

use std::{cell::Cell, collections::BTreeMap, time::Duration};

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, stream};
use queueproof_api::{Kind, WRITES_AT_ONCE};
use queueproof_judge::forecast::{Queues, Sizes, covered_resources, leading_resources};
use queueproof_lab::{Job, Lab};
use queueproof_model::{
    object::{Object, PROBE_LABEL, put},
    trial::{Attempt, JobOutcome, ProbeResult, Trial},
};
use serde_json::{Value, json};
pub(super) use {
    jobs::{ProbeJobs, force_delete},
    offer::{mark_ready, ready},
};

use self::{
    offer::{Answer, ProbeWorkloads, Wait},
    routes::{ProbeRoute, ProbeRoutes},
};
use super::{probe_kind::Manager, provisioning};

/// One resource of one ClusterQueue.
struct Probe {
    number: usize,
    queue: String,
    resource: String,
    route: Option<ProbeRoute>,
    sizes: Sizes,
    /// Whether jobs of it wait through the upgrade. That is so for one resource of each resource group,
    /// if a LocalQueue of the user's leads to the queue.
    holds_jobs: bool,
    /// Whether it also tries to preempt. One probe of each queue does.
    tries_preemption: bool,
}

/// What a probe finds in one round.
#[derive(Default)]
struct Measure {
    admits: ProbeResult,
    /// What became of a Workload that had to preempt, by the words for it.
    contests: BTreeMap<String, String>,
}

pub(super) struct Probes {
    all: Vec<Probe>,
    routes: ProbeRoutes,
    before: Vec<Measure>,
    order_before: Option<String>,
}

/// One round of probes.
struct Round<'a> {
    lab: &'a Lab,
    name: &'a str,
    queues: Queues,
    /// How long a probe may wait. It shrinks after one timeout, so that a jammed manager costs little.
    patience: Cell<Duration>,
    blocks_admission: bool,
    provisioning: provisioning::Checks,
    /// How many Workloads it has made.
    made: Cell<usize>,
}

async fn read_queues(lab: &Lab) -> Result<Queues> {
    let mut objects =
        lab.api.list_kinds(["Cohort", "ClusterQueue", "LocalQueue", "Workload"]).await?;
    objects.extend(lab.api.list(&Kind::core("Namespace"), "").await?);
    Ok(Queues::of(objects))
}

impl Probes {
    pub(super) async fn measure(lab: &Lab, round: &str) -> Result<Self> {
        lab.step("find out what each queue admits").await?;
        lab.settle().await?;
        let routes = ProbeRoutes::find(lab, &read_queues(lab).await?).await?;
        let (queues, mut all) = (read_queues(lab).await?, Vec::new());
        for queue in queues.all("ClusterQueue") {
            let (route, leading) =
                (routes.leading_to(&queues, queue), Vec::from_iter(leading_resources(queue)));
            let covered = Vec::from_iter(covered_resources(queue));
            for resource in if covered.is_empty() { vec!["cpu"] } else { covered } {
                all.push(Probe {
                    number: all.len(),
                    queue: queue.name().into(),
                    resource: resource.into(),
                    sizes: queues.sizes(queue.name(), resource),
                    holds_jobs: leading.contains(&resource)
                        && route.as_ref().is_some_and(|it| !it.is_ours),
                    tries_preemption: leading.first() == Some(&resource),
                    route: route.clone(),
                });
            }
        }
        let mut probes = Self { all, routes, before: Vec::new(), order_before: None };
        (probes.before, probes.order_before) = probes.round(lab, round).await?;
        Ok(probes)
    }

    /// Repeats the same probes, through the same LocalQueues.
    pub(super) async fn measure_again(&self, lab: &Lab) -> Result<Vec<Trial>> {
        lab.step("find out what each queue admits now").await?;
        let (after, order) = self.round(lab, "after").await?;
        Ok(self.compare(self.all.iter().zip(&after), order))
    }

    /// Makes new probes for queues that have been edited, and so may have other resources and LocalQueues, or be new.
    pub(super) async fn measure_anew(&self, lab: &Lab) -> Result<Vec<Trial>> {
        let later = Self::measure(lab, "after").await?;
        Ok(self.compare(later.all.iter().zip(&later.before), later.order_before.clone()))
    }

    fn compare<'a>(
        &'a self,
        after: impl Iterator<Item = (&'a Probe, &'a Measure)>,
        order: Option<String>,
    ) -> Vec<Trial> {
        let absent = Measure::closed("it has no such quota".into());
        let (mut pairs, mut trials) = (BTreeMap::new(), Vec::new());
        let before = self.all.iter().zip(&self.before).map(|it| (0, it));
        for (side, (probe, measure)) in before.chain(after.map(|it| (1, it))) {
            pairs.entry((&probe.queue, &probe.resource)).or_insert([&absent; 2])[side] = measure;
        }
        for ((queue, resource), [before, after]) in pairs {
            let object = format!("ClusterQueue/{queue}");
            trials.push(Trial::Queue {
                object: object.clone(),
                resource: resource.clone(),
                before: before.admits.clone(),
                after: after.admits.clone(),
            });
            // A queue that no longer fills has its finding already.
            for (what, after) in after.contests.clone() {
                let before = before.contests.get(&what).cloned();
                trials.extend(before.map(|before| Trial::Contest {
                    object: object.clone(),
                    what,
                    before,
                    after,
                }));
            }
        }
        trials.extend(self.order_before.clone().zip(order).map(|(before, after)| Trial::Contest {
            object: "Priorities".into(),
            what: "the order of new jobs".into(),
            before,
            after,
        }));
        trials
    }

    /// Returns what each probe finds, and the order of the priority classes.
    async fn round(&self, lab: &Lab, name: &str) -> Result<(Vec<Measure>, Option<String>)> {
        self.routes.open(lab).await?;
        let (manager, round) = (Manager::read(lab).await?, Round::new(lab, name).await?);
        let tree_of = |probe: &Probe| round.queues.root_of(&probe.queue);
        let measure = async |tree: &[&Probe], place: usize| {
            let (probe, mut others) = (tree[place], tree[place + 1..].iter().chain(&tree[..place]));
            let lender = others.find(|it| {
                it.resource == probe.resource && it.route.is_some() && it.sizes.own.is_some()
            });
            round.measure(probe, lender.copied()).await
        };
        let measures = in_turns(self.all.iter().map(|it| (tree_of(it), it)), measure).await?;
        self.routes.close(lab).await?;
        let namespace =
            self.all.iter().find_map(|it| it.route.as_ref()).map(|it| it.namespace.as_str());
        let order = priorities::order(lab, &manager, namespace, name).await?;
        Ok((measures, order))
    }
}

impl Probe {
    fn job(&self, purpose: &str, amount: &str) -> Option<Job> {
        let ProbeRoute { namespace, local_queue, .. } = self.route.as_ref()?;
        let mut job =
            Job::new(namespace, &format!("probe-{}-{purpose}", self.number), local_queue, "0").0;
        // Kueue counts pods itself.
        let asked =
            if self.resource == "pods" { json!({}) } else { json!({&self.resource: amount}) };
        // An extended resource needs a limit, and a limit on CPU would starve a real container.
        let is_extended = !["cpu", "memory"].contains(&self.resource.as_str());
        let limits = if is_extended { asked.clone() } else { json!({}) };
        job["spec"]["template"]["spec"]["containers"][0]["resources"] =
            json!({"requests": asked, "limits": limits});
        put(&mut job, "spec.template.spec.tolerations", json!([{"operator": "Exists"}]));
        put(&mut job, "spec.template.metadata.labels", json!({PROBE_LABEL: "true"}));
        Some(Job(job))
    }
}

impl Measure {
    fn closed(because: String) -> Self {
        Self { admits: ProbeResult { because, ..ProbeResult::default() }, ..Self::default() }
    }
}

/// What each of these Workloads gets when it has its tree to itself. They need no name.
pub(super) async fn offer_each(
    lab: &Lab,
    round: &str,
    workloads: Vec<&Value>,
) -> Result<Vec<Attempt>> {
    let name = format!("alone-{round}");
    let round = Round::new(lab, &name).await?;
    let offer = async |tree: &[&Value], place: usize| {
        let (mut offers, it) = (ProbeWorkloads::new(&round), tree[place]);
        let attempt = match offers
            .submit_spec(it.namespace(), it["spec"].clone(), Wait::ForReason)
            .await?
        {
            Answer::Reserved { charge, checks, .. } => {
                let fate =
                    if checks.is_empty() { JobOutcome::Starts } else { JobOutcome::AwaitsChecks };
                Attempt { fate, charge: Some(charge), because: String::new() }
            }
            Answer::Waits(because) => {
                Attempt { fate: JobOutcome::DoesNotFit, charge: None, because }
            }
        };
        offers.withdraw().await.map(|()| attempt)
    };
    in_turns(workloads.into_iter().map(|it| (round.queues.root_for(it), it)), offer).await
}

/// A probe may take all that its Cohorts can lend, so the items of one tree take turns. `work` gets
/// the items of a tree and the place of one among them. The results are in the order of the items.
async fn in_turns<Item, Found>(
    items: impl Iterator<Item = (impl Ord, Item)>,
    work: impl AsyncFn(&[Item], usize) -> Result<Found>,
) -> Result<Vec<Found>> {
    let mut trees = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for (number, (tree, item)) in items.enumerate() {
        trees.entry(tree).or_default().extend([(number, item)]);
    }
    let one_tree = async |(numbers, tree): (Vec<usize>, Vec<Item>)| {
        let found = stream::iter(0..tree.len()).then(|place| work(&tree, place));
        anyhow::Ok(Vec::from_iter(numbers.into_iter().zip(found.try_collect::<Vec<_>>().await?)))
    };
    let all = stream::iter(trees.into_values()).map(one_tree).buffer_unordered(WRITES_AT_ONCE);
    Ok(BTreeMap::from_iter(all.try_concat().await?).into_values().collect())
}

impl<'a> Round<'a> {
    async fn new(lab: &'a Lab, name: &'a str) -> Result<Self> {
        let (queues, patience) = (read_queues(lab).await?, Cell::new(lab.session.bound));
        let blocks_admission = Manager::read(lab).await?.blocks_admission();
        let provisioning = provisioning::Checks::read(lab).await?;
        Ok(Self { lab, name, queues, patience, blocks_admission, provisioning, made: Cell::new(0) })
    }

    /// `lender` is another queue of the same tree, which has quota of its own.
    async fn measure(&self, probe: &Probe, lender: Option<&Probe>) -> Result<Measure> {
        if let Some(because) = self.why_closed(probe) {
            return Ok(Measure::closed(because));
        }
        let mut offers = ProbeWorkloads::new(self);
        let mut measure =
            Measure { admits: self.fill(probe, &mut offers).await?, ..Measure::default() };
        let is_full = measure.admits.amount.is_some() && measure.admits.amount == probe.sizes.most;
        // A Workload of the user's own could be chosen in a probe's place.
        if probe.tries_preemption && is_full && !self.queues.has_work_in_tree(&probe.queue) {
            let outcome = offers.contest(probe, &probe.sizes.small).await?;
            measure.contests.insert("an urgent job in the full queue".into(), outcome);
            if let Some((lender, own)) = lender.and_then(|it| Some((it, it.sizes.own.as_ref()?))) {
                if offers.has_victims {
                    offers.withdraw().await?;
                    self.fill(probe, &mut offers).await?;
                }
                let name = &lender.queue;
                let what = format!("a job of {name} that wants back what this queue has borrowed");
                measure.contests.insert(what, offers.contest(lender, own).await?);
            }
        }
        offers.withdraw().await.map(|()| measure)
    }

    fn why_closed(&self, probe: &Probe) -> Option<String> {
        let Some(queue) = self.queues.cluster_queue(&probe.queue) else {
            return Some("it is gone".into());
        };
        if !queue.is("Active") {
            let why = queue.condition("Active").map_or("it has no status", |it| it.text("message"));
            return Some(format!("it is not active: {why}"));
        }
        let why = "no active LocalQueue in a namespace that it selects leads to it";
        probe.route.is_none().then(|| why.into())
    }

    /// Submits the most that each flavor's quota allows, with borrowing. The largest amount comes first,
    /// so each fills the flavor that takes it. If the first is refused, it submits a small amount.
    async fn fill(&self, probe: &Probe, offers: &mut ProbeWorkloads<'_>) -> Result<ProbeResult> {
        let Sizes { most, by_flavor, nominal, .. } =
            self.queues.sizes(&probe.queue, &probe.resource);
        let mut result = ProbeResult { nominal: Some(nominal), ..ProbeResult::default() };
        if most != probe.sizes.most || most.is_none() {
            let left = most.as_deref().unwrap_or("none");
            result.because = format!("its own quota and what its Cohorts lend leave {left}");
        }
        for (turn, amount) in by_flavor.iter().enumerate() {
            match offers.submit(probe, amount, 0, Wait::ForQuota).await? {
                Answer::Reserved { flavor, checks, .. } => {
                    let checked = String::from_iter(checks.iter().map(|it| format!(" after {it}")));
                    if by_flavor.len() > 1 {
                        result.flavors.insert(flavor, format!("{amount}{checked}"));
                    }
                    if turn == 0 {
                        (result.amount, result.checks) = (Some(amount.clone()), checks);
                    }
                }
                Answer::Waits(word) => {
                    result.add_reason(&format!("Kueue says: {word}"));
                    break;
                }
            }
        }
        if result.amount.is_none() {
            // For what cannot fit, Kueue's reason is enough.
            let wait = if most.is_some() { Wait::ForQuota } else { Wait::Briefly };
            match offers.submit(probe, &probe.sizes.small, 0, wait).await? {
                Answer::Reserved { checks, .. } => {
                    (result.amount, result.checks) = (Some(probe.sizes.small.clone()), checks)
                }
                Answer::Waits(word) if most.is_none() => {
                    result.add_reason(&format!("Kueue says: {word}"))
                }
                Answer::Waits(_) => {}
            }
        }
        Ok(result)
    }
}
