//! `dormouse operator`: runs the operator.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, ensure};

use crate::{
    cli::{
        args::{daemon::DaemonArgs, kubernetes::KubernetesArgs},
        exit_status::ExitStatus,
    },
    operator::{OperatorSettings, PodDefaults, run_operator},
    topology::plan::history::MIN_SETTLE_TIME,
    util::{duration::DurationMs, random::generate_random_hex},
};

const DEFAULT_SCHEDULER_IMAGE: &str = concat!("dormouse:", env!("CARGO_PKG_VERSION"));

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct OperatorArgs {
    /// The interval at which each resource is compared with its broker
    #[arg(long = "resync", value_name = "DURATION", default_value = "4s")]
    resync_interval: DurationMs,
    /// How long a queue must be reported empty before it is deleted. Use three times the broker's
    /// statistics interval, and at least 15s
    #[arg(long = "settle", value_name = "DURATION", default_value = "15s")]
    settle_time: DurationMs,
    /// The minimum interval between two updates of the message counts in a resource's status
    #[arg(long, value_name = "DURATION", default_value = "30s")]
    count_interval: DurationMs,
    /// The name of the Lease for leader election. It is in the operator's own namespace
    #[arg(long = "lease", value_name = "NAME", default_value = "dormouse")]
    lease_name: String,
    /// This replica's identity in the Lease. A leader that restarts with the same identity resumes
    /// immediately [default: a random name]
    #[arg(long, value_name = "NAME", env = "POD_NAME")]
    identity: Option<String>,
    /// The container image of the scheduler pods
    #[arg(long, value_name = "IMAGE", env = "DORMOUSE_IMAGE")]
    #[arg(default_value = DEFAULT_SCHEDULER_IMAGE)]
    scheduler_image: String,
    /// Settings of the scheduler pods, as a JSON object. It can set imagePullPolicy and
    /// imagePullSecrets. It can also set defaults for nodeSelector, tolerations, affinity and
    /// priorityClassName
    #[arg(
        long,
        value_name = "JSON",
        env = "DORMOUSE_SCHEDULER_POD",
        default_value = "{}"
    )]
    #[arg(value_parser = parse_pod_defaults)]
    scheduler_pod: Box<PodDefaults>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

fn parse_pod_defaults(json: &str) -> serde_json::Result<Box<PodDefaults>> {
    serde_json::from_str(json)
}

/// Runs the operator until it is signalled to stop, or fails.
pub fn run_command(args: OperatorArgs, kubernetes: &KubernetesArgs) -> Result<ExitStatus> {
    let settle_time = Duration::from(args.settle_time);
    ensure!(
        settle_time >= MIN_SETTLE_TIME,
        "--settle must be at least {MIN_SETTLE_TIME:?}, or a queue could be removed with messages \
         in it"
    );
    let unique_namespaces: BTreeSet<_> = kubernetes.namespaces.iter().cloned().collect();
    let settings = OperatorSettings {
        namespaces: unique_namespaces.into_iter().collect(),
        resync_interval: args.resync_interval.into(),
        settle_time,
        min_count_write_interval: args.count_interval.into(),
        lease_name: args.lease_name,
        identity: args.identity.unwrap_or_else(generate_random_hex::<8>),
        pod_defaults: PodDefaults {
            image: args.scheduler_image,
            log_format: args.daemon.log_format.to_string(),
            ..*args.scheduler_pod
        },
    };
    args.daemon.run_daemon(async |listen_addresses, shutdown| {
        let client = kubernetes.to_kubeconfig_selector().create_client().await?;
        run_operator(client, settings, listen_addresses, shutdown).await
    })?;
    Ok(ExitStatus::Success)
}
