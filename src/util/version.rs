//! The major and minor version of a server.

use std::fmt;

/// A RabbitMQ or Redis version. It is displayed as `major.minor`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    pub major: u32,
    pub minor: u32,
}

impl Version {
    /// The oldest RabbitMQ version that Dormouse supports.
    pub const MIN_SUPPORTED_RABBITMQ: Self = Self {
        major: 3,
        minor: 13,
    };
    pub const V4_0: Self = Self { major: 4, minor: 0 };
    pub const V4_3: Self = Self { major: 4, minor: 3 };
    pub const V4_4: Self = Self { major: 4, minor: 4 };

    /// Reads the first two numbers in `text`, such as 4 and 1 in `4.1.0-rc.2`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut numbers = text
            .split(|character: char| !character.is_ascii_digit())
            .filter_map(|part| part.parse().ok());
        Some(Self {
            major: numbers.next()?,
            minor: numbers.next()?,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.major, self.minor)
    }
}
