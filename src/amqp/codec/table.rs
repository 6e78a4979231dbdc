//! Field tables. Each value keeps its encoded bytes, so it is republished unchanged.

use bytes::{Buf, BufMut, Bytes};

use super::wire::{DecodeError, WireRead, WireWrite};

/// Names and values in wire order. A name can repeat, and need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FieldTable(pub Vec<(Bytes, Field)>);

/// A value in a table or in an array.
#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    type_code: u8,
    /// The encoded value, without a length prefix.
    data: Bytes,
}

/// The decoded value of a [`Field`].
#[derive(Debug, PartialEq)]
pub enum FieldValue<'a> {
    Bool(bool),
    Integer(i64),
    Float(f64),
    /// A string or a byte array.
    Text(&'a [u8]),
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    Void,
    /// A table or an array.
    Nested,
}

/// Returns the size in bytes of a value with `type_code`, or `None` if it has a length prefix.
///
/// These are RabbitMQ's type codes, which differ from those of the AMQP 0-9-1 specification.
fn get_fixed_width(type_code: u8) -> Result<Option<usize>, DecodeError> {
    Ok(match type_code {
        b'V' => Some(0),
        b't' | b'b' | b'B' => Some(1),
        b's' | b'u' => Some(2),
        b'I' | b'i' | b'f' => Some(4),
        b'D' => Some(5),
        b'l' | b'L' | b'd' | b'T' => Some(8),
        b'S' | b'x' | b'A' | b'F' => None,
        _ => return Err(DecodeError),
    })
}

impl Field {
    /// Returns a long string.
    pub fn from_text(text: impl Into<Bytes>) -> Self {
        Self {
            type_code: b'S',
            data: text.into(),
        }
    }

    /// Returns a byte array.
    pub fn from_binary(data: impl Into<Bytes>) -> Self {
        Self {
            type_code: b'x',
            data: data.into(),
        }
    }

    /// Returns a signed 64-bit integer.
    pub fn from_integer(number: i64) -> Self {
        Self {
            type_code: b'l',
            data: Bytes::copy_from_slice(&number.to_be_bytes()),
        }
    }

    /// Returns the boolean `true`.
    pub fn new_true() -> Self {
        Self {
            type_code: b't',
            data: Bytes::from_static(&[1]),
        }
    }

    /// Returns a nested table.
    pub fn from_table(table: &FieldTable) -> Self {
        Self {
            type_code: b'F',
            data: table.encode_to_vec().into(),
        }
    }

    /// Returns an array of `items`.
    pub fn from_array(items: impl IntoIterator<Item = Self>) -> Self {
        let mut data = Vec::new();
        for item in items {
            item.encode(&mut data);
        }
        Self {
            type_code: b'A',
            data: data.into(),
        }
    }

    /// Removes a type code and a value from the front of `input`. A nested table or array is not
    /// parsed.
    pub fn decode(input: &mut Bytes) -> Result<Self, DecodeError> {
        let type_code = input.try_get_u8()?;
        let data = match get_fixed_width(type_code)? {
            Some(width) => input.take_bytes(width)?,
            None => input.take_long_string()?,
        };
        Ok(Self { type_code, data })
    }

    fn has_length_prefix(&self) -> bool {
        get_fixed_width(self.type_code) == Ok(None)
    }

    /// Returns the encoded size in bytes, including the type code.
    pub fn encoded_len(&self) -> usize {
        let prefix_size = if self.has_length_prefix() {
            size_of::<u32>()
        } else {
            0
        };
        size_of_val(&self.type_code) + prefix_size + self.data.len()
    }

