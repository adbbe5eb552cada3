//! May the user make the run's own writes? Those of the installer are tried one by one.

use anyhow::{Result, ensure};
use queueproof_api::Kind;
use queueproof_model::object::{GROUP, KINDS, Object};
use queueproof_plan::Step;
use serde_json::json;

use crate::{cluster::Write, run::Run};

/// A group, a resource, some verbs, and whether they are needed only in Kueue's namespace.
type Need<'a> = (&'a str, &'a str, &'a str, bool);

const ALWAYS: [Need; 8] = [
    ("coordination.k8s.io", "leases", "get list create update patch delete", true),
    ("", "secrets", "get list create patch delete", true),
    ("", "configmaps", "get list create patch delete", true),
    ("", "pods", "get list create delete", true),
    ("apps", "deployments/scale", "patch", true),
    ("apiextensions.k8s.io", "customresourcedefinitions", "get list patch", false),
    ("apiextensions.k8s.io", "customresourcedefinitions/status", "patch", false),
    (GROUP, "workloads/status", "patch", false),
];

pub(crate) async fn check(run: &Run<'_>) -> Result<()> {
    let mut needs = ALWAYS.to_vec();
    needs.extend(KINDS.map(|(_, plural)| (GROUP, plural, "get list watch patch", false)));
    for policies in ["validatingadmissionpolicies", "validatingadmissionpolicybindings"] {
        needs.push(("admissionregistration.k8s.io", policies, "get delete", false));
    }
    if run.plan.hops.iter().any(|it| it.forward.before.contains(&Step::FreeStatefulPods)) {
        needs.push(("", "pods", "list patch", false));
    }
    let lacks = async |((group, resource, _, is_local), verb): (Need, &str)| {
        let (plural, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        let namespace = if is_local { run.namespace() } else { "" };
        let mut review =
            Kind::new("authorization.k8s.io/v1", "SelfSubjectAccessReview").named("", "");
        review["spec"]["resourceAttributes"] = json!({"group": group, "resource": plural, "subresource": subresource, "verb": verb, "namespace": namespace});
        let answer = run.cluster.try_out(Write::Create, &review).await?;
        let place = if is_local { format!(" in {namespace}") } else { String::new() };
        Ok((answer.at("status.allowed") != true).then(|| format!("{verb} {resource}{place}")))
    };
    let each_verb = needs.iter().flat_map(|need| need.2.split(' ').map(|verb| (*need, verb)));
    let mut lacking =
        Vec::from_iter(run.cluster.each("rights", each_verb, lacks).await?.into_iter().flatten());
    lacking.sort();
    ensure!(lacking.is_empty(), "you lack the right to {}", lacking.join(", "));
    Ok(())
}
