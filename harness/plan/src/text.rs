//! A plan for a terminal, a change request and a program.

use queueproof_model::{installation::InstalledBy, object::Object};
use serde_json::{Value, json};

use crate::{
    commits::reconciler_kind,
    plan::Plan,
    steps::Step,
    warnings::{Answer, AnsweredNote, KNOWN_DIFFERENCE, KNOWN_FAULT, Warning},
};

pub(crate) const FORMAT: u32 = 1;
const MOST_IN_A_DOCUMENT: usize = 50;

/// Users' text stays text in Markdown.
pub(crate) fn escaped(text: &str) -> String {
    let plain = |it: char| match it {
        '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '|' | '&' | '#' | '~' => format!("\\{it}"),
        it if it.is_control() => " ".into(),
        it => it.into(),
    };
    text.chars().map(plain).collect()
}

impl Plan {
    fn title(&self) -> String {
        format!("Kueue {} to {}", self.route.from.release.name, self.route.to().name)
    }

    fn place(&self) -> String {
        let own = &self.installation;
        let what = match (&own.helm_release, &self.kustomization) {
            _ if let Some(it) = &own.reconciled => {
                format!("{} {}/{}", reconciler_kind(own.installed_by).1, it.namespace, it.name)
            }
            (_, Some(folder)) => format!("The kustomization in {}", folder.display()),
            (Some(release), _) if own.installed_by != InstalledBy::Manifests => {
                format!("Helm release {release}")
            }
            _ => "Plain manifests".into(),
        };
        let context =
            own.context.as_ref().map_or("the current context".into(), |it| format!("context {it}"));
        format!("{what}, in namespace {} of {context}.", own.namespace)
    }

    fn hops(&self) -> Vec<&str> {
        self.route.stops().map(|it| it.release.name.as_str()).collect()
    }

    /// The steps with their titles, in the order in which they are taken.
    fn steps(&self, is_back: bool) -> Vec<(&Step, String)> {
        let mut hops = Vec::from_iter(self.hops.iter().zip(self.route.legs()));
        if is_back {
            hops.reverse();
        }
        let mut titled = Vec::new();
        for (hop, (old, new)) in hops {
            let (steps, from, to) =
                if is_back { (&hop.back, new, old) } else { (&hop.forward, old, new) };
            for step in steps.all() {
                let mut title = step.title(&from.name, &to.name);
                if *step == Step::Start && self.installation.reconciled.is_some() {
                    title = format!("commit kueue-{}.yaml, to {title}", to.version);
                }
                titled.push((step, title));
            }
        }
        titled
    }

    fn steps_with_writes(&self, is_back: bool) -> String {
        let installs = match self.installation.installed_by {
            InstalledBy::Flux | InstalledBy::ArgoCd => {
                "Applies the CRDs, unless Git has them, and waits for your commit."
            }
            InstalledBy::Manifests => {
                "Applies the CRDs and the rest of upstream's manifests, and deletes each APIService that only the other release has."
            }
            _ => "Applies the CRDs, and runs helm upgrade.",
        };
        let mut text = String::new();
        for (number, (step, title)) in (1..).zip(self.steps(is_back)) {
            text += &format!("{number}. **{}.** {}\n", escaped(&title), step.writes(installs));
        }
        for (hop, (old, new)) in self.hops.iter().zip(self.route.legs()).filter(|_| !is_back) {
            for step in &hop.forward.if_last {
                let title = escaped(&step.title(&old.name, &new.name));
                let (until, writes) = (&new.name, step.writes(installs));
                text += &format!("\nWith `--until {until}` it also has to **{title}.** {writes}\n");
            }
        }
        text
    }

    fn time_without_a_manager(&self) -> String {
        let position = |wanted: Step| {
            let numbered = (1..).zip(self.steps(false));
            numbered.filter(move |(_, (step, _))| **step == wanted).map(|it| it.0)
        };
        let outages = Vec::from_iter(position(Step::Stop).map(|stop| {
            let start = position(Step::Start).find(|it| *it > stop).unwrap_or(stop);
            format!("steps {stop} to {start}")
        }));
        let mut parts = Vec::from_iter((!outages.is_empty()).then(|| {
            format!(
                "Under a minute, in {}. Running jobs go on, and nothing is admitted. {}",
                outages.join(" and "),
                self.refused_meanwhile()
            )
        }));
        if outages.len() < self.route.hops.len() {
            let start = if outages.is_empty() { "None: the" } else { "In the other hop, the" };
            parts.push(format!("{start} old manager runs until the new one is ready, and admission pauses for up to 20 seconds while the lease passes."));
        }
        parts.join(" ")
    }

    fn point_of_no_return(&self) -> String {
        let from = &self.route.from.release.name;
        format!("None: rollback.sh returns to {from} from any step, and after the last.")
    }

