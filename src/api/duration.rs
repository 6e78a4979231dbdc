//! The schema of a duration field.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use super::schema::{PATTERN_HINT_PREFIX, build_rule};
use crate::util::duration::{DURATION_FORMAT_HINT, DURATION_UNITS, DurationMs, InvalidDuration};

/// An unparsed duration from a spec, such as `1h30m`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DurationText(pub String);

impl DurationText {
    /// Parses the text. This succeeds for every value that the API server has accepted.
    pub fn parse(&self) -> Result<DurationMs, InvalidDuration> {
        self.0.parse()
    }
}

impl JsonSchema for DurationText {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        let units_pattern: String = DURATION_UNITS
            .iter()
            .map(|(unit, _, max_digits)| format!("([0-9]{{1,{max_digits}}}{unit})?"))
            .collect();
        let unit_rule = build_rule(
            "type(self) == string && (self.endsWith('s') || self.endsWith('m') \
             || self.endsWith('h') || self.endsWith('d'))",
            "a duration needs a unit (ms, s, m, h or d); write 30s for seconds or 30ms for \
             milliseconds",
        );
        let nonzero_rule = build_rule(
            "type(self) != string || !self.startsWith('0')",
            "a duration cannot be zero or start with 0; write 1ms or more",
        );
        // Integers pass the type check only so that `unit_rule` can explain the mistake. Before
        // Kubernetes 1.34, the estimated cost of a CEL regex on an int-or-string field exceeds the
        // API server's budget, so `pattern` checks the format. The error for a mismatch quotes the
        // pattern, which therefore includes `DURATION_FORMAT_HINT` in an alternative that never
        // matches.
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "pattern": format!("^{units_pattern}$|{PATTERN_HINT_PREFIX}{DURATION_FORMAT_HINT}"),
            "x-kubernetes-validations": [unit_rule, nonzero_rule],
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn parser_accepts_the_same_text_as_the_schema_pattern(
            text in "[1-9]([0-9]{0,4}(d|h|m|s|ms|x| )?){0,4}"
        ) {
            let schema = DurationText::json_schema(&mut SchemaGenerator::default());
            let pattern = schema.get("pattern").unwrap().as_str().unwrap();
            let regex = fancy_regex::Regex::new(pattern).unwrap();
            prop_assert_eq!(regex.is_match(&text).unwrap(), text.parse::<DurationMs>().is_ok());
        }
    }
}
