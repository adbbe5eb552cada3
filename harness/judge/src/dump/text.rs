//! From a file's bytes to its text.

/// An error has a line. PowerShell's `>` writes UTF-16.
pub(super) fn decode(bytes: Vec<u8>) -> Result<String, (usize, String)> {
    let mut text = match bytes[..] {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => from_utf16(&bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => from_utf16(&bytes, u16::from_be_bytes)?,
        [0x1f, 0x8b, ..] => return Err((1, "it is packed with gzip; unpack it first".into())),
        _ => String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            (
                1 + valid.iter().filter(|it| **it == b'\n').count(),
                "it is neither UTF-8 nor UTF-16".to_owned(),
            )
        })?,
    };
    // Files that were joined have a mark at the start of each part.
    if text.contains('\u{feff}') {
        text = text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n");
    }
    if text.contains('\r') {
        text = text.replace("\r\n", "\n").replace('\r', "\n");
    }
    Ok(text)
}

fn from_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, (usize, String)> {
    let ((pairs, odd), mut text) = (bytes.as_chunks(), String::new());
    let damaged = |text: &str| {
        (1 + text.matches('\n').count(), "its UTF-16 is damaged or cut short".to_owned())
    };
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| damaged(&text))?);
    }
    if odd.is_empty() { Ok(text) } else { Err(damaged(&text)) }
}
