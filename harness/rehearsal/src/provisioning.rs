//! The admission checks that ask the autoscaler, as the probes meet them.

use std::collections::BTreeSet;

use anyhow::Result;
use queueproof_api::Kind;
use queueproof_lab::Lab;
use queueproof_model::object::{Object, PROVISIONING_CONTROLLER, PROVISIONING_CRD};
use serde_json::Value;

pub(super) fn is_its_check(object: &Value) -> bool {
    object.kind() == "AdmissionCheck"
        && object.text("spec.controllerName") == PROVISIONING_CONTROLLER
}

/// The admission checks that Kueue passes once the autoscaler has answered.
#[derive(Default)]
pub(super) struct Checks(BTreeSet<String>);

impl Checks {
    pub(super) async fn read(lab: &Lab) -> Result<Self> {
        if lab.api.find(&Kind::crd(), "", PROVISIONING_CRD).await?.is_none() {
            return Ok(Self::default());
        }
        let all = lab.api.list_stored("AdmissionCheck").await?;
        Ok(Self(all.iter().filter(|it| is_its_check(it)).map(|it| it.name().into()).collect()))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether this is the state of one of them, and it is ready or not as given.
    fn is(&self, state: &Value, is_ready: bool) -> bool {
        self.0.contains(state.text("name")) && (state["state"] == "Ready") == is_ready
    }

    pub(super) fn has_passed(&self, state: &Value) -> bool {
        self.is(state, true)
    }

    /// Whether a Workload has quota, and one of them is still to be passed.
    pub(super) fn hold_back(&self, workload: &Value) -> bool {
        let mut states = workload.list("status.admissionChecks").iter();
        workload.is("QuotaReserved") && states.any(|it| self.is(it, false))
    }
}
