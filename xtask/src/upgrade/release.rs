//! Builds the released commit from the repository's history, and caches the result under `target/`.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};
use xtask::lab::{get_repository_root, process::capture_stdout};

use crate::commands::cargo;

/// The commit that every later version must be able to upgrade from.
pub const COMMIT: &str = "53e5cea";
const PACKAGE_VERSION: &str = "0.1.0";

pub struct ReleasedBuild {
    pub source_directory: PathBuf,
    pub binary: PathBuf,
}

/// Returns the cached build of [`COMMIT`], or builds it with the compiled dependencies in
/// `build_directory`.
pub async fn build_released_commit(build_directory: &Path) -> Result<ReleasedBuild> {
    let cache_directory = get_repository_root().join("target/upgrade").join(COMMIT);
    let source_directory = cache_directory.join("source");
    let binary = cache_directory.join("dormouse");
    if binary.exists() && source_directory.exists() {
        return Ok(ReleasedBuild {
            source_directory,
            binary,
        });
    }
    eprintln!("Building {COMMIT}");
    if cache_directory.exists() {
        fs::remove_dir_all(&cache_directory)?;
    }
    extract_source(&source_directory)?;
    add_build_metadata(&source_directory)?;

    // A separate target directory keeps this binary from replacing the working tree's.
    let target_directory = cache_directory.join("target");
    let mut command = cargo::build_command(&["build", "--locked", "--bin", "dormouse"]);
    command.current_dir(&source_directory);
    command.env("CARGO_BUILD_BUILD_DIR", build_directory);
    command.env("CARGO_TARGET_DIR", &target_directory);
    command.env("CARGO_INCREMENTAL", "0");
    cargo::run_command(&mut command)
        .await
        .with_context(|| format!("cannot build {COMMIT}"))?;
    fs::rename(target_directory.join("debug/dormouse"), &binary)?;
    Ok(ReleasedBuild {
        source_directory,
        binary,
    })
}

fn extract_source(source_directory: &Path) -> Result<()> {
    fs::create_dir_all(source_directory)?;
    let archive = source_directory.with_extension("tar");
    capture_stdout(
        Command::new("git")
            .current_dir(get_repository_root())
            .args(["archive", COMMIT, "--output"])
            .arg(&archive),
    )
    .with_context(|| {
        format!("cannot read commit {COMMIT}; in a shallow clone, run `git fetch --unshallow`")
    })?;
    capture_stdout(
        Command::new("tar")
            .current_dir(source_directory)
            .arg("-xf")
            .arg(&archive),
    )?;
    Ok(fs::remove_file(archive)?)
}

/// Appends `+COMMIT` to the package version.
///
/// Cargo identifies a workspace member's artifacts by name, version and relative path. With equal
/// versions, the two source trees would share artifacts in the build directory, and one binary
/// could be mistaken for the other.
fn add_build_metadata(source_directory: &Path) -> Result<()> {
    let original = format!("name = \"dormouse\"\nversion = \"{PACKAGE_VERSION}\"");
    let replacement = format!("name = \"dormouse\"\nversion = \"{PACKAGE_VERSION}+{COMMIT}\"");
    for file_name in ["Cargo.toml", "Cargo.lock"] {
        let path = source_directory.join(file_name);
        let contents = fs::read_to_string(&path)?;
        ensure!(
            contents.contains(&original),
            "{} does not declare dormouse {PACKAGE_VERSION}",
            path.display()
        );
        fs::write(&path, contents.replace(&original, &replacement))?;
    }
    Ok(())
}
