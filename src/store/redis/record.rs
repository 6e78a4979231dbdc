//! The binary format of a message in Redis. Later versions must read it: see
//! `docs/reference/stored-formats.md`.

use bytes::{Buf, BufMut, Bytes};

use super::compression::{DictionaryCompressor, DictionaryDecompressor, DictionaryId};
use crate::{
    amqp::{
        Message,
        codec::{
            properties::Properties,
            wire::{DecodeError, WireRead, WireWrite},
        },
    },
    message::envelope::Envelope,
};

const FORMAT_UNCOMPRESSED: u8 = 1;
const FORMAT_COMPRESSED: u8 = 2;
const FLAG_HAS_DELAY_ID: u8 = 1;

/// The part of a record before the payload, which is the properties and the body.
struct RecordHeader {
    has_delay_id: bool,
    /// `None` if the payload is not compressed.
    dictionary_id: Option<Bytes>,
    routing_key: Bytes,
}

impl RecordHeader {
    /// Advances `record` to its payload.
    fn decode(record: &mut Bytes) -> Result<Self, DecodeError> {
        let format = record.try_get_u8()?;
        let has_delay_id = match record.try_get_u8()? {
            0 => false,
            FLAG_HAS_DELAY_ID => true,
            _ => return Err(DecodeError),
        };
        let dictionary_id = match format {
            FORMAT_UNCOMPRESSED => None,
            FORMAT_COMPRESSED => Some(record.take_bytes(size_of::<DictionaryId>())?),
            _ => return Err(DecodeError),
        };
        Ok(Self {
            has_delay_id,
            dictionary_id,
            routing_key: record.take_short_string()?,
        })
    }
}

/// Encodes `envelope` without its id. With a `compressor`, the payload is compressed if that makes
/// the record smaller.
pub fn encode_record(
    envelope: &Envelope,
    compressor: Option<&mut DictionaryCompressor>,
) -> Vec<u8> {
    let Message {
        routing_key,
        properties,
        body,
    } = &envelope.message;
    let flags = if envelope.has_delay_id {
        FLAG_HAS_DELAY_ID
    } else {
        0
    };
    let mut record =
        Vec::with_capacity(3 + routing_key.len() + properties.encoded_len() + body.len());
    record.extend([FORMAT_UNCOMPRESSED, flags]);
    let routing_key_start = record.len();
    record.put_short_string(routing_key);
    let payload_start = record.len();
    properties.encode(&mut record);
    record.put_slice(body);

    if let Some(compressor) = compressor
        && let Some(compressed) = compressor.compress_payload(&record[payload_start..])
    {
        let encoded_routing_key = &record[routing_key_start..payload_start];
        return [
            &[FORMAT_COMPRESSED, flags][..],
            &compressor.dictionary_id,
            encoded_routing_key,
            &compressed,
        ]
        .concat();
    }
    record
}

/// Returns the routing key in `record_prefix`, or an empty key if it cannot be decoded.
pub fn decode_routing_key(mut record_prefix: Bytes) -> Bytes {
    RecordHeader::decode(&mut record_prefix)
        .map(|header| header.routing_key)
        .unwrap_or_default()
}

/// Decodes the `record` of the message `id`. For a compressed record, `decompressor` must have its
/// dictionary.
pub fn decode_record(
    id: Bytes,
    mut record: Bytes,
    decompressor: &mut DictionaryDecompressor,
) -> Result<Envelope, DecodeError> {
    let RecordHeader {
        has_delay_id,
        dictionary_id,
        routing_key,
    } = RecordHeader::decode(&mut record)?;
    let mut payload = match dictionary_id {
        Some(dictionary_id) => decompressor
            .decompress_payload(&dictionary_id, &record)
            .ok_or(DecodeError)?
            .into(),
        None => record,
    };
    let properties = Properties::decode(&mut payload)?;
    Ok(Envelope {
        id,
        has_delay_id,
        message: Message {
            routing_key,
            properties,
            body: payload,
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::envelope::fixtures::{create_envelope, decode_hex_fixture};

    #[test]
    fn format_1_matches_its_fixture_in_both_directions() {
        let record =
            decode_hex_fixture(include_str!("../../../tests/fixtures/redis-record-v1.hex"));
        let decoded = decode_record(
            "order-7".into(),
            record.clone(),
            &mut DictionaryDecompressor::default(),
        );
        assert_eq!(decoded, Ok(create_envelope()));
        assert_eq!(encode_record(&create_envelope(), None), record);
    }

    #[test]
    fn format_2_is_decoded_only_with_its_dictionary() {
        let record =
            decode_hex_fixture(include_str!("../../../tests/fixtures/redis-record-v2.hex"));
        let dictionary = decode_hex_fixture(include_str!(
            "../../../tests/fixtures/redis-dictionary-v2.hex"
        ));
        // The dictionary id follows the format and the flags.
        let dictionary_id = &record[2..10];
        let decode_with = |dictionary: &[u8]| {
            let mut decompressor =
                DictionaryDecompressor::new(vec![(dictionary_id.into(), dictionary.into())]);
            decode_record("order-7".into(), record.clone(), &mut decompressor)
        };
        assert_eq!(decode_with(&dictionary), Ok(create_envelope()));
        assert_eq!(decode_with(b""), Err(DecodeError));
        assert_eq!(decode_routing_key(record.clone()), "remind");

        let mut compressor = DictionaryCompressor::new(dictionary.into()).unwrap();
        let encoded = encode_record(&create_envelope(), Some(&mut compressor));
        // The format, the flags, the dictionary id and the routing key.
        let header_length = 17;
        assert_eq!(encoded[..header_length], record[..header_length]);
    }

    #[test]
    fn record_truncated_before_its_body_is_rejected() {
        let envelope = create_envelope();
        let record = Bytes::from(encode_record(&envelope, None));
        for length in 0..record.len() - envelope.message.body.len() {
            let decoded = decode_record(
                "id".into(),
                record.slice(..length),
                &mut DictionaryDecompressor::default(),
            );
            assert_eq!(decoded, Err(DecodeError));
        }
    }
}
