//! Regular expression matching for validation.

use fancy_regex::Regex;

/// Returns true if `text` contains a match of `pattern`. An invalid `pattern` matches nothing.
pub fn matches_pattern(pattern: &str, text: &str) -> bool {
    Regex::new(pattern).is_ok_and(|regex| regex.is_match(text).unwrap_or(false))
}
