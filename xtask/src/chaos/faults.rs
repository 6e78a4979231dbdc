//! The kinds of fault, their order, and how each one is injected.

use std::{
    fs,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures::future::try_join_all;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde_json::json;
use xtask::{balancer::NetworkFault, lab::process::ChildProcess, wait::wait_until};

use super::{
    applications::Applications,
    cluster::{ChaosCluster, MASTER_NAME},
    workload::Workload,
};

/// Longer than every heartbeat, lease and timeout.
const LONG_OUTAGE: Duration = Duration::from_secs(17);
const SHORT_OUTAGE: Duration = Duration::from_secs(5);
/// The index of `kube-apiserver` in `LabServers::control_plane`.
const API_SERVER_INDEX: usize = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
pub enum Fault {
    KillScheduler,
    KillAllSchedulers,
    PauseScheduler,
    KillOperator,
    PauseOperator,
    KillBroker,
    PauseBroker,
    RollBrokers,
    StopAllBrokers,
    KillAllBrokers,
    MemoryAlarm,
    KillRedisWithDowntime,
    PauseRedis,
    FailOverRedis,
    KillRedisWithoutDowntime,
    RedisOutOfMemory,
    KillSentinel,
    PauseSentinel,
    CloseConnections,
    BlackholeConnections,
    KillApiServer,
    PauseApiServer,
    RotatePasswords,
    DeleteTargetExchanges,
    FillTargetQueues,
    ClockAhead,
    ClockBehind,
}

/// Returns an endless sequence of rounds. Each round has all of `kinds`, in a new random order.
pub fn generate_schedule(kinds: &[Fault], seed: u64) -> impl Iterator<Item = Fault> {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat(kinds.to_vec()).flat_map(move |mut round| {
        random.shuffle(&mut round);
        round
    })
}

impl Fault {
    /// Injects the fault, and reverts it if it has a duration. Returns the time from which recovery
    /// is measured: when a scheduler was killed or a connection broke, or else when the fault
    /// ended.
    pub async fn inject_into(
        self,
        cluster: &mut ChaosCluster,
        applications: &Applications,
        random: &mut fastrand::Rng,
    ) -> Result<Instant> {
        let node_index = random.usize(..3);
        let replica_index = random.usize(..2);
        let pods_by_pool =
            Workload::WITH_SCHEDULERS.map(|workload| cluster.list_scheduler_pods(workload));
        // One pod of each pool.
        let selected_pids: Vec<_> = pods_by_pool
            .iter()
            .filter_map(|pods| Some(pods.get(replica_index)?.pid))
            .collect();
        match self {
            Self::KillScheduler => send_signal(&selected_pids, Signal::SIGKILL)?,
            Self::KillAllSchedulers => {
                let pids: Vec<_> = pods_by_pool.iter().flatten().map(|pod| pod.pid).collect();
                send_signal(&pids, Signal::SIGKILL)?;
            }
            Self::PauseScheduler => pause_processes(cluster, &selected_pids, LONG_OUTAGE).await?,
            Self::KillOperator => cluster.replace_leader().await?,
            Self::PauseOperator => {
                let pid = cluster.find_leader().await?.get_pid();
                pause_processes(cluster, &[pid], LONG_OUTAGE).await?;
            }
            Self::KillBroker => {
                cluster.list_brokers()[node_index]
                    .stop(Signal::SIGKILL)
                    .await?;
                cluster.supervise_operators(SHORT_OUTAGE).await?;
                cluster.list_brokers()[node_index].start_process().await?;
            }
            Self::PauseBroker => {
                let pid = cluster.list_brokers()[node_index].get_process()?.get_pid();
                pause_processes(cluster, &[pid], LONG_OUTAGE).await?;
            }
            Self::RollBrokers => {
                for broker in cluster.list_brokers() {
                    broker.stop(Signal::SIGTERM).await?;
                    broker.start_process().await?;
                }
            }
            Self::StopAllBrokers => restart_all_brokers(cluster, Signal::SIGTERM).await?,
            Self::KillAllBrokers => restart_all_brokers(cluster, Signal::SIGKILL).await?,
            Self::MemoryAlarm => {
                cluster.list_brokers()[node_index]
                    .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0"])
                    .await?;
                cluster.supervise_operators(SHORT_OUTAGE).await?;
                cluster.list_brokers()[node_index]
                    .run_rabbitmqctl(&["set_vm_memory_high_watermark", "0.6"])
                    .await?;
            }
            Self::KillRedisWithDowntime => restart_redis_master(cluster, SHORT_OUTAGE).await?,
            Self::KillRedisWithoutDowntime => restart_redis_master(cluster, Duration::ZERO).await?,
            Self::PauseRedis => {
                let pid = cluster.find_redis_master().await?.get_process()?.get_pid();
                pause_processes(cluster, &[pid], LONG_OUTAGE).await?;
            }
            Self::FailOverRedis => fail_over_redis(cluster).await?,
            Self::RedisOutOfMemory => {
                let master = cluster.find_redis_master().await?;
                master
                    .run_command::<()>(&["CONFIG", "SET", "maxmemory", "1"])
                    .await?;
                tokio::time::sleep(SHORT_OUTAGE).await;
                master
                    .run_command::<()>(&["CONFIG", "SET", "maxmemory", "0"])
                    .await?;
            }
            Self::KillSentinel => {
                cluster.sentinels[node_index].kill();
                cluster.supervise_operators(SHORT_OUTAGE).await?;
                cluster.sentinels[node_index].start_process().await?;
            }
            Self::PauseSentinel => {
                // After a pause, a Sentinel refuses to act for 30 s (TILT mode). The first one is
                // never paused, because it must accept `SENTINEL FAILOVER`.
                let pid = cluster.sentinels[1 + replica_index]
                    .get_process()?
                    .get_pid();
                pause_processes(cluster, &[pid], SHORT_OUTAGE).await?;
            }
            Self::CloseConnections => {
                cluster.inject_network_fault(NetworkFault::Disconnect);
                let master = cluster.find_redis_master().await?;
                master
                    .run_command::<u32>(&["CLIENT", "KILL", "TYPE", "normal"])
                    .await?;
            }
            Self::BlackholeConnections => cluster.inject_network_fault(NetworkFault::Blackhole),
            Self::KillApiServer => restart_api_server(cluster).await?,
            Self::PauseApiServer => {
                let pid = cluster.servers.control_plane[API_SERVER_INDEX].get_pid();
                pause_processes(cluster, &[pid], LONG_OUTAGE).await?;
            }
            Self::RotatePasswords => cluster.rotate_passwords().await?,
            Self::DeleteTargetExchanges => recreate_target_exchanges(cluster).await?,
            Self::FillTargetQueues => fill_target_queues(cluster, applications).await?,
            Self::ClockAhead | Self::ClockBehind => {
                let set_clock_offsets = |seconds| {
                    for pods in &pods_by_pool {
                        let pod = pods.get(replica_index).with_context(|| {
                            format!("a pool has no running pod with index {replica_index}")
                        })?;
                        pod.set_clock_offset_seconds(seconds)?;
                    }
                    anyhow::Ok(())
                };
                set_clock_offsets(if self == Self::ClockAhead { 300 } else { -300 })?;
                cluster.supervise_operators(2 * SHORT_OUTAGE).await?;
                set_clock_offsets(0)?;
            }
        }
        Ok(Instant::now())
    }
}

fn send_signal(pids: &[Pid], signal: Signal) -> Result<()> {
    Ok(pids.iter().try_for_each(|&pid| kill(pid, signal))?)
}

async fn pause_processes(
    cluster: &mut ChaosCluster,
    pids: &[Pid],
    duration: Duration,
) -> Result<()> {
    send_signal(pids, Signal::SIGSTOP)?;
    cluster.supervise_operators(duration).await?;
    send_signal(pids, Signal::SIGCONT)
}

/// Stops all brokers concurrently with `signal`, and then starts them.
async fn restart_all_brokers(cluster: &mut ChaosCluster, signal: Signal) -> Result<()> {
    try_join_all(
        cluster
            .list_brokers()
            .into_iter()
            .map(|broker| broker.stop(signal)),
    )
    .await?;
    try_join_all(
        cluster
            .list_brokers()
            .into_iter()
            .map(|broker| broker.start_process()),
    )
    .await?;
    Ok(())
}

/// Kills the master with SIGKILL, and starts it again after `downtime`.
async fn restart_redis_master(cluster: &mut ChaosCluster, downtime: Duration) -> Result<()> {
    let master = cluster.find_redis_master().await?;
    master.kill();
    tokio::time::sleep(downtime).await;
    master.start_process().await
}

async fn fail_over_redis(cluster: &mut ChaosCluster) -> Result<()> {
    let old_port = cluster.find_redis_master().await?.port;
    cluster.sentinels[0]
        .run_command::<()>(&["SENTINEL", "FAILOVER", MASTER_NAME])
        .await?;
    wait_until("a new master", async || {
        let port = cluster.find_redis_master().await?.port;
        ensure!(port != old_port, "the master is still on port {old_port}");
        Ok(())
    })
    .await
}

/// Deletes the target exchange of each DelayQueue, and declares it again after [`SHORT_OUTAGE`].
async fn recreate_target_exchanges(cluster: &mut ChaosCluster) -> Result<()> {
    for workload in Workload::DELAY_QUEUES {
        cluster
            .build_management_client()
            .delete(&["exchanges", "/", &workload.get_name()])
            .await?;
    }
    cluster.supervise_operators(SHORT_OUTAGE).await?;
    try_join_all(Workload::DELAY_QUEUES.map(|workload| cluster.declare_target_exchange(workload)))
        .await?;
    Ok(())
}

/// Makes the target queue of each DelayQueue reject publishes for [`SHORT_OUTAGE`], by limiting its
/// length and pausing its consumer.
async fn fill_target_queues(cluster: &mut ChaosCluster, applications: &Applications) -> Result<()> {
    let policy = json!({
        "pattern": format!("^({})$", Workload::DELAY_QUEUES.map(Workload::get_name).join("|")),
        "apply-to": "queues",
        "definition": {"max-length": 10, "overflow": "reject-publish"},
    });
    cluster
        .build_management_client()
        .put(&["policies", "/", "full"], policy)
        .await?;
    applications.set_consuming(false);
    cluster.supervise_operators(SHORT_OUTAGE).await?;
    cluster
        .build_management_client()
        .delete(&["policies", "/", "full"])
        .await?;
    applications.set_consuming(true);
    Ok(())
}

/// Kills the API server, and starts it with the same command line after [`SHORT_OUTAGE`].
async fn restart_api_server(cluster: &mut ChaosCluster) -> Result<()> {
    let old_process = &cluster.servers.control_plane[API_SERVER_INDEX];
    let command_line = fs::read_to_string(format!("/proc/{}/cmdline", old_process.get_pid()))?;
    old_process.send_signal(Signal::SIGKILL)?;
    cluster.supervise_operators(SHORT_OUTAGE).await?;
    let directory = cluster.lab.directory.join("kubernetes");
    let mut args = command_line.split_terminator('\0');
    let program = args
        .next()
        .context("the API server's command line is empty")?;
    let mut command = ChildProcess::build_command(program);
    command.args(args).current_dir(&directory);
    let mut new_process = ChildProcess::spawn(&mut command, &directory.join("kube-apiserver.log"))?;
    new_process
        .wait_until_ready("kube-apiserver", async || {
            cluster.lab.cluster.check_api_server_ready().await
        })
        .await?;
    cluster.servers.control_plane[API_SERVER_INDEX] = new_process;
    Ok(())
}
