//! `dormouse pending list`: shows a page of pending messages, or message counts by queue.

use anyhow::Result;
use serde_json::{Value, json};

use super::summary::{format_message_id, pending_message_to_json};
use crate::{
    admin::{
        Session,
        excerpt::format_excerpt,
        pending::{
            Cursor, HistogramBucket, ListRequest, PendingListing, QueueListing, RedisListing,
            list_messages,
        },
        target::DelayTarget,
    },
    cli::{
        args::{gateway::GatewaySelectorArgs, time::parse_timestamp},
        exit_status::ExitStatus,
        output::{
            format::{format_count, format_relative_time, format_timestamp},
            printer::Printer,
            style::{BOLD, DIMMED, PLAIN, WARNING},
        },
    },
    store::redis::query::PendingPage,
};

const MAX_BAR_WIDTH: u64 = 40;
const MAX_DISPLAYED_ROUTING_KEY_BYTES: usize = 60;

#[derive(clap::Args)]
pub struct ListArgs {
    /// The name of a DelayQueue, or of a gateway's exchange
    name: String,
    /// The maximum number of messages to show
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..=10_000))]
    limit: u32,
    /// Start at this due time. Write RFC 3339 with an offset, or epoch milliseconds
    #[arg(long, value_name = "TIME", value_parser = parse_timestamp, conflicts_with = "after")]
    from: Option<i64>,
    /// Start after this cursor, which is printed at the end of the previous page
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    #[command(flatten)]
    selector: GatewaySelectorArgs,
}

/// Prints the pending messages in as much detail as their store provides.
pub async fn run_list(
    args: ListArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let cursor = args
        .after
        .or(args.from.map(Cursor::from_due_time))
        .unwrap_or_default();
    let request = ListRequest {
        target: DelayTarget::find(session, &args.name, &args.selector.load_selector()?).await?,
        cursor,
        page_size: args.limit,
    };
    match list_messages(session, &request).await? {
        PendingListing::Redis(listing) => {
            printer.print_result(&redis_listing_to_json(&listing), |printer| {
                print_redis_listing(printer, &listing)
            })?;
        }
        PendingListing::Queues(listing) => {
            printer.print_result(&queue_listing_to_json(&listing), |printer| {
                print_queue_listing(printer, &listing)
            })?;
        }
    }
    Ok(ExitStatus::Success)
}

fn redis_listing_to_json(listing: &RedisListing) -> Value {
    let messages: Value = listing
        .page
        .messages
        .iter()
        .map(pending_message_to_json)
        .collect();
    let histogram: Value = listing
        .histogram
        .iter()
        .map(|bucket| json!({"due": bucket.label, "messages": bucket.message_count}))
        .collect();
    json!({
        "total": listing.page.total_count,
        "beingReleased": listing.page.leased_count,
        "inBroker": listing.broker_message_count,
        "messages": messages,
        "next": listing.next_cursor.as_ref().map(Cursor::to_string),
        "histogram": histogram,
    })
}

fn print_redis_listing(printer: &mut Printer, listing: &RedisListing) -> Result<()> {
    let page = &listing.page;
    printer.print_styled(&[(BOLD, &format!("{} waiting in Redis", page.total_count))])?;
    if page.leased_count > 0 {
        let note = format!(
            "{} of them are due, and being released or tried again; they count under 'within 1m'",
            page.leased_count
        );
        printer.print_styled(&[(WARNING, &note)])?;
    }
    if listing.broker_message_count != Some(0) {
        let message_count = format_count(listing.broker_message_count);
        let note =
            format!("{message_count} more wait in the broker; `dormouse status` shows where");
        printer.print_styled(&[(WARNING, &note)])?;
    }
    print_histogram(printer, &listing.histogram)?;
    if !page.messages.is_empty() {
        printer.print_line("")?;
        print_message_table(printer, page)?;
    }
    if let Some(cursor) = &listing.next_cursor {
        printer.print_line(&format!("For the next page, add --after {cursor}"))?;
    }
    Ok(())
}

/// Prints a bar for each bucket, or nothing if all buckets are empty.
fn print_histogram(printer: &mut Printer, buckets: &[HistogramBucket]) -> Result<()> {
    let max_count = buckets
        .iter()
        .map(|bucket| bucket.message_count)
        .max()
        .unwrap_or(0);
    if max_count == 0 {
        return Ok(());
    }
    for HistogramBucket {
        label,
        message_count,
    } in buckets
    {
        let bar_width = (message_count * MAX_BAR_WIDTH).div_ceil(max_count);
        printer.print_styled(&[
            (PLAIN, &format!("  {label:<11}{message_count:>10} ")),
            (DIMMED, &"█".repeat(bar_width as usize)),
        ])?;
    }
    Ok(())
}

fn print_message_table(printer: &mut Printer, page: &PendingPage) -> Result<()> {
    let rows = page.messages.iter().map(|message| {
        [
            format_message_id(&message.id),
            format_timestamp(message.due_at_ms),
            format_relative_time(message.due_at_ms, page.now_ms),
            message.state.into(),
            format_excerpt(&message.routing_key, MAX_DISPLAYED_ROUTING_KEY_BYTES),
        ]
    });
    printer.print_table(["ID", "DUE", "", "STATE", "ROUTING KEY"], rows)
}

fn queue_listing_to_json(listing: &QueueListing) -> Value {
    let queues: Value = listing
        .queues
        .iter()
        .map(|queue| json!({"queue": queue.name, "messages": queue.message_count}))
        .collect();
    json!({"total": listing.total_count, "queues": queues, "note": listing.explanation})
}

fn print_queue_listing(printer: &mut Printer, listing: &QueueListing) -> Result<()> {
    printer.print_styled(&[(
        BOLD,
        &format!("{} waiting", format_count(listing.total_count)),
    )])?;
    if !listing.queues.is_empty() {
        let rows = listing
            .queues
            .iter()
            .map(|queue| [queue.name.clone(), format_count(queue.message_count)]);
        printer.print_table(["QUEUE", "MESSAGES"], rows)?;
    }
    printer.print_line(&format!(
        "Only counts can be shown: {}.",
        listing.explanation
    ))
}
