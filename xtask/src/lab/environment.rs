//! The directories and the environment variable that the lab's modules share.

use std::path::{Path, PathBuf};

/// The variable in which `cargo xtask test` passes a `Lab` to the tests, as JSON.
pub const LAB_ENV_VAR: &str = "DORMOUSE_LAB";

/// Returns the directory of the workspace's `Cargo.toml`.
pub fn get_repository_root() -> &'static Path {
    let package_directory = Path::new(env!("CARGO_MANIFEST_DIR"));
    package_directory.parent().unwrap_or(package_directory)
}

/// Returns `target/lab`, which holds the data and logs of every lab.
pub fn get_lab_root() -> PathBuf {
    get_repository_root().join("target/lab")
}
