//! `cargo xtask lint`: checks everything that is not Rust. It needs `luacheck` and `promtool`.

use std::process::Command;

use anyhow::Result;
use xtask::lab::{clients, get_repository_root, process::capture_stdout, tools};

/// Stops at the first linter that fails.
pub fn run_linters() -> Result<()> {
    let run_in_root =
        |command: &mut Command| capture_stdout(command.current_dir(get_repository_root()));
    let shell_scripts =
        run_in_root(Command::new("git").args(["grep", "-lE", "^#!.*[/ ](ba)?sh$"]))?;
    run_in_root(
        Command::new(tools::SHELLCHECK.ensure_bin_directory()?.join("shellcheck"))
            .args(shell_scripts.lines()),
    )?;
    run_in_root(Command::new("luacheck").args(["--no-color", "."]))?;
    run_in_root(Command::new("promtool").args([
        "test",
        "rules",
        "tests/fixtures/alert-cases.yaml",
    ]))?;
    clients::install_client_libraries()?;
    for script in [
        "ruff check --no-cache examples tests",
        "ruff format --no-cache --check examples tests",
        "mypy --strict --cache-dir=target/mypy examples/clients/pika",
        "oxlint --deny-warnings examples tests xtask",
        "tsc --noEmit --allowJs --checkJs --strict --skipLibCheck --module nodenext \
         --target esnext --types node examples/clients/amqplib/*.js xtask/src/bench/*.js",
    ] {
        capture_stdout(clients::build_client_command("sh")?.args(["-c", script]))?;
    }
    let enable_monitoring_flag = "--set=monitoring.podMonitor.enabled=true,\
                          monitoring.prometheusRule.enabled=true,\
                          monitoring.dashboard.enabled=true";
    for packages in [tools::KUBERNETES, tools::OLDEST_KUBERNETES] {
        for values_flag in [
            "--set=replicas=2",
            enable_monitoring_flag,
            "--set=watchNamespaces={a,b},crds.install=false",
        ] {
            run_in_root(
                Command::new(packages.ensure_bin_directory()?.join("helm")).args([
                    "lint",
                    "--strict",
                    "--kube-version=1.30.0",
                    "charts/dormouse",
                    values_flag,
                ]),
            )?;
        }
    }
    Ok(())
}
