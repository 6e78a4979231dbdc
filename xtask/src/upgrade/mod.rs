//! `cargo xtask upgrade`: from the released commit to the working tree, under traffic.

mod application;
mod checks;
mod ledger;
mod messages;
mod release;
mod resources;

use std::{
    cell::Cell,
    collections::BTreeSet,
    iter::repeat_n,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures::future::try_join_all;
use nix::sys::signal::{Signal, kill};
use serde_json::json;
use xtask::{
    lab::{
        self, Lab, LogExportGuard,
        kubelet::{FakeKubelet, ImageRegistry},
        process::ChildProcess,
        rabbitmq,
        redis::RedisOptions,
        tools::RabbitMqVersion,
    },
    wait::wait_until,
};

use self::{
    application::Application,
    ledger::{Outcome, Record},
    messages::MessagePlan,
    release::ReleasedBuild,
    resources::{LONGER_THAN_RUN_DELAY_MS, Mechanism, POOL_COUNT},
};
use crate::commands::cargo;

const OLD_IMAGE: &str = "dormouse:released";
const NEW_IMAGE: &str = "dormouse:working-tree";
const REPLICA_COUNT: usize = 2;
/// How long old and new pods run together between two restarts.
const MIXED_PHASE_DURATION: Duration = Duration::from_secs(7);
/// How many dead letters, and how many messages that outlast the run, each resource has before the
/// upgrade.
const SEED_MESSAGE_COUNT: usize = 10;
/// The `x-delay-id` of messages that the old version stores, and that the new version cancels or
/// replaces.
const CANCELLED_ID: &str = "cancelled-after-upgrade";
const REPLACED_ID: &str = "replaced-after-upgrade";

struct UpgradeTest<'a> {
    lab: &'a Lab,
    kubelet: FakeKubelet,
    applications: Vec<Application>,
    new_binary: &'a Path,
    started_at: Instant,
}

/// Fails if a message is lost, early or unreadable, or if a resource is not Ready afterwards.
pub async fn run_upgrade_test(version: RabbitMqVersion) -> Result<()> {
    let new_binary = cargo::build_binary("dormouse", "dev").await?;
    let build_directory = new_binary
        .ancestors()
        .nth(2)
        .context("the binary is not in a target directory")?;
    let released_build = release::build_released_commit(build_directory).await?;

    let rabbitmq_options = rabbitmq::RabbitMqOptions {
        version,
        ..Default::default()
    };
    let (lab, _servers) =
        Lab::start_servers(rabbitmq_options, RedisOptions::with_durable_config()).await?;
    let log_directory = lab::get_lab_root().join("upgrade");
    let _log_export = LogExportGuard::new(&lab, log_directory.clone());

    let images = ImageRegistry::new(&new_binary).with_binary(OLD_IMAGE, &released_build.binary);
    let kubelet =
        FakeKubelet::start_with_images(&lab, None, images, &lab.directory.join("pods")).await?;
    let resources =
        resources::list_resources(rabbitmq::find_extra_plugin_directory(version).is_some());
    lab.install_manifests_from(&released_build.source_directory)
        .await?;
    resources::create_resources(&lab, &resources).await?;
    let amqp_url = lab.broker.get_amqp_url("/");
    let applications = try_join_all(
        resources
            .into_iter()
            .map(|resource| Application::connect(resource, &amqp_url)),
    )
    .await?;

    let upgrade = UpgradeTest {
        lab: &lab,
        kubelet,
        applications,
        new_binary: &new_binary,
        started_at: Instant::now(),
    };
    let consumers = try_join_all(
        upgrade
            .applications
            .iter()
            .map(Application::consume_target_queue),
    );
    let result = tokio::select! {
        result = upgrade.run_steps(&released_build) => result,
        Err(error) = consumers => Err(error),
    };
    print_summary(&upgrade.applications);
    result.with_context(|| {
        format!(
            "the upgrade failed; the logs are in {}",
            log_directory.display()
        )
    })?;
    println!(
        "No message was lost, early or unreadable, \
         and every resource is Ready without an edit."
    );
    Ok(())
}

