//! Seeded round-trip tests of the codec.

mod methods;
mod streams;
