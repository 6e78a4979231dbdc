//! `dormouse migrate`: moves exchanges from the delayed-message plugin to a gateway.

use anyhow::{Context, Result, ensure};
use url::Url;

use crate::{
    admin::{
        Session,
        migrate::{
            MigrationReport, MigrationRequest, MigrationState, PluginState, fetch_progress,
            finish_migration, roll_back_migration,
        },
    },
    cli::{
        args::gateway::GatewaySelectorArgs,
        exit_status::ExitStatus,
        output::{
            format::format_count,
            printer::Printer,
            style::{PLAIN, WARNING},
        },
    },
};

#[derive(clap::Args)]
pub struct MigrateArgs {
    /// The step to take
    #[arg(default_value = "status")]
    action: MigrateAction,
    /// The names of the exchanges [default: all]
    #[arg(value_name = "EXCHANGE")]
    exchange_names: Vec<String>,
    /// The management API of one node of a cluster. Repeat it for each node, because each counts
    /// only its own messages in the plugin
    #[arg(long = "node-url", value_name = "URL")]
    node_urls: Vec<String>,
    /// Assume that the plugin is empty on each node without a --node-url. Messages that it still
    /// holds there are lost
    #[arg(long)]
    ignore_uncounted_nodes: bool,
    /// Also replace an exchange that is a dead-letter exchange or an alternate exchange. A message
    /// that reaches it that way during the replacement is lost
    #[arg(long)]
    ignore_indirect_sources: bool,
    #[command(flatten)]
    selector: GatewaySelectorArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum MigrateAction {
    /// Show the progress of each exchange
    Status,
    /// Replace each exchange for which the plugin holds no message
    Finish,
    /// Give each exchange back to the plugin
    Rollback,
}

/// The error does not quote `text`, which may have a password.
fn parse_node_url(text: &str) -> Result<Url> {
    let requirement = "write --node-url as http://host:15672, without credentials";
    let url = Url::parse(text).ok().context(requirement)?;
    ensure!(
        ["http", "https"].contains(&url.scheme()) && !text.contains('@'),
        requirement
    );
    Ok(url)
}

/// Prints the progress. An exchange that `finish` or `rollback` leaves unchanged counts as a
/// problem, and so does a blocked one.
pub async fn run_command(
    args: MigrateArgs,
    session: &Session,
    printer: &mut Printer,
) -> Result<ExitStatus> {
    let request = MigrationRequest {
        selector: args.selector.load_selector()?,
        exchange_names: args.exchange_names,
        node_urls: args
            .node_urls
            .iter()
            .map(|text| parse_node_url(text))
            .collect::<Result<_>>()?,
        ignore_uncounted_nodes: args.ignore_uncounted_nodes,
        ignore_indirect_sources: args.ignore_indirect_sources,
    };
    let report = match args.action {
        MigrateAction::Status => fetch_progress(session, &request).await?,
        MigrateAction::Finish => finish_migration(session, &request).await?,
        MigrateAction::Rollback => roll_back_migration(session, &request).await?,
    };
    printer.print_result(&report, |printer| {
        print_exchanges(printer, &report)?;
        printer.print_line(&describe_next_step(&report, args.action))
    })?;
    let is_success = report.exchanges.iter().all(|exchange| match args.action {
        MigrateAction::Status => exchange.state != MigrationState::Blocked,
        MigrateAction::Finish => exchange.state == MigrationState::Done,
        MigrateAction::Rollback => exchange.state != MigrationState::Done,
    });
    Ok(ExitStatus::from_success(is_success))
}

fn print_exchanges(printer: &mut Printer, report: &MigrationReport) -> Result<()> {
    if report.exchanges.is_empty() {
        return Ok(());
    }
    let rows = report.exchanges.iter().map(|exchange| {
        [
            exchange.vhost.clone(),
            exchange.name.clone(),
            exchange.state.to_string(),
            format_count(exchange.plugin_count),
            format_count(exchange.dormouse_count),
        ]
    });
    printer.print_table(
        ["VHOST", "EXCHANGE", "STATE", "IN PLUGIN", "IN DORMOUSE"],
        rows,
    )?;
    for exchange in &report.exchanges {
        for note in &exchange.notes {
            printer.print_styled(&[
                (WARNING, "  ! "),
                (PLAIN, &format!("{}: {note}", exchange.name)),
            ])?;
        }
    }
    printer.print_line("")
}

fn describe_next_step(report: &MigrationReport, action: MigrateAction) -> String {
    const DISABLE_COMMAND: &str = "rabbitmq-plugins disable rabbitmq_delayed_message_exchange";
    let has_state = |state| {
        report
            .exchanges
            .iter()
            .any(|exchange| exchange.state == state)
    };
    match &report.plugin {
        PluginState::Disabled => "The broker does not have the plugin.".into(),
        _ if action == MigrateAction::Rollback && has_state(MigrationState::Done) => {
            "The exchanges in the state Done were not rolled back.".into()
        }
        _ if action == MigrateAction::Rollback => {
            "Applications can connect to the broker directly \
            again. Keep a gateway running until no message waits in Dormouse."
                .into()
        }
        PluginState::InUse { .. } if has_state(MigrationState::Replaceable) => "When every \
            application connects through the gateway, run `dormouse migrate finish`."
            .into(),
        PluginState::InUse { .. } if has_state(MigrationState::Draining) => "The plugin drains \
            once every publisher connects through the gateway. Then run `dormouse migrate finish`."
            .into(),
        PluginState::InUse { vhosts } => format!(
            "Keep the plugin enabled. These vhosts still have its exchanges: {}",
            Vec::from_iter(vhosts.iter().cloned()).join(", ")
        ),
        PluginState::Unused => {
            format!("The plugin can be disabled. On each node, run: {DISABLE_COMMAND}")
        }
        PluginState::UnusedInAccessibleVhosts => format!(
            "No vhost that this user can access needs the plugin. An administrator's credentials \
             check all vhosts. If there is no other, run on each node: {DISABLE_COMMAND}"
        ),
    }
}
