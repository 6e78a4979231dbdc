//! Matches names against policy patterns, as the broker does.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use fancy_regex::Regex;

use crate::util::sync::lock_mutex;

/// Compiled policy patterns, shared between clones. A pattern that does not compile is `None`.
#[derive(Clone, Debug, Default)]
pub struct PatternCache(Arc<Mutex<HashMap<String, Option<Regex>>>>);

impl PatternCache {
    /// Returns whether `pattern` matches `name`, or `None` if it cannot be compiled or evaluated.
    pub fn is_match(&self, pattern: &str, name: &str) -> Option<bool> {
        if let Some(literal) = parse_literal(pattern) {
            return Some(literal == name);
        }
        // The broker matches bytes, not characters.
        let bytes_to_chars = |text: &str| text.bytes().map(char::from).collect::<String>();
        let mut regexes = lock_mutex(&self.0);
        let regex = regexes
            .entry(pattern.into())
            .or_insert_with(|| Regex::new(&bytes_to_chars(pattern)).ok());
        regex.as_ref()?.is_match(&bytes_to_chars(name)).ok()
    }
}

/// Returns the one name that `pattern` matches, if it has the form `^name$`. A vhost can have a
/// thousand such managed policies, and this avoids compiling them.
fn parse_literal(pattern: &str) -> Option<String> {
    let mut characters = pattern.strip_prefix('^')?.strip_suffix('$')?.chars();
    let mut literal = String::new();
    while let Some(character) = characters.next() {
        match character {
            '\\' => literal.push(characters.next().filter(|escaped| *escaped == '.')?),
            '-' | '_' | ':' | '/' => literal.push(character),
            _ if character.is_ascii_alphanumeric() => literal.push(character),
            _ => return None,
        }
    }
    Some(literal)
}
