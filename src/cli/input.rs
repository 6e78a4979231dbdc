//! Reads the files that arguments name. The path `-` means standard input.

use std::{
    fs::File,
    io::{self, Read},
    mem,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::{DirEntry, WalkDir};

use crate::admin::plan::Manifest;

pub const STDIN_PATH: &str = "-";
const MAX_TEXT_BYTES: u64 = 256 << 20;
const MANIFEST_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Returns `path` as it appears in messages.
pub fn format_path(path: &Path) -> String {
    if path == STDIN_PATH {
        "standard input".into()
    } else {
        path.display().to_string()
    }
}

/// Returns the content of `path`. Fails if it is longer than `max_bytes`.
pub fn read_bytes(path: &Path, max_bytes: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    open_reader(path)
        .and_then(|reader| reader.take(max_bytes + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {}", format_path(path)))?;
    ensure!(
        bytes.len() as u64 <= max_bytes,
        "{} is over {} MiB",
        format_path(path),
        max_bytes >> 20
    );
    Ok(bytes)
}

fn open_reader(path: &Path) -> io::Result<Box<dyn Read>> {
    Ok(if path == STDIN_PATH {
        Box::new(io::stdin())
    } else {
        Box::new(File::open(path)?)
    })
}

/// Decodes the content of `path` as UTF-8, or as UTF-16 if it starts with that byte order mark.
pub fn read_text(path: &Path) -> Result<String> {
    let bytes = read_bytes(path, MAX_TEXT_BYTES)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "{} is not UTF-8; convert it to UTF-8",
        format_path(path)
    );
    Ok(text.into_owned())
}

/// Returns every object in `paths`. Directories are searched recursively, and a `List` is replaced
/// by its items.
pub fn read_manifests(paths: &[PathBuf]) -> Result<Vec<Manifest>> {
    let mut file_paths = Vec::new();
    for path in paths {
        file_paths.extend(list_manifest_files(path)?);
    }
    let mut manifests = Vec::new();
    for path in &file_paths {
        for object in read_yaml_documents(path)?
            .into_iter()
            .flat_map(flatten_list)
        {
            manifests.push(Manifest {
                file_name: format_path(path),
                object,
            });
        }
    }
    Ok(manifests)
}

fn read_yaml_documents(path: &Path) -> Result<Vec<Value>> {
    let budget = serde_saphyr::budget! {
        max_documents: 100_000,
        max_nodes: 10_000_000,
        max_events: 30_000_000
    };
    // An error must not quote the source, because the line could belong to a Secret.
    let options = serde_saphyr::options! { budget: budget, with_snippet: false };
    serde_saphyr::from_multiple_with_options(&read_text(path)?, options)
        .with_context(|| format!("{} is not YAML", format_path(path)))
}

/// Returns the items of a Kubernetes list, or else `document` itself.
fn flatten_list(mut document: Value) -> Vec<Value> {
    let is_list = document["kind"]
        .as_str()
        .is_some_and(|kind| kind.ends_with("List"));
    match document.get_mut("items") {
        Some(Value::Array(items)) if is_list => mem::take(items),
        _ => vec![document],
    }
}

/// Returns the YAML and JSON files under `path`, without hidden entries. If `path` is not a
/// directory, returns `path` itself.
fn list_manifest_files(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let is_visible = |entry: &DirEntry| {
        entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.')
    };
    let mut file_paths = Vec::new();
    for entry in WalkDir::new(path)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_visible)
    {
        let entry_path = entry?.into_path();
        if entry_path.is_file() && has_manifest_extension(&entry_path) {
            file_paths.push(entry_path);
        }
    }
    Ok(file_paths)
}

fn has_manifest_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    MANIFEST_EXTENSIONS
        .iter()
        .any(|expected| extension.eq_ignore_ascii_case(expected))
}
