//! Truncates message data for display.

/// Returns the first `max_bytes` of `bytes` as text, followed by the total size if that truncates
/// them. Data that is not UTF-8 is escaped.
pub fn format_excerpt(bytes: &[u8], max_bytes: usize) -> String {
    let prefix = match str::from_utf8(bytes) {
        Ok(text) => text[..text.floor_char_boundary(max_bytes)].to_owned(),
        Err(_) => bytes[..bytes.len().min(max_bytes)]
            .escape_ascii()
            .to_string(),
    };
    if bytes.len() > max_bytes {
        format!("{prefix}… ({} bytes)", bytes.len())
    } else {
        prefix
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_truncated_at_a_character_boundary() {
        assert_eq!(format_excerpt("aéb".as_bytes(), 2), "a… (4 bytes)");
        assert_eq!(format_excerpt("aéb".as_bytes(), 4), "aéb");
    }

    #[test]
    fn invalid_utf8_is_escaped() {
        assert_eq!(format_excerpt(b"a\xff", 10), r"a\xff");
    }
}
