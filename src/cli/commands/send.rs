//! `dormouse send`: publishes a delayed message.

use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::{Result, ensure};
use serde_json::json;

use crate::{
    admin::{
        Session,
        send::{SendRequest, send_message},
        target::DelayTarget,
    },
    cli::{
        args::{gateway::GatewaySelectorArgs, time::DeliveryTimeArgs},
        exit_status::ExitStatus,
        input::{STDIN_PATH, read_bytes},
        output::{
            format::{format_due_time, format_timestamp},
            printer::Printer,
        },
    },
};

/// The largest `max_message_size` that RabbitMQ can be configured with.
const MAX_BODY_BYTES: u64 = 512 << 20;

#[derive(clap::Args)]
pub struct SendArgs {
    /// The name of a DelayQueue, or of a gateway's exchange
    name: String,
    /// The message body [default: the content of --file, or standard input]
    body: Option<OsString>,
    /// Read the message body from this file
    #[arg(short, long, value_name = "FILE", conflicts_with = "body")]
    file: Option<PathBuf>,
    #[command(flatten)]
    delivery_time: DeliveryTimeArgs,
    /// The x-delay-id header. The message replaces a pending message with the same ID. Only
    /// strategy Redis supports it
    #[arg(long)]
    id: Option<String>,
    /// The routing key of the message
    #[arg(long, value_name = "KEY", default_value = "", value_parser = parse_short_string)]
    routing_key: String,
    /// The content type of the message, such as application/json
    #[arg(long, value_name = "TYPE", value_parser = parse_short_string)]
    content_type: Option<String>,
    #[command(flatten)]
    selector: GatewaySelectorArgs,
}

/// Accepts text that fits in an AMQP short string.
fn parse_short_string(text: &str) -> Result<String, &'static str> {
    if text.len() <= 255 {
        Ok(text.into())
    } else {
        Err("AMQP allows at most 255 bytes here")
    }
}

/// Publishes the message, and prints when it is due.
pub async fn run_command(
    args: SendArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    // Find the target first, so that a wrong name fails without waiting for standard input.
    let target = DelayTarget::find(session, &args.name, &args.selector.load_selector()?).await?;
    let body = match args.body {
        Some(body) => body.into_encoded_bytes(),
        None => read_body(args.file.as_deref())?,
    };
    let request = SendRequest {
        body,
        delivery_time: args.delivery_time.to_delivery_time(),
        delay_id: args.id.clone(),
        routing_key: args.routing_key,
        content_type: args.content_type,
    };
    let report = send_message(session, &target, request).await?;

    let exchange = target.get_owner().base_name;
    let report_json = json!({
        "exchange": exchange,
        "id": args.id,
        "messageId": report.message_id,
        "due": format_timestamp(report.due_at_ms),
    });
    printer.print_result(&report_json, |printer| {
        let due_time = format_due_time(report.due_at_ms, report.published_at_ms);
        printer.print_line(&format!("confirmed by exchange {exchange}, due {due_time}"))
    })?;
    Ok(ExitStatus::Success)
}

/// Reads `path`, or standard input if `path` is `None` and standard input is not a terminal.
fn read_body(path: Option<&Path>) -> Result<Vec<u8>> {
    ensure!(
        path.is_some() || !io::stdin().is_terminal(),
        "give the body as an argument, with --file, or on standard input"
    );
    read_bytes(path.unwrap_or(Path::new(STDIN_PATH)), MAX_BODY_BYTES)
}
