//! Asks a release's own manager what it makes of a configuration.
//!
//! A manager logs its settings, with all defaults, and its gates before it looks for a cluster. It is
//! given a kubeconfig that does not exist, so it ends there.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use queueproof_host::{private, process::child_command};
use queueproof_model::{
    effective::Effective,
    gates::GateState,
    object::{Object, take},
    yaml,
};
use serde_json::{Value, json};

use crate::{route::Stop, settings::flag_list};

const DEADLINE: Duration = Duration::from_secs(30);
const NO_CLUSTER: &str = "no-cluster";

pub(crate) enum Answer {
    Takes(Effective),
    /// In its own words.
    Refuses(String),
    /// It cannot run on this machine, or has logged nothing that can be read.
    Silent,
}

impl Stop {
    pub(crate) async fn ask(
        &self,
        config: &Value,
        flags: &BTreeMap<String, bool>,
    ) -> Result<Answer> {
        let Some(manager) = &self.manager else { return Ok(Answer::Silent) };
        let (folder, mut config) = (tempfile::tempdir()?, config.clone());
        // Without its own certificates, it would first look for those of cert-manager.
        take(&mut config, "internalCertManagement");
        config["kind"] = json!("Configuration");
        private::write(&folder.path().join("config.yaml"), yaml::print(&config)?)?;
        let mut command = child_command(std::path::absolute(manager)?);
        command.env_clear().current_dir(&folder);
        command.args(["--config=config.yaml", "--zap-log-level=2", "--kubeconfig", NO_CLUSTER]);
        command.args((!flags.is_empty()).then(|| format!("--feature-gates={}", flag_list(flags))));
        Ok(match tokio::time::timeout(DEADLINE, command.output()).await {
            Ok(Ok(output)) => answer_in(&String::from_utf8_lossy(&output.stderr)),
            _ => Answer::Silent,
        })
    }

    /// Corrects the table's gates by those that the manager has.
    pub(crate) async fn learn_gates(&mut self) -> Result<()> {
        let plain =
            json!({"apiVersion": format!("config.kueue.x-k8s.io/{}", self.release.api.config)});
        let answer = self.ask(&plain, &BTreeMap::new()).await?;
        let Answer::Takes(Effective { gates: own, .. }) = answer else { return Ok(()) };
        for (_, gate) in self.release.gates.iter_mut().filter(|it| !own.contains_key(it.0)) {
            gate.state = GateState::Absent;
        }
        for (name, is_on) in own {
            let gate = self.release.gates.entry(name.clone()).or_default();
            if gate.is_on != is_on {
                self.unlisted_gates.insert(name, is_on);
            }
            if gate.state == GateState::Absent || gate.is_on != is_on {
                gate.state = if is_on { GateState::DefaultOn } else { GateState::DefaultOff };
                gate.is_on = is_on;
            }
        }
        Ok(())
    }
}

/// Goes by the fields of the log's lines, as releases word their messages differently.
fn answer_in(log: &str) -> Answer {
    let lines = Vec::from_iter(log.lines().filter_map(|it| serde_json::from_str::<Value>(it).ok()));
    let field = |name: &str| lines.iter().find_map(|it| it.get(name));
    let Some(failure) = lines.iter().rfind(|it| it["level"] == "error") else {
        return Answer::Silent;
    };
    if !failure.text("error").contains(NO_CLUSTER) {
        return Answer::Refuses(format!("{}: {}", failure.text("msg"), failure.text("error")));
    }
    let config = field("config").and_then(|it| yaml::parse::<Value>(it.as_str()?).ok());
    let gates = field("featureGates").and_then(|it| serde_json::from_value(it.clone()).ok());
    match config.zip(gates) {
        Some((config, gates)) => Answer::Takes(Effective::of(&config, gates, config.version())),
        None => Answer::Silent,
    }
}
