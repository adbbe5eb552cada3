//! Reads the lines of a history, and decodes them ahead of the judge on a second thread.

use std::{
    io::{BufRead, Read},
    sync::mpsc,
    thread,
};

use queueproof_model::{
    history::{Event, Record},
    manifest::HISTORY,
};
use serde::Deserialize;

use crate::view::Object;

/// The limit of one line of a history, with its end. A checkpoint is one line, of about 1.1 kB for each object.
pub const MOST_LINE_BYTES: usize = 256 << 20;
/// How far the reading of a history may be ahead of its judging.
const BATCHES_AHEAD: usize = 4;
const BATCH_BYTES: usize = 256 << 10;

/// The place of a line in its history. See [`Record`].
#[derive(Clone, Copy, Deserialize)]
pub(super) struct Place {
    pub(super) seq: u64,
    pub(super) ms: u64,
    pub(super) rev: i64,
}

pub(super) enum Line {
    Put(Place, Object),
    Found(Place, Object),
    /// Any other event, and a write that is not spelt as the recorder spells it or does not decode.
    Other(Box<Record>),
}

impl Line {
    pub(super) fn ms(&self) -> u64 {
        match self {
            Self::Put(place, _) | Self::Found(place, _) => place.ms,
            Self::Other(record) => record.ms,
        }
    }

    pub(super) fn event(&self) -> Option<&Event> {
        if let Self::Other(record) = self { Some(&record.event) } else { None }
    }
}

/// Hands over all that comes before the first damaged line, and reads no further.
pub(super) fn read(history: impl BufRead + Send, observe: impl FnMut(Line)) -> Result<(), String> {
    let (sender, batches) = mpsc::sync_channel(BATCHES_AHEAD);
    thread::scope(|threads| {
        let reader = threads.spawn(move || read_batches(history, |it| drop(sender.send(it))));
        batches.into_iter().flatten().for_each(observe);
        reader.join().unwrap_or_else(|it| std::panic::resume_unwind(it))
    })
}

fn read_batches(mut history: impl BufRead, mut send: impl FnMut(Vec<Line>)) -> Result<(), String> {
    let (mut batch, mut bytes, mut number, mut text) = (Vec::new(), 0, 1, Vec::new());
    let outcome = loop {
        text.clear();
        text.shrink_to(BATCH_BYTES);
        match read_line(&mut history, &mut text) {
            Ok(Some(line)) => batch.push(line),
            Ok(None) => break Ok(()),
            Err(cause) => break Err(format!("{HISTORY} is damaged at line {number}: {cause}")),
        }
        (bytes, number) = (bytes + text.len(), number + 1);
        if bytes >= BATCH_BYTES {
            send(std::mem::take(&mut batch));
            // A large batch takes up as many places in the channel as its size is worth.
            let places = (std::mem::take(&mut bytes) / BATCH_BYTES).min(BATCHES_AHEAD + 2);
            (1..places).for_each(|_| send(Vec::new()));
        }
    };
    send(batch);
    outcome
}

fn read_line(history: &mut impl BufRead, bytes: &mut Vec<u8>) -> Result<Option<Line>, String> {
    let size = history
        .take(MOST_LINE_BYTES as u64)
        .read_until(b'\n', bytes)
        .map_err(|it| it.to_string())?;
    if size == 0 {
        return Ok(None);
    } else if size == MOST_LINE_BYTES && !bytes.ends_with(b"\n") {
        return Err(format!("it is longer than the limit of {} MiB", MOST_LINE_BYTES >> 20));
    }
    let text = str::from_utf8(bytes).map_err(|_| "it is not UTF-8")?.trim_end();
    as_write(text)
        .map_or_else(|| serde_json::from_str(text).map(Line::Other), Ok)
        .map(Some)
        .map_err(|error| {
            match error.is_data() {
                // Such an error quotes the value.
                true => format!("it is not a record, from column {}", error.column()),
                false => error.to_string(),
            }
        })
}

/// Cuts a write's object out of its line, so that the object's bytes are read only once.
fn as_write(line: &str) -> Option<Line> {
    let (place, event) = line.strip_suffix("}}")?.strip_prefix('{')?.split_once('{')?;
    let (place, (name, object)) = (place.strip_suffix(r#","event":"#)?, event.split_once(':')?);
    let line = match name {
        r#""put""# => Line::Put,
        r#""found""# => Line::Found,
        _ => return None,
    };
    Some(line(
        serde_json::from_str(&["{", place, "}"].concat()).ok()?,
        Object::decode(object).ok()?,
    ))
}

#[test]
fn long_lines_are_not_read_far_ahead() {
    let step = "x".repeat(BATCH_BYTES * (BATCHES_AHEAD + 2));
    let line = format!(r#"{{"seq":0,"ms":0,"rev":0,"event":{{"step":"{step}"}}}}"#) + "\n";
    let mut sizes = Vec::new();
    read_batches(line.repeat(3).as_bytes(), |batch| sizes.push(batch.len())).unwrap();
    assert_eq!(sizes.iter().sum::<usize>(), 3);
    assert!(sizes.windows(BATCHES_AHEAD + 2).all(|it| it.iter().sum::<usize>() <= 1));
}
