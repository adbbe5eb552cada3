//! From a file's bytes to its text.

use std::borrow::Cow;

/// An error has a line. PowerShell's `>` writes UTF-16, with a byte order mark.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, (usize, String)> {
    let (mut text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let find = |text: &str, mark: &str| memchr::memmem::find(text.as_bytes(), mark.as_bytes());
    // No YAML or JSON holds a NUL, and UTF-16 that has no mark is full of them.
    if let Some(at) = find(&text, if is_malformed { "\u{fffd}" } else { "\0" }) {
        let cause = "it is neither UTF-8 nor UTF-16 with a byte order mark, or it is cut short";
        return Err((1 + text[..at].matches('\n').count(), cause.into()));
    }
    if find(&text, "\r").is_some() {
        text = text.replace("\r\n", "\n").replace('\r', "\n").into();
    }
    // Files that were joined have a mark at the start of each part.
    if find(&text, "\u{feff}").is_some() {
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n").into();
    }
    Ok(text)
}
