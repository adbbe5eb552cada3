//! The report of one finding, for someone who has kubectl and no queueproof.

use std::fmt::Write;

use anyhow::{Context, Result};
use queueproof_lab::steps::{
    Step,
    install::configuration,
    request::{Request, RequestBuilder, ToPod, ToWorkload},
    scope::{Scope, owner},
};
use queueproof_model::{
    history::Event,
    object::{Object, kueue_kinds, take},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    generate::JOB_LABEL,
    reduction::{Example, Group},
    shared_cluster::Breakdown,
};

/// It runs until a file tells it to end, as the harness's own pods do.
const PROGRAM: &str = "trap 'while [ -e /tmp/hold ]; do sleep 1; done; exit 143' TERM; \
    until [ -s /tmp/exit ]; do sleep 1; done; exit $(cat /tmp/exit)";

pub(crate) fn markdown(name: &str, group: &Group) -> Result<String> {
    let Example { setup, outcome, finding } = &group.example;
    let (manifest, records) = &outcome.recording;
    let release = |name: &str| {
        let subject = manifest.subjects.iter().find(|it| it.wanted == name);
        subject.map(|it| &it.release).with_context(|| format!("{name} did not run"))
    };
    let own = records.iter().find_map(|it| match &it.event {
        Event::Put(object) => owner(&object.id()),
        _ => None,
    });
    let scope = Scope::numbered(own.unwrap_or(1));
    let mut requests = RequestBuilder::new(&outcome.played, &scope, release(&setup.release)?);
    requests.container = json!({"image": "busybox", "command": ["sh", "-c", PROGRAM]});
    let (config, gates) = configuration(requests.release, &setup.settings);

    let mut text = format!(
        "# {}\n\n## What happens\n\n",
        finding
            .cause
            .code()
            .meaning()
            .split_inclusive(". ")
            .next()
            .unwrap_or_default()
            .trim_end_matches(['.', ' '])
    );
    let moment = if outcome.played.steps.is_empty() {
        "Once the objects are there"
    } else {
        "After the last step below"
    };
    writeln!(
        text,
        "{moment}:\n\n{}",
        fenced("text", &format!("{}: {}", finding.object, finding.message))
    )?;
    if group.broke_by() == Some(Breakdown::Hang) {
        text += "The manager hangs. From then on it serves no queue, not even a new one.\n\n";
    }
    if !finding.events.is_empty() {
        let events =
            finding.events.iter().map(|it| format!("revision {}: {}\n", it.revision, it.text));
        writeln!(text, "{}", fenced("text", &String::from_iter(events)))?;
    }
    writeln!(
        text,
        "## What should happen\n\n{}\n",
        queueproof_judge::explain::check(finding.check).holds_when
    )?;
    let shown = match group.shown {
        Some((shown, of)) => format!("The steps below showed it in {shown} of {of} replays."),
        None if group.breakdown.is_some() => {
            "It happened while the steps below were taken. Other steps in the same cluster may have caused it."
                .into()
        }
        None => {
            "The steps below showed it once. No smaller history did, and they were not replayed."
                .into()
        }
    };
    writeln!(
        text,
        "## How often\n\n{shown} It ended {} of the generated histories.\n",
        group.histories
    )?;
    let tools =
        Vec::from_iter(manifest.tools.iter().map(|(name, version)| format!("{name} {version}")));
    writeln!(
        text,
        "## Environment\n\n{}, with {}.",
        outcome.report.subjects.join(", then "),
        tools.join(", ")
    )?;
    writeln!(
        text,
        "The pods were simulated. The manager had its chart's configuration, with:\n\n{}",
        fenced("yaml", &yaml::print(&config)?)
    )?;
    if !gates.is_empty() {
        let gates = Vec::from_iter(gates.iter().map(|(name, is_on)| format!("{name}={is_on}")));
        writeln!(text, "{}", fenced("text", &format!("--feature-gates={}", gates.join(","))))?;
    }
    text += "## How to reproduce it\n\n";
    if outcome.played.objects.iter().any(|it| it.kind() == "Node") {
        text += "The Nodes have no kubelet. Use KWOK to run their pods, or give their labels and sizes to real nodes.\n\n";
    }
    let mut objects = requests.objects();
    objects.sort_by_key(|it| kueue_kinds().position(|kind| kind == it.kind()));
    let mut shell =
        format!("{}sleep {}\n", create(&objects)?, manifest.bounds.stale_ms.div_ceil(1000));
    for (number, entry) in (1..).zip(&outcome.played.steps) {
        let pause = if entry.at_once || number == 1 { "" } else { "sleep 3\n" };
        write!(
            shell,
            "{pause}\n# {number}. {}\n{}",
            entry.step,
            commands(&requests, &entry.step)?
        )?;
        if let Step::Upgrade(to) = &entry.step {
            requests.release = release(to)?;
        }
    }
    let wait = finding.overdue_after_ms.map_or(3, |it| it.div_ceil(1000));
    write!(
        shell,
        "\nsleep {wait}\nkubectl get --namespace {} --output yaml workloads,localqueues,clusterqueues,pods\n",
        scope.namespace()
    )?;
    writeln!(
        text,
        "{}\nWith queueproof: `queueproof explore --replay {name}.yaml`.",
        fenced("sh", &shell)
    )?;
    Ok(text)
}

