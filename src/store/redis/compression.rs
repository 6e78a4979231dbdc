//! Zstandard compression of small messages.
//!
//! A small message barely compresses by itself, so a dictionary holds the content that messages
//! have in common.

use std::{
    collections::{HashMap, HashSet},
    io,
};

use ring::digest::{SHA256, digest};
use zstd::bulk::{Compressor, Decompressor};

/// Larger payloads are stored uncompressed. This also bounds the decompressed size of a batch.
pub const MAX_COMPRESSIBLE_BYTES: usize = 16 << 10;
const COMPRESSION_LEVEL: i32 = 1;
/// Sampling starts again after this many payloads.
const PAYLOADS_PER_TRAINING_PERIOD: usize = 1 << 17;
/// At the start of each period, one in this many payloads is sampled.
const SAMPLING_STRIDE: usize = 16;
const SAMPLE_COUNT: usize = 64;
const MAX_SAMPLE_BYTES: usize = 1024;
const MAX_DICTIONARY_BYTES: usize = 4096;
/// The length of the shortest byte sequence that is worth a back-reference.
const NGRAM_LENGTH: usize = 5;

/// The first bytes of the SHA-256 of a dictionary.
pub type DictionaryId = [u8; 8];

/// Compresses payloads, and samples them to train its dictionary.
pub struct DictionaryCompressor {
    pub dictionary_id: DictionaryId,
    pub dictionary: Vec<u8>,
    compressor: Compressor<'static>,
    samples: Vec<Vec<u8>>,
    payload_count: usize,
}

impl DictionaryCompressor {
    /// `dictionary` is raw content, and may be empty.
    pub fn new(dictionary: Vec<u8>) -> io::Result<Self> {
        let mut compressor = Compressor::with_dictionary(COMPRESSION_LEVEL, &dictionary)?;
        compressor.include_contentsize(false)?;
        let mut dictionary_id = DictionaryId::default();
        dictionary_id
            .copy_from_slice(&digest(&SHA256, &dictionary).as_ref()[..size_of::<DictionaryId>()]);
        Ok(Self {
            dictionary_id,
            dictionary,
            compressor,
            samples: Vec::new(),
            payload_count: 0,
        })
    }

    /// Returns `None` if `payload` is over [`MAX_COMPRESSIBLE_BYTES`], or would not shrink.
    pub fn compress_payload(&mut self, payload: &[u8]) -> Option<Vec<u8>> {
        if payload.len() > MAX_COMPRESSIBLE_BYTES {
            return None;
        }
        let is_sampling =
            self.payload_count % PAYLOADS_PER_TRAINING_PERIOD < SAMPLE_COUNT * SAMPLING_STRIDE;
        if is_sampling && self.payload_count.is_multiple_of(SAMPLING_STRIDE) {
            self.samples
                .push(payload[..payload.len().min(MAX_SAMPLE_BYTES)].to_vec());
        }
        self.payload_count += 1;
        let compressed = self.compressor.compress(payload).ok()?;
        (compressed.len() + size_of::<DictionaryId>() < payload.len()).then_some(compressed)
    }

    /// Once there are [`SAMPLE_COUNT`] samples, builds a dictionary from them. It replaces the
    /// current one if it makes the samples more than 5% smaller.
    pub fn retrain_dictionary(&mut self) {
        if self.samples.len() < SAMPLE_COUNT {
            return;
        }
        let samples = std::mem::take(&mut self.samples);
        if let Ok(mut candidate) = Self::new(build_dictionary(&samples))
            && candidate.measure_compressed_size(&samples)
                < self.measure_compressed_size(&samples) / 20 * 19
        {
            *self = Self {
                payload_count: self.payload_count,
                ..candidate
            };
        }
    }

    fn measure_compressed_size(&mut self, samples: &[Vec<u8>]) -> usize {
        let results = samples
            .iter()
            .map(|sample| self.compressor.compress(sample));
        results
            .map(|result| result.map_or(MAX_COMPRESSIBLE_BYTES, |compressed| compressed.len()))
            .sum()
    }
}

