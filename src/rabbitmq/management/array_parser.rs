//! Parses a JSON array that arrives in chunks, without holding all of its text. It does no I/O.

use serde::de::{DeserializeOwned, Error as _};

/// An incremental parser for an array of objects.
#[derive(Default)]
pub struct ArrayParser {
    /// The input that has not been parsed yet.
    buffer: Vec<u8>,
    state: State,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    BeforeArray,
    BeforeFirstElement,
    BeforeElement,
    AfterElement,
    AfterArray,
}

impl ArrayParser {
    /// Buffers `chunk` without parsing it.
    pub fn append_chunk(&mut self, chunk: &[u8]) {
        self.buffer.extend_from_slice(chunk);
    }

    /// Returns the number of bytes that have not been parsed yet.
    pub fn get_buffered_byte_count(&self) -> usize {
        self.buffer.len()
    }

    /// True once the closing bracket has been parsed.
    pub fn is_complete(&self) -> bool {
        self.state == State::AfterArray
    }

    /// Removes the complete elements from the buffer, and returns them. Each element must be a JSON
    /// object.
    pub fn take_elements<T: DeserializeOwned>(&mut self) -> serde_json::Result<Vec<T>> {
        let mut elements = Vec::new();
        let mut offset = 0;
        while let Some(&byte) = self.buffer.get(offset) {
            let mut token_length = 1;
            self.state = match (self.state, byte) {
                (state, _) if byte.is_ascii_whitespace() => state,
                (State::BeforeArray, b'[') => State::BeforeFirstElement,
                (State::BeforeFirstElement | State::AfterElement, b']') => State::AfterArray,
                (State::AfterElement, b',') => State::BeforeElement,
                (State::BeforeFirstElement | State::BeforeElement, b'{') => {
                    let Some((element, length)) = parse_element(&self.buffer[offset..])? else {
                        break;
                    };
                    elements.push(element);
                    token_length = length;
                    State::AfterElement
                }
                _ => {
                    return Err(serde_json::Error::custom(
                        "expected a JSON array of objects",
                    ));
                }
            };
            offset += token_length;
        }
        self.buffer.drain(..offset);
        Ok(elements)
    }
}

/// Returns the value at the start of `input` and its length in bytes, or `None` if `input` ends
/// inside the value.
fn parse_element<T: DeserializeOwned>(input: &[u8]) -> serde_json::Result<Option<(T, usize)>> {
    let mut values = serde_json::Deserializer::from_slice(input).into_iter();
    match values.next().transpose() {
        Ok(element) => Ok(element.map(|element| (element, values.byte_offset()))),
        Err(error) if error.is_eof() => Ok(None),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn parse_in_chunks(text: &str, chunk_size: usize) -> Option<Vec<Value>> {
        let mut parser = ArrayParser::default();
        let mut elements = Vec::new();
        for chunk in text.as_bytes().chunks(chunk_size) {
            parser.append_chunk(chunk);
            elements.extend(parser.take_elements::<Value>().ok()?);
        }
        parser.is_complete().then_some(elements)
    }

    #[test]
    fn result_does_not_depend_on_chunk_boundaries() {
        for text in [
            "[]",
            r#" [ {"a": "],\"é\u00e9\ud83d\ude00"}, {"b": [-1.5e+3, true, null, {}]} ] "#,
        ] {
            let expected: Vec<Value> = serde_json::from_str(text).unwrap();
            for chunk_size in 1..=text.len() {
                assert_eq!(
                    parse_in_chunks(text, chunk_size).as_ref(),
                    Some(&expected),
                    "chunk size {chunk_size}"
                );
            }
        }
    }

    #[test]
    fn truncated_or_malformed_input_is_never_complete() {
        for text in [
            "", "[", "[{}", "[{},", "[{},]", "[{}{}]", "[{}]]", "{}", "<html>",
        ] {
            assert_eq!(parse_in_chunks(text, 2), None, "{text:?}");
        }
    }
}
