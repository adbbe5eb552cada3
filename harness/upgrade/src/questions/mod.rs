//! The questions that can refuse a run, asked before it changes anything.

pub(crate) mod fit;
pub(crate) mod images;
pub(crate) mod losses;
pub(crate) mod rights;
pub(crate) mod writes;

/// Names a few, and counts the rest.
fn some_of(names: impl IntoIterator<Item = impl ToString>) -> Option<String> {
    let names = Vec::from_iter(names.into_iter().map(|it| it.to_string()));
    (!names.is_empty()).then(|| queueproof_model::cause::some_of(&names))
}