/// Returns the content that occurs in at least a quarter of `samples`.
///
/// Zstandard's own trainer would also include fragments of individual messages, which would then
/// remain in Redis long after those were delivered.
fn build_dictionary(samples: &[Vec<u8>]) -> Vec<u8> {
    let mut sample_counts = HashMap::<_, usize>::new();
    for sample in samples {
        for ngram in HashSet::<_>::from_iter(sample.windows(NGRAM_LENGTH)) {
            *sample_counts.entry(ngram).or_default() += 1;
        }
    }
    let mut dictionary = Vec::new();
    let mut included_ngrams = HashSet::new();
    for sample in samples {
        // For each offset, whether the n-gram that starts there is common.
        let is_common: Vec<_> = sample
            .windows(NGRAM_LENGTH)
            .map(|ngram| sample_counts[ngram] * 4 >= samples.len())
            .collect();
        let mut run_start = 0;
        for run in is_common.chunk_by(PartialEq::eq) {
            let segment = &sample[run_start..run_start + run.len() + NGRAM_LENGTH - 1];
            if run[0]
                && segment
                    .windows(NGRAM_LENGTH)
                    .any(|ngram| !included_ngrams.contains(ngram))
            {
                included_ngrams.extend(segment.windows(NGRAM_LENGTH));
                dictionary.extend_from_slice(segment);
            }
            run_start += run.len();
        }
    }
    dictionary.truncate(MAX_DICTIONARY_BYTES);
    dictionary
}

/// Decompresses the records of one script reply, with the dictionaries in that reply.
#[derive(Default)]
pub struct DictionaryDecompressor {
    decompressors_by_id: HashMap<Vec<u8>, Decompressor<'static>>,
}

impl DictionaryDecompressor {
    /// Takes pairs of dictionary id and content. A dictionary that cannot be loaded is skipped.
    pub fn new(dictionaries: Vec<(Vec<u8>, Vec<u8>)>) -> Self {
        let decompressors_by_id = dictionaries
            .into_iter()
            .filter_map(|(id, content)| Some((id, Decompressor::with_dictionary(&content).ok()?)))
            .collect();
        Self {
            decompressors_by_id,
        }
    }

    /// Returns `None` if `dictionary_id` is unknown or `compressed` is invalid.
    pub fn decompress_payload(
        &mut self,
        dictionary_id: &[u8],
        compressed: &[u8],
    ) -> Option<Vec<u8>> {
        let decompressor = self.decompressors_by_id.get_mut(dictionary_id)?;
        let mut payload = decompressor
            .decompress(compressed, MAX_COMPRESSIBLE_BYTES)
            .ok()?;
        payload.shrink_to_fit();
        Some(payload)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generate_payload(seed: u64) -> Vec<u8> {
        let patient_id = hex::encode(fastrand::Rng::with_seed(seed).u64(..).to_be_bytes());
        format!(
            "<reminder kind='appointment' channel='sms'><patient>{patient_id}</patient></reminder>"
        )
        .into()
    }

    #[test]
    fn dictionary_contains_only_content_that_messages_share() {
        let mut compressor = DictionaryCompressor::new(Vec::new()).unwrap();
        for seed in 0..1024 {
            compressor.compress_payload(&generate_payload(seed));
            compressor.retrain_dictionary();
        }
        let dictionary = String::from_utf8(compressor.dictionary.clone()).unwrap();
        assert_eq!(
            dictionary,
            "<reminder kind='appointment' channel='sms'><patient></patient></reminder>"
        );

        let payload = generate_payload(9999);
        let compressed = compressor.compress_payload(&payload).unwrap();
        assert!(compressed.len() < payload.len() / 2);
        let dictionary_id = compressor.dictionary_id;
        let mut decompressor =
            DictionaryDecompressor::new(vec![(dictionary_id.into(), compressor.dictionary)]);
        assert_eq!(
            decompressor.decompress_payload(&dictionary_id, &compressed),
            Some(payload)
        );
        assert_eq!(
            decompressor.decompress_payload(b"unknown!", &compressed),
            None
        );
    }
}
