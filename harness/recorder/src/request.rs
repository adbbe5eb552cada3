//! What the recorder's thread is asked.

use std::ops::ControlFlow;

use anyhow::Result;
use queueproof_model::{
    claim::Predicate,
    history::{Event, Record},
};
use serde_json::Value;
use tokio::sync::{mpsc, oneshot};

use crate::writer::HistoryWriter;

pub(crate) type Requests = mpsc::UnboundedReceiver<Request>;

/// Is answered once the history holds every write made before it was sent.
pub(crate) enum Request {
    Append(Event, oneshot::Sender<()>),
    Undecided(oneshot::Sender<Vec<String>>),
    MayBeStale(oneshot::Sender<bool>),
    /// The time by the history's clock.
    Clock(oneshot::Sender<u64>),
    /// Is answered with the number of records that came before.
    Follow {
        follower: mpsc::UnboundedSender<Record>,
        keeps: bool,
        answer: oneshot::Sender<u64>,
    },
    Matching(Predicate, oneshot::Sender<Option<Vec<Value>>>),
}

impl Request {
    /// Breaks after the end marker.
    pub(crate) fn answer(self, writer: &mut HistoryWriter) -> Result<ControlFlow<()>> {
        match self {
            Self::Append(event, done) => {
                let is_last = matches!(event, Event::End);
                writer.append(event)?;
                let _ = done.send(());
                if is_last {
                    return Ok(ControlFlow::Break(()));
                }
            }
            Self::Undecided(answer) => drop(answer.send(writer.undecided())),
            Self::MayBeStale(answer) => drop(answer.send(writer.may_be_stale())),
            Self::Clock(answer) => drop(answer.send(writer.ms())),
            Self::Follow { follower, keeps, answer } => {
                let _ = answer.send(writer.add_follower(follower, keeps));
            }
            Self::Matching(predicate, answer) => {
                drop(answer.send(writer.judge.matching(&predicate)))
            }
        }
        Ok(ControlFlow::Continue(()))
    }
}
