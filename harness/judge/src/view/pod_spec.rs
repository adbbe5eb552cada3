//! The spec of a pod or of a template: what it asks for, and where it may run.

use std::{
    hash::{Hash, Hasher},
    sync::OnceLock,
};

use queueproof_model::{
    quantity::Quantity,
    work::{Requests, add, raise},
};
use serde_json::Value;

use super::parts::{Labels, Name, Present, Shared, fields};

fields! {
    struct Template { metadata: TemplateMetadata, spec: Shared<PodSpec> }

    struct TemplateMetadata { labels: Labels }

    #[derive(Clone)]
    struct PodSpec {
        containers: Vec<Container>,
        init_containers: Vec<Container>,
        resources: Resources,
        overhead: Option<Requests>,
        runtime_class_name: Option<Name>,
        resource_claims: Vec<Present>,
        node_name: Option<Name>,
        node_selector: Labels,
        tolerations: Vec<Toleration>,
        affinity: Affinity,
        scheduling_gates: Vec<Named>,
        #[serde(skip)]
        requests: OnceLock<Requests>,
    }

    #[derive(Clone)]
    struct Container { name: Name, image: Name, resources: Resources, restart_policy: Name }

    #[derive(Clone, Hash)]
    struct Resources { requests: Requests, limits: Requests }

    /// A toleration, or a taint, which has no operator.
    #[derive(Clone, Hash)]
    struct Toleration { key: Name, operator: Name, value: Name, effect: Name }

    #[derive(Clone)]
    struct Named { name: Name }

    #[derive(Clone)]
    struct Affinity { node_affinity: NodeAffinity }

    #[derive(Clone)]
    struct NodeAffinity { required_during_scheduling_ignored_during_execution: NodeSelector }

    #[derive(Clone)]
    struct NodeSelector { node_selector_terms: Vec<Term> }

    #[derive(Clone, Hash)]
    struct Term { match_expressions: Vec<Value>, match_fields: Vec<Value> }
}

impl Resources {
    /// A limit stands in for a missing request.
    pub(crate) fn asked(&self) -> Requests {
        self.limits.clone().into_iter().chain(self.requests.clone()).collect()
    }
}

impl Container {
    pub(crate) fn is_sidecar(&self) -> bool {
        self.restart_policy == "Always"
    }
}

impl PodSpec {
    pub(crate) fn all_containers(&self) -> impl Iterator<Item = &Container> {
        self.init_containers.iter().chain(self.containers.iter())
    }

    /// A node must meet one of these, if there are any.
    pub(crate) fn affinity_terms(&self) -> &[Term] {
        &self
            .affinity
            .node_affinity
            .required_during_scheduling_ignored_during_execution
            .node_selector_terms
    }

    /// The most that a pod needs at any moment of its life.
    pub(crate) fn requests(&self) -> &Requests {
        self.requests.get_or_init(|| {
            let (mut lasting, mut peak) = (Requests::new(), Requests::new());
            for init in self.init_containers.iter() {
                let mut moment = lasting.clone();
                add(&mut moment, init.resources.asked());
                if init.is_sidecar() {
                    lasting = moment.clone();
                }
                raise(&mut peak, moment);
            }
            self.containers.iter().for_each(|it| add(&mut lasting, it.resources.asked()));
            raise(&mut peak, lasting);
            peak.extend(self.resources.requests.clone());
            add(&mut peak, self.overhead.clone().unwrap_or_default());
            peak.retain(|_, amount| *amount > Quantity::ZERO);
            peak
        })
    }

    pub(crate) fn edited(&self, edit: impl FnOnce(&mut Self)) -> Self {
        let mut copy = Self { requests: OnceLock::new(), ..self.clone() };
        edit(&mut copy);
        copy
    }

    /// Hashes the fields by which Kueue decides whether, and on which flavor, such a pod fits.
    pub(super) fn hash_demand(&self, hasher: &mut impl Hasher) {
        (&self.node_selector, self.affinity_terms(), &self.tolerations).hash(hasher);
        (&self.resources, &self.overhead, &self.runtime_class_name).hash(hasher);
        (self.resource_claims.len(), self.init_containers.len()).hash(hasher);
        self.all_containers().for_each(|it| (&it.resources, &it.restart_policy).hash(hasher));
    }
}

#[test]
fn a_pod_needs_its_peak_with_sidecars_and_overhead() {
    use serde_json::json;

    let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
    let spec = json!({
        "initContainers": [{"resources": cpu("1"), "restartPolicy": "Always"}, {"resources": cpu("4")}],
        "containers": [{"resources": cpu("2")}, {"resources": {"limits": {"memory": "1Gi"}}}],
        "overhead": {"cpu": "250m"},
    });
    let spec: PodSpec = serde_json::from_value(spec).unwrap();
    assert_eq!(spec.requests()["cpu"].to_string(), "5250m");
    assert_eq!(spec.requests()["memory"].to_string(), "1Gi");
}
