//! What the recorder's thread is asked.

use std::ops::ControlFlow;

use anyhow::Result;
use queueproof_model::history::Event;
use tokio::sync::{mpsc, oneshot};

use crate::writer::HistoryWriter;

pub(crate) type Requests = mpsc::UnboundedReceiver<Request>;

/// Is answered once the history holds every write made before it was sent.
pub(crate) enum Request {
    Append(Event, oneshot::Sender<()>),
    /// A function that sends its own answer.
    Ask(Box<dyn FnOnce(&mut HistoryWriter) + Send>),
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
            Self::Ask(question) => question(writer),
        }
        Ok(ControlFlow::Continue(()))
    }
}
