//! Splits a run's time into that of the cluster and its tools, and ours.

use std::{
    ops::Range,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use tracing::{
    Subscriber,
    instrument::WithSubscriber,
    span::{Attributes, Id, Record},
};
use tracing_subscriber::{
    Layer,
    filter::filter_fn,
    layer::{Context, SubscriberExt},
    registry::LookupSpan,
};

#[derive(Clone, Default)]
struct ExternalTime(Arc<Mutex<Vec<Range<Instant>>>>);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for ExternalTime {
    fn on_new_span(&self, _: &Attributes, id: &Id, context: Context<S>) {
        context.span(id).inspect(|it| it.extensions_mut().insert(Instant::now()));
    }

    /// All that is ever recorded is that a pause may have been idle.
    fn on_record(&self, id: &Id, _: &Record, context: Context<S>) {
        context.span(id).map(|it| it.extensions_mut().remove::<Instant>());
    }

    fn on_close(&self, id: Id, context: Context<S>) {
        let began = context.span(&id).and_then(|it| it.extensions().get::<Instant>().copied());
        if let (Some(began), Ok(mut spans)) = (began, self.0.lock()) {
            spans.push(began..Instant::now());
        }
    }
}

pub(super) struct Times {
    pub(super) whole: f64,
    /// The seconds in which no request, tool or wait was under way, and each wait's last pause.
    pub(super) ours: f64,
}

pub(super) async fn measure<T>(work: impl Future<Output = T>) -> (T, Times) {
    let (theirs, began) = (ExternalTime::default(), Instant::now());
    let layer = theirs.clone().with_filter(filter_fn(|it| it.name() == "theirs"));
    let done = work.with_subscriber(tracing_subscriber::registry().with(layer)).await;
    let (whole, spans) =
        (began.elapsed(), theirs.0.lock().map(|it| it.clone()).unwrap_or_default());
    let ours = whole.saturating_sub(covered(spans));
    (done, Times { whole: whole.as_secs_f64(), ours: ours.as_secs_f64() })
}

fn covered(mut spans: Vec<Range<Instant>>) -> Duration {
    spans.sort_by_key(|it| it.start);
    let (mut total, mut reached) = (Duration::ZERO, None);
    for Range { start, end } in spans {
        total += end.saturating_duration_since(start.max(reached.unwrap_or(start)));
        reached = reached.max(Some(end));
    }
    total
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_in_which_spans_overlap_counts_once() {
        let zero = Instant::now();
        let span = |(from, to)| zero + Duration::from_secs(from)..zero + Duration::from_secs(to);
        assert_eq!(covered([(8, 9), (0, 4), (1, 2), (3, 5)].map(span).into()).as_secs(), 6);
    }
}
