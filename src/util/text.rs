//! Sanitizes untrusted text for a log, a status or a terminal.

use std::borrow::Cow;

/// Truncates `text` to `max_chars` characters, and replaces each control character with a space.
pub fn to_single_line(text: &str, max_chars: usize) -> String {
    text.chars()
        .take(max_chars)
        .map(|character| {
            if character.is_control() {
                ' '
            } else {
                character
            }
        })
        .collect()
}

/// Replaces control characters, Unicode line and paragraph separators, and bidirectional formatting
/// characters with escapes such as `\u001b`.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars()
        .map(|character| {
            if needs_escape(character) {
                format!("\\u{:04x}", u32::from(character))
            } else {
                character.into()
            }
        })
        .collect()
}
