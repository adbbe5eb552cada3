//! Loads a rehearsal's input, and checks all that can be checked with no plan and no cluster.

use std::collections::BTreeSet;

use anyhow::Result;
use queueproof_cluster::Provider;
use queueproof_lab::Settings;
use queueproof_model::{
    masking::Masker,
    object::{Object, ObjectId},
    release::{Program, Release},
};
use queueproof_plan::{ClusterDescription, Route};
use queueproof_store::{Store, Tools};
use serde_json::Value;

use super::{
    commits, edit::Edit, input::Input, left_out::Reason, operators, request::Rehearsal, script,
    surroundings, user_jobs,
};

pub(super) struct Loaded {
    pub(super) wanted: Rehearsal,
    /// The user's cluster as the plan sees it.
    pub(super) cluster: ClusterDescription,
    pub(super) from: Release,
    pub(super) to: Release,
    pub(super) input: Input,
    pub(super) edit: Option<Edit>,
    pub(super) platform_values: Value,
    /// The releases of the operators that the user's jobs need.
    pub(super) operators: Vec<String>,
    /// The tools for the user's script, if there is one.
    pub(super) tools: Option<Tools>,
    pub(super) masker: Masker,
}

impl Loaded {
    pub(super) async fn of(
        mut wanted: Rehearsal,
        store: &Store,
        settings: &Settings,
    ) -> Result<Self> {
        let (provider, platform_values) = (settings.provider()?, wanted.take_platform_values());
        wanted.given.values = wanted.given.values.take().or_else(|| wanted.values_in_snapshot());
        let (cluster, remark) = wanted.cluster(&provider)?;
        let from = cluster.release(&store.table)?;
        let to = wanted.target(&from, store)?;
        wanted.to = wanted.to.map(|_| to.name.clone());
        let mut masker = queueproof_recorder::new_masker()?;
        let mut input = Input::of(&wanted, &masker)?;
        // Helm needs these as they are, so they can be masked only where they come out again.
        [&input.values, &platform_values].into_iter().for_each(|it| masker.learn_values(it));
        wanted.intended.iter_mut().for_each(|it| it.mask(&masker));
        let operators = operators::choose(&mut input, store, &provider)?;
        name_what_is_left_out(&mut input, &provider);
        let edit = wanted.apply.as_ref().map(|it| Edit::of(it, &mut input, &masker)).transpose()?;
        let tools = match &wanted.script {
            Some(script) => Some(script::prepare(script, store, settings).await?),
            None => None,
        };
        input.remarks.extend(remark);
        if !wanted.compares_behaviour() {
            input.remarks.push("With no --to, no probe job was added to your queues, and what they admit is not judged.".into());
        }
        if wanted.platform.is_some() {
            let remark = "The platform chart is queueproof's own model of Hopsworks'.";
            input.remarks.push(remark.into());
        }
        Ok(Self {
            wanted,
            cluster,
            from,
            to,
            input,
            edit,
            platform_values,
            operators,
            tools,
            masker,
        })
    }

    /// The releases that the cluster must be able to run. A script may pass through any that the store has.
    pub(super) fn releases(&self, route: &Route, store: &Store) -> Result<Vec<String>> {
        let mut releases = BTreeSet::from_iter(route.stops().map(|it| it.release.name.clone()));
        let is_open = |row: &Release| {
            self.wanted.script.is_some()
                && row.program == Program::Kueue
                && row.in_place_of.is_none()
        };
        for row in store.rows().into_iter().filter(is_open) {
            if store.best_entry(&row)?.is_some_and(|(own, _)| !releases.contains(&own.name)) {
                releases.insert(row.name);
            }
        }
        let of_installer = commits::releases_of(self.cluster.installation.installed_by);
        releases.extend(of_installer.iter().map(|it| it.to_string()));
        Ok(releases.into_iter().chain(self.operators.clone()).collect())
    }
}

/// Call this once it is settled which jobs can be tried.
fn name_what_is_left_out(input: &mut Input, provider: &Provider) {
    if matches!(provider, Provider::Existing(_)) {
        for copy in input.backlog.drain(..) {
            input.left_out.add(Reason::NoEtcd, copy.manifest.id());
        }
    }
    if let Some(rest) = input.left_out.0.get(&Reason::NotInSample) {
        let (taken, all) = (input.backlog.len(), input.backlog.len() + rest.len());
        input.remarks.push(format!("Your backlog was sampled: {taken} of its {all} Workloads were taken, from the head of each queue."));
    }
    let mut turns = user_jobs::chosen_in_turn(&input.jobs).into_iter();
    input.leave_out_jobs(|_| (turns.next() == Some(false)).then_some(Reason::TooMany));
    for alike in input.jobs.iter().flat_map(|it| &it.alike) {
        input.left_out.add(Reason::Alike, alike);
    }
    let seeded = BTreeSet::from_iter(surroundings::namespaces(input).iter().map(Object::id));
    let given = input.others.iter().filter(|it| it.kind() == "Namespace").map(Object::id);
    for unused in given.filter(|id| !seeded.contains(id)) {
        input.left_out.add(Reason::EmptyNamespace, unused);
    }
    let is_unused =
        |it: &mut Value| !seeded.contains(&ObjectId::new("Namespace", "", it.namespace()));
    for unused in input.limits.extract_if(.., is_unused) {
        input.left_out.add(Reason::EmptyNamespace, unused.id());
    }
}
