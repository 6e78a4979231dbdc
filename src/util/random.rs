//! Cryptographically secure random values.

use ring::rand::{SecureRandom, SystemRandom};

/// Returns `BYTE_COUNT` random bytes, in hexadecimal.
pub fn generate_random_hex<const BYTE_COUNT: usize>() -> String {
    let mut bytes = [0; BYTE_COUNT];
    SystemRandom::new()
        .fill(&mut bytes)
        .expect("the system's random number generator failed");
    hex::encode(bytes)
}
