//! Collects the benchmark's results, and renders them as a table and as JSON.

use std::{fmt::Write, fs};

use anyhow::Result;
use serde::Serialize;
use xtask::lab::get_repository_root;

/// The values from one run, each with its label in the report.
pub type Measurements = Vec<(&'static str, f64)>;

/// One measurement of one subject, over all runs.
#[derive(Serialize)]
struct Row {
    scenario: String,
    #[serde(rename = "contender")]
    subject: String,
    #[serde(rename = "figure")]
    label: &'static str,
    #[serde(rename = "runs")]
    values: Vec<f64>,
    median: f64,
    /// `median` divided by the median of the scenario's first subject that has this `label`.
    ratio: Option<f64>,
}

impl Row {
    fn has_same_measurement(&self, other: &Self) -> bool {
        self.scenario == other.scenario && self.label == other.label
    }

    /// Returns the range of `values`, or an empty string for a single run.
    fn format_value_range(&self) -> String {
        if self.values.len() <= 1 {
            return String::new();
        }
        let min = self.values.iter().copied().fold(f64::MAX, f64::min);
        let max = self.values.iter().copied().fold(f64::MIN, f64::max);
        format!("{} to {}", format_value(min), format_value(max))
    }
}

#[derive(Default)]
pub struct Report {
    rows: Vec<Row>,
}

impl Report {
    /// Adds and prints `measurements`. Also rewrites `target/bench.json`, so that an interrupted
    /// benchmark keeps its results.
    pub fn add_run(
        &mut self,
        scenario: &str,
        subject: &str,
        measurements: Measurements,
    ) -> Result<()> {
        let summary: Vec<_> = measurements
            .iter()
            .map(|(label, value)| format!("{label}: {}", format_value(*value)))
            .collect();
        eprintln!("{scenario}, {subject}: {}", summary.join("; "));
        for (label, value) in measurements {
            let is_match = |row: &&mut Row| {
                row.scenario == scenario && row.subject == subject && row.label == label
            };
            match self.rows.iter_mut().find(is_match) {
                Some(row) => row.values.push(value),
                None => self.rows.push(Row {
                    scenario: scenario.into(),
                    subject: subject.into(),
                    label,
                    values: vec![value],
                    median: 0.0,
                    ratio: None,
                }),
            }
        }
        self.update_statistics();
        let json = serde_json::to_string_pretty(&self.rows)?;
        Ok(fs::write(
            get_repository_root().join("target/bench.json"),
            json,
        )?)
    }

    fn update_statistics(&mut self) {
        for index in 0..self.rows.len() {
            self.rows[index].median = compute_median(&self.rows[index].values);
            let row = &self.rows[index];
            let baseline = self.rows[..index]
                .iter()
                .find(|other| other.has_same_measurement(row));
            let ratio = baseline.map(|baseline| row.median / baseline.median);
            self.rows[index].ratio = ratio.filter(|ratio| ratio.is_finite());
        }
    }

    /// Groups the rows by scenario and then by label, both in the order of their first appearance.
    pub fn render_table(&self) -> String {
        let mut rows = Vec::from_iter(&self.rows);
        rows.sort_by_key(|row| {
            let scenario_index = self
                .rows
                .iter()
                .position(|other| other.scenario == row.scenario);
            let label_index = self
                .rows
                .iter()
                .position(|other| other.has_same_measurement(row));
            (scenario_index, label_index)
        });
        let mut table = String::new();
        for scenario_rows in rows.chunk_by(|left, right| left.scenario == right.scenario) {
            let title = scenario_rows[0].scenario.to_uppercase();
            let _ = writeln!(
                table,
                "\n{title:<78}{:>10}{:>20}{:>9}",
                "MEDIAN", "SPREAD", "RATIO"
            );
            for row in scenario_rows {
                let Row { label, subject, .. } = row;
                let median = format_value(row.median);
                let spread = row.format_value_range();
                let ratio = row.ratio.map(format_value).unwrap_or_default();
                let _ = writeln!(
                    table,
                    "{label:<62}{subject:<16}{median:>10}{spread:>20}{ratio:>9}"
                );
            }
        }
        table
    }
}

/// `values` must not be empty.
fn compute_median(values: &[f64]) -> f64 {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted[sorted.len() / 2].midpoint(sorted[(sorted.len() - 1) / 2])
}

/// Rounds `value` to between zero and two decimals, depending on its magnitude.
fn format_value(value: f64) -> String {
    let precision = if value.fract() == 0.0 || value.abs() >= 100.0 {
        0
    } else if value.abs() >= 10.0 {
        1
    } else {
        2
    };
    format!("{value:.precision$}")
}
