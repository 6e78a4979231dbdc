//! Waits until the components of a [`ChaosCluster`] have recovered from a fault.

use std::time::Duration;

use anyhow::{Result, ensure};
use xtask::{lab::pki::generate_random_string, wait::wait_until};

use super::{ChaosCluster, MASTER_NAME};
use crate::chaos::workload::Workload;

impl ChaosCluster {
    /// Requests a reconciliation of one resource, and waits until its status acknowledges it.
    pub async fn force_reconcile(&mut self) -> Result<()> {
        let token = generate_random_string(8);
        let annotate_args = [
            "annotate",
            "--overwrite",
            "dq/fixed",
            &format!("dormouse.dev/reconcile={token}"),
        ];
        wait_until("the API server", async || {
            self.lab.cluster.run_kubectl(&annotate_args).await
        })
        .await?;
        wait_until("the operator", async || {
            self.supervise_operators(Duration::from_millis(250)).await?;
            let get_args = [
                "get",
                "dq/fixed",
                "--output=jsonpath={.status.lastHandledReconcile}",
            ];
            let handled_token = self.lab.cluster.run_kubectl(&get_args).await?;
            ensure!(
                handled_token == token,
                "lastHandledReconcile is {handled_token:?}, expected {token:?}"
            );
            Ok(())
        })
        .await
    }

    /// Waits until every component has recovered, so that the next fault is the only one.
    pub async fn wait_until_healthy(&mut self) -> Result<()> {
        wait_until("all components to be healthy", async || {
            self.supervise_operators(Duration::from_millis(50)).await?;
            self.check_health().await
        })
        .await
    }

    async fn check_health(&mut self) -> Result<()> {
        self.find_leader().await?;
        let nodes = self.build_management_client().get(&["nodes"]).await?;
        let running_count = nodes
            .as_array()
            .into_iter()
            .flatten()
            .filter(|node| node["running"] == true)
            .count();
        ensure!(
            running_count == 3,
            "{running_count} of 3 brokers are running"
        );
        let replication: String = self
            .find_redis_master()
            .await?
            .run_command(&["INFO", "replication"])
            .await?;
        ensure!(
            replication.contains("state=online"),
            "the Redis master has no online replica"
        );
        for sentinel in &self.sentinels {
            let replicas: Vec<Vec<String>> = sentinel
                .run_command(&["SENTINEL", "REPLICAS", MASTER_NAME])
                .await?;
            // A healthy replica has `flags` "slave" and `master-link-status` "ok".
            let is_healthy = |fields: &Vec<String>| {
                ["slave", "ok"]
                    .iter()
                    .all(|expected| fields.iter().any(|field| field == expected))
            };
            ensure!(
                replicas.iter().any(is_healthy),
                "the Sentinel on port {} has no healthy replica",
                sentinel.port
            );
        }
        for workload in Workload::WITH_SCHEDULERS {
            let ready_count = self
                .list_scheduler_pods(workload)
                .iter()
                .filter(|pod| pod.is_ready)
                .count();
            ensure!(
                ready_count == 2,
                "{workload:?} has {ready_count} ready scheduler pods, expected 2"
            );
        }
        let wait_args = [
            "wait",
            "--for=condition=Ready",
            "--timeout=0",
            "dq,dlp",
            "--all",
        ];
        self.lab.cluster.run_kubectl(&wait_args).await.map(drop)
    }
}
