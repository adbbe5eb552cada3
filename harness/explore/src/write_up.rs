//! The report of one finding, for someone who has kubectl and no queueproof.

use std::fmt::Write;

use anyhow::{Context, Result};
use itertools::Itertools;
use queueproof_judge::Finding;
use queueproof_lab::steps::{
    Entry, Fault, History, Step,
    install::configuration,
    request::{Request, RequestBuilder, ToPod, ToWorkload, edit_containers},
    scope::Scope,
};
use queueproof_model::{
    object::{Object, PRIORITY_LABEL, QUEUE_LABEL, take},
    yaml,
};
use serde_json::{Value, json};

use crate::{
    generate::JOB_LABEL,
    group::{Example, Group},
    outcome::Outcome,
    setup::Setup,
    symptom::Symptom,
};

/// It runs until a file tells it to end, as the harness's own pods do.
const PROGRAM: &str = "trap 'while [ -e /tmp/hold ]; do sleep 1; done; exit 143' TERM; \
    until [ -s /tmp/exit ]; do sleep 1; done; exit $(cat /tmp/exit)";
const AMONG_OTHERS: &str = "It happened while the steps below were taken. Other steps in the same cluster may have caused it.";
const NOT_REPLAYED: &str =
    "The steps below showed it in the search. They have not been shrunk or proved.";

pub(crate) fn markdown(group: &Group) -> Result<String> {
    let Example { setup, outcome, symptom } = &group.example;
    let has_steps = !outcome.played.steps.is_empty();
    let moment = if has_steps { "After the last step below" } else { "Once the objects are there" };
    let mut text = match symptom.finding() {
        Some(finding) => what_is_wrong(finding, moment, matches!(symptom, Symptom::Hang(_)))?,
        None => {
            let (releases, found) =
                (group.example.releases().join(" and "), fenced("text", &group.example.about()));
            format!("# {releases} behave differently\n\n## What happens\n\n{moment}:\n\n{found}\n")
        }
    };
    let shown = match group.shown {
        Some((shown, of)) => &format!("The steps below showed it in {shown} of {of} replays."),
        None if group.breakdown.is_some() => AMONG_OTHERS,
        None => NOT_REPLAYED,
    };
    let ended = group.histories;
    writeln!(text, "## How often\n\n{shown} It ended {ended} of the generated histories.\n")?;
    let wait_ms = symptom.finding().and_then(|it| it.overdue_after_ms).unwrap_or(3_000);
    for (setup, side) in [setup].into_iter().chain(setup.against.as_deref()).zip(outcome.sides()) {
        text += &match setup.workers.is_empty() {
            true => how_to_reproduce(setup, side, &outcome.played, wait_ms)?,
            false => on_a_fleet(setup, side)?,
        };
    }
    writeln!(text, "With queueproof: {}.", replay_command(&group.name))?;
    Ok(text)
}

pub(crate) fn replay_command(name: &str) -> String {
    format!("`queueproof explore --replay {name}.yaml`")
}

/// A step, with the size, the queue and the class of a job that it submits.
pub(crate) fn in_words(step: &Step) -> String {
    let Step::Submit(job) = step else { return step.to_string() };
    let container = job.0.list("spec.template.spec.containers").first().unwrap_or_default();
    let requests = container.entries("resources.requests");
    let requests = requests.map(|(name, it)| format!("{} {name}", it.as_str().unwrap_or_default()));
    let labels = [(QUEUE_LABEL, "in"), (PRIORITY_LABEL, "as")].into_iter();
    let labels = labels.filter_map(|(key, word)| Some(format!("{word} {}", job.0.label(key)?)));
    let parts = [format!("{} pods", job.pod_count())].into_iter().chain(requests).chain(labels);
    format!("{step} ({})", parts.format(", "))
}

fn what_is_wrong(finding: &Finding, moment: &str, hangs: bool) -> Result<String> {
    let meaning = finding.cause.code().meaning().split(". ").next().unwrap_or_default();
    let mut text = format!("# {}\n\n## What happens\n\n", meaning.trim_end_matches(['.', ' ']));
    let found = fenced("text", &format!("{}: {}", finding.object, finding.message));
    writeln!(text, "{moment}:\n\n{found}")?;
    if hangs {
        text += "The manager hangs. From then on it serves no queue, not even a new one.\n\n";
    }
    if !finding.events.is_empty() {
        let events =
            finding.events.iter().map(|it| format!("revision {}: {}\n", it.revision, it.text));
        writeln!(text, "{}", fenced("text", &String::from_iter(events)))?;
    }
    let holds_when = queueproof_judge::explain::check(finding.check).holds_when;
    writeln!(text, "## What should happen\n\n{holds_when}\n")?;
    Ok(text)
}

/// No command can say how the reader's clusters are to be joined, or their link cut.
fn on_a_fleet(setup: &Setup, outcome: &Outcome) -> Result<String> {
    let (subjects, file) = (outcome.report.subjects.join("; "), setup.file(outcome.played.clone()));
    Ok(format!(
        "## Environment\n\n{subjects}. The pods were simulated.\n\n## How to reproduce it\n\n\
         Create the objects below in the namespace `team` of a MultiKueue manager and of each worker, and \
         give the manager's ClusterQueues the admission check. Then take the steps.\n\n{}\n",
        fenced("yaml", &yaml::print(&file)?)
    ))
}

