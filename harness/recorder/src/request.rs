//! What the recorder's thread is asked.

use anyhow::Result;
use queueproof_model::history::Event;
use tokio::sync::{mpsc, oneshot};

use crate::writer::HistoryWriter;

pub(crate) type Requests = mpsc::UnboundedReceiver<Request>;

/// Is answered once the history holds every write made before it was sent.
#[expect(clippy::large_enum_variant, reason = "only a few wait at a time")]
pub(crate) enum Request {
    Append(Event, oneshot::Sender<()>),
    /// What nobody waits for.
    AppendAll(Vec<Event>),
    /// A function that sends its own answer.
    Ask(Box<dyn FnOnce(&mut HistoryWriter) + Send>),
}

impl Request {
    /// Returns whether the history has ended.
    pub(crate) fn answer(self, writer: &mut HistoryWriter) -> Result<bool> {
        let is_last = matches!(self, Self::Append(Event::End, _));
        match self {
            Self::Append(event, done) => {
                writer.append(event)?;
                let _ = done.send(());
            }
            Self::AppendAll(events) => events.into_iter().try_for_each(|it| writer.append(it))?,
            Self::Ask(question) => question(writer),
        }
        Ok(is_last)
    }
}