impl UpgradeTest<'_> {
    async fn run_steps(&self, released_build: &ReleasedBuild) -> Result<()> {
        self.log_step(&format!("Creating the resources with {}", release::COMMIT));
        let old_operator = self
            .start_operator(&released_build.binary, OLD_IMAGE, "old-operator")
            .await?;
        wait_until("Ready resources", async || {
            checks::check_ready(self.lab, &self.applications).await
        })
        .await?;
        self.wait_for_pods(REPLICA_COUNT, 0).await?;
        self.publish_seed_messages().await?;

        let is_upgraded = Cell::new(false);
        let publishers = self
            .applications
            .iter()
            .map(|application| application.publish_until(|| is_upgraded.get()));
        let rollout = async {
            let new_operator = self.roll_out(old_operator).await?;
            is_upgraded.set(true);
            Ok(new_operator)
        };
        let (_new_operator, _) = tokio::try_join!(rollout, try_join_all(publishers))?;

        self.log_step("Waiting for the last messages");
        let dlq_consumers = try_join_all(self.applications.iter().map(Application::consume_dlq));
        tokio::select! {
            result = self.verify_final_state() => result,
            Err(error) = dlq_consumers => Err(error),
        }
    }

    async fn publish_seed_messages(&self) -> Result<()> {
        self.log_step("Filling the DLQs and the backlog");
        for application in &self.applications {
            let resource = &application.resource;
            let plans = [
                messages::plan_dead_letter(resource),
                messages::plan_pending_message(resource),
            ];
            application
                .publish(
                    plans
                        .into_iter()
                        .flatten()
                        .flat_map(|plan| repeat_n(plan, SEED_MESSAGE_COUNT)),
                )
                .await?;
        }
        let cancel_or_replace_plan =
            MessagePlan::with_delay(Outcome::Removed, LONGER_THAN_RUN_DELAY_MS);
        let cancel_or_replace_plans = [CANCELLED_ID, REPLACED_ID]
            .map(|id| cancel_or_replace_plan.clone().with_delay_id(id.into()));
        self.get_redis_application()?
            .publish(cancel_or_replace_plans)
            .await?;
        wait_until("the dead letters", async || {
            checks::check_dlq_depths(&self.applications).await
        })
        .await?;

        let mut random = fastrand::Rng::with_seed(1);
        for application in &self.applications {
            application
                .publish(messages::plan_backlog(&application.resource, &mut random))
                .await?;
        }
        Ok(())
    }

    /// Replaces the CRDs, the operator and the schedulers, and returns the new operator.
    async fn roll_out(&self, mut old_operator: ChildProcess) -> Result<ChildProcess> {
        wait_until("each Redis record format", async || {
            checks::check_redis_record_formats(self.lab).await
        })
        .await?;

        self.log_step("Upgrading the CRDs and the operator");
        self.set_old_deployment_finalizers(&["dormouse.dev/upgrade-test"])
            .await?;
        self.kubelet.get_images().limit_pulls(NEW_IMAGE);
        self.lab.install_manifests().await?;
        old_operator.send_signal(Signal::SIGTERM)?;
        old_operator.wait_for_exit().await?;
        let new_operator = self
            .start_operator(self.new_binary, NEW_IMAGE, "new-operator")
            .await?;

        // Where only one pod may consume the inbox, each restart passes that role to the other
        // version.
        self.run_mixed_phase().await?;
        for image in [OLD_IMAGE, NEW_IMAGE] {
            self.restart_pods(image).await?;
            self.run_mixed_phase().await?;
        }

        self.log_step("Stopping the old pods");
        self.set_old_deployment_finalizers(&[]).await?;
        self.kubelet.get_images().remove_pull_limit();
        self.wait_for_pods(0, REPLICA_COUNT).await?;
        let redis_application = self.get_redis_application()?;
        redis_application.publish_cancel(CANCELLED_ID).await?;
        let replacement =
            MessagePlan::with_delay(Outcome::Delivered, 1000).with_delay_id(REPLACED_ID.into());
        redis_application.publish([replacement]).await?;
        Ok(new_operator)
    }

    /// Runs the old pods with one new pod of each pool for [`MIXED_PHASE_DURATION`], and checks
    /// that none exits.
    async fn run_mixed_phase(&self) -> Result<()> {
        self.wait_for_pods(REPLICA_COUNT, 1).await?;
        self.log_step("Running the old pods with one new pod of each pool");
        let pods_before = self.kubelet.list_running_pods();
        tokio::time::sleep(MIXED_PHASE_DURATION).await;
        let pods_after = self.kubelet.list_running_pods();
        for pod in pods_before {
            ensure!(
                pods_after.iter().any(|other| other.pid == pod.pid),
                "pod {} ({}) exited",
                pod.name,
                pod.image
            );
        }
        Ok(())
    }

    /// Sends SIGTERM to each pod that runs `image`, and waits until its process has exited. The
    /// kubelet restarts it.
    async fn restart_pods(&self, image: &str) -> Result<()> {
        let pods = self.kubelet.list_running_pods();
        let pids = Vec::from_iter(
            pods.iter()
                .filter(|pod| pod.image == image)
                .map(|pod| pod.pid),
        );
        pids.iter()
            .try_for_each(|&pid| kill(pid, Signal::SIGTERM))?;
        wait_until(&format!("the pods of {image} to exit"), async || {
            ensure!(
                self.kubelet
                    .list_running_pods()
                    .iter()
                    .all(|pod| !pids.contains(&pod.pid)),
                "one of the pods with the PIDs {pids:?} is still running"
            );
            Ok(())
        })
        .await
    }

    async fn verify_final_state(&self) -> Result<()> {
        checks::wait_for_outcomes(&self.applications).await?;
        // The old operator never wrote these counts, so a status that has them is the new
        // operator's.
        wait_until("the final status", async || {
            checks::check_old_objects_are_removed(self.lab).await?;
            checks::check_pending_counts(self.lab, &self.applications).await?;
            checks::check_ready(self.lab, &self.applications).await
        })
        .await?;
        // A message can be delivered early or dead-lettered while the status is awaited.
        checks::wait_for_outcomes(&self.applications).await
    }

    async fn start_operator(
        &self,
        binary: &Path,
        image: &str,
        identity: &str,
    ) -> Result<ChildProcess> {
        let arguments = [
            "--scheduler-image",
            image,
            "--identity",
            identity,
            "--count-interval=1s",
        ];
        self.lab
            .start_operator(
                binary,
                &arguments,
                &self.lab.directory.join(format!("{identity}.log")),
            )
            .await
    }

    /// Waits until each resource with a scheduler has `old_replica_count` pods of the released
    /// commit, and each pool has `new_replica_count` pods.
    async fn wait_for_pods(
        &self,
        old_replica_count: usize,
        new_replica_count: usize,
    ) -> Result<()> {
        let resources = self
            .applications
            .iter()
            .map(|application| &application.resource);
        let scheduler_count = resources
            .filter(|resource| resource.has_scheduler())
            .count();
        wait_until("the scheduler pods", async || {
            let pods = self.kubelet.list_running_pods();
            checks::check_pod_count(&pods, OLD_IMAGE, scheduler_count * old_replica_count)?;
            checks::check_pod_count(&pods, NEW_IMAGE, POOL_COUNT * new_replica_count)
        })
        .await
    }

    /// Sets the finalizers of the released commit's Deployments. With one, their pods keep running
    /// after the operator has deleted them.
    async fn set_old_deployment_finalizers(&self, finalizers: &[&str]) -> Result<()> {
        let pods = self.kubelet.list_running_pods();
        let old_pods = pods.iter().filter(|pod| pod.image == OLD_IMAGE);
        let patch = json!({"metadata": {"finalizers": finalizers}}).to_string();
        for name in BTreeSet::from_iter(old_pods.map(|pod| &pod.scheduler_name)) {
            let args = [
                "patch",
                "deployment",
                name,
                "--type=merge",
                "--patch",
                &patch,
            ];
            self.lab.cluster.run_kubectl(&args).await?;
        }
        Ok(())
    }

    fn get_redis_application(&self) -> Result<&Application> {
        let uses_redis =
            |application: &&Application| application.resource.mechanism == Mechanism::Redis;
        self.applications
            .iter()
            .find(uses_redis)
            .context("no resource has strategy Redis")
    }

    fn log_step(&self, description: &str) {
        eprintln!(
            "{:>4} s  {description}",
            self.started_at.elapsed().as_secs()
        );
    }
}

fn print_summary(applications: &[Application]) {
    println!("\nRESOURCE             PUBLISHED  RECEIVED    IN DLQ  DUPLICATED  MAX LATENESS");
    for application in applications {
        let records = application.lock_records();
        let received_count = records
            .iter()
            .filter(|record| !record.deliveries.is_empty())
            .count();
        let dlq_count = records
            .iter()
            .filter(|record| !record.dlq_reasons.is_empty())
            .count();
        let duplicate_count = records
            .iter()
            .filter(|record| record.is_duplicated())
            .count();
        let max_lateness = records
            .iter()
            .map(Record::get_max_lateness)
            .max()
            .unwrap_or_default();
        let name = application.resource.name;
        println!(
            "{name:<20}{:>10}{received_count:>10}{dlq_count:>10}{duplicate_count:>12}\
             {max_lateness:>14.1?}",
            records.len()
        );
    }
}
