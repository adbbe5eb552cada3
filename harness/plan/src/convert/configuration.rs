//! Gives a manager's configuration the settings that a plan would give it.

use anyhow::Result;
use queueproof_dump::Editable;
use queueproof_model::{
    object::{Object, put, take},
    release::{Program, Release},
    values::GATE_FLAGS,
};
use serde_json::{Value, json};

use super::{Converter, Remark};
use crate::{
    cluster::{ClusterDescription, Given},
    route::Route,
    settings::{REMOVED, flag_values},
    settled::Settled,
};

#[derive(PartialEq)]
pub(super) struct Question {
    pub(super) config: Value,
    /// The gates of the chart's values, if the configuration is among those.
    pub(super) flags: Option<Vec<Value>>,
}

/// A configuration that is left is as it was.
#[derive(Clone)]
pub(super) struct Answer {
    pub(super) config: Value,
    pub(super) flags: Vec<Value>,
    pub(super) remarks: Vec<Remark>,
}

/// The files that give the manager gates in a place which is not converted: among its arguments, or in
/// Helm values that hold no configuration. Each is its name, and its lines that are no comments.
pub(super) struct OtherGates(Vec<(String, String)>);

impl OtherGates {
    pub(super) fn among(files: &[Editable]) -> Self {
        let live = |file: &Editable| {
            let lines =
                file.text.split_inclusive('\n').filter(|it| !it.trim_start().starts_with('#'));
            (file.name.clone(), String::from_iter(lines))
        };
        let sets_gates = |(_, text): &(String, String)| {
            let has = |words: [&str; 2]| words.iter().all(|it| text.contains(it));
            has(["--feature-gates", "kueue"])
                || text.contains(GATE_FLAGS)
                || has(["controllerManager:", "featureGates:"])
                    && !text.contains("controllerManagerConfigYaml")
        };
        Self(files.iter().map(live).filter(sets_gates).collect())
    }

    fn lacking(&self, gate: &str) -> impl Iterator<Item = &String> {
        self.0.iter().filter(move |it| !it.1.contains(gate)).map(|it| &it.0)
    }
}

impl Converter<'_> {
    pub(super) async fn configuration(
        &self,
        question: &Question,
        other_gates: &OtherGates,
    ) -> Result<Answer> {
        let (mut config, flags) =
            (question.config.clone(), question.flags.clone().unwrap_or_default());
        let mut values = json!({});
        put(&mut values, GATE_FLAGS, flags.clone().into());
        config["kind"] = json!("Configuration");
        let given = Given { values: Some(values), config: Some(config), ..Given::default() };
        let cluster = ClusterDescription::new(Vec::new(), given)?;
        let (mut answer, mut first_refusal) =
            (Answer { config: question.config.clone(), flags, remarks: Vec::new() }, None);
        for from in self.origins(&question.config) {
            let mut route = Route::direct(self.store, self.sources, from, self.to.clone()).await?;
            let settled = Settled::on(&cluster, &mut route).await?;
            let Some(refusal) = settled.compared.refusals.first() else {
                let from = &route.from.release;
                return Ok(self.answer(question, answer, (from, &settled), other_gates));
            };
            first_refusal.get_or_insert(refusal.clone());
        }
        answer.remarks.extend(first_refusal.map(|(release, words)| {
            Remark::Left(format!("{release} does not start with this configuration: {words}. Mend that, or give the release that reads it today with --from."))
        }));
        Ok(answer)
    }

    /// The releases that may read it today, oldest first. The first that takes it is meant.
    fn origins(&self, config: &Value) -> Vec<Release> {
        let version = config.version();
        let is_earlier = |it: &&Release| {
            (it.program, &it.in_place_of) == (Program::Kueue, &None) && it.version < self.to.version
        };
        let mut all = match &self.from {
            Some(from) => Vec::from_iter((*from.api.config >= *version).then(|| from.clone())),
            None => {
                let earlier = self.store.table.releases.iter().filter(is_earlier);
                earlier.filter(|it| it.api.config == version).cloned().collect()
            }
        };
        // Only a file in the target's own version can be meant for the target already.
        all.extend((all.is_empty() || self.to.api.config == version).then(|| self.to.clone()));
        all
    }

    fn answer(
        &self,
        question: &Question,
        mut answer: Answer,
        (from, settled): (&Release, &Settled),
        other_gates: &OtherGates,
    ) -> Answer {
        let (Settled { settings, compared, .. }, title) = (settled, self.to.title());
        for (path, change) in compared.lost.iter().filter(|it| !self.accepted.contains(it.0)) {
            answer.remarks.push(Remark::Left(format!("On {title}, {}, and nothing can keep it. To convert the configuration all the same, give --accept {path}.", change.in_words(path))));
        }
        if !answer.remarks.is_empty() {
            return answer;
        }
        let (start, end) = (&settings[0], &settings[1]);
        json_patch::merge(&mut answer.config, &start.patch_to(end));
        if answer.config["integrations"] == json!({})
            && question.config["integrations"] != json!({})
        {
            take(&mut answer.config, "integrations");
        }
        let mut notes = Vec::from_iter(compared.kept.iter().map(|(path, change)| {
            let change = change.in_words(path);
            format!("By default, on {title} {change}, so today's value is written out.")
        }));
        let (old, new) = (start.gates(), end.gates());
        for (name, is_on) in new.iter().filter(|it| !old.contains_key(it.0)) {
            answer.remarks.extend(other_gates.lacking(name).map(|file| {
                Remark::Left(format!("{file} sets the manager's gates too. Add {name}={is_on} there, to keep today's behaviour."))
            }));
            if question.flags.is_some() || other_gates.0.is_empty() {
                notes.push(format!(
                    "The feature gate {name}={is_on} is added, to keep today's behaviour."
                ));
            }
        }
        let is_gone = |it: &&str| question.config.has(it) && !answer.config.has(it);
        for setting in REMOVED.into_iter().filter(is_gone) {
            notes.push(format!("{setting} is taken out, as {title} has no such setting."));
        }
        for (name, is_on) in old.iter().filter(|it| !new.contains_key(it.0)) {
            notes.push(format!("The feature gate {name}={is_on} is taken out, as {title} refuses it. `queueproof plan` says what that changes."));
        }
        if question.flags.is_some() {
            answer.flags.retain(|it| end.flags.contains_key(it.text("name")));
            let added = end.flags.clone().into_iter().filter(|it| !start.flags.contains_key(&it.0));
            let added = flag_values(&added.collect());
            answer.flags.extend(added.as_array().into_iter().flatten().cloned());
        } else if !end.flags.is_empty() && other_gates.0.is_empty() {
            answer.config["featureGates"] = json!(end.flags);
            notes.push("The manager does not start with gates in both its file and its arguments. If it has --feature-gates, move those into this file.".into());
        }
        let has_changed = answer.config != question.config || start.flags != end.flags;
        if self.from.as_ref().map_or(has_changed, |it| it.name != from.name) {
            let from = from.title();
            notes.push(format!("The configuration is taken to be for {from}, whose behaviour is kept. If it is for another release, give --from."));
        }
        answer.remarks.extend(notes.into_iter().map(Remark::Note));
        if !compared.unchecked.is_empty() {
            answer.remarks.push(Remark::Unchecked(format!(
                "The manager of {} is not in the store, or gave no answer on this machine, so a default may change that is not written out. Convert the configuration on Linux, with both releases in the store.",
                compared.unchecked.join(" and ")
            )));
        }
        answer
    }
}
