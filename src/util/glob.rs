//! Patterns in which `*` matches any text, `?` matches one character, and the rest is literal.

use fancy_regex::escape;
use serde::{Deserialize, Serialize};

/// Matches one UTF-8 character in a regular expression that is applied to bytes.
const CHARACTER_REGEX: &str = r".[\x80-\xbf]*+";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Glob(pub String);

#[derive(Clone, Copy, PartialEq)]
enum Token {
    AnyText,
    AnyCharacter,
    Literal(char),
}

impl Glob {
    pub fn is_match(&self, text: &str) -> bool {
        text.starts_with(self.get_literal_prefix())
            && have_common_match(
                &self.list_tokens(),
                &Vec::from_iter(text.chars().map(Token::Literal)),
            )
    }

    /// True if some text matches both this pattern and `other`.
    pub fn overlaps_with(&self, other: &Self) -> bool {
        have_common_match(&self.list_tokens(), &other.list_tokens())
    }

    /// Returns the text before the first wildcard.
    pub fn get_literal_prefix(&self) -> &str {
        self.0.split(['*', '?']).next().unwrap_or_default()
    }

    /// Returns an unanchored regular expression over bytes. It cannot backtrack exponentially.
    pub fn to_regex(&self) -> String {
        let convert_segment =
            |segment: &str| Vec::from_iter(segment.split('?').map(escape)).join(CHARACTER_REGEX);
        let mut segments = self.0.split('*').map(convert_segment);
        let mut regex = segments.next().unwrap_or_default();
        let last_segment = segments.next_back();
        for segment in segments.filter(|segment| !segment.is_empty()) {
            regex += &format!("(?>.*?{segment})");
        }
        if let Some(segment) = last_segment {
            regex += &format!(".*{segment}");
        }
        regex
    }

    fn list_tokens(&self) -> Vec<Token> {
        let to_token = |character| match character {
            '*' => Token::AnyText,
            '?' => Token::AnyCharacter,
            _ => Token::Literal(character),
        };
        self.0.chars().map(to_token).collect()
    }
}

/// True if some text matches both `left` and `right`.
fn have_common_match(left: &[Token], right: &[Token]) -> bool {
    // Each cell says whether a prefix of `left` and a prefix of `right` can consume the same text.
    let mut row = vec![false; right.len() + 1];
    row[0] = true;
    for left_index in 0..=left.len() {
        let left_token = left.get(left_index).copied();
        let mut next_row = vec![false; right.len() + 1];
        for right_index in 0..=right.len() {
            if !row[right_index] {
                continue;
            }
            let right_token = right.get(right_index).copied();
            match (left_token, right_token) {
                (None, None) => return true,
                (Some(Token::AnyText), _) | (_, Some(Token::AnyText)) => {
                    next_row[right_index] = true;
                    if right_token.is_some() {
                        row[right_index + 1] = true;
                    }
                }
                (Some(Token::Literal(first)), Some(Token::Literal(second))) if first != second => {}
                (Some(_), Some(_)) => next_row[right_index + 1] = true,
                _ => {}
            }
        }
        row = next_row;
    }
    false
}

#[cfg(test)]
mod tests {
    use fancy_regex::Regex;

    use super::*;

    fn generate_text(random: &mut fastrand::Rng, alphabet: &[char]) -> String {
        let length = random.usize(..6);
        (0..length)
            .map(|_| alphabet[random.usize(..alphabet.len())])
            .collect()
    }

    #[test]
    fn regex_over_bytes_matches_what_the_glob_matches() {
        let to_byte_characters = |text: &str| text.bytes().map(char::from).collect::<String>();
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let glob = Glob(generate_text(
                &mut random,
                &['a', '.', 'é', '[', '*', '*', '?'],
            ));
            let regex = Regex::new(&to_byte_characters(&format!("^{}$", glob.to_regex()))).unwrap();
            for _ in 0..50 {
                let text = generate_text(&mut random, &['a', '.', 'é', '[']);
                let expected = regex.is_match(&to_byte_characters(&text)).unwrap();
                assert_eq!(glob.is_match(&text), expected, "{glob:?} {text:?}");
            }
        }
    }

    #[test]
    fn globs_overlap_if_one_text_matches_both() {
        for (left, right, expected) in [
            ("tenant-*", "*-eu", true),
            ("tenant-*", "tenant-?", true),
            ("a*c", "ab*d", false),
            ("a-*", "b-*", false),
            ("??", "???*", false),
        ] {
            let [left, right] = [left, right].map(|text| Glob(text.into()));
            assert_eq!(left.overlaps_with(&right), expected, "{left:?} {right:?}");
            assert_eq!(right.overlaps_with(&left), expected, "{right:?} {left:?}");
        }
    }
}
