//! Where each part of a document stands in its text.

use std::ops::Range;

use serde_saphyr::granit_parser::{Event, Parser, ScalarStyle, StructureStyle};

pub(super) struct Node {
    /// Without an anchor or a tag, and for a block of text without its header.
    pub(super) span: Range<usize>,
    pub(super) shape: Shape,
}

pub(super) enum Shape {
    Scalar(ScalarStyle),
    Alias,
    /// A map or a list.
    Collection {
        is_flow: bool,
        parts: Vec<Part>,
    },
}

/// An entry of a map, or an item of a list.
pub(super) struct Part {
    /// Where its key or its dash begins.
    pub(super) start: usize,
    /// The key's text, and where it ends.
    pub(super) key: Option<(String, usize)>,
    pub(super) value: Node,
}

struct Open {
    start: usize,
    is_flow: bool,
    is_map: bool,
    children: Vec<(Node, String)>,
}

/// Returns the top of a document, and its comments in order.
pub(super) fn read(text: &str) -> Option<(Node, Vec<Range<usize>>)> {
    let (mut open, mut comments, mut top) = (Vec::<Open>::new(), Vec::new(), None);
    for next in Parser::new_from_str(text) {
        let (event, span) = next.ok()?;
        let Some(mut span) = span.byte_range() else { continue };
        let (shape, name) = match event {
            Event::Comment(..) => {
                comments.push(span);
                continue;
            }
            Event::MappingStart(style, ..) | Event::SequenceStart(style, ..) => {
                let (is_flow, is_map) =
                    (style == StructureStyle::Flow, matches!(event, Event::MappingStart(..)));
                open.push(Open { start: span.start, is_flow, is_map, children: Vec::new() });
                continue;
            }
            Event::MappingEnd | Event::SequenceEnd => {
                let closed = open.pop()?;
                let (start, is_flow, parts) = (closed.start, closed.is_flow, closed.parts(text));
                span = match is_flow {
                    true => start..span.start + 1,
                    false => parts.first()?.start..parts.last()?.value.span.end,
                };
                (Shape::Collection { is_flow, parts }, String::new())
            }
            Event::Scalar(value, style, ..) => {
                span.end = span.start + text.get(span.clone())?.trim_end().len();
                (Shape::Scalar(style), value.into_owned())
            }
            Event::Alias(_) => (Shape::Alias, String::new()),
            _ => continue,
        };
        match open.last_mut() {
            Some(parent) => parent.children.push((Node { span, shape }, name)),
            None => top = Some(Node { span, shape }),
        }
    }
    Some((top?, comments))
}

impl Open {
    fn parts(self, text: &str) -> Vec<Part> {
        let (mut children, mut parts) = (self.children.into_iter(), Vec::new());
        while let Some((first, name)) = children.next() {
            let start = first.span.start;
            parts.push(match self.is_map.then(|| children.next()).flatten() {
                Some((mut value, _)) => {
                    // The parser gives a value that is left out no place of its own.
                    if matches!(&text[value.span.clone()], "" | ":") {
                        let end =
                            first.span.end + usize::from(text[first.span.end..].starts_with(':'));
                        value.span = end..end;
                    }
                    Part { start, key: Some((name, first.span.end)), value }
                }
                None if self.is_flow => Part { start, key: None, value: first },
                None => Part {
                    start: text[..start].rfind('-').unwrap_or(start),
                    key: None,
                    value: first,
                },
            });
        }
        parts
    }
}
