//! A production-like installation on loopback: three brokers, Redis under Sentinel, two operators
//! and the resources.

mod health;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use nix::sys::signal::{Signal, kill};
use serde_json::json;
use xtask::{
    balancer::{LoadBalancer, NetworkFault},
    lab::{
        Lab, LabServers, LogExportGuard, build_secret_manifest, get_lab_root,
        kubelet::{FakeKubelet, RunningPod},
        pki::generate_random_string,
        process::ChildProcess,
        rabbitmq::{BrokerInfo, FAST_DEAD_LETTER_RETRY_CONFIG, RabbitMqNode, RabbitMqOptions},
        redis::{RedisFlavor, RedisOptions, RedisServer},
        tools::RabbitMqVersion,
    },
    management::ManagementClient,
};

use super::workload::Workload;

/// The name under which the Sentinels monitor the Redis master.
pub const MASTER_NAME: &str = "main";
/// Dormouse's user, on the broker and on Redis.
const USERNAME: &str = "dormouse";

/// Returns the directory that keeps the logs of the latest run.
pub fn get_log_directory() -> PathBuf {
    get_lab_root().join("chaos")
}

struct OperatorReplica {
    /// Its `holderIdentity` in the Lease.
    identity: String,
    process: ChildProcess,
}

/// Fields are dropped in order: the logs are exported first, and `servers` deletes the data last.
pub struct ChaosCluster {
    _log_export: LogExportGuard,
    pub lab: Lab,
    /// Carries Dormouse's AMQP connections.
    amqp_balancer: LoadBalancer,
    /// Carries Dormouse's requests to the management API.
    management_balancer: LoadBalancer,
    /// Carries the applications' AMQP connections. It gets no network faults.
    application_balancer: LoadBalancer,
    operators: Vec<OperatorReplica>,
    pub sentinels: Vec<RedisServer>,
    binary: PathBuf,
    kubelet: FakeKubelet,
    /// The brokers besides the one in `servers`.
    peer_brokers: Vec<RabbitMqNode>,
    /// It starts as the replica of the Redis in `servers`. A failover swaps their roles.
    second_redis: RedisServer,
    pub servers: LabServers,
}

impl ChaosCluster {
    /// Starts all components, with `binary` as Dormouse, and waits until they are healthy.
    pub async fn start(version: RabbitMqVersion, binary: &Path) -> Result<Self> {
        let build_broker_options = || RabbitMqOptions {
            version,
            advanced_config: Some(FAST_DEAD_LETTER_RETRY_CONFIG),
            ..Default::default()
        };
        let password = generate_random_string(24);
        let build_redis_options = |flavor, extra_config| RedisOptions {
            flavor,
            password: Some(&password),
            extra_config,
        };
        let master_config =
            format!("appendonly yes\nmasterauth {password}\nrepl-diskless-sync-delay 0\n");
        let master_options = build_redis_options(RedisFlavor::Redis, &master_config);
        let (lab, servers) =
            Lab::start_with_options(build_broker_options(), master_options).await?;
        let log_export = LogExportGuard::new(&lab, get_log_directory());

        let mut peer_brokers = Vec::new();
        for name in ["second", "third"] {
            let directory = lab.directory.join(name);
            peer_brokers.push(
                servers
                    .rabbitmq
                    .add_node(name, &directory, &lab.pki, build_broker_options())
                    .await?,
            );
        }

        let master_port = servers.redis.port;
        let replica_config = format!("{master_config}replicaof 127.0.0.1 {master_port}\n");
        let replica_options = build_redis_options(RedisFlavor::Redis, &replica_config);
        let second_redis =
            RedisServer::start(&lab.directory.join("replica"), &lab.pki, replica_options).await?;
        let sentinel_config = format!(
            "sentinel monitor {MASTER_NAME} 127.0.0.1 {master_port} 2\n\
             sentinel auth-pass {MASTER_NAME} {password}\n\
             sentinel down-after-milliseconds {MASTER_NAME} 3000\n\
             sentinel failover-timeout {MASTER_NAME} 5000\n"
        );
        let mut sentinels = Vec::new();
        for index in 0..3 {
            let directory = lab.directory.join(format!("sentinel-{index}"));
            let options = build_redis_options(RedisFlavor::Sentinel, &sentinel_config);
            sentinels.push(RedisServer::start(&directory, &lab.pki, options).await?);
        }

        let list_ports = |get_port: fn(&BrokerInfo) -> u16| {
            peer_brokers
                .iter()
                .chain([&servers.rabbitmq])
                .map(|node| get_port(&node.broker))
                .collect()
        };
        let amqp_balancer = LoadBalancer::start(list_ports(|broker| broker.amqp_port)).await?;
        let management_balancer =
            LoadBalancer::start(list_ports(|broker| broker.http_port)).await?;
        let application_balancer =
            LoadBalancer::start(list_ports(|broker| broker.amqp_port)).await?;
        let kubelet = FakeKubelet::start(&lab, None, binary, &lab.directory.join("pods")).await?;
        let mut cluster = Self {
            _log_export: log_export,
            lab,
            amqp_balancer,
            management_balancer,
            application_balancer,
            operators: Vec::new(),
            sentinels,
            binary: binary.into(),
            kubelet,
            peer_brokers,
            second_redis,
            servers,
        };
        cluster.operators = vec![cluster.spawn_new_operator()?, cluster.spawn_new_operator()?];
        cluster.rotate_passwords().await?;
        cluster.create_resources().await?;
        Ok(cluster)
    }