    /// Decodes the value. A decimal is converted to a float.
    pub fn decode_value(&self) -> FieldValue<'_> {
        let mut data = &self.data[..];
        let length = data.len();
        match self.type_code {
            b't' => FieldValue::Bool(data.get_u8() != 0),
            b'b' | b's' | b'I' | b'l' | b'L' => FieldValue::Integer(data.get_int(length)),
            b'B' | b'u' | b'i' => FieldValue::Integer(data.get_uint(length).cast_signed()),
            b'f' => FieldValue::Float(data.get_f32().into()),
            b'd' => FieldValue::Float(data.get_f64()),
            b'D' => {
                let divisor = 10_f64.powi(data.get_u8().into());
                FieldValue::Float(f64::from(data.get_i32()) / divisor)
            }
            b'T' => FieldValue::Timestamp(data.get_u64()),
            b'S' | b'x' => FieldValue::Text(data),
            b'V' => FieldValue::Void,
            _ => FieldValue::Nested,
        }
    }

    /// Returns the value of an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        if let FieldValue::Integer(number) = self.decode_value() {
            Some(number)
        } else {
            None
        }
    }

    /// Returns the bytes of a string or of a byte array.
    pub fn as_text(&self) -> Option<&Bytes> {
        matches!(self.decode_value(), FieldValue::Text(_)).then_some(&self.data)
    }

    /// Returns the type code and the encoded value, without a length prefix.
    pub fn as_raw_parts(&self) -> (u8, &Bytes) {
        (self.type_code, &self.data)
    }

    pub fn is_array(&self) -> bool {
        self.type_code == b'A'
    }

    /// Returns the elements of an array. It is empty for any other type.
    pub fn iter_items(&self) -> impl Iterator<Item = Self> {
        let mut remainder = if self.is_array() {
            self.data.clone()
        } else {
            Bytes::new()
        };
        std::iter::from_fn(move || Self::decode(&mut remainder).ok())
    }

    /// Returns the elements of an array that are well-formed tables.
    pub fn iter_tables(&self) -> impl Iterator<Item = FieldTable> {
        self.iter_items()
            .filter(|item| item.type_code == b'F')
            .filter_map(|item| FieldTable::decode(item.data).ok())
    }

    fn encode(&self, output: &mut impl BufMut) {
        output.put_u8(self.type_code);
        if self.has_length_prefix() {
            output.put_long_string(&self.data)
        } else {
            output.put_slice(&self.data)
        }
    }
}

impl FieldTable {
    pub fn from_fields<const N: usize>(fields: [(&'static str, Field); N]) -> Self {
        Self(
            fields
                .into_iter()
                .map(|(name, field)| (name.into(), field))
                .collect(),
        )
    }

    /// Decodes all of `input`, which excludes the length prefix of the table.
    pub fn decode(mut input: Bytes) -> Result<Self, DecodeError> {
        let mut fields = Vec::new();
        while !input.is_empty() {
            let name = input.take_short_string()?;
            let field = Field::decode(&mut input)?;
            fields.push((name, field));
        }
        Ok(Self(fields))
    }

    /// Appends the fields, without the length prefix of the table.
    pub fn encode(&self, output: &mut impl BufMut) {
        for (name, field) in &self.0 {
            output.put_short_string(name);
            field.encode(output);
        }
    }

    /// Returns the bytes that [`Self::encode`] appends.
    pub fn encode_to_vec(&self) -> Vec<u8> {
        let mut output = Vec::with_capacity(self.encoded_len());
        self.encode(&mut output);
        output
    }

    /// Returns the number of bytes that [`Self::encode`] appends.
    pub fn encoded_len(&self) -> usize {
        self.0
            .iter()
            .map(|(name, field)| 1 + name.len() + field.encoded_len())
            .sum()
    }

    /// Returns the first field called `name`.
    pub fn get(&self, name: &str) -> Option<&Field> {
        self.0
            .iter()
            .find(|(field_name, _)| field_name == name)
            .map(|(_, field)| field)
    }

    /// Removes every field called `name`.
    pub fn remove(&mut self, name: &str) {
        self.0.retain(|(field_name, _)| field_name != name);
    }

    /// Removes every field called `name`, and appends `field`.
    pub fn set(&mut self, name: &'static str, field: Field) {
        self.remove(name);
        self.0.push((name.into(), field));
    }
}
