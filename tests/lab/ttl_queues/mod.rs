//! The TTL queues of Fixed and Tiers, and the broker behaviour that they depend on.

mod cycles;
mod policies;
mod routing;
mod timing;
