//! Keeps a new leader from handing out quota, or preempting, before it has read the Cohorts.
//!
//! A manager that does not lead yet puts each Cohort off for one lease, and its scheduler starts as
//! soon as it leads. An admission policy refuses that scheduler's decisions meanwhile. To stop the
//! ClusterQueues instead would cost the Workloads that wait for an admission check their quota.

use anyhow::{Result, bail, ensure};
use queueproof_api::{Kind, manager};
use queueproof_model::object::{GROUP, Object, UPGRADE};
use serde_json::{Value, json};

use super::manager::Election;
use crate::{
    cluster::{Client, WRITER, Write},
    run::Run,
};

const API: &str = "admissionregistration.k8s.io/v1";
pub(crate) const KINDS: [&str; 2] =
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"];
const MESSAGE: &str = "Kueue is being upgraded, and its new leader has not read the Cohorts yet";
/// For the leader to work off what it has put off.
const MARGIN_SECONDS: i64 = 2;

/// A leader that knows no Cohort takes each for a root with no quota of its own. With parents it then
/// lends twice, and with quota it preempts where it could borrow.
pub(crate) async fn is_needed(cluster: &Client<'_>) -> Result<bool> {
    let matters = |cohort: &Value| {
        ["parent", "parentName", "resourceGroups"].iter().any(|it| cohort["spec"].has(it))
    };
    Ok(cluster.list("Cohort").await?.iter().any(matters))
}

/// The policy and its binding. They hold for the pods of a service account, but for `leader`.
pub(crate) fn objects(deployment: &Value, leader: &str) -> [Value; 2] {
    let account = deployment.text("spec.template.spec.serviceAccountName");
    let user = json!(format!("system:serviceaccount:{}:{account}", deployment.namespace()));
    let pod = "'authentication.kubernetes.io/pod-name'";
    let is_leader = format!(
        "has(request.userInfo.extra) && {pod} in request.userInfo.extra && {} in request.userInfo.extra[{pod}]",
        json!(leader)
    );
    let holds = |it: &str| format!("(has({it}.status) && has({it}.status.admission))");
    let is_preempted = |it: &str| {
        format!(
            "(has({it}.status) && has({it}.status.conditions) && {it}.status.conditions.exists(c, c.type == 'Preempted' && c.status == 'True'))"
        )
    };
    let never_becomes = |is: &dyn Fn(&str) -> String| json!({"expression": format!("{} || !{}", is("oldObject"), is("object")), "message": MESSAGE});
    let rule = json!({"apiGroups": [GROUP], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["workloads/status"]});
    let [mut policy, mut binding] = named();
    policy["spec"] = json!({
        "matchConstraints": {"resourceRules": [rule]},
        "matchConditions": [{"name": "new-manager", "expression": format!("request.userInfo.username == {user} && !({is_leader})")}],
        "validations": [never_becomes(&holds), never_becomes(&is_preempted)],
    });
    binding["spec"] = json!({"policyName": UPGRADE, "validationActions": ["Deny"]});
    [policy, binding]
}

fn named() -> [Value; 2] {
    KINDS.map(|kind| Kind::new(API, kind).named("", UPGRADE))
}

pub(crate) async fn raise(run: &Run<'_>, election: &Election) -> Result<()> {
    if !is_needed(run.cluster).await? {
        return Ok(());
    }
    let deployment = run.manager().await?.deployment;
    let read = async || manager::pods_of(&run.cluster.api, &deployment).await;
    let pods = run.cluster.retry("list the manager's pods", read).await?;
    // On the way back there may be none.
    let lease = election.lease(run, &pods).await.unwrap_or_default().unwrap_or_default();
    write(run.cluster, &deployment, manager::leading_pod(&lease).unwrap_or_default()).await
}

pub async fn write(cluster: &Client<'_>, deployment: &Value, leader: &str) -> Result<()> {
    for object in objects(deployment, leader) {
        cluster.write(Write::Apply(WRITER), &object).await?;
    }
    Ok(())
}

/// Removes the guard, if there is one, once the leader knows the Cohorts.
pub(crate) async fn lower(run: &Run<'_>, election: &Election) -> Result<()> {
    let [policy, binding] = named();
    if run.cluster.is_dry && is_needed(run.cluster).await? {
        run.cluster.would(|| format!("delete {} and {}", binding.id(), policy.id()));
    }
    if run.cluster.find(&binding).await?.is_some() {
        let has_led = async || {
            let deployment = run.manager().await?.deployment;
            let pods = manager::pods_of(&run.cluster.api, &deployment).await?;
            let Some(lease) = election.lease(run, &pods).await? else { return Ok(()) };
            let [Ok(since), Ok(now)] = ["spec.acquireTime", "spec.renewTime"]
                .map(|it| lease.text(it).parse::<jiff::Timestamp>())
            else {
                bail!("its lease has no times");
            };
            let needed =
                lease.at("spec.leaseDurationSeconds").as_i64().unwrap_or(0) + MARGIN_SECONDS;
            let led = now.duration_since(since).as_secs();
            ensure!(led >= needed, "it has led for {led} s of {needed}");
            Ok(())
        };
        run.cluster.until("the leader to read the Cohorts", has_led).await?;
    }
    remove(run.cluster).await
}

pub async fn remove(cluster: &Client<'_>) -> Result<()> {
    for object in named().iter().rev() {
        cluster.remove(object).await?;
    }
    Ok(())
}
