//! Faults, made as refusals by the API server. The operator is told nothing.

use anyhow::{Context, Result, ensure};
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
        roles.retain(|it| {
            it["metadata"]["annotations"]["meta.helm.sh/release-name"] == OPERATOR.name
        });
        for role in &roles {
            let rules = role.list("rules").iter().flat_map(|rule| without(rule, verb, resource));
            api.merge(role, json!({"rules": Value::from_iter(rules)})).await?;
        }
        let request = json!({"verb": verb, "group": group, "resource": resource, "namespace": self.namespace});
        let ban = Denial { case: self, means: DeniedBy::Roles(roles, request) };
        ban.until_in_force(true).await?;
        Ok(ban)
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
        let ban = Denial { case: self, means: DeniedBy::Policy(binding) };
        ban.until_in_force(true).await?;
        Ok(ban)
    }

    /// Makes a ResourceQuota that allows only so many objects of a resource.
    pub async fn limit_objects(&self, resource: &str, count: u32) -> Result<()> {
        let (lab, metadata) = (self.lab(), json!({"namespace": self.namespace, "name": "ration"}));
        let spec = json!({"hard": {format!("count/{resource}"): count.to_string()}});
        lab.objects.create_all(&[json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": spec})]).await?;
        lab.session
            .until("the ResourceQuota to be in force", async || {
                let quota =
                    lab.api.get(&Kind::core("ResourceQuota"), &self.namespace, "ration").await?;
                ensure!(quota.has("status.used"), "it has no status");
                Ok(())
            })
            .await
    }

    /// Applies an edit that the admission policies of the operator's chart would refuse, by first
    /// taking them out of force.
    pub async fn edit_past_policies(&self, job: &crate::Job, patch: Value) -> Result<()> {
        let api = &self.lab().api;
        for binding in api.list(&Kind::new(POLICIES, BINDING), "").await? {
            if binding["metadata"]["annotations"]["meta.helm.sh/release-name"] == OPERATOR.name {
                api.delete(&binding).await?;
            }
        }
        // A policy stays in force for a moment, so a refusal is worth another try.
        let write =
            async || api.merge(&job.0, patch.clone()).await.map_err(|it| anyhow::anyhow!("{it:#}"));
        self.lab().session.until(&format!("{} to be edited", job.0.id()), write).await
    }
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
    [rest, narrowed]
        .into_iter()
        .filter(|it| !it.list("resources").is_empty() && !it.list("verbs").is_empty())
        .collect()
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
        self.until_in_force(false).await
    }

    async fn until_in_force(&self, wanted: bool) -> Result<()> {
        let what = if wanted { "a refusal to be in force" } else { "a refusal to be lifted" };
        self.case
            .lab()
            .session
            .until(what, async || {
                ensure!(self.is_in_force().await? == wanted, "it is not");
                Ok(())
            })
            .await
    }

    async fn is_in_force(&self) -> Result<bool> {
        let api = &self.case.lab().api;
        match &self.means {
            DeniedBy::Policy(binding) => {
                let metadata = json!({"namespace": self.case.namespace, "name": binding.name()});
                match api
                    .dry_run(
                        &json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}),
                    )
                    .await
                {
                    Err(error) if error.is::<Permanent>() => Ok(true),
                    other => other.map(|_| false),
                }
            }
            DeniedBy::Roles(_, request) => {
                let pods = api.list(&Kind::core("Pod"), OPERATOR.namespace).await?;
                let account = pods
                    .first()
                    .context("the operator has no pod")?
                    .text("spec.serviceAccountName");
                let spec = json!({"user": format!("system:serviceaccount:{}:{account}", OPERATOR.namespace), "resourceAttributes": request});
                let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": spec});
                Ok(api.post(&review, "").await?.at("status.allowed") != true)
            }
        }
    }
}
