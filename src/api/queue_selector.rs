//! Selects the queues that a DeadLetterPolicy covers.

use std::collections::BTreeSet;

use fancy_regex::escape;
use serde::{Deserialize, Serialize};

use crate::{
    naming::{DLQ_SUFFIX, NAME_PREFIX, UNDELIVERABLE_SUFFIX, UNROUTABLE_SUFFIX},
    util::glob::Glob,
};

/// No pattern matches a name with one of these prefixes or suffixes.
const RESERVED_PREFIXES: [&str; 2] = [NAME_PREFIX, "amq."];
const RESERVED_SUFFIXES: [&str; 3] = [DLQ_SUFFIX, UNDELIVERABLE_SUFFIX, UNROUTABLE_SUFFIX];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct QueueSelector {
    pub names: BTreeSet<String>,
    pub patterns: Vec<Glob>,
}

impl QueueSelector {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.patterns.is_empty()
    }

    pub fn selects_queue(&self, name: &str) -> bool {
        self.names.contains(name) || self.matches_pattern(name)
    }

    /// True if one of the patterns selects the queue `name`.
    pub fn matches_pattern(&self, name: &str) -> bool {
        self.patterns
            .iter()
            .any(|pattern| matches_queue(pattern, name))
    }

    /// True if `pattern` can select a queue that this selector selects.
    pub fn overlaps_with(&self, pattern: &Glob) -> bool {
        self.names.iter().any(|name| matches_queue(pattern, name))
            || self.patterns.iter().any(|own| own.overlaps_with(pattern))
    }

    /// Also selects what `other` selects.
    pub fn add_selector(&mut self, other: Self) {
        self.names.extend(other.names);
        self.patterns.extend(other.patterns);
    }

    /// Returns one unanchored regular expression for each name and each pattern. Each matches the
    /// name of a selected queue, followed by `suffix`.
    pub fn list_regexes(&self, suffix: &str) -> Vec<String> {
        let suffix = escape(suffix);
        let names = self
            .names
            .iter()
            .map(|name| format!("{}{suffix}", escape(name)));
        let patterns = self
            .patterns
            .iter()
            .map(|pattern| build_pattern_regex(pattern, &suffix));
        names.chain(patterns).collect()
    }
}

/// True if `pattern` selects the queue `name`.
pub fn matches_queue(pattern: &Glob, name: &str) -> bool {
    pattern.is_match(name)
        && !RESERVED_PREFIXES
            .iter()
            .any(|prefix| name.starts_with(prefix))
        && !RESERVED_SUFFIXES
            .iter()
            .any(|suffix| name.ends_with(suffix))
}

fn build_pattern_regex(pattern: &Glob, suffix_regex: &str) -> String {
    let prefixes = RESERVED_PREFIXES.map(escape).join("|");
    let suffixes = RESERVED_SUFFIXES.map(escape).join("|");
    format!(
        "(?!{prefixes}|.*(?:{suffixes}){suffix_regex}$){}{suffix_regex}",
        pattern.to_regex()
    )
}

#[cfg(test)]
mod tests {
    use fancy_regex::Regex;

    use super::*;

    #[test]
    fn pattern_selects_neither_internal_queues_nor_dead_letter_queues() {
        let selector = QueueSelector {
            names: ["listed.dlq".into()].into(),
            patterns: vec![Glob("*".into())],
        };
        let build_regex = |suffix| {
            Regex::new(&format!(
                "^(?:{})$",
                selector.list_regexes(suffix).join("|")
            ))
            .unwrap()
        };
        for (name, expected) in [
            ("orders", true),
            ("listed.dlq", true),
            ("orders.dlq", false),
            ("orders.undeliverable", false),
            ("dormouse.clock", false),
            ("amq.gen-1", false),
        ] {
            assert_eq!(selector.selects_queue(name), expected, "{name}");
            assert_eq!(build_regex("").is_match(name).unwrap(), expected, "{name}");
            let dlq_name = format!("{name}{DLQ_SUFFIX}");
            assert_eq!(
                build_regex(DLQ_SUFFIX).is_match(&dlq_name).unwrap(),
                expected,
                "{dlq_name}"
            );
        }
    }
}