    fn spawn_new_operator(&self) -> Result<OperatorReplica> {
        self.spawn_operator(generate_random_string(6))
    }

    fn spawn_operator(&self, identity: String) -> Result<OperatorReplica> {
        let log_path = self.lab.directory.join(format!("operator-{identity}.log"));
        let process =
            self.lab
                .spawn_operator(&self.binary, &["--identity", &identity], &log_path)?;
        Ok(OperatorReplica { identity, process })
    }

    async fn create_resources(&mut self) -> Result<()> {
        for workload in Workload::ALL {
            self.build_management_client()
                .declare_quorum_queue("/", &workload.get_name(), json!({}))
                .await?;
            self.declare_target_exchange(workload).await?;
            self.lab
                .cluster
                .apply_manifest(&workload.build_manifest())
                .await?;
        }
        self.wait_until_healthy().await?;
        // A pod's clock can be changed only if it started with libfaketime, so each pod is
        // restarted.
        for pod in self.kubelet.list_running_pods() {
            pod.set_clock_offset_seconds(0)?;
            kill(pod.pid, Signal::SIGKILL)?;
        }
        self.supervise_operators(Duration::from_secs(2)).await?;
        self.wait_until_healthy().await
    }

    /// Declares the target exchange of `workload`, and binds its queue.
    pub async fn declare_target_exchange(&self, workload: Workload) -> Result<()> {
        let management = self.build_management_client();
        let name = workload.get_name();
        management
            .put(
                &["exchanges", "/", &name],
                json!({"type": "fanout", "durable": true}),
            )
            .await?;
        management
            .post(&["bindings", "/", "e", &name, "q", &name], json!({}))
            .await
            .map(drop)
    }

    /// Gives Dormouse's user a new password on the broker and on Redis, and closes its connections.
    /// The Secrets are updated only after the old password has stopped working.
    pub async fn rotate_passwords(&mut self) -> Result<()> {
        let password = generate_random_string(24);
        let management = self.build_management_client();
        let user = json!({"password": password, "tags": "policymaker"});
        management.put(&["users", USERNAME], user).await?;
        let permissions = json!({"configure": ".*", "write": ".*", "read": ".*"});
        management
            .put(&["permissions", "/", USERNAME], permissions)
            .await?;
        let password_rule = format!(">{password}");
        let set_user = [
            "ACL",
            "SETUSER",
            USERNAME,
            "on",
            "resetpass",
            &password_rule,
            "~dormouse:*",
            "+@all",
            "-@admin",
        ];
        for server in self.list_redis_servers() {
            server.run_command::<()>(&set_user).await?;
            server.run_command::<()>(&["CONFIG", "REWRITE"]).await?;
            server
                .run_command::<u32>(&["CLIENT", "KILL", "USER", USERNAME])
                .await?;
        }
        self.amqp_balancer.inject_fault(NetworkFault::Disconnect);

        let rabbitmq_secret = json!({
            "uri": format!("127.0.0.1:{}", self.management_balancer.port),
            "amqpUri": format!("127.0.0.1:{}", self.amqp_balancer.port),
            "username": USERNAME,
            "password": password,
        });
        self.lab
            .cluster
            .apply_manifest(&build_secret_manifest("rabbitmq", &rabbitmq_secret))
            .await?;
        let addresses: Vec<_> = self
            .sentinels
            .iter()
            .map(|sentinel| format!("127.0.0.1:{}", sentinel.port))
            .collect();
        let addresses = addresses.join(",");
        let redis_secret = json!({
            "url": format!("redis+sentinel://{USERNAME}:{password}@{addresses}/{MASTER_NAME}"),
            "sentinelPassword": self.second_redis.password,
        });
        self.lab
            .cluster
            .apply_manifest(&build_secret_manifest("redis", &redis_secret))
            .await
    }

