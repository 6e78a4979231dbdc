//! The keys of a connection Secret, from the Kubernetes API or from a mounted directory.

use std::{collections::BTreeMap, fs, io, path::Path};

use secrecy::{ExposeSecret, SecretString};

/// Describes why a Secret is invalid. It never quotes a value.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSecret(pub String);

/// The values of a Secret, by key. `Debug` redacts them.
#[derive(Clone, Debug, Default)]
pub struct SecretData(BTreeMap<String, SecretString>);

impl SecretData {
    /// Trims trailing newlines from each value, because `echo` and editors append one.
    pub fn new<K: Into<String>, V: AsRef<[u8]>>(entries: impl IntoIterator<Item = (K, V)>) -> Self {
        let decode_value = |value: V| {
            String::from_utf8_lossy(value.as_ref())
                .trim_end_matches(['\r', '\n'])
                .into()
        };
        Self(
            entries
                .into_iter()
                .map(|(key, value)| (key.into(), decode_value(value)))
                .collect(),
        )
    }

    /// Reads a mounted Secret, in which each file is a key.
    pub fn from_directory(directory: &Path) -> io::Result<Self> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(directory)? {
            let entry = entry?;
            if entry.path().is_file() {
                entries.push((
                    entry.file_name().to_string_lossy().into_owned(),
                    fs::read(entry.path())?,
                ));
            }
        }
        Ok(Self::new(entries))
    }

    /// Returns `None` if `key` is missing or its value is empty.
    pub fn get_optional(&self, key: &str) -> Option<&str> {
        self.0
            .get(key)
            .map(ExposeSecret::expose_secret)
            .filter(|value| !value.is_empty())
    }

    /// Fails if `key` is missing or its value is empty.
    pub fn get_required(&self, key: &str) -> Result<&str, InvalidSecret> {
        self.get_optional(key)
            .ok_or_else(|| InvalidSecret(format!("its key {key} is missing or empty")))
    }
}
