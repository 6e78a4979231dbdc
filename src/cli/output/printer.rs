//! Writes to standard output.
//!
//! All output passes through [`Printer`], which escapes control characters. Message data and object
//! names therefore cannot inject terminal escape sequences.

use std::{
    env,
    io::{self, BufWriter, IsTerminal, Stdout, Write},
};

use anyhow::{Result, anyhow};
use clap::builder::styling::Style;
use comfy_table::{Table, presets};
use serde::Serialize;

use super::style::{BOLD, PLAIN};
use crate::util::text::escape_control_characters;

const BUFFER_BYTES: usize = 64 << 10;
const COLUMN_GAP: u16 = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum OutputFormat {
    Text,
    Json,
    Yaml,
    /// A Mermaid flowchart of the message routes. Only plan and status support it
    Mermaid,
}

/// The reader has closed standard output, as `head` does. The process exits successfully.
#[derive(Debug, thiserror::Error)]
#[error("the output was closed")]
pub struct OutputClosed;

/// A buffered writer for standard output.
pub struct Printer {
    format: OutputFormat,
    use_color: bool,
    writer: BufWriter<Stdout>,
}

impl Printer {
    /// Uses color if standard output is a terminal and `NO_COLOR` is unset or empty.
    pub fn new(format: OutputFormat) -> Self {
        let is_color_allowed = env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        Self {
            format,
            use_color: is_color_allowed && io::stdout().is_terminal(),
            writer: BufWriter::with_capacity(BUFFER_BYTES, io::stdout()),
        }
    }

    pub fn format(&self) -> OutputFormat {
        self.format
    }

    /// Prints `value` if the format is JSON or YAML. Otherwise calls `print_text`.
    pub fn print_result(
        &mut self,
        value: &impl Serialize,
        print_text: impl FnOnce(&mut Self) -> Result<()>,
    ) -> Result<()> {
        match self.format {
            OutputFormat::Json => self.print_serialized(&serde_json::to_string_pretty(value)?),
            OutputFormat::Yaml => self.print_yaml(value),
            OutputFormat::Text | OutputFormat::Mermaid => print_text(self),
        }
    }

    /// Prints `value` as YAML, whatever the format is.
    pub fn print_yaml(&mut self, value: &impl Serialize) -> Result<()> {
        let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
        self.print_serialized(&serde_saphyr::to_string_with_options(value, options)?)
    }

    /// Prints JSON, or YAML without block scalars. In both, control characters occur only inside
    /// double quotes, where their `\uXXXX` escapes parse back to the same characters.
    fn print_serialized(&mut self, text: &str) -> Result<()> {
        text.lines().try_for_each(|line| self.print_line(line))
    }

    pub fn print_line(&mut self, text: &str) -> Result<()> {
        self.print_styled(&[(PLAIN, text)])
    }

    /// Prints one line that consists of `spans`, each in its own style.
    pub fn print_styled(&mut self, spans: &[(Style, &str)]) -> Result<()> {
        for (style, text) in spans.iter().filter(|(_, text)| !text.is_empty()) {
            let style = if self.use_color { *style } else { PLAIN };
            self.print_unescaped(&format!(
                "{style}{}{style:#}",
                escape_control_characters(text)
            ))?;
        }
        self.print_unescaped("\n")
    }

    /// Prints a table with aligned columns and no borders.
    pub fn print_table<const COLUMN_COUNT: usize>(
        &mut self,
        header: [&str; COLUMN_COUNT],
        rows: impl IntoIterator<Item = [String; COLUMN_COUNT]>,
    ) -> Result<()> {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        for row in rows {
            table.add_row(row.map(|cell| escape_control_characters(&cell).into_owned()));
        }
        for column in table.column_iter_mut() {
            column.set_padding((0, COLUMN_GAP));
        }
        for (index, line) in table.lines().enumerate() {
            let style = if index == 0 { BOLD } else { PLAIN };
            self.print_styled(&[(style, line.trim_end())])?;
        }
        Ok(())
    }

    /// Prints `text` unchanged. It must not contain data from a user, a cluster or a broker.
    pub fn print_unescaped(&mut self, text: &str) -> Result<()> {
        self.writer
            .write_all(text.as_bytes())
            .map_err(classify_write_error)
    }

    pub fn flush(&mut self) -> Result<()> {
        self.writer.flush().map_err(classify_write_error)
    }
}

fn classify_write_error(error: io::Error) -> anyhow::Error {
    match error.kind() {
        io::ErrorKind::BrokenPipe => OutputClosed.into(),
        _ => anyhow!("cannot write the output: {error}"),
    }
}
