//! Checks the links in the Markdown files. It needs no servers.

use std::{fs, path::PathBuf};

use anyhow::Result;

#[test]
fn relative_links_resolve_to_files_and_headings() -> Result<()> {
    let mut paths =
        Vec::from(["README.md", "CHANGELOG.md", "CONTRIBUTING.md", "docs"].map(PathBuf::from));
    let mut broken_links = Vec::new();
    while let Some(path) = paths.pop() {
        if path.is_dir() {
            for entry in fs::read_dir(&path)? {
                paths.push(entry?.path());
            }
        } else if path.extension().is_some_and(|extension| extension == "md") {
            let markdown = fs::read_to_string(&path)?;
            let links = markdown
                .split("](")
                .skip(1)
                .filter_map(|rest| rest.split(')').next());
            for link in links.filter(|link| !link.contains("://")) {
                let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
                let linked_path = if file.is_empty() {
                    path.clone()
                } else {
                    path.with_file_name(file)
                };
                if !linked_path.exists()
                    || !(anchor.is_empty() || has_anchor(&fs::read_to_string(linked_path)?, anchor))
                {
                    broken_links.push(format!("{}: {link}", path.display()));
                }
            }
        }
    }
    assert!(broken_links.is_empty(), "broken links: {broken_links:#?}");
    Ok(())
}

/// True if GitHub derives `anchor` from one of the headings in `markdown`.
fn has_anchor(markdown: &str, anchor: &str) -> bool {
    markdown
        .lines()
        .filter(|line| line.starts_with('#'))
        .any(|heading| {
            let mut slug = heading
                .trim_start_matches(['#', ' '])
                .to_lowercase()
                .replace(' ', "-");
            slug.retain(|character| character.is_alphanumeric() || matches!(character, '-' | '_'));
            slug == anchor
        })
}
