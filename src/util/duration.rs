//! Parses and formats durations such as `1h30m`.

use std::{fmt, str::FromStr};

/// The suffix, the length in milliseconds and the maximum digit count of each unit. The largest
/// possible total is below RabbitMQ's maximum TTL of ten years.
pub const DURATION_UNITS: [(&str, u64, usize); 5] = [
    ("d", 86_400_000, 3),
    ("h", 3_600_000, 4),
    ("m", 60_000, 6),
    ("s", 1000, 8),
    ("ms", 1, 10),
];

/// The remedy for an invalid duration.
pub const DURATION_FORMAT_HINT: &str =
    "write whole numbers with units, largest first, such as 500ms, 90s, 1h30m or 7d, up to 999d";

/// A duration in whole milliseconds. `Display` is canonical, so `60s` is formatted as `1m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DurationMs(u64);

/// Holds the text that is not a positive duration.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0:?} is not a duration; {DURATION_FORMAT_HINT}")]
pub struct InvalidDuration(String);

impl DurationMs {
    pub const ZERO: Self = Self(0);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }
}

impl FromStr for DurationMs {
    type Err = InvalidDuration;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let mut remainder = text;
        let mut total_millis = 0;
        for (unit, unit_millis, max_digits) in DURATION_UNITS {
            let digit_count = remainder.bytes().take_while(u8::is_ascii_digit).count();
            let (digits, after_digits) = remainder.split_at(digit_count);
            let suffix_length = after_digits
                .bytes()
                .take_while(u8::is_ascii_alphabetic)
                .count();
            let (suffix, after_suffix) = after_digits.split_at(suffix_length);
            if let Ok(number) = digits.parse::<u64>()
                && suffix == unit
                && digit_count <= max_digits
            {
                remainder = after_suffix;
                total_millis += number * unit_millis;
            }
        }
        if remainder.is_empty() && total_millis > 0 {
            Ok(Self(total_millis))
        } else {
            Err(InvalidDuration(text.into()))
        }
    }
}

impl From<DurationMs> for std::time::Duration {
    fn from(duration: DurationMs) -> Self {
        Self::from_millis(duration.as_millis())
    }
}

impl fmt::Display for DurationMs {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 == 0 {
            return formatter.write_str("0s");
        }
        let mut remainder = self.0;
        for (unit, unit_millis, max_digits) in DURATION_UNITS {
            // The excess over 999 days is written in hours, so that the output can be parsed.
            let max_count = if unit_millis == 1 {
                u64::MAX
            } else {
                10_u64.pow(max_digits as u32) - 1
            };
            let count = (remainder / unit_millis).min(max_count);
            if count > 0 {
                write!(formatter, "{count}{unit}")?;
                remainder -= count * unit_millis;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn display_is_canonical() {
        for (text, expected) in [
            ("60s", "1m"),
            ("90m", "1h30m"),
            ("1h30m0s", "1h30m"),
            ("1500ms", "1s500ms"),
            ("24h", "1d"),
        ] {
            assert_eq!(text.parse::<DurationMs>().unwrap().to_string(), expected);
        }
    }

    #[test]
    fn invalid_syntax_and_zero_are_rejected() {
        for text in [
            "", "30", "0s", "-1s", "1.5h", "10 s", "5min", "30m1h", "1s1s", "s", "1000d", "1S",
            "١s",
        ] {
            assert!(text.parse::<DurationMs>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn maximum_duration_is_below_the_maximum_ttl() {
        assert!(
            "999d9999h999999m99999999s9999999999ms"
                .parse::<DurationMs>()
                .unwrap()
                .as_millis()
                < 315_360_000_000
        );
    }

    proptest! {
        #[test]
        fn formatting_and_parsing_round_trip(millis in 1..=999 * 86_400_000_u64) {
            prop_assert_eq!(DurationMs(millis).to_string().parse(), Ok(DurationMs(millis)));
        }
    }
}
