//! The types of method arguments, and their encoding.

use std::fmt;

use bytes::{Buf, BufMut};

use super::wire::{DecodeError, WireRead, WireWrite};

/// A `shortstr`: at most 255 bytes, which need not be UTF-8.
pub type ShortString<'a> = &'a [u8];

/// A `longstr`. `Debug` prints only its length, because a SASL response contains the password.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct LongString<'a>(pub &'a [u8]);

impl fmt::Debug for LongString<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "LongString({} bytes)", self.0.len())
    }
}

/// The fields of a `table`, without its length prefix. `FieldTable::decode` parses them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EncodedTable<'a>(pub &'a [u8]);

/// Reads the arguments of one method in order.
///
/// Consecutive `bit` arguments share a byte, starting at its least significant bit. No method has
/// more than 8 of them.
pub struct ArgumentReader<'a> {
    input: &'a [u8],
    bits: u8,
    /// The index of the next bit in `bits`, or 0 if the previous argument was not a bit.
    bit_index: u8,
}

impl<'a> ArgumentReader<'a> {
    pub fn new(input: &'a [u8]) -> Self {
        Self {
            input,
            bits: 0,
            bit_index: 0,
        }
    }

    /// Fails if there are bytes after the last argument, as RabbitMQ does.
    pub fn expect_end(self) -> Result<(), DecodeError> {
        if self.input.is_empty() {
            Ok(())
        } else {
            Err(DecodeError)
        }
    }

    /// Ends a sequence of bits, and returns the input at the next byte.
    fn align_to_byte(&mut self) -> &mut &'a [u8] {
        self.bit_index = 0;
        &mut self.input
    }
}

/// Writes the arguments of one method in order. It packs bits as [`ArgumentReader`] describes.
pub struct ArgumentWriter<'a> {
    output: &'a mut Vec<u8>,
    /// The index of the next bit in the last byte, or 0 if the previous argument was not a bit.
    bit_index: u8,
}

impl<'a> ArgumentWriter<'a> {
    pub fn new(output: &'a mut Vec<u8>) -> Self {
        Self {
            output,
            bit_index: 0,
        }
    }

    /// Ends a sequence of bits, and returns the output.
    fn align_to_byte(&mut self) -> &mut Vec<u8> {
        self.bit_index = 0;
        self.output
    }
}

/// A type that a method argument can have.
pub trait Argument<'a>: Copy {
    fn decode(reader: &mut ArgumentReader<'a>) -> Result<Self, DecodeError>;

    fn encode(self, writer: &mut ArgumentWriter<'_>);

    /// Returns an upper bound of the encoded size in bytes.
    fn max_encoded_len(self) -> usize {
        size_of::<Self>()
    }
}

impl Argument<'_> for bool {
    fn decode(reader: &mut ArgumentReader<'_>) -> Result<Self, DecodeError> {
        if reader.bit_index == 0 {
            reader.bits = reader.input.try_get_u8()?;
        }
        let is_set = reader.bits & (1 << reader.bit_index) != 0;
        reader.bit_index += 1;
        Ok(is_set)
    }

    fn encode(self, writer: &mut ArgumentWriter<'_>) {
        match writer.output.last_mut() {
            Some(bits) if writer.bit_index > 0 => *bits |= u8::from(self) << writer.bit_index,
            _ => writer.output.put_u8(self.into()),
        }
        writer.bit_index += 1;
    }
}

macro_rules! impl_integer_argument {
    ($integer:ty, $get:ident, $put:ident) => {
        impl Argument<'_> for $integer {
            fn decode(reader: &mut ArgumentReader<'_>) -> Result<Self, DecodeError> {
                Ok(reader.align_to_byte().$get()?)
            }

            fn encode(self, writer: &mut ArgumentWriter<'_>) {
                writer.align_to_byte().$put(self);
            }
        }
    };
}

impl_integer_argument!(u8, try_get_u8, put_u8);
impl_integer_argument!(u16, try_get_u16, put_u16);
impl_integer_argument!(u32, try_get_u32, put_u32);
impl_integer_argument!(u64, try_get_u64, put_u64);

impl<'a> Argument<'a> for ShortString<'a> {
    fn decode(reader: &mut ArgumentReader<'a>) -> Result<Self, DecodeError> {
        reader.align_to_byte().take_short_string()
    }

    fn encode(self, writer: &mut ArgumentWriter<'_>) {
        writer.align_to_byte().put_short_string(self);
    }

    fn max_encoded_len(self) -> usize {
        size_of::<u8>() + self.len()
    }
}

impl<'a> Argument<'a> for LongString<'a> {
    fn decode(reader: &mut ArgumentReader<'a>) -> Result<Self, DecodeError> {
        reader.align_to_byte().take_long_string().map(Self)
    }

    fn encode(self, writer: &mut ArgumentWriter<'_>) {
        writer.align_to_byte().put_long_string(self.0);
    }

    fn max_encoded_len(self) -> usize {
        size_of::<u32>() + self.0.len()
    }
}

impl<'a> Argument<'a> for EncodedTable<'a> {
    fn decode(reader: &mut ArgumentReader<'a>) -> Result<Self, DecodeError> {
        Ok(Self(LongString::decode(reader)?.0))
    }

    fn encode(self, writer: &mut ArgumentWriter<'_>) {
        LongString(self.0).encode(writer);
    }

    fn max_encoded_len(self) -> usize {
        LongString(self.0).max_encoded_len()
    }
}