fn how_to_reproduce(
    setup: &Setup,
    outcome: &Outcome,
    played: &History,
    wait_ms: u64,
) -> Result<String> {
    let manifest = &outcome.recording.0;
    let release = |name: &str| {
        let subject = manifest.subjects.iter().find(|it| it.wanted == name);
        subject.map(|it| &it.release).with_context(|| format!("{name} did not run"))
    };
    let scope = Scope::Numbered(manifest.prefix.clone().unwrap_or_default());
    let mut requests = RequestBuilder::new(played, &scope, release(&setup.release)?);
    requests.container = json!({"image": "busybox", "command": ["sh", "-c", PROGRAM]});
    let (config, gates) = configuration(requests.release, &setup.settings);

    let subjects = outcome.report.subjects.join(", then ");
    let tools = manifest.tools.iter().map(|(name, version)| format!("{name} {version}")).join(", ");
    let mut text = format!("## Environment\n\n{subjects}, with {tools}.\n");
    text += "The pods were simulated. The manager had its chart's configuration, with:\n\n";
    writeln!(text, "{}", fenced("yaml", &yaml::print(&config)?))?;
    if !gates.is_empty() {
        let gates = gates.iter().map(|(name, is_on)| format!("{name}={is_on}")).join(",");
        writeln!(text, "{}", fenced("text", &format!("--feature-gates={gates}")))?;
    }
    text += "## How to reproduce it\n\n";
    if played.objects.iter().any(|it| it.kind() == "Node") {
        text += "The Nodes have no kubelet. Use KWOK to run their pods, or give their labels and sizes to real nodes.\n\n";
    }
    let mut shell = create(&requests.objects())?;
    writeln!(shell, "sleep {}", manifest.bounds.stale_ms.div_ceil(1000))?;
    for (number, Entry { step, at_once, .. }) in (1..).zip(&played.steps) {
        let pause = if *at_once || number == 1 { "" } else { "sleep 3\n" };
        write!(shell, "{pause}\n# {number}. {step}\n{}", commands(&requests, step)?)?;
        if let Step::Upgrade(to) = step {
            requests.release = release(to)?;
        }
    }
    writeln!(shell, "\nsleep {}", wait_ms.div_ceil(1000))?;
    let kinds = "workloads,localqueues,clusterqueues,pods";
    writeln!(shell, "kubectl get --namespace {} --output yaml {kinds}", scope.namespace())?;
    Ok(text + &fenced("sh", &shell) + "\n")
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
        if object.kind() != "Node"
            && let Some(status) = take(&mut object, "status")
        {
            let (named, patch) = (words(&object)?, quoted(&json!({"status": status}).to_string())?);
            statuses += &format!(
                "kubectl patch {named} --subresource status --type merge --patch {patch}\n"
            );
        }
        // An init container that is no sidecar must end.
        edit_containers(&mut object, "initContainers", |container| {
            if !container.has("restartPolicy") {
                container["command"] = json!(["true"]);
            }
        });
        documents.push(yaml::print(&object)?);
    }
    // Each line of a document has a key or is indented, so none can end the text.
    Ok(format!("kubectl create --filename - <<'END'\n{}END\n{statuses}", documents.join("---\n")))
}

fn commands(requests: &RequestBuilder, act: &Step) -> Result<String> {
    let Some((request, job)) = requests.of(act).zip(act.target()) else {
        return Ok(match act {
            Step::Wait(seconds) => format!("sleep {seconds}\n"),
            Step::Fault(Fault::Restart | Fault::RestartAtRest) => RESTART.into(),
            Step::Fault(fault) => {
                let fault = json!(fault).to_string();
                format!(
                    "# kubectl cannot time this fault, which strikes during the next step: {fault}\n"
                )
            }
            _ => "read -r -p 'Upgrade Kueue, and press Enter. '\n".into(),
        });
    };
    let kubectl = format!("kubectl --namespace {}", requests.scope.namespace());
    let for_each = format!("\n  xargs -I {{}} {kubectl}");
    Ok(match request {
        Request::Create(objects) => create(&objects)?,
        Request::Patch(object, patch) => {
            let part = if patch.has("status") { " --subresource status" } else { "" };
            let (named, patch) = (words(&object)?, quoted(&patch.to_string())?);
            format!("kubectl patch {named}{part} --type merge --patch {patch}\n")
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
            let selector = quoted(&format!("{JOB_LABEL}={}", job.name))?;
            let running = format!("--selector {selector} --field-selector status.phase=Running");
            let last = most.map(|it| format!(" tail -n {it} |")).unwrap_or_default();
            format!("{kubectl} get pods {running} --output name |{last}{for_each} {command}\n")
        }
        Request::ToProvisioningRequests(says, _) => {
            format!(
                "# Have the autoscaler give this job's ProvisioningRequest the condition {says:?}.\n"
            )
        }
        Request::ToWorkloads(what) => {
            let command = match what {
                ToWorkload::Activate(is_active) => format!(
                    r#"patch {{}} --type merge --patch '{{"spec":{{"active":{is_active}}}}}'"#
                ),
                ToWorkload::Answer(state) => {
                    let patch = json!([{"op": "replace", "path": "/status/admissionChecks/0/state", "value": state}]);
                    let patch = quoted(&patch.to_string())?;
                    format!("patch {{}} --subresource status --type json --patch {patch}")
                }
                ToWorkload::Delete => "delete {} --wait=false".into(),
            };
            let pattern = quoted(&format!("[/-]{}(-|$)", job.name))?;
            format!(
                "{kubectl} get workloads --output name | grep -E {pattern} |{for_each} {command}\n"
            )
        }
    })
}

const RESTART: &str = "kubectl --namespace kueue-system delete pods --selector control-plane=controller-manager --force\n\
    sleep 20\nkubectl --namespace kueue-system rollout status deployment kueue-controller-manager\n";
