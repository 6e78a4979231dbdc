//! `dormouse completions`: prints a shell completion script.

use anyhow::Result;
use clap_complete::Shell;

use crate::cli::{exit_status::ExitStatus, output::printer::Printer};

/// Prints the script that completes the arguments of `definition` in `shell`.
pub fn run_command(
    shell: Shell,
    mut definition: clap::Command,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut definition, "dormouse", &mut script);
    printer.print_unescaped(&String::from_utf8(script)?)?;
    Ok(ExitStatus::Success)
}
