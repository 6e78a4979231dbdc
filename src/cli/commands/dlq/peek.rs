//! `dormouse dlq peek`: summarizes a dead-letter queue.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::export::dead_letter_to_json;
use crate::{
    admin::{
        dlq::{DeadLetter, FailureGroup, MessageFilter, PeekReport, Scan, peek_messages},
        excerpt::format_excerpt,
        time::get_unix_millis,
    },
    cli::{
        exit_status::ExitStatus,
        output::{
            format::{UNKNOWN, format_relative_time, format_timestamp},
            message::print_message,
            printer::Printer,
            style::BOLD,
        },
    },
};

const MAX_DISPLAYED_REASON_BYTES: usize = 40;
const MAX_DISPLAYED_ORIGIN_BYTES: usize = 255;
const MAX_DISPLAYED_VALUE_BYTES: usize = 300;

#[derive(clap::Args)]
pub struct PeekArgs {
    /// The number of sample messages to show. They are taken from each failure reason in turn
    #[arg(long = "samples", default_value_t = 3, value_name = "COUNT")]
    #[arg(value_parser = clap::value_parser!(u16).range(..=100))]
    max_samples: u16,
}

/// Prints a summary of the matching messages, and samples of them.
pub async fn run_peek(
    args: &PeekArgs,
    scan: &mut Scan<'_>,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let report = peek_messages(scan, args.max_samples.into()).await?;
    printer.print_result(&report_to_json(&report), |printer| {
        print_report(printer, &report, scan.filter())
    })?;
    Ok(ExitStatus::from_success(scan.check_completion()?))
}

fn report_to_json(report: &PeekReport) -> Value {
    let groups: Value = report.groups.iter().map(group_to_json).collect();
    let samples: Value = report.samples.iter().map(dead_letter_to_json).collect();
    json!({
        "depth": report.queue_depth,
        "matched": report.matched_count,
        "groups": groups,
        "samples": samples,
    })
}

fn group_to_json(group: &FailureGroup) -> Value {
    let routing_keys: BTreeMap<_, _> = group.top_routing_keys.iter().cloned().collect();
    json!({
        "reason": group.key.reason,
        "origin": group.key.origin,
        "messages": group.message_count,
        "first": group.failure_times.map(|range| format_timestamp(range.first_ms)),
        "last": group.failure_times.map(|range| format_timestamp(range.last_ms)),
        "routingKeys": routing_keys,
    })
}

fn print_report(printer: &mut Printer, report: &PeekReport, filter: &MessageFilter) -> Result<()> {
    let heading = if filter.is_empty() {
        format!("{} messages", report.queue_depth)
    } else {
        format!(
            "{} of {} messages",
            report.matched_count, report.queue_depth
        )
    };
    printer.print_styled(&[(BOLD, &heading)])?;
    if !report.groups.is_empty() {
        let now_ms = get_unix_millis();
        let header = [
            "REASON",
            "ORIGIN",
            "MESSAGES",
            "FIRST",
            "LAST",
            "COMMONEST KEYS",
        ];
        printer.print_table(
            header,
            report
                .groups
                .iter()
                .map(|group| format_group_row(group, now_ms)),
        )?;
    }
    for DeadLetter {
        message, failure, ..
    } in &report.samples
    {
        let title = format!("{}, from {}", failure.reason, failure.origin);
        printer.print_line("")?;
        printer.print_styled(&[(
            BOLD,
            &format_excerpt(title.as_bytes(), MAX_DISPLAYED_VALUE_BYTES),
        )])?;
        print_message(printer, message, MAX_DISPLAYED_VALUE_BYTES)?;
    }
    Ok(())
}

fn format_group_row(group: &FailureGroup, now_ms: i64) -> [String; 6] {
    let format_time = |time_ms: Option<i64>| match time_ms {
        Some(time_ms) => format_relative_time(time_ms, now_ms),
        None => UNKNOWN.into(),
    };
    let routing_keys: Vec<_> = group
        .top_routing_keys
        .iter()
        .map(|(key, count)| format!("{key} ({count})"))
        .collect();
    [
        format_excerpt(group.key.reason.as_bytes(), MAX_DISPLAYED_REASON_BYTES),
        format_excerpt(group.key.origin.as_bytes(), MAX_DISPLAYED_ORIGIN_BYTES),
        group.message_count.to_string(),
        format_time(group.failure_times.map(|range| range.first_ms)),
        format_time(group.failure_times.map(|range| range.last_ms)),
        routing_keys.join(", "),
    ]
}
