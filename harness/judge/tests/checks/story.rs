//! Writes a history by hand.

use std::collections::BTreeMap;

use queueproof_judge::{Check, Policy, Report, Severity, judge::Judge};
use queueproof_model::{
    history::{Checkpoint, Event, Intent, Record},
    manifest::{FORMAT, Manifest},
    object::{KINDS, Object, ObjectId, crd_name},
};
use queueproof_store::Table;
use serde_json::{Value, json};

use crate::objects::*;

#[derive(Clone)]
pub(crate) struct Story {
    pub(crate) manifest: Manifest,
    pub(crate) records: Vec<Record>,
    objects: BTreeMap<ObjectId, Value>,
    ms: u64,
}

impl Story {
    /// A healthy cluster at a checkpoint: a manager leads, and ClusterQueue `main` has 4 CPU.
    pub(crate) fn new() -> Self {
        let api = json!({"stored": "v1beta2", "config": "v1beta2"});
        let release = json!({"name": "1.0", "version": "1.0.0", "app_version": "v1.0.0", "entry_point": "/manager", "api": api});
        let subject = json!({"wanted": "1.0", "origin": "local", "image": "kueue:v1.0.0", "release": release});
        let subjects = vec![serde_json::from_value(subject).unwrap()];
        let manifest =
            Manifest { format: FORMAT, scenario: "story".into(), subjects, ..Manifest::default() };
        let crds = KINDS.map(|(kind, _)| crd(&crd_name(kind).unwrap()));
        Self { manifest, records: Vec::new(), objects: BTreeMap::new(), ms: 0 }
            .put(crds)
            .put([manager("kueue:v1.0.0"), lease("manager_1"), object("Namespace", "", "team")])
            .put([object("ResourceFlavor", "", "plain"), main_queue(), local_queue("main")])
            .checkpoint()
    }

    /// The same, with Job `a` running on 3 CPU.
    pub(crate) fn busy() -> Self {
        Self::new().put([job("a"), admitted("a", "main", 3), pod("a", 3)]).checkpoint()
    }

    /// The same, with the manager judged by a row of the built-in release table.
    pub(crate) fn judged_as(mut self, name: &str) -> Self {
        self.manifest.subjects[0].release = Table::built_in().unwrap().kueue(name).unwrap();
        // Every CRD of a story has a webhook.
        self.manifest.subjects[0].release.api.webhook_kinds = None;
        self
    }

    /// The same as a rehearsal or a watch, in which nothing is declared.
    pub(crate) fn unscripted(mut self) -> Self {
        self.manifest.unscripted = true;
        self
    }

    /// A manager with this configuration takes over. By its lease, the story began at noon.
    pub(crate) fn takeover(self, name: &str, config: Value) -> Self {
        let map = object("ConfigMap", "kueue-system", "config").with("managerConfig", config);
        let pod = manager("kueue:v1.0.0")
            .with("metadata.name", json!(name))
            .with("metadata.uid", json!(name));
        let now = format!("2026-01-01T12:{:02}:{:02}Z", self.ms / 60_000, self.ms / 1000 % 60);
        self.put([map, pod, lease(&format!("{name}_1")).with("spec.renewTime", json!(now))])
    }

    pub(crate) fn intend(self, intent: Intent) -> Self {
        self.event(Event::Intent(intent))
    }

    /// The severity, or else the deviation, and the message of each finding of a check.
    pub(crate) fn findings(self, check: Check) -> Vec<(String, String)> {
        let findings = self.judge().findings.into_iter().filter(|it| it.check == check);
        findings.map(|it| (it.deviation.unwrap_or(it.severity.to_string()), it.message)).collect()
    }

    pub(crate) fn event(mut self, event: Event) -> Self {
        let seq = self.records.len() as u64;
        self.records.push(Record { seq, ms: self.ms, rev: seq as i64, event });
        self
    }

