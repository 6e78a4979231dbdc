//! The properties of class `basic`, as they appear in a content header.

use bytes::{Buf, BufMut, Bytes};

use super::{
    table::FieldTable,
    wire::{DecodeError, WireRead, WireWrite},
};

/// The properties that Dormouse reads or sets. The discriminant is the index in wire order.
#[derive(Clone, Copy)]
pub enum Property {
    ContentType = 0,
    DeliveryMode = 3,
    ReplyTo = 6,
    Expiration = 7,
    MessageId = 8,
    UserId = 11,
}

const PROPERTY_NAMES: [&str; PROPERTY_COUNT] = [
    "content_type",
    "content_encoding",
    "headers",
    "delivery_mode",
    "priority",
    "correlation_id",
    "reply_to",
    "expiration",
    "message_id",
    "timestamp",
    "type",
    "user_id",
    "app_id",
    "cluster_id",
];
const PROPERTY_COUNT: usize = 14;
const HEADERS_INDEX: usize = 2;

/// Returns the size in bytes of the integer property at `index`, or `None` for any other type.
fn get_integer_width(index: usize) -> Option<usize> {
    match index {
        // `delivery_mode` and `priority`.
        3 | 4 => Some(1),
        // `timestamp`.
        9 => Some(8),
        _ => None,
    }
}

/// Returns the bit of the property flags that is set if the property at `index` is present.
fn get_presence_flag(index: usize) -> u16 {
    0x8000 >> index
}

/// A message's properties. Except for `headers`, each is held as its encoded bytes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Properties {
    pub headers: FieldTable,
    /// By index, with `None` at `HEADERS_INDEX`. Boxed, because a message is moved far more often
    /// than these are read.
    values: Box<[Option<Bytes>; PROPERTY_COUNT]>,
}

/// A property that is present, with its name in the specification.
pub struct NamedProperty<'a> {
    pub name: &'static str,
    pub value: &'a Bytes,
    /// True if `value` is a big-endian unsigned integer, and false if it is a string.
    pub is_integer: bool,
}

impl Properties {
    /// Returns properties with `headers` and a `delivery_mode` of 2.
    pub fn new_persistent(headers: FieldTable) -> Self {
        let mut properties = Self {
            headers,
            ..Self::default()
        };
        properties.set(Property::DeliveryMode, Some(Bytes::from_static(&[2])));
        properties
    }

    /// Returns the properties that are present, except for `headers`.
    pub fn iter_named(&self) -> impl Iterator<Item = NamedProperty<'_>> {
        self.values.iter().enumerate().filter_map(|(index, value)| {
            let is_integer = get_integer_width(index).is_some();
            Some(NamedProperty {
                name: PROPERTY_NAMES[index],
                value: value.as_ref()?,
                is_integer,
            })
        })
    }

    /// Returns the bytes of `property`, without a length prefix.
    pub fn get(&self, property: Property) -> Option<&Bytes> {
        self.values[property as usize].as_ref()
    }

    /// Sets `property`, or removes it if `value` is `None`. Returns the previous value.
    pub fn set(&mut self, property: Property, value: Option<Bytes>) -> Option<Bytes> {
        std::mem::replace(&mut self.values[property as usize], value)
    }

    /// Removes the property flags and the properties from the front of `input`.
    pub fn decode(input: &mut Bytes) -> Result<Self, DecodeError> {
        let flags = input.try_get_u16()?;
        let mut properties = Self::default();
        for index in (0..PROPERTY_COUNT).filter(|index| flags & get_presence_flag(*index) != 0) {
            match (index, get_integer_width(index)) {
                (HEADERS_INDEX, _) => {
                    properties.headers = FieldTable::decode(input.take_long_string()?)?
                }
                (_, Some(width)) => properties.values[index] = Some(input.take_bytes(width)?),
                (_, None) => properties.values[index] = Some(input.take_short_string()?),
            }
        }
        Ok(properties)
    }

    /// Appends the property flags and the properties. `headers` is included even if it is empty.
    pub fn encode(&self, output: &mut impl BufMut) {
        let is_present = |index: &usize| *index == HEADERS_INDEX || self.values[*index].is_some();
        output.put_u16(
            (0..PROPERTY_COUNT)
                .filter(is_present)
                .map(get_presence_flag)
                .sum(),
        );
        for (index, value) in self.values.iter().enumerate() {
            match value {
                None if index == HEADERS_INDEX => {
                    output.put_u32(self.headers.encoded_len() as u32);
                    self.headers.encode(output);
                }
                None => {}
                Some(value) if get_integer_width(index).is_some() => output.put_slice(value),
                Some(value) => output.put_short_string(value),
            }
        }
    }

    /// Returns the number of bytes that [`Self::encode`] appends.
    pub fn encoded_len(&self) -> usize {
        let sizes = self.values.iter().enumerate().filter_map(|(index, value)| {
            Some(get_integer_width(index).unwrap_or(1 + value.as_ref()?.len()))
        });
        let flags_size = size_of::<u16>();
        let headers_size = size_of::<u32>() + self.headers.encoded_len();
        flags_size + headers_size + sizes.sum::<usize>()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Favors short lengths and valid field types, so that much of the input can be decoded.
    fn generate_input() -> impl Strategy<Value = Vec<u8>> {
        let byte = prop_oneof![0..3_u8, Just(b'S'), Just(b'l'), any::<u8>()];
        proptest::collection::vec(byte, 0..80)
    }

    proptest! {
        #[test]
        fn arbitrary_input_is_rejected_or_round_trips(flags: u16, values in generate_input()) {
            let mut input = Bytes::from([&flags.to_be_bytes()[..], &values].concat());
            if let Ok(properties) = Properties::decode(&mut input) {
                let mut encoded = Vec::new();
                properties.encode(&mut encoded);
                prop_assert_eq!(encoded.len(), properties.encoded_len());
                prop_assert_eq!(Properties::decode(&mut encoded.into()), Ok(properties));
            }
        }
    }
}
