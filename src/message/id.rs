//! Generates ids for messages without an `x-delay-id`, and for leases, epochs and probes.

use std::cell::Cell;

use bytes::Bytes;

use crate::util::random::generate_random_hex;

/// Generates ids that consist of a random prefix and a sequence number.
pub struct IdGenerator {
    prefix: String,
    sequence_number: Cell<u64>,
}

impl Default for IdGenerator {
    fn default() -> Self {
        Self {
            prefix: generate_random_hex::<7>(),
            sequence_number: Cell::new(0),
        }
    }
}

impl IdGenerator {
    /// Returns 24 hexadecimal digits. The Redis scripts rely on that length.
    ///
    /// Ids sort in the order of generation, so messages with equal due times keep their arrival
    /// order.
    pub fn generate_id(&self) -> Bytes {
        self.sequence_number.update(|number| number + 1);
        format!("{}{:010x}", self.prefix, self.sequence_number.get()).into()
    }
}
