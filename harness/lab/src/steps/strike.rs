//! Harms the manager just after one of its writes, while it is in the middle of its work.

use std::{collections::BTreeSet, time::Duration};

use anyhow::Result;
use queueproof_api::manager;
use queueproof_cluster::CUT_OFF;
use queueproof_model::{
    history::{Event, Record},
    object::Object,
    work,
};
use serde_json::Value;
use tokio::{sync::mpsc::UnboundedReceiver, time::timeout};

use super::step::{Decision, Fault};
use crate::Lab;

/// It is shorter than the time for which a controller may act on what is no longer true, and than
/// the time after which a leader gives up its lease.
const CUT_OFF_FOR: Duration = Duration::from_secs(3);

/// A fault that waits for its write.
pub struct Armed {
    decision: Decision,
    kills: bool,
    /// The UIDs of the Workloads of which the decision is old news.
    decided: BTreeSet<String>,
}

impl Decision {
    fn shows_in(self, workload: &Value) -> bool {
        match self {
            Self::Reservation => work::holds_quota(workload),
            Self::Eviction => workload.is("Evicted"),
            Self::Finish => workload.is("Finished"),
        }
    }
}

impl Armed {
    /// There is none for a fault that strikes at once.
    pub async fn new(lab: &Lab, fault: Fault) -> Result<Option<Self>> {
        let (Fault::KillAfter(decision) | Fault::CutOffAfter(decision)) = fault else {
            return Ok(None);
        };
        let workloads = lab.api.list_kinds(["Workload"]).await?;
        let decided = workloads.iter().filter(|it| decision.shows_in(it));
        let decided = decided.map(|it| it.uid().into()).collect();
        Ok(Some(Self { decision, kills: matches!(fault, Fault::KillAfter(_)), decided }))
    }

    fn is_set_off_by(&mut self, record: &Record) -> bool {
        match &record.event {
            Event::Put(object) if object.kind() != "Workload" => false,
            Event::Put(workload) if self.decision.shows_in(workload) => {
                self.decided.insert(workload.uid().into())
            }
            Event::Put(workload) => {
                self.decided.remove(workload.uid());
                false
            }
            _ => false,
        }
    }

    /// Returns once a manager of `release` works again. If the write does not come within the time
    /// for a stale view, the fault strikes then.
    pub async fn strike(
        mut self,
        lab: &Lab,
        release: &str,
        records: &mut UnboundedReceiver<Record>,
    ) -> Result<()> {
        let pods = manager::pods(&lab.api, "").await?;
        let write =
            async { while records.recv().await.is_some_and(|it| !self.is_set_off_by(&it)) {} };
        let _ = timeout(lab.session.stale_view, write).await;
        if self.kills {
            return lab.restart_manager(release).await;
        }
        for value in [Some("true"), None] {
            for pod in &pods {
                lab.jobs.annotate(pod, CUT_OFF, value).await?;
            }
            if value.is_some() {
                lab.session.fault("the manager is cut off from the API server".into()).await?;
                lab.let_time_pass(CUT_OFF_FOR).await?;
            }
        }
        Ok(())
    }
}

#[test]
fn only_a_new_decision_sets_it_off() {
    let mut armed =
        Armed { decision: Decision::Eviction, kills: true, decided: ["old".into()].into() };
    let mut is_set_off = |uid: &str, status: &str| {
        let conditions = serde_json::json!([{"type": "Evicted", "status": status}]);
        let workload = serde_json::json!({"kind": "Workload", "metadata": {"uid": uid}, "status": {"conditions": conditions}});
        armed.is_set_off_by(&Record { seq: 0, ms: 0, rev: 0, event: Event::Put(workload.into()) })
    };
    let writes = [("old", "True"), ("new", "False"), ("old", "False"), ("old", "True")];
    assert_eq!(writes.map(|(uid, status)| is_set_off(uid, status)), [false, false, false, true]);
}
