//! The retry schedule of a DeadLetterPolicy.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{duration::DurationText, scheduler::DEFAULT_MAX_DELAY, schema::build_rule};
use crate::util::duration::{DurationMs, InvalidDuration};

/// The maximum number of retries under strategy Tiers, which needs a queue for each.
pub const MAX_TIERS_RETRY_COUNT: usize = 30;

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = build_retry_rules()))]
pub struct Retry {
    /// The delay before each retry, such as [10s, 1m, 10m].
    /// The number of delays is the number of retries.
    #[schemars(length(min = 1, max = 30))]
    pub delays: Option<Vec<DurationText>>,
    /// Delays that grow by a constant factor. Write it instead of delays.
    pub backoff: Option<Backoff>,
    /// Lengthens each delay by a random amount of up to this percentage, such as 20%.
    /// Only strategy Ladder accepts this field.
    #[schemars(length(max = 16), extend("x-kubernetes-validations" = build_jitter_rules()))]
    pub jitter: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Backoff {
    /// The delay before the first retry.
    pub initial: DurationText,
    /// The factor by which each delay is longer than the previous one.
    #[serde(default = "get_default_multiplier")]
    #[schemars(range(min = 1, max = 100))]
    pub multiplier: f64,
    /// The longest delay. The default is 366d.
    pub max: Option<DurationText>,
    /// The number of retries.
    #[schemars(with = "i32", range(min = 1, max = 1000))]
    pub retries: u16,
}

fn get_default_multiplier() -> f64 {
    2.0
}

fn build_retry_rules() -> [Value; 1] {
    [build_rule(
        "has(self.delays) != has(self.backoff)",
        "write exactly one of retry.delays and retry.backoff",
    )]
}

fn build_jitter_rules() -> [Value; 1] {
    [build_rule(
        "self.matches('^(100|[0-9]{1,2})%$')",
        "write a whole percentage from 0% to 100%, such as 20%",
    )]
}

impl Retry {
    /// Returns the delay before each retry, without jitter.
    pub fn parse_delays(&self) -> Result<Vec<DurationMs>, InvalidDuration> {
        let Some(backoff) = &self.backoff else {
            return self
                .delays
                .iter()
                .flatten()
                .map(DurationText::parse)
                .collect();
        };
        let initial_ms = backoff.initial.parse()?.as_millis() as f64;
        let max_delay = backoff
            .max
            .as_ref()
            .map_or(Ok(DEFAULT_MAX_DELAY), DurationText::parse)?;
        let compute_delay = |index: u16| {
            let delay_ms = initial_ms * backoff.multiplier.powi(index.into());
            DurationMs::from_millis(delay_ms.round() as u64).min(max_delay)
        };
        Ok((0..backoff.retries).map(compute_delay).collect())
    }

    /// Returns `jitter` as a number. The schema rejects a value that is not a percentage.
    pub fn get_jitter_percent(&self) -> u8 {
        let digits = self
            .jitter
            .as_deref()
            .and_then(|text| text.strip_suffix('%'));
        digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn backoff_grows_until_its_maximum() {
        let backoff = json!({"initial": "1s", "multiplier": 2.5, "max": "10s", "retries": 1000});
        let retry: Retry = serde_json::from_value(json!({"backoff": backoff})).unwrap();
        let delays_ms = Vec::from_iter(
            retry
                .parse_delays()
                .unwrap()
                .iter()
                .map(|delay| delay.as_millis()),
        );
        assert_eq!(delays_ms[..4], [1000, 2500, 6250, 10_000]);
        assert_eq!(delays_ms[999..], [10_000]);
    }
}
