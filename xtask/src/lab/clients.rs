//! Python and Node.js, with the libraries that the examples, their tests and the benchmark use.

use std::{env, fs, path::PathBuf, process::Command};

use anyhow::Result;

use super::{environment::get_repository_root, process::capture_stdout, tools};

const REQUIREMENTS_FILE: &str = "tests/clients/requirements.txt";
/// The files that pin library versions. A change to one of them triggers a reinstall.
const VERSION_FILES: [&str; 3] = [
    REQUIREMENTS_FILE,
    "examples/clients/pika/requirements.txt",
    "package-lock.json",
];

fn get_venv_directory() -> PathBuf {
    get_repository_root().join("target/python")
}

/// Returns a command that runs `program` in the repository root. Its `PATH` has `python`, `node`
/// and the executables of their libraries.
pub fn build_client_command(program: &str) -> Result<Command> {
    let bin_directories = [
        get_venv_directory().join("bin"),
        get_repository_root().join("node_modules/.bin"),
        tools::CLIENT_RUNTIMES.ensure_bin_directory()?,
    ];
    let inherited_path = env::var("PATH")?;
    let search_path = env::join_paths(
        bin_directories
            .into_iter()
            .chain(env::split_paths(&inherited_path)),
    )?;
    let mut command = Command::new(program);
    command
        .env("PATH", search_path)
        .current_dir(get_repository_root());
    Ok(command)
}

/// Installs the pinned Python and Node.js libraries, unless they are already installed.
pub fn install_client_libraries() -> Result<()> {
    let mut pinned_versions = String::new();
    for file in VERSION_FILES {
        pinned_versions += &fs::read_to_string(get_repository_root().join(file))?;
    }
    let marker_path = get_venv_directory().join("installed");
    let is_current =
        fs::read_to_string(&marker_path).is_ok_and(|versions| versions == pinned_versions);
    if is_current && get_repository_root().join("node_modules").exists() {
        return Ok(());
    }
    let python = tools::CLIENT_RUNTIMES
        .ensure_bin_directory()?
        .join("python");
    capture_stdout(
        Command::new(python)
            .args(["-m", "venv", "--clear"])
            .arg(get_venv_directory()),
    )?;
    capture_stdout(build_client_command("pip")?.args([
        "install",
        "--requirement",
        REQUIREMENTS_FILE,
    ]))?;
    capture_stdout(build_client_command("npm")?.args(["ci", "--ignore-scripts"]))?;
    Ok(fs::write(marker_path, pinned_versions)?)
}
