//! Measures what aliases would expand to, without expanding them.

use std::collections::{BTreeSet, HashMap};

use serde_saphyr::granit_parser::{self, Event, Parser};

/// What all the aliases of one input may expand to.
pub const MOST_EXPANDED_BYTES: usize = 64 << 20;
/// A value takes memory even if it is empty. A list or map counts twice, for its two ends.
pub(super) const BYTES_PER_EVENT: usize = 32;

/// The bytes that the aliases of an input have expanded to so far.
#[derive(Default)]
pub struct Expansion(usize);

impl Expansion {
    /// An error has a line. Text that is not YAML is left for the reader to refuse.
    pub fn add(&mut self, text: &str) -> Result<(), (usize, String)> {
        if !may_have_aliases(text) {
            return Ok(());
        }
        let options = granit_parser::options! { emit_comments: false };
        let (mut size, mut open, mut anchors) = (0, Vec::new(), HashMap::new());
        for (event, span) in Parser::new_from_str_with_options(text, options).map_while(Result::ok)
        {
            let start = size;
            size += BYTES_PER_EVENT + event.tag().map_or(0, |it| it.suffix().len());
            match &event {
                Event::Alias(anchor) => {
                    let expanded = anchors.get(anchor).copied().unwrap_or(0);
                    (size, self.0) = (start + expanded, self.0 + expanded);
                    if self.0 > MOST_EXPANDED_BYTES {
                        return Err((span.start.line(), too_large()));
                    }
                }
                Event::Scalar(value, ..) => {
                    size += value.len();
                    anchors.extend(event.anchor_id().map(|it| (it, size - start)));
                }
                Event::SequenceStart(..) | Event::MappingStart(..) => {
                    open.push((event.anchor_id(), start));
                }
                Event::SequenceEnd | Event::MappingEnd => {
                    if let Some((Some(anchor), start)) = open.pop() {
                        anchors.insert(anchor, size - start);
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }
}

pub(super) fn too_large() -> String {
    format!("its aliases expand past the limit of {} MiB", MOST_EXPANDED_BYTES >> 20)
}

/// An alias begins with the same letter as its anchor. This spares most files a second reading.
pub fn may_have_aliases(text: &str) -> bool {
    let initials = |mark: u8| {
        let next =
            memchr::memchr_iter(mark, text.as_bytes()).filter_map(|at| text.as_bytes().get(at + 1));
        next.filter(|it| !b" \t\n".contains(it))
    };
    let of_anchors = BTreeSet::from_iter(initials(b'&'));
    !of_anchors.is_empty() && initials(b'*').any(|it| of_anchors.contains(it))
}
