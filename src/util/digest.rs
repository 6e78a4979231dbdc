//! Short, stable hashes. Some are part of names on the broker, so the algorithm must never change.

use ring::digest::{Context, SHA256};

/// Returns the first 16 bytes of the SHA-256 of `parts`, in hexadecimal. Each part is prefixed with
/// its length, so that moving a boundary changes the result.
pub fn compute_digest<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> String {
    let mut context = Context::new(&SHA256);
    for part in parts {
        context.update(&(part.as_ref().len() as u64).to_be_bytes());
        context.update(part.as_ref());
    }
    hex::encode(&context.finish().as_ref()[..16])
}
