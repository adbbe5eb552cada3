//! Cases of the rules of a contract. A case acts, and writes what its rule demands into the
//! history, where the judge holds the cluster to it.

mod gate;
mod refusals;
mod signs;

use std::{cell::Cell, time::Duration};

use anyhow::{Context, Result, ensure};
pub use gate::Gate;
pub use queueproof_judge::claim::Sign;
use queueproof_judge::{
    Check,
    claim::Claim,
    history::Intent,
    object::{Object, ObjectId},
    release::{Program, Release},
};
pub use refusals::Ban;
use serde_json::{Value, json};

pub use crate::images::REAL_SUBMIT;
use crate::{
    Job, Kueue, Lab, Operator,
    api::Kind,
    embedded::EXIT_CODE,
    wait::{self, Hopeless},
};

/// The LocalQueue of each case.
pub const QUEUE: &str = "main";
/// The WorkloadPriorityClass that preempts.
pub const URGENT: &str = "urgent";
/// For how long a subject is watched for something that it must not do.
const CHANCE: Duration = Duration::from_secs(5);
const FLAVOR: &str = "european";

/// A cluster on which cases run, one after the other.
pub struct Bench<'a> {
    pub lab: &'a Lab,
    pub operator: Option<Operator<'a>>,
    /// The row by which Kueue is judged.
    pub release: &'a Release,
    /// The check that a failed claim violates.
    check: Check,
    cases: Cell<u32>,
}

impl<'a> Bench<'a> {
    pub async fn new(
        lab: &'a Lab,
        kueue: &Kueue,
        operator: Option<&str>,
        check: Check,
    ) -> Result<Self> {
        // Kueue looks for Kubeflow's CRDs when it starts, and the Apache operator for Kueue's.
        let install = async |program| match operator {
            Some(release) if lab.build(release)?.subject.release.program == program => {
                Operator::install(lab, release).await.map(Some)
            }
            _ => Ok(None),
        };
        let kubeflow = install(Program::KubeflowOperator).await?;
        let subject = &lab.build(&kueue.release)?.subject;
        lab.step(&format!("install {}", subject.short_name())).await?;
        kueue.install(lab).await?;
        let operator = kubeflow.or(install(Program::ApacheOperator).await?);
        let bench = Self { lab, operator, release: &subject.release, check, cases: Cell::new(0) };
        let mut owners = vec![bench.kind("Workload")];
        if let Some(operator) = &bench.operator {
            operator.until_serving().await?;
            owners.extend(operator.kinds());
        }
        lab.until_collectable(&owners).await?;
        let labels = json!({"cloud.provider.com/region": "europe"});
        let mut urgent = bench.object("WorkloadPriorityClass", "", URGENT, Value::Null);
        urgent["value"] = json!(1000);
        lab.create_all(&[
            bench.object("ResourceFlavor", "", FLAVOR, json!({"nodeLabels": labels})),
            urgent,
        ])
        .await?;
        lab.checkpoint("installed", &kueue.release).await?;
        Ok(bench)
    }

    fn kind(&self, kind: &str) -> Kind {
        Kind::kueue(self.release.api.stored_version(kind), kind)
    }

    fn object(&self, kind: &str, namespace: &str, name: &str, spec: Value) -> Value {
        let metadata = json!({"namespace": namespace, "name": name});
        let object = json!({"apiVersion": self.kind(kind).api_version, "kind": kind, "metadata": metadata, "spec": spec});
        queueproof_judge::object::pick(&object, &["apiVersion", "kind", "metadata", "spec"])
    }

    /// Runs a case of a rule in a namespace of its own, whose queue has 4 CPU and preempts.
    pub async fn case(
        &self,
        rule: &str,
        about: &str,
        story: impl AsyncFnOnce(&Case) -> Result<()>,
    ) -> Result<()> {
        self.cases.set(self.cases.get() + 1);
        let case = Case {
            bench: self,
            namespace: format!("{}-{}", rule.to_lowercase(), self.cases.get()),
        };
        self.lab.step(&format!("{rule}: {about}")).await?;
        case.furnish().await?;
        self.lab.intend(Intent::Rule { name: rule.into(), check: self.check }).await?;
        let outcome = story(&case).await;
        // Even a case that has stopped may have left a duty, which tells why.
        self.lab.settle().await?;
        outcome?;
        self.lab.intend(Intent::RuleEnds).await
    }
}