    fn summary(&self) -> [(&'static str, String); 3] {
        [
            ("Hops", self.hops().join(" -> ")),
            ("Time without a manager", self.time_without_a_manager()),
            ("Point of no return", self.point_of_no_return()),
        ]
    }

    /// Counts upstream's notes by their answers. It gives an all-clear only if none is open.
    fn tally(&self) -> String {
        let count =
            |is_so: fn(&Answer) -> bool| self.notes.iter().filter(|it| is_so(&it.answer)).count();
        let affect = count(|it| matches!(it, Answer::Affects { .. }));
        let open = count(|it| matches!(it, Answer::CannotTell { .. }));
        let is_clear =
            self.warnings.iter().all(|it| [KNOWN_FAULT, KNOWN_DIFFERENCE].contains(&it.id))
                && open == 0
                && self.compared.unchecked.is_empty();
        let mut text = String::new();
        if is_clear {
            text += "Nothing that the input shows is affected.\n\n";
        }
        if let all @ 1.. = self.notes.len() {
            text += &format!(
                "Upstream's upgrade notes on this path: {all}. Those that affect you: {affect}; that do not: {}; that the input cannot tell: {open}.\n\n",
                all - affect - open
            );
        }
        text
    }

    /// What the API server refuses while no manager answers Kueue's webhooks.
    fn refused_meanwhile(&self) -> String {
        let start = &self.settings[0];
        // The chart lets these pass unless they are queued, and the plain manifests never do.
        let is_refused = |it: &(&str, &str)| {
            self.installation.installed_by == InstalledBy::Manifests || start.queues(it.0)
        };
        let kinds =
            [("pod", "pods"), ("deployment", "Deployments"), ("statefulset", "StatefulSets")];
        let kinds = Vec::from_iter(kinds.into_iter().filter(is_refused).map(|it| it.1));
        let jobs = "New jobs of the kinds that Kueue knows are refused, with a queue or without, as are changes to them and to queues.";
        let place = match start.config.has("managedJobsNamespaceSelector")
            && self.installation.helm_release.is_some()
        {
            true => "that managedJobsNamespaceSelector selects".into(),
            false => format!("but kube-system and {}", self.installation.namespace),
        };
        match kinds.is_empty() {
            true => jobs.into(),
            false => format!(
                "{jobs} All new {} are refused too, queued or not, in every namespace {place}.",
                kinds.join(", ")
            ),
        }
    }

    pub fn as_text(&self) -> String {
        let mut text = format!("{}\n{}\n\n", self.title(), self.place());
        for warning @ Warning { level, id, harm, fix, .. } in &self.warnings {
            let objects = warning.some_objects();
            text += &format!("{level} {id}: {objects}\n  {harm}\n  Fix: {fix}\n\n");
        }
        let mut commands = Vec::new();
        for note in &self.notes {
            if let Answer::CannotTell { command } = note.answer
                && !commands.contains(&command)
            {
                commands.push(command);
            }
        }
        for command in commands {
            text += &format!("CANNOT TELL without: {command}\n");
            let own = self.notes.iter().filter(|it| it.answer == Answer::CannotTell { command });
            text.extend(own.map(|it| format!("  {}: {}\n", it.since, it.says)));
        }
        text += &self.tally();
        for assumption in &self.assumptions {
            text += &format!("Assumed: {assumption}\n");
        }
        for (name, value) in self.summary() {
            text += &format!("{name}: {value}\n");
            if name == "Hops" {
                let steps = (1..).zip(self.steps(false));
                text.extend(steps.map(|(number, it)| format!("  {number}. {}\n", it.1)));
            }
        }
        text
    }

    pub(crate) fn as_markdown(&self) -> String {
        let mut text = format!("# {}\n\n{}\n\n", self.title(), escaped(&self.place()));
        text.extend(self.summary().map(|(name, value)| format!("- **{name}:** {value}\n")));
        text += "\n## What affects this cluster\n";
        text.extend(self.warnings.iter().map(section));
        text += &format!("\n{}", self.tally());
        if !self.notes.is_empty() {
            text += "## Upstream's upgrade notes\n\n";
            for AnsweredNote { since, says, answer, .. } in &self.notes {
                let (says, answer) = (escaped(says), escaped(&answer.to_string()));
                text += &format!("- **{since}.** {says} {answer}\n");
            }
        }
        if !self.assumptions.is_empty() {
            text += "\n## Assumed\n\n";
            text.extend(self.assumptions.iter().map(|it| format!("- {it}\n")));
        }
        text += "\n## Steps\n\nRun `upgrade.sh`, which needs queueproof on the `PATH`. With `--dry-run` it prints each write, \
            object by object, and makes none. If it is killed, run it again.\n\n\
            It first takes the Lease `kueue-upgrade`, checks the cluster, and starts one short-lived pod of each new image. \
            It then writes a backup to a folder, and its own notes to Secrets whose names begin with `kueue-upgrade`. \
            At the end it compares the cluster with what it was.\n\n";
        if self.installation.reconciled.is_some() {
            text += "It runs no `helm upgrade`. At each commit it writes the complete file, names it, and waits \
                until you have merged that into your repository. Do not commit one earlier.\n\n";
        }
        text += &self.steps_with_writes(false);
        text + "\n## The way back\n\nRun `rollback.sh`, which takes the same care.\n\n"
            + &self.steps_with_writes(true)
    }

    pub fn as_json(&self) -> Value {
        json!({
            "format": FORMAT,
            "from": self.route.from.release.name,
            "to": self.route.to().name,
            "needs_a_decision": self.needs_a_decision(),
            "warnings": self.warnings,
            "notes": self.notes,
            "assumptions": self.assumptions,
            "hops": self.hops(),
            "steps": Vec::from_iter(self.steps(false).into_iter().map(|it| it.1)),
            "time_without_a_manager": self.time_without_a_manager(),
            "point_of_no_return": self.point_of_no_return(),
        })
    }
}

fn section(warning: &Warning) -> String {
    let Warning { level, id, objects, harm, fix } = warning;
    let mut text =
        format!("\n### {level} {id}\n\n{}\n\n**Fix:** {}\n\n", escaped(harm), escaped(fix));
    text.extend(objects.iter().take(MOST_IN_A_DOCUMENT).map(|it| format!("- {}\n", escaped(it))));
    if objects.len() > MOST_IN_A_DOCUMENT {
        text += &format!("- and {} more\n", objects.len() - MOST_IN_A_DOCUMENT);
    }
    text
}
