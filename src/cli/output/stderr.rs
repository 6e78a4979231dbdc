//! Diagnostics, prompts and progress bars, which go to standard error.

use std::io::{self, Write};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::util::text::escape_control_characters;

/// The prefix of a diagnostic.
#[derive(Clone, Copy, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum DiagnosticLevel {
    Note,
    Warning,
    Error,
}

/// Prints `<level>: <message>`, with control characters escaped and further lines indented.
pub fn print_diagnostic(level: DiagnosticLevel, message: &str) {
    let lines: Vec<_> = message.lines().map(escape_control_characters).collect();
    // There is nowhere to report a failure to write to standard error.
    let _ = writeln!(io::stderr(), "{level}: {}", lines.join("\n  "));
}

/// Prints `question`, and returns true if the next line of standard input is `y` or `yes`.
pub fn prompt_for_confirmation(question: &str) -> io::Result<bool> {
    write!(
        io::stderr(),
        "{} [y/N] ",
        escape_control_characters(question)
    )?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Creates a progress bar of `length` steps. It is hidden unless standard error is a terminal.
pub fn create_progress_bar(length: u32) -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {human_pos} of {human_len}, {eta} left")
        .expect("the template is valid");
    ProgressBar::new(length.into())
        .with_style(style)
        .with_finish(ProgressFinish::AndClear)
}