    /// Writes objects, and keeps the counts of each ClusterQueue true, as a manager would.
    pub(crate) fn put(self, objects: impl IntoIterator<Item = Value>) -> Self {
        objects.into_iter().fold(self, Self::put_only).report_counts()
    }

    pub(crate) fn put_only(mut self, object: Value) -> Self {
        self.objects.insert(object.id(), object.clone());
        self.event(Event::Put(object.into()))
    }

    pub(crate) fn delete(mut self, object: Value) -> Self {
        self.objects.remove(&object.id());
        self.event(Event::Delete(object.id())).report_counts()
    }

    fn report_counts(self) -> Self {
        let counted = |queue: &Value| {
            let holds = |it: &&Value| {
                it.text("status.admission.clusterQueue") == queue.name() && !it.is("Finished")
            };
            let holders: Vec<_> = self.objects.values().filter(holds).collect();
            let admitted = holders.iter().filter(|it| it.is("Admitted")).count();
            let cpu = |it: &&Value| {
                it.at("status.admission.podSetAssignments")[0].at("resourceUsage.cpu").as_u64()
            };
            let total =
                json!({"name": "cpu", "total": holders.iter().filter_map(cpu).sum::<u64>()});
            queue
                .clone()
                .with("status.reservingWorkloads", json!(holders.len()))
                .with("status.admittedWorkloads", json!(admitted))
                .with("status.flavorsReservation", json!([{"name": "plain", "resources": [total]}]))
        };
        let queues: Vec<_> =
            self.objects.values().filter(|it| it.kind() == "ClusterQueue").map(counted).collect();
        queues.into_iter().fold(self, Self::put_only)
    }

    pub(crate) fn wait(mut self, seconds: u64) -> Self {
        self.ms += seconds * 1000;
        self
    }

    pub(crate) fn checkpoint(self) -> Self {
        self.checkpoint_with(|_| {})
    }

    pub(crate) fn checkpoint_with(self, edit: impl FnOnce(&mut Checkpoint)) -> Self {
        let served = self.objects.values().filter(|it| crd_name(it.kind()).is_some());
        let objects = served.map(|it| it.clone().into()).collect();
        let mut checkpoint = Checkpoint {
            name: "hop".into(),
            release: "1.0".into(),
            objects,
            unreadable: BTreeMap::new(),
            helm: BTreeMap::new(),
        };
        edit(&mut checkpoint);
        self.event(Event::Checkpoint(checkpoint))
    }

    pub(crate) fn judge_as_is(self, policy: &Policy) -> Report {
        let mut judge = Judge::new(self.manifest);
        self.records.iter().for_each(|record| judge.observe(record));
        judge.conclude(policy)
    }

    pub(crate) fn judge(self) -> Report {
        self.event(Event::End).judge_as_is(&Policy::default())
    }

    /// What a live run would wait for now.
    pub(crate) fn undecided(self) -> Vec<String> {
        let mut judge = Judge::new(self.manifest);
        self.records.iter().for_each(|record| judge.observe(record));
        judge.undecided(self.ms)
    }

    /// How often a check had its chance.
    pub(crate) fn exercised(self, check: Check) -> u64 {
        self.judge().checks.iter().find(|it| it.check == check).unwrap().exercised
    }

    #[track_caller]
    pub(crate) fn passes(self) {
        let report = self.judge();
        assert_eq!(
            report.verdict.to_string(),
            "pass",
            "{:#?} {:#?}",
            report.findings,
            report.doubts
        );
    }

    /// The check must find exactly one violation, of this object and with these words.
    #[track_caller]
    pub(crate) fn fails(self, check: Check, object: &str, words: &str) {
        let report = self.judge();
        let found = report
            .findings
            .iter()
            .filter(|it| it.severity == Severity::Violation && it.check == check);
        let found: Vec<_> =
            found.map(|it| (it.object.as_str(), it.message.contains(words))).collect();
        assert_eq!(found, [(object, true)], "{:#?}", report.findings);
        assert_eq!(report.verdict.to_string(), "fail");
    }
}