    /// Applies `fault` to Dormouse's open connections to AMQP and to the management API.
    pub fn inject_network_fault(&self, fault: NetworkFault) {
        self.amqp_balancer.inject_fault(fault);
        self.management_balancer.inject_fault(fault);
    }

    /// The client always uses the first node, so that each request sees the previous one's effect.
    pub fn build_management_client(&self) -> ManagementClient {
        self.lab.broker.build_management_client()
    }

    /// Returns the AMQP URL for the applications.
    pub fn get_application_url(&self) -> String {
        let broker = BrokerInfo {
            amqp_port: self.application_balancer.port,
            ..self.lab.broker.clone()
        };
        broker.get_amqp_url("/") + "?heartbeat=3"
    }

    pub fn list_brokers(&mut self) -> Vec<&mut RabbitMqNode> {
        [&mut self.servers.rabbitmq]
            .into_iter()
            .chain(&mut self.peer_brokers)
            .collect()
    }

    fn list_redis_servers(&mut self) -> [&mut RedisServer; 2] {
        [&mut self.servers.redis, &mut self.second_redis]
    }

    /// Returns the server that the first Sentinel reports as the master.
    pub async fn find_redis_master(&mut self) -> Result<&mut RedisServer> {
        let (_host, port): (String, u16) = self.sentinels[0]
            .run_command(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", MASTER_NAME])
            .await?;
        let master = self
            .list_redis_servers()
            .into_iter()
            .find(|server| server.port == port);
        master.with_context(|| format!("no Redis server has the master's port {port}"))
    }

    async fn find_leader_index(&self) -> Result<usize> {
        let args = [
            "get",
            "lease/dormouse",
            "--output=jsonpath={.spec.holderIdentity}",
        ];
        let holder = self.lab.cluster.run_kubectl(&args).await?;
        let index = self
            .operators
            .iter()
            .position(|operator| operator.identity == holder);
        index.with_context(|| format!("the Lease's holder {holder:?} is not one of the operators"))
    }

    /// Returns the operator that holds the Lease.
    pub async fn find_leader(&self) -> Result<&ChildProcess> {
        let index = self.find_leader_index().await?;
        Ok(&self.operators[index].process)
    }

    /// Kills the leader with SIGKILL. Its replacement has a new identity, so the Lease must expire.
    pub async fn replace_leader(&mut self) -> Result<()> {
        let index = self.find_leader_index().await?;
        self.operators[index] = self.spawn_new_operator()?;
        Ok(())
    }

    /// Returns the scheduler pods of `workload`, sorted by name.
    pub fn list_scheduler_pods(&self, workload: Workload) -> Vec<RunningPod> {
        let mut pods = self.kubelet.list_running_pods();
        pods.retain(|pod| pod.uses_redis == (workload == Workload::Redis));
        pods.sort_by_key(|pod| pod.name.clone());
        pods
    }

    /// Waits for `duration`, and meanwhile restarts each operator that exits, as a kubelet would.
    pub async fn supervise_operators(&mut self, duration: Duration) -> Result<()> {
        let deadline = Instant::now() + duration;
        while Instant::now() < deadline {
            tokio::time::sleep_until(deadline.min(Instant::now() + Duration::from_secs(1)).into())
                .await;
            for index in 0..self.operators.len() {
                if self.operators[index].process.try_wait()?.is_some() {
                    self.operators[index] =
                        self.spawn_operator(self.operators[index].identity.clone())?;
                }
            }
        }
        Ok(())
    }
}
