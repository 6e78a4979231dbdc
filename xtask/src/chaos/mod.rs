//! `cargo xtask chaos`: sends numbered messages through every strategy, and injects faults in a
//! seeded order.

mod applications;
mod cluster;
mod faults;
mod ledger;
mod report;
mod workload;

use std::{
    ops::Range,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use tokio::time::timeout;
use xtask::{
    lab::tools::RabbitMqVersion,
    wait::{WAIT_TIMEOUT, wait_until},
};

use self::{
    applications::Applications,
    cluster::ChaosCluster,
    faults::Fault,
    ledger::{DeliveryTotals, MessageHistory},
    report::FaultLog,
    workload::Workload,
};
use crate::commands::cargo;

#[derive(clap::Args)]
pub struct ChaosArgs {
    /// Run until at least this many faults have been injected
    #[arg(long, default_value_t = 108)]
    faults: usize,
    /// Run until the broker has confirmed at least this many messages
    #[arg(long, default_value_t = 1_000_000)]
    messages: usize,
    /// Messages per second, over all workloads
    #[arg(long, default_value_t = 750.0)]
    rate: f64,
    /// Determines the order of faults, the processes that they affect, and the delays
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// Inject only these kinds of fault
    #[arg(long, value_delimiter = ',')]
    only: Vec<Fault>,
    /// Use debug builds, which are fast enough for a low --rate
    #[arg(long)]
    debug: bool,
}

/// Fails if a message is lost or early, or if a component does not recover from a fault.
pub async fn run_chaos_test(version: RabbitMqVersion, args: ChaosArgs) -> Result<()> {
    let binary =
        cargo::build_binary("dormouse", if args.debug { "dev" } else { "release" }).await?;
    if cfg!(debug_assertions) && !args.debug {
        return cargo::rerun_as_release_build().await;
    }
    let result = run_fault_injection(version, &binary, &args).await;
    result.with_context(|| format!("the logs are in {}", cluster::get_log_directory().display()))
}

async fn run_fault_injection(
    version: RabbitMqVersion,
    binary: &Path,
    args: &ChaosArgs,
) -> Result<()> {
    let mut cluster = ChaosCluster::start(version, binary).await?;
    let (applications, _tasks) =
        Applications::start(cluster.get_application_url(), args.rate, args.seed);
    let started_at = Instant::now();
    let mut fault_log = FaultLog::new();
    let injection_result = inject_faults(&mut cluster, &applications, args, &mut fault_log).await;
    applications.stop_publishing();
    applications.set_consuming(true);
    let check_all_arrived = async || {
        for workload in Workload::ALL {
            let has_outstanding = applications
                .lock_ledger(workload)
                .iter()
                .any(MessageHistory::is_outstanding);
            ensure!(!has_outstanding, "{workload:?} has outstanding messages");
        }
        Ok(())
    };
    // After a timeout, the report counts the outstanding messages as lost.
    let _ = wait_until("the last messages", check_all_arrived).await;
    let report_result = report::report_and_verify(&applications, &fault_log, started_at.elapsed());
    injection_result.and(report_result)
}

/// Injects one fault at a time, and appends its recovery times to `fault_log`.
async fn inject_faults(
    cluster: &mut ChaosCluster,
    applications: &Applications,
    args: &ChaosArgs,
    fault_log: &mut FaultLog,
) -> Result<()> {
    let fault_kinds = if args.only.is_empty() {
        Fault::value_variants()
    } else {
        &args.only
    };
    let mut random = fastrand::Rng::with_seed(args.seed);
    let started_at = Instant::now();
    let mut last_recovered_at = [started_at; Workload::ALL.len()];
    wait_for_recovery(applications, started_at..started_at, &mut last_recovered_at).await?;
    eprintln!(
        "{:<45} seconds to recover: {:?}, the operator",
        "",
        Workload::ALL
    );
    for fault in faults::generate_schedule(fault_kinds, args.seed) {
        if fault_log.len() >= args.faults && count_confirmed(applications) >= args.messages {
            break;
        }
        let injected_at = Instant::now();
        let fault_number = fault_log.len() + 1;
        let inject_and_recover = async {
            let ended_at = timeout(
                2 * WAIT_TIMEOUT,
                fault.inject_into(cluster, applications, &mut random),
            )
            .await??;
            let operator_recovery = async {
                cluster.force_reconcile().await?;
                Ok(ended_at.elapsed().as_secs_f64())
            };
            let workload_recovery =
                wait_for_recovery(applications, injected_at..ended_at, &mut last_recovered_at);
            let (mut recovery_seconds, operator_seconds) =
                tokio::try_join!(workload_recovery, operator_recovery)?;
            recovery_seconds.push(operator_seconds);
            cluster.wait_until_healthy().await?;
            anyhow::Ok(recovery_seconds)
        };
        let recovery_seconds = inject_and_recover
            .await
            .with_context(|| format!("in fault {fault_number}, {fault:?}"))?;
        let offset_seconds = (injected_at - started_at).as_secs();
        let name = format!("{fault:?}");
        let confirmed_count = count_confirmed(applications);
        eprintln!(
            "{offset_seconds:>5} s {fault_number:>4}  {name:<20} {confirmed_count:>8} confirmed  \
             {recovery_seconds:.1?}"
        );
        fault_log.push((fault, recovery_seconds));
    }
    Ok(())
}

fn count_confirmed(applications: &Applications) -> usize {
    let count_in_ledger = |workload| {
        DeliveryTotals::from_records(applications.lock_ledger(workload).iter()).confirmed
    };
    Workload::ALL.into_iter().map(count_in_ledger).sum()
}

/// Waits until every workload has recovered from the fault during `fault_interval`, and returns the
/// seconds that each took. Advances `last_recovered_at`, which has an entry for each workload.
async fn wait_for_recovery(
    applications: &Applications,
    fault_interval: Range<Instant>,
    last_recovered_at: &mut [Instant],
) -> Result<Vec<f64>> {
    let compute_seconds = |workload| {
        let records = applications.lock_ledger(workload);
        ledger::compute_recovery_seconds(
            &records,
            fault_interval.clone(),
            last_recovered_at[workload as usize],
        )
        .with_context(|| format!("{workload:?} has not recovered"))
    };
    let recovery_seconds: Vec<_> = wait_until("delivery", async || {
        Workload::ALL.into_iter().map(compute_seconds).collect()
    })
    .await?;
    for (recovered_at, &seconds) in last_recovered_at.iter_mut().zip(&recovery_seconds) {
        *recovered_at = fault_interval.end + Duration::from_secs_f64(seconds);
    }
    Ok(recovery_seconds)
}