pub struct Case<'a> {
    pub bench: &'a Bench<'a>,
    pub namespace: String,
}

impl Case<'_> {
    fn lab(&self) -> &Lab {
        self.bench.lab
    }

    fn cluster_queue(&self, cpu: &str) -> Value {
        let resources = json!([{"name": "cpu", "nominalQuota": cpu}, {"name": "memory", "nominalQuota": "1Ti"}]);
        let group = json!({"coveredResources": ["cpu", "memory"], "flavors": [{"name": FLAVOR, "resources": resources}]});
        let spec = json!({"namespaceSelector": {}, "preemption": {"withinClusterQueue": "LowerPriority"}, "resourceGroups": [group]});
        self.bench.object("ClusterQueue", "", &self.namespace, spec)
    }

    async fn furnish(&self) -> Result<()> {
        let (lab, queue) = (self.lab(), self.cluster_queue("4"));
        lab.intend(Intent::Adds(queue.id())).await?;
        lab.create_all(&[
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}}),
            queue,
        ])
        .await?;
        self.add_local_queue(QUEUE).await?;
        let has_account =
            async || lab.api.get(&Kind::core("ServiceAccount"), &self.namespace, "default").await;
        lab.until("the namespace's service account", has_account).await.map(drop)
    }

    pub async fn add_local_queue(&self, name: &str) -> Result<()> {
        let (lab, spec) = (self.lab(), json!({"clusterQueue": self.namespace}));
        let queue = self.bench.object("LocalQueue", &self.namespace, name, spec);
        lab.intend(Intent::Adds(queue.id())).await?;
        lab.create_all(std::slice::from_ref(&queue)).await?;
        lab.until(&format!("{} to be active", queue.id()), async || {
            ensure!(
                lab.api.get(&Kind::of(&queue), &self.namespace, name).await?.is("Active"),
                "it is not"
            );
            Ok(())
        })
        .await
    }

    pub async fn set_cpu_quota(&self, cpu: &str) -> Result<()> {
        let queue = self.cluster_queue(cpu);
        self.lab().api.merge(&queue, json!({"spec": queue["spec"]})).await
    }

    /// A Job of 3 CPU, which does not fit beside another of that size.
    pub fn rival(&self) -> Job {
        Job::new(&self.namespace, "rival", QUEUE, "3")
    }

    async fn claim(&self, claim: Claim) -> Result<()> {
        self.lab().intend(Intent::Claims(claim)).await
    }

    /// Claims that these will come true in this order, and goes on at once.
    pub async fn expect(&self, signs: impl IntoIterator<Item = Sign>) -> Result<()> {
        self.claim(Claim::InOrder(signs.into_iter().collect())).await
    }

    /// Claims that none of these is true from now to the end of the case.
    pub async fn never(&self, signs: impl IntoIterator<Item = Sign>) -> Result<()> {
        for sign in signs {
            self.claim(Claim::Never(sign)).await?;
        }
        Ok(())
    }

    /// Claims that something lasting will come true, waits for it, and returns what makes it so.
    pub async fn see(&self, sign: Sign) -> Result<Value> {
        self.expect([sign.clone()]).await?;
        Ok(self.wait_for(&sign).await?.into_iter().next().unwrap_or_default())
    }

    async fn wait_for(&self, sign: &Sign) -> Result<Vec<Value>> {
        let lab = self.lab();
        let outcome = wait::until("the case to go on", lab.bound, async || {
            lab.recorder.witnesses(sign).await
        });
        lab.with_crash_logs(outcome.await).await
    }

    /// Gives the subject its chance: waits until the sign is true, or else for a few seconds.
    pub async fn watch_for(&self, sign: Sign) -> Result<()> {
        match wait::until("the subject's chance to pass", CHANCE, async || {
            self.lab().recorder.witnesses(&sign).await
        })
        .await
        {
            Err(error) if error.is::<Hopeless>() => Err(error),
            _ => Ok(()),
        }
    }

    /// Waits until an Apache job has been in its state for longer than `age`.
    pub async fn until_state_is_older(&self, job: &Job, age: Duration) -> Result<()> {
        self.lab()
            .until(&format!("the state of {} to be old", job.0.id()), async || {
                let found = self.lab().recorder.witnesses(&job.itself()).await?;
                let since: jiff::Timestamp =
                    found[0].text("status.currentState.lastTransitionTime").parse()?;
                ensure!(since + age < jiff::Timestamp::now(), "it dates from {since}");
                Ok(())
            })
            .await
    }

    /// Claims that a known deviation shows in this case, if the release declares it.
    pub async fn shows(&self, deviation: &str) -> Result<()> {
        self.claim(Claim::Shows(deviation.into())).await
    }

    pub fn release_has(&self, deviation: &str) -> bool {
        self.bench.release.known_deviations.iter().any(|it| it.id == deviation)
    }

    pub async fn submit(&self, job: &Job) -> Result<()> {
        self.lab().submit(job.clone()).await.map(drop)
    }

    /// Submits a job, and claims that it runs.
    pub async fn run(&self, job: Job) -> Result<Job> {
        self.submit(&job).await?;
        self.see_running(&job).await?;
        Ok(job)
    }

    /// Claims that all of a job's pods run, and that the job says so.
    pub async fn see_running(&self, job: &Job) -> Result<()> {
        self.see(job.runs_all_pods()).await?;
        self.see(job.says_it_runs()).await.map(drop)
    }

    /// Declares that the case will have the job stopped, so that this is no disturbance.
    pub async fn will_stop(&self, job: &Job) -> Result<()> {
        self.lab().intend(Intent::Stops(job.0.id())).await
    }

    /// Declares that the operator has been set to ignore the job's queue label.
    pub async fn will_bypass_kueue(&self, job: &Job) -> Result<()> {
        self.lab().intend(Intent::Bypasses(job.0.id())).await
    }

    /// Makes the driver, or one pod of a Job, exit with a code.
    pub async fn exit(&self, job: &Job, code: u8) -> Result<()> {
        if code != 0 {
            self.will_stop(job).await?;
        }
        let pods = self.lab().main_pods(job).await?;
        let pod = pods.first().with_context(|| format!("{} has no running pod", job.0.id()))?;
        self.lab().annotate(pod, EXIT_CODE, Some(&code.to_string())).await
    }

    /// Deletes a job, and leaves what it owns to the garbage collector.
    pub async fn delete(&self, job: &Job) -> Result<()> {
        self.lab().intend(Intent::Deletes(job.0.id())).await?;
        self.lab().api.delete_with(&job.0, json!({"propagationPolicy": "Background"})).await
    }

    pub async fn edit(&self, job: &Job, patch: Value) -> Result<()> {
        let write = async || self.lab().api.merge(&job.0, patch.clone()).await;
        self.lab().until(&format!("{} to be edited", job.0.id()), write).await
    }

    pub async fn deactivate(&self, job: &Job) -> Result<()> {
        self.will_stop(job).await?;
        let workload = self.lab().workload_of(job).await?;
        self.lab().api.merge(&workload, json!({"spec": {"active": false}})).await
    }

    /// Claims that a job is refused in these words, in which `*` stands for any text, or with none
    /// that it is accepted.
    pub async fn try_to_submit(&self, job: &Job, refusal: Option<&str>) -> Result<()> {
        self.ask("creating", job.0.id(), refusal, async || self.lab().api.create(&job.0).await)
            .await
    }

    /// The same for an edit.
    pub async fn try_to_edit(&self, job: &Job, patch: Value, refusal: Option<&str>) -> Result<()> {
        self.ask("editing", job.0.id(), refusal, async || {
            self.lab().api.merge(&job.0, patch.clone()).await
        })
        .await
    }

    async fn ask(
        &self,
        verb: &str,
        job: ObjectId,
        wanted: Option<&str>,
        write: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let request = format!("{verb} {job}");
        let answer = async || match write().await {
            Err(error) if error.is::<Hopeless>() => Ok(Some(error.to_string())),
            other => other.map(|()| None),
        };
        let refusal = self.lab().until(&format!("an answer to {request}"), answer).await?;
        self.claim(Claim::Answer { request, refusal, wanted: wanted.map(Into::into) }).await
    }
}
