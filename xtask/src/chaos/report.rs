//! Reports the result of a chaos run as tables and as JSON, and decides whether it passed.

use std::{collections::BTreeMap, fmt::Display, fs, iter::once, time::Duration};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use xtask::lab::get_repository_root;

use super::{
    applications::Applications,
    faults::Fault,
    ledger::{DeliveryTotals, MessageHistory, MutatedTotals},
    workload::Workload,
};

/// Each injected fault, with the recovery seconds of each workload and then of the operator.
pub type FaultLog = Vec<(Fault, Vec<f64>)>;

/// Prints the tables and writes `target/chaos.json`. Fails if a message was lost or early.
pub fn report_and_verify(
    applications: &Applications,
    fault_log: &FaultLog,
    duration: Duration,
) -> Result<()> {
    print_recovery_table(fault_log);
    println!();
    let workload_totals = Workload::ALL.map(|workload| {
        (
            workload.get_name(),
            DeliveryTotals::from_records(applications.lock_ledger(workload).iter()),
        )
    });
    print_message_table(&workload_totals);
    let seconds = duration.as_secs();
    let json = json!({"seconds": seconds, "verdicts": workload_totals, "faults": fault_log});
    fs::write(
        get_repository_root().join("target/chaos.json"),
        json.to_string(),
    )?;

    let records: Vec<MessageHistory> = Workload::ALL
        .into_iter()
        .flat_map(|workload| applications.lock_ledger(workload).clone())
        .collect();
    let totals = DeliveryTotals::from_records(&records);
    println!("\n{} faults in {seconds} s: {totals:?}", fault_log.len());
    ensure!(
        totals.is_success(),
        "{} messages were lost and {} were early",
        totals.lost,
        totals.early
    );
    verify_checker(&records)
}

fn print_recovery_table(fault_log: &FaultLog) {
    let mut samples_by_fault = BTreeMap::<Fault, Vec<&[f64]>>::new();
    for (fault, recovery_seconds) in fault_log {
        samples_by_fault
            .entry(*fault)
            .or_default()
            .push(recovery_seconds);
    }
    let workload_names = Workload::ALL.map(|workload| format!("{workload:?}"));
    print_row(
        "SLOWEST RECOVERY, S",
        once("Times".into())
            .chain(workload_names)
            .chain(["Operator".into()]),
    );
    for (fault, samples) in samples_by_fault {
        let format_max = |column: usize| {
            let max_seconds = samples
                .iter()
                .map(|sample| sample[column])
                .fold(0.0, f64::max);
            format!("{max_seconds:.1}")
        };
        let max_cells = (0..=Workload::ALL.len()).map(format_max);
        print_row(
            &format!("{fault:?}"),
            once(samples.len().to_string()).chain(max_cells),
        );
    }
}

fn print_message_table(workload_totals: &[(String, DeliveryTotals)]) {
    print_row(
        "MESSAGES",
        [
            "Confirmed",
            "Delivered",
            "In a DLQ",
            "Cancelled",
            "Uncancelled",
            "Lost",
            "Early",
            "Duplicated",
        ],
    );
    for (name, totals) in workload_totals {
        let DeliveryTotals {
            confirmed,
            delivered,
            in_dlq,
            cancelled,
            despite_cancel,
            lost,
            early,
            duplicated,
        } = totals;
        print_row(
            name,
            [
                confirmed,
                delivered,
                in_dlq,
                cancelled,
                despite_cancel,
                lost,
                early,
                duplicated,
            ],
        );
    }
}

fn print_row(title: &str, cells: impl IntoIterator<Item = impl Display>) {
    let cells: String = cells
        .into_iter()
        .map(|cell| format!("{cell:>12}"))
        .collect();
    println!("{title:<20}{cells}");
}

/// Fails unless the checker detects one lost and one early message in mutations of `records`.
fn verify_checker(records: &[MessageHistory]) -> Result<()> {
    let MutatedTotals {
        with_lost_message,
        with_early_message,
    } = MutatedTotals::from_records(records).context("no message was delivered")?;
    ensure!(
        !with_lost_message.is_success() && !with_early_message.is_success(),
        "the checker accepts a ledger with a lost or early message"
    );
    println!(
        "With one message removed the checker finds {} lost, and with one moved {} early.",
        with_lost_message.lost, with_early_message.early
    );
    Ok(())
}
