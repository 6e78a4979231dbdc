//! `dormouse crds`: prints the CustomResourceDefinitions.

use anyhow::Result;

use crate::{
    api::build_crds,
    cli::{exit_status::ExitStatus, output::printer::Printer},
};

/// Prints the CRDs as YAML documents, whatever the output format is.
pub fn run_command(printer: &mut Printer) -> Result<ExitStatus> {
    printer.print_unescaped(&serde_saphyr::to_string_multiple(&build_crds())?)?;
    Ok(ExitStatus::Success)
}
