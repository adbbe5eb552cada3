//! Faults, made as refusals by the API server. The operator is told nothing.

use anyhow::{Context, Result};
use queueproof_api::Kind;
use queueproof_host::wait::Permanent;
use queueproof_model::object::Object;
use serde_json::{Value, json};

use super::Case;
use crate::operator::OPERATOR;

const POLICIES: &str = "admissionregistration.k8s.io/v1";
const BINDING: &str = "ValidatingAdmissionPolicyBinding";
const VERBS: [&str; 8] =
    ["get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"];

/// A refusal that is in force until it is lifted.
pub struct Denial<'a> {
    case: &'a Case<'a>,
    means: DeniedBy,
}

enum DeniedBy {
    /// The operator's ClusterRoles as they were, and what they no longer allow.
    Roles(Vec<Value>, Value),
    /// A policy's binding.
    Policy(Value),
}

impl Case<'_> {
    /// Takes a verb out of the operator's ClusterRoles. `resource` is a plural and its group, such
    /// as `workloads.kueue.x-k8s.io`.
    pub async fn revoke(&self, verb: &str, resource: &str) -> Result<Denial<'_>> {
        let (api, (resource, group)) =
            (&self.lab().api, resource.split_once('.').unwrap_or((resource, "")));
        let mut roles =
            api.list(&Kind::new("rbac.authorization.k8s.io/v1", "ClusterRole"), "").await?;
        roles.retain(is_the_operators);
        for role in &roles {
            let rules = role.list("rules").iter().flat_map(|rule| without(rule, verb, resource));
            api.merge(role, json!({"rules": Value::from_iter(rules)})).await?;
        }
        let request = json!({"verb": verb, "group": group, "resource": resource, "namespace": self.namespace});
        Denial { case: self, means: DeniedBy::Roles(roles, request) }.until_in_force(true).await
    }

    /// Makes an admission policy forbid the operator an operation, such as `CREATE`, in the case's
    /// namespace.
    pub async fn forbid(&self, operation: &str, resource: &str) -> Result<Denial<'_>> {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let name = format!("{}-{}-{resource}", self.namespace, operation.to_lowercase());
        let rule = |group, operation, resource| json!({"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": [resource]});
        // It also forbids a ConfigMap of its own name, by which it can be seen to be in force.
        let allowed = format!(
            "request.name != {0} && (request.resource.resource != {1} || !request.userInfo.username.startsWith({2}))",
            json!(name),
            json!(resource),
            json!(format!("system:serviceaccount:{}:", OPERATOR.namespace)),
        );
        let policy = json!({"apiVersion": POLICIES, "kind": "ValidatingAdmissionPolicy", "metadata": {"name": name}, "spec": {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}},
                "resourceRules": [rule(group, operation, resource), rule("", "CREATE", "configmaps")],
            },
            "validations": [{"expression": allowed, "reason": "Forbidden", "message": "forbidden by the scenario"}],
        }});
        let spec = json!({"policyName": name, "validationActions": ["Deny"]});
        let binding = json!({"apiVersion": POLICIES, "kind": BINDING, "metadata": {"name": name}, "spec": spec});
        self.lab().objects.create_all(&[policy, binding.clone()]).await?;
        Denial { case: self, means: DeniedBy::Policy(binding) }.until_in_force(true).await
    }

    /// Makes a ResourceQuota that allows only so many objects of a resource.
    pub async fn limit_objects(&self, resource: &str, count: u32) -> Result<()> {
        let lab = self.lab();
        let mut quota = Kind::core("ResourceQuota").named(&self.namespace, "ration");
        quota["spec"] = json!({"hard": {format!("count/{resource}"): count.to_string()}});
        lab.objects.create_all(std::slice::from_ref(&quota)).await?;
        let is_used = async || Ok(lab.api.get_again(&quota).await?.has("status.used"));
        lab.session
            .until_true("the ResourceQuota to be in force", "it has no status", is_used)
            .await
    }

    /// Applies an edit that the admission policies of the operator's chart would refuse, by first
    /// taking them out of force.
    pub async fn edit_past_policies(&self, job: &crate::Job, patch: Value) -> Result<()> {
        let api = &self.lab().api;
        for binding in api.list(&Kind::new(POLICIES, BINDING), "").await? {
            if is_the_operators(&binding) {
                api.delete(&binding).await?;
            }
        }
        // A policy stays in force for a moment, so a refusal is worth another try.
        let write =
            async || api.merge(&job.0, patch.clone()).await.map_err(|it| anyhow::anyhow!("{it:#}"));
        self.lab().session.until(&format!("{} to be edited", job.0.id()), write).await
    }
}

fn is_the_operators(object: &Value) -> bool {
    object.annotation("meta.helm.sh/release-name") == Some(OPERATOR.name)
}

/// An RBAC rule, split so that one resource loses one verb.
fn without(rule: &Value, verb: &str, resource: &str) -> Vec<Value> {
    let (own, others): (Vec<_>, Vec<_>) =
        rule.list("resources").iter().partition(|it| *it == resource);
    if own.is_empty() {
        return vec![rule.clone()];
    }
    let granted =
        |it: &&str| rule.list("verbs").iter().any(|granted| granted == "*" || granted == it);
    let verbs: Vec<_> = VERBS.into_iter().filter(granted).filter(|it| *it != verb).collect();
    let (mut rest, mut narrowed) = (rule.clone(), rule.clone());
    rest["resources"] = json!(others);
    (narrowed["resources"], narrowed["verbs"]) = (json!(own), json!(verbs));
    let allows =
        |rule: &Value| !rule.list("resources").is_empty() && !rule.list("verbs").is_empty();
    [rest, narrowed].into_iter().filter(allows).collect()
}

impl Denial<'_> {
    pub async fn lift(self) -> Result<()> {
        let api = &self.case.lab().api;
        match &self.means {
            DeniedBy::Policy(binding) => api.delete_with(binding, json!({})).await?,
            DeniedBy::Roles(roles, _) => {
                for role in roles {
                    api.merge(role, json!({"rules": role["rules"]})).await?;
                }
            }
        }
        self.until_in_force(false).await.map(drop)
    }

    async fn until_in_force(self, wanted: bool) -> Result<Self> {
        let what = if wanted { "a refusal to be in force" } else { "a refusal to be lifted" };
        let is_as_wanted = async || Ok(self.is_in_force().await? == wanted);
        self.case.lab().session.until_true(what, "it is not", is_as_wanted).await?;
        Ok(self)
    }

    async fn is_in_force(&self) -> Result<bool> {
        let api = &self.case.lab().api;
        match &self.means {
            DeniedBy::Policy(binding) => {
                let probe = Kind::core("ConfigMap").named(&self.case.namespace, binding.name());
                match api.dry_run(&probe).await {
                    Err(error) if error.is::<Permanent>() => Ok(true),
                    other => other.map(|_| false),
                }
            }
            DeniedBy::Roles(_, request) => {
                let pods = api.list(&Kind::core("Pod"), OPERATOR.namespace).await?;
                let pod = pods.first().context("the operator has no pod")?;
                let account = pod.text("spec.serviceAccountName");
                let spec = json!({"user": format!("system:serviceaccount:{}:{account}", OPERATOR.namespace), "resourceAttributes": request});
                let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
                Ok(api.post(&review, "").await?.at("status.allowed") != true)
            }
        }
    }
}
