//! `dormouse scheduler`: runs the workers of one pool.

use std::path::PathBuf;

use anyhow::Result;

use crate::{
    cli::{args::daemon::DaemonArgs, exit_status::ExitStatus},
    scheduler::{SecretSource, SecretSources, run_scheduler},
};

#[derive(clap::Args)]
pub struct SchedulerArgs {
    /// The file that lists the workers. The scheduler follows changes to it
    #[arg(long, value_name = "FILE")]
    workers: PathBuf,
    /// The directory where the RabbitMQ Secret is mounted, with one file for each key
    #[arg(long, value_name = "DIRECTORY")]
    rabbitmq_secret: PathBuf,
    /// The directory where the Redis Secret is mounted, with one file for each key
    #[arg(long, value_name = "DIRECTORY")]
    redis_secret: Option<PathBuf>,
    #[command(flatten)]
    daemon: DaemonArgs,
}

/// Runs the scheduler until it is signalled to stop, or fails.
pub fn run_command(args: SchedulerArgs) -> Result<ExitStatus> {
    let secrets = SecretSources {
        rabbitmq: SecretSource::Directory(args.rabbitmq_secret),
        redis: args.redis_secret.map(SecretSource::Directory),
    };
    args.daemon.run_daemon(async |listen_addresses, shutdown| {
        run_scheduler(&args.workers, secrets, listen_addresses, shutdown).await
    })?;
    Ok(ExitStatus::Success)
}
