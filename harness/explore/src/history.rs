//! A history as data: some queue objects, and steps that act on them. Any part of one can be played,
//! as a step that finds nothing to act on is passed over.
//!
//! Objects are spelt as in v1beta2 and have no namespace.

use std::fmt;

use queueproof_model::{
    jobs::{self, JobKind},
    object::Object,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The kinds that need no operator.
pub(crate) static JOB_KINDS: [&JobKind; 6] = [
    &jobs::BATCH_JOB,
    &jobs::CRON_JOB,
    &jobs::POD,
    &jobs::POD_GROUP,
    &jobs::DEPLOYMENT,
    &jobs::STATEFUL_SET,
];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct History {
    pub(crate) objects: Vec<Value>,
    pub(crate) steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct Step {
    #[serde(flatten)]
    pub(crate) act: Act,
    /// Whether it follows the last step with no wait for the controllers.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) at_once: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case", deny_unknown_fields)]
pub(crate) enum Act {
    Submit(Value),
    /// Lets this many of a job's running pods succeed, or all of them.
    End {
        job: Name,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pods: Option<usize>,
    },
    /// Makes one running pod fail.
    Fail(Name),
    DeletePod(Name),
    /// Its running pods will outlast their deletion, until `LetGo` or the end of their grace period.
    Hold(Name),
    LetGo(Name),
    Resize {
        job: Name,
        pods: u32,
    },
    Deactivate(Name),
    Activate(Name),
    /// Writes the state of a job's admission checks, as their controllers would.
    Answer {
        job: Name,
        state: String,
    },
    Create(Value),
    Edit {
        object: Name,
        patch: Value,
    },
    Delete(Name),
    Stop {
        queue: Name,
        drain: bool,
    },
    Resume(Name),
    /// Seconds.
    Wait(u16),
    Fault(Fault),
}

/// What happens to all the histories of a cluster at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Fault {
    Restart,
    Upgrade,
}

/// `Kind/name`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub(crate) struct Name {
    pub(crate) kind: String,
    pub(crate) name: String,
}

impl Name {
    pub(crate) fn new(kind: &str, name: &str) -> Self {
        Self { kind: kind.into(), name: name.into() }
    }

    pub(crate) fn of(object: &Value) -> Self {
        Self::new(object.kind(), object.name())
    }

    pub(crate) fn job_kind(&self) -> Option<&'static JobKind> {
        JOB_KINDS.into_iter().find(|it| it.kind == self.kind)
    }
}

impl TryFrom<String> for Name {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let (kind, name) = text.split_once('/').ok_or("an object is named as Kind/name")?;
        Ok(Self::new(kind, name))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl From<Act> for Step {
    fn from(act: Act) -> Self {
        Self { act, at_once: false }
    }
}

impl Act {
    pub(crate) fn verb(&self) -> &'static str {
        match self {
            Self::Submit(_) => "submit",
            Self::End { .. } => "end",
            Self::Fail(_) => "fail",
            Self::DeletePod(_) => "delete-pod",
            Self::Hold(_) => "hold",
            Self::LetGo(_) => "let-go",
            Self::Resize { .. } => "resize",
            Self::Deactivate(_) => "deactivate",
            Self::Activate(_) => "activate",
            Self::Answer { .. } => "answer",
            Self::Create(_) => "create",
            Self::Edit { .. } => "edit",
            Self::Delete(_) => "delete",
            Self::Stop { .. } => "stop",
            Self::Resume(_) => "resume",
            Self::Wait(_) => "wait",
            Self::Fault(Fault::Restart) => "restart",
            Self::Fault(Fault::Upgrade) => "upgrade",
        }
    }

    pub(crate) fn target(&self) -> Option<Name> {
        match self {
            Self::Submit(object) | Self::Create(object) => Some(Name::of(object)),
            Self::End { job: it, .. }
            | Self::Fail(it)
            | Self::DeletePod(it)
            | Self::Hold(it)
            | Self::LetGo(it)
            | Self::Resize { job: it, .. }
            | Self::Deactivate(it)
            | Self::Activate(it)
            | Self::Answer { job: it, .. }
            | Self::Edit { object: it, .. }
            | Self::Delete(it)
            | Self::Stop { queue: it, .. }
            | Self::Resume(it) => Some(it.clone()),
            Self::Wait(_) | Self::Fault(_) => None,
        }
    }

    /// The manifest or the patch that it sends.
    pub(crate) fn body(&mut self) -> Option<&mut Value> {
        match self {
            Self::Submit(it) | Self::Create(it) | Self::Edit { patch: it, .. } => Some(it),
            _ => None,
        }
    }
}

impl fmt::Display for Act {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.verb())?;
        self.target().map_or(Ok(()), |it| write!(f, " {it}"))
    }
}

impl History {
    pub(crate) fn fault(&self) -> Option<Fault> {
        self.steps.iter().find_map(|it| if let Act::Fault(it) = it.act { Some(it) } else { None })
    }

    pub(crate) fn has_nodes(&self) -> bool {
        self.objects.iter().any(|it| it.kind() == "Node")
    }

    pub(crate) fn without_faults(&self) -> Self {
        let steps = self.steps.iter().filter(|it| !matches!(it.act, Act::Fault(_)));
        Self { objects: self.objects.clone(), steps: steps.cloned().collect() }
    }

    pub(crate) fn submitted(&self) -> impl Iterator<Item = &Value> {
        self.steps
            .iter()
            .filter_map(|it| if let Act::Submit(it) = &it.act { Some(it) } else { None })
    }

    /// Those that change the cluster.
    pub(crate) fn acts(&self) -> impl Iterator<Item = &Act> {
        self.steps.iter().map(|it| &it.act).filter(|it| !matches!(it, Act::Wait(_)))
    }
}