/// No text can end the block early.
fn fenced(language: &str, text: &str) -> String {
    let longest = text.split(|it| it != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", text.trim_end())
}

fn quoted(text: &str) -> Result<String> {
    Ok(shlex::try_quote(text)?.into())
}

/// The words by which kubectl finds an object.
fn words(object: &Value) -> Result<String> {
    let resource = [object.kind().to_lowercase().as_str(), object.group()].join(".");
    let named = format!("{} {}", quoted(resource.trim_end_matches('.'))?, quoted(object.name())?);
    Ok(match object.namespace() {
        "" => named,
        namespace => format!("--namespace {namespace} {named}"),
    })
}

fn create(objects: &[Value]) -> Result<String> {
    let (mut documents, mut statuses) = (Vec::new(), String::new());
    for mut object in objects.iter().cloned() {
        if let Some(status) =
            (object.kind() != "Node").then(|| take(&mut object, "status")).flatten()
        {
            let patch = quoted(&json!({"status": status}).to_string())?;
            writeln!(
                statuses,
                "kubectl patch {} --subresource status --type merge --patch {patch}",
                words(&object)?
            )?;
        }
        // An init container that is no sidecar must end.
        for pod in ["/spec", "/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
            let inits =
                object.pointer_mut(&format!("{pod}/initContainers")).and_then(Value::as_array_mut);
            inits
                .into_iter()
                .flatten()
                .filter(|it| !it.has("restartPolicy"))
                .for_each(|it| it["command"] = json!(["true"]));
        }
        documents.push(yaml::print(&object)?);
    }
    // Each line of a document has a key or is indented, so none can end the text.
    Ok(format!("kubectl create --filename - <<'END'\n{}END\n{statuses}", documents.join("---\n")))
}

fn commands(requests: &RequestBuilder, act: &Step) -> Result<String> {
    let Some((request, job)) = requests.of(act).zip(act.target()) else {
        return Ok(match act {
            Step::Wait(seconds) => format!("sleep {seconds}\n"),
            Step::Fault(_) => RESTART.into(),
            _ => "read -r -p 'Upgrade Kueue, and press Enter. '\n".into(),
        });
    };
    let kubectl = format!("kubectl --namespace {}", requests.scope.namespace());
    Ok(match request {
        Request::Create(objects) => create(&objects)?,
        Request::Patch(object, patch) => {
            format!(
                "kubectl patch {} --type merge --patch {}\n",
                words(&object)?,
                quoted(&patch.to_string())?
            )
        }
        Request::Delete(object) => format!("kubectl delete {} --wait=false\n", words(&object)?),
        Request::ToPods(most, what) => {
            let inside = |command| format!("exec {{}} --container work -- sh -c '{command}'");
            let command = match what {
                ToPod::Exit(code) => inside(format!("echo {code} > /tmp/exit")),
                ToPod::Hold => inside("touch /tmp/hold".into()),
                ToPod::LetGo => inside("rm -f /tmp/hold".into()),
                ToPod::Delete => "delete {} --wait=false".into(),
            };
            let (selector, last) = (
                quoted(&format!("{JOB_LABEL}={}", job.name))?,
                most.map(|it| format!(" tail -n {it} |")),
            );
            format!(
                "{kubectl} get pods --selector {selector} --field-selector status.phase=Running --output name |{}\n  xargs -I {{}} {kubectl} {command}\n",
                last.unwrap_or_default()
            )
        }
        Request::ToWorkloads(what) => {
            let command = match what {
                ToWorkload::Activate(is_active) => format!(
                    r#"patch {{}} --type merge --patch '{{"spec":{{"active":{is_active}}}}}'"#
                ),
                ToWorkload::Answer(state) => {
                    let patch = json!([{"op": "replace", "path": "/status/admissionChecks/0/state", "value": state}]);
                    format!(
                        "patch {{}} --subresource status --type json --patch {}",
                        quoted(&patch.to_string())?
                    )
                }
                ToWorkload::Delete => "delete {} --wait=false".into(),
            };
            let pattern = quoted(&format!("[/-]{}(-|$)", job.name))?;
            format!(
                "{kubectl} get workloads --output name | grep -E {pattern} |\n  xargs -I {{}} {kubectl} {command}\n"
            )
        }
    })
}

const RESTART: &str = "kubectl --namespace kueue-system delete pods --selector control-plane=controller-manager --force\n\
    sleep 20\nkubectl --namespace kueue-system rollout status deployment kueue-controller-manager\n";
