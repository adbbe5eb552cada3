//! Cases of the rules of a contract. A case acts, and writes what its rule demands into the
//! history, where the judge holds the cluster to it.

mod acts;
mod claims;
mod gate;
mod predicates;
mod refusals;

use std::cell::Cell;

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_judge::Check;
use queueproof_model::{
    history::Intent,
    object::Object,
    release::{Program, Release},
};
use serde_json::{Value, json};

use crate::{Job, Kueue, Lab, Operator};

pub use gate::PodHold;
pub use queueproof_model::claim::Predicate;
pub use refusals::Denial;

pub use queueproof_cluster::REAL_SUBMIT;

/// The LocalQueue of each case.
pub const QUEUE: &str = "main";
/// The WorkloadPriorityClass that preempts.
pub const URGENT: &str = "urgent";
/// The ResourceFlavor of each case.
pub const FLAVOR: &str = "european";

/// A cluster on which cases run, one after the other.
pub struct RuleLab<'a> {
    pub lab: &'a Lab,
    pub operator: Option<Operator<'a>>,
    /// The row by which Kueue is judged.
    pub release: &'a Release,
    /// The check that a failed claim violates.
    check: Check,
    cases: Cell<u32>,
}

impl<'a> RuleLab<'a> {
    pub async fn new(
        lab: &'a Lab,
        kueue: &Kueue,
        operator: Option<&str>,
        check: Check,
    ) -> Result<Self> {
        // Kueue looks for Kubeflow's CRDs when it starts, and the Apache operator for Kueue's.
        let install = async |program| match operator {
            Some(release) if lab.releases.row(release)?.program == program => {
                Operator::install(lab, release).await.map(Some)
            }
            _ => Ok(None),
        };
        let kubeflow = install(Program::KubeflowOperator).await?;
        let subject = &lab.releases.build(&kueue.release)?.subject;
        lab.step(&format!("install {}", subject.short_name())).await?;
        kueue.install(lab).await?;
        let operator = kubeflow.or(install(Program::ApacheOperator).await?);
        let bench = Self { lab, operator, release: &subject.release, check, cases: Cell::new(0) };
        let mut owners = vec![bench.kind("Workload")];
        if let Some(operator) = &bench.operator {
            operator.until_serving().await?;
            owners.extend(operator.kinds());
        }
        lab.session.until_collectable(&owners).await?;
        let labels = json!({"cloud.provider.com/region": "europe"});
        let flavor = bench.object("ResourceFlavor", "", FLAVOR, json!({"nodeLabels": labels}));
        let mut urgent = bench.kind("WorkloadPriorityClass").named("", URGENT);
        urgent["value"] = json!(1000);
        lab.objects.create_all(&[flavor, urgent]).await?;
        lab.checkpoint("installed", &kueue.release).await?;
        Ok(bench)
    }

    fn kind(&self, kind: &str) -> Kind {
        Kind::kueue(self.release.api.stored_version(kind), kind)
    }

    fn object(&self, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
        let mut object = self.kind(kind).named(namespace, name);
        object["spec"] = spec;
        object
    }

    /// A case's namespace and queue, for a story that claims nothing.
    pub async fn new_case(&self, name: &str) -> Result<Case<'_>> {
        let case = Case { bench: self, namespace: name.into() };
        case.set_up().await?;
        Ok(case)
    }

    /// Runs a case of a rule in a namespace of its own, whose queue has 4 CPU and preempts.
    pub async fn case(
        &self,
        rule: &str,
        about: &str,
        story: impl AsyncFnOnce(&Case) -> Result<()>,
    ) -> Result<()> {
        self.cases.set(self.cases.get() + 1);
        self.lab.step(&format!("{rule}: {about}")).await?;
        let case = self.new_case(&format!("{}-{}", rule.to_lowercase(), self.cases.get())).await?;
        self.lab.session.intend(Intent::Rule { name: rule.into(), check: self.check }).await?;
        let outcome = story(&case).await;
        // Even a case that has stopped may have left a duty, which tells why.
        self.lab.settle().await?;
        outcome?;
        self.lab.session.intend(Intent::RuleEnds).await
    }
}

pub struct Case<'a> {
    pub bench: &'a RuleLab<'a>,
    pub namespace: String,
}

impl Case<'_> {
    pub fn lab(&self) -> &Lab {
        self.bench.lab
    }

    fn cluster_queue(&self, cpu: &str) -> Value {
        let resources = json!([{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}]);
        let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": FLAVOR, "resources": resources}]});
        let spec = json!({"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}, "resourceGroups": [group]});
        self.bench.object("ClusterQueue", "", &self.namespace, spec)
    }

    async fn set_up(&self) -> Result<()> {
        let (lab, queue) = (self.lab(), self.cluster_queue("4"));
        lab.session.intend(Intent::Adds(queue.id())).await?;
        lab.objects
            .create_all(&[Kind::core("Namespace").named("", &self.namespace), queue])
            .await?;
        self.add_local_queue(QUEUE).await?;
        let has_account =
            async || lab.api.get(&Kind::core("ServiceAccount"), &self.namespace, "default").await;
        lab.session.until("the namespace's service account", has_account).await.map(drop)
    }

    pub async fn add_local_queue(&self, name: &str) -> Result<()> {
        let (lab, spec) = (self.lab(), json!({"clusterQueue": self.namespace}));
        let queue = self.bench.object("LocalQueue", &self.namespace, name, spec);
        lab.session.intend(Intent::Adds(queue.id())).await?;
        lab.objects.create_all(std::slice::from_ref(&queue)).await?;
        let is_active = async || Ok(lab.api.get_again(&queue).await?.is("Active"));
        lab.session
            .until_true(&format!("{} to be active", queue.id()), "it is not", is_active)
            .await
    }

    pub async fn set_cpu_quota(&self, cpu: &str) -> Result<()> {
        let queue = self.cluster_queue(cpu);
        self.lab().api.merge(&queue, json!({"spec": queue["spec"]})).await
    }

    /// A Job of 3 CPU, which does not fit beside another of that size.
    pub fn competing_job(&self) -> Job {
        Job::new(&self.namespace, "rival", QUEUE, "3")
    }

    /// A competing job with the priority that preempts.
    pub fn urgent_job(&self) -> Job {
        self.competing_job().workload_priority(URGENT)
    }
}
