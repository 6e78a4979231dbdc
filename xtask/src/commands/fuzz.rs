//! `cargo xtask fuzz`: runs libFuzzer on each target in `tests/fuzz`. It needs a C++ compiler.

use std::fs;

use anyhow::{Context, Result, ensure};
use xtask::lab::{get_repository_root, process::ChildProcess};

use super::cargo;

/// Runs each target for `seconds`. An input that fails is saved in the target's seed directory.
pub async fn run_fuzzer(seconds: u32) -> Result<()> {
    let source_directory = get_repository_root().join("tests/fuzz");
    let wrapper_config = format!(
        "build.rustc-workspace-wrapper={:?}",
        source_directory.join("rustc")
    );
    let build_args = [
        "rustc",
        "--package=dormouse",
        "--example=engine",
        "--crate-type=bin",
        "--features=libfuzzer-sys/link_libfuzzer",
        "--config",
        &wrapper_config,
    ];
    let fuzzer_binary = cargo::build_artifact(&build_args, "engine", "dev").await?;
    for seed_directory in fs::read_dir(&source_directory)?
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_dir())
    {
        let name = seed_directory.file_name().context("a target has no name")?;
        let corpus_directory = get_repository_root().join("target/fuzz").join(name);
        fs::create_dir_all(&corpus_directory)?;
        let mut command = ChildProcess::build_command(&fuzzer_binary);
        command
            .env("DORMOUSE_FUZZ", name)
            .args([&corpus_directory, &seed_directory])
            .args([
                format!("-artifact_prefix={}/", seed_directory.display()),
                format!("-max_total_time={seconds}"),
                "-timeout=5".into(),
                "-verbosity=0".into(),
                "-print_final_stats=1".into(),
            ]);
        println!("== {}", name.display());
        let status = ChildProcess::run_attached(&mut command).await?;
        ensure!(
            status.success(),
            "the fuzzer found a failing input; it is saved in {}, where the tests read it",
            seed_directory.display()
        );
    }
    Ok(())
}
