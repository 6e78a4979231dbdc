//! `cargo xtask bench`: measures a release build with default settings, as a black box.

mod backlog_memory;
mod chart;
mod command_line;
mod control_plane;
mod delivery;
mod drift;
mod environment;
mod gateway;
mod idle_connection;
mod load;
mod pool;
mod process_stats;
mod publisher;
mod report;
mod retries;
mod scenario;
mod target;
mod trial;
mod trial_result;

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use clap::ValueEnum;
use futures::future::try_join_all;
use xtask::lab::{
    Lab, get_repository_root, rabbitmq::find_extra_plugin_directory, tools::RabbitMqVersion,
};

use self::{
    environment::BenchmarkEnvironment,
    gateway::GatewayBenchmark,
    load::BODY_SIZE,
    pool::PoolBenchmark,
    publisher::SubjectPublisher,
    report::Report,
    retries::{BUSY_QUEUE_COUNT, RetryBenchmark},
    scenario::Scenario,
    target::BenchmarkSubject,
    trial_result::TrialResult,
};
use crate::commands::cargo;

#[derive(clap::Args)]
pub struct BenchArgs {
    /// The scenarios to run [default: all, which takes hours; with --quick, only lateness]
    scenarios: Vec<Scenario>,
    /// Measure only these targets
    #[arg(long, value_delimiter = ',')]
    only: Vec<BenchmarkSubject>,
    /// The number of runs for each target [default: 3, or 1 for classic and with --quick]
    #[arg(long)]
    runs: Option<usize>,
    /// Use smaller and shorter runs
    #[arg(long)]
    quick: bool,
    /// Measure this `dormouse` program, such as an earlier release [default: a new release build]
    #[arg(long)]
    binary: Option<PathBuf>,
}

/// Runs the scenarios that `args` selects, and prints the report.
pub async fn run_benchmark(version: RabbitMqVersion, args: BenchArgs) -> Result<()> {
    let binary = match &args.binary {
        Some(path) => {
            fs::canonicalize(path).with_context(|| format!("cannot find {}", path.display()))?
        }
        None => cargo::build_binary("dormouse", "release").await?,
    };
    if cfg!(debug_assertions) {
        return cargo::rerun_as_release_build().await;
    }
    let default_scenarios = if args.quick {
        &[Scenario::Lateness]
    } else {
        Scenario::value_variants()
    };
    let scenarios = if args.scenarios.is_empty() {
        default_scenarios
    } else {
        &args.scenarios
    };
    let mut report = Report::default();
    for &scenario in scenarios {
        let name = scenario
            .to_possible_value()
            .context("the scenario has no name")?
            .get_name()
            .to_owned();
        let runner = ScenarioRunner {
            scenario,
            name,
            args: &args,
            version,
            binary: &binary,
        };
        runner.run(&mut report).await?;
    }
    println!(
        "{}\nThe results are also in target/bench.json",
        report.render_table()
    );
    Ok(())
}

struct ScenarioRunner<'a> {
    scenario: Scenario,
    /// The scenario's name on the command line and in the report.
    name: String,
    args: &'a BenchArgs,
    version: RabbitMqVersion,
    binary: &'a Path,
}

impl ScenarioRunner<'_> {
    async fn run(&self, report: &mut Report) -> Result<()> {
        match self.scenario {
            Scenario::CommandLine => {
                let environment = self.start_environment().await?;
                let dead_letter_count = self.select_full_or_quick(200_000, 20_000);
                let pending_count = self.select_full_or_quick(1_000_000, 50_000);
                let measurements =
                    command_line::measure_commands(&environment, dead_letter_count, pending_count)
                        .await?;
                report.add_run(&self.name, "", measurements)
            }
            Scenario::ControlPlane => {
                let (lab, _servers) = Lab::start(self.version).await?;
                let resource_count = self.select_full_or_quick(1000, 100);
                let measurements =
                    control_plane::measure_operator(&lab, self.binary, resource_count).await?;
                report.add_run(&self.name, "", measurements)
            }
            Scenario::Retries => self.run_retries(report).await,
            Scenario::Gateway => self.run_gateway(report).await,
            Scenario::LargeGateway => self.run_large_gateway(report).await,
            Scenario::Pool | Scenario::LargePool => self.run_pool(report).await,
            Scenario::NoisyNeighbour => self.run_noisy_neighbour(report).await,
            Scenario::Classic => self.run_classic(report).await,
            _ => self.run_subjects_in_isolation(report).await,
        }
    }

    async fn run_retries(&self, report: &mut Report) -> Result<()> {
        let environment = self.start_environment().await?;
        let queue_count = self.select_full_or_quick(500, 50);
        let listed = RetryBenchmark::create(&environment, "listed", queue_count, "quorum").await?;
        report.add_run(
            &self.name,
            "listed",
            listed.measure_listed_coverage().await?,
        )?;
        drop(environment);

        let environment = self.start_environment().await?;
        let busy = RetryBenchmark::create(&environment, "busy", BUSY_QUEUE_COUNT, "quorum").await?;
        busy.measure_pattern_coverage().await?;
        // The first run declares the step.
        busy.measure_lateness(1000).await?;
        for _ in 0..self.get_run_count() {
            let message_count = self.select_full_or_quick(20_000, 5000);
            report.add_run(
                &self.name,
                "lateness",
                busy.measure_lateness(message_count).await?,
            )?;
        }
        let matched =
            RetryBenchmark::create(&environment, "matched", 10 * queue_count, "classic").await?;
        report.add_run(
            &self.name,
            "by pattern",
            matched.measure_pattern_coverage().await?,
        )
    }

    async fn run_gateway(&self, report: &mut Report) -> Result<()> {
        let (lab, _servers) = Lab::start(self.version).await?;
        let benchmark = GatewayBenchmark::start(&lab, self.binary).await?;
        let duration = Duration::from_secs(self.select_full_or_quick(5, 2) as u64);
        for _ in 0..self.get_run_count() {
            for route in &benchmark.routes {
                report.add_run(
                    &self.name,
                    route.name,
                    route.measure_traffic(duration).await?,
                )?;
            }
        }
        Ok(())
    }

    async fn run_large_gateway(&self, report: &mut Report) -> Result<()> {
        let (lab, _servers) = Lab::start(self.version).await?;
        let benchmark = GatewayBenchmark::start(&lab, self.binary).await?;
        let connection_count = self.select_full_or_quick(10_000, 1000);
        report.add_run(
            &self.name,
            "",
            benchmark.measure_idle_connections(connection_count).await?,
        )?;
        drop(benchmark);

        let benchmark = GatewayBenchmark::start(&lab, self.binary).await?;
        let exchange_count = self.select_full_or_quick(500, 50);
        report.add_run(
            &self.name,
            "",
            benchmark.measure_exchanges(exchange_count).await?,
        )
    }

    async fn run_pool(&self, report: &mut Report) -> Result<()> {
        let is_large = self.scenario == Scenario::LargePool;
        let member_count = if is_large {
            self.select_full_or_quick(1000, 200)
        } else {
            self.select_full_or_quick(100, 20)
        };
        for _ in 0..self.get_run_count() {
            for subject in self.select_subjects() {
                let environment = &self.start_environment().await?;
                let mut publisher = SubjectPublisher::set_up(subject, environment).await?;
                let benchmark = PoolBenchmark {
                    environment,
                    subject,
                };
                let subject_name = format!("{subject:?}");
                report.add_run(
                    &self.name,
                    &subject_name,
                    benchmark.measure_idle_cost(member_count).await?,
                )?;
                if !is_large {
                    let seconds = self.select_full_or_quick(15, 4);
                    let measurements = benchmark
                        .measure_spread_lateness(&mut publisher, member_count, seconds)
                        .await?;
                    report.add_run(&self.name, &subject_name, measurements)?;
                }
            }
        }
        Ok(())
    }

    async fn run_noisy_neighbour(&self, report: &mut Report) -> Result<()> {
        let flood_count = self.select_full_or_quick(500_000, 100_000);
        let seconds = self.select_full_or_quick(40, 8);
        for _ in 0..self.get_run_count() {
            for subject in self.select_subjects() {
                for is_dedicated in [false, true] {
                    let environment = &self.start_environment().await?;
                    let publisher = SubjectPublisher::set_up(subject, environment).await?;
                    let measurements = PoolBenchmark {
                        environment,
                        subject,
                    }
                    .measure_beside_flood(&publisher, is_dedicated, flood_count, seconds)
                    .await?;
                    report.add_run(&self.name, &format!("{subject:?}"), measurements)?;
                }
            }
        }
        Ok(())
    }

    /// Runs all subjects concurrently on one set of servers, because they are mostly idle.
    async fn run_classic(&self, report: &mut Report) -> Result<()> {
        let message_count = self.select_full_or_quick(100_000, 5000);
        let max_delay_seconds = self.select_full_or_quick(1800, 20) as u64;
        for _ in 0..self.get_run_count() {
            let environment = self.start_environment().await?;
            let mut publishers = Vec::new();
            for subject in self.select_subjects() {
                publishers.push(SubjectPublisher::set_up(subject, &environment).await?);
            }
            let trials = publishers.iter().map(|publisher| {
                delivery::measure_classic(publisher, &environment, message_count, max_delay_seconds)
            });
            let results = try_join_all(trials).await?;
            for (publisher, measurements) in publishers.iter().zip(results) {
                report.add_run(&self.name, &format!("{:?}", publisher.target), measurements)?;
            }
        }
        Ok(())
    }

    /// Runs the subjects in rotation, each time on new servers.
    async fn run_subjects_in_isolation(&self, report: &mut Report) -> Result<()> {
        // Only the scenario `lateness` fills these, for its chart.
        let mut merged_results: Vec<_> = self
            .select_subjects()
            .map(|subject| (subject, TrialResult::default()))
            .collect();
        let trial_seconds = self.select_full_or_quick(15, 4);
        for _ in 0..self.get_run_count() {
            for (subject, merged_result) in &mut merged_results {
                // A subject that is late by design, typically by seconds, needs no second run.
                if !merged_result.lateness_ms.is_empty()
                    && merged_result.get_lateness_ms(0.5) > 100.0
                {
                    continue;
                }
                let environment = &self.start_environment().await?;
                let publisher = &SubjectPublisher::set_up(*subject, environment).await?;
                let measure_backlog = async |full_size, random_body_size| {
                    let backlog_size = self.select_full_or_quick(full_size, full_size / 20);
                    delivery::measure_backlog(
                        publisher,
                        environment,
                        backlog_size,
                        random_body_size,
                        trial_seconds,
                    )
                    .await
                };
                let measurements = match self.scenario {
                    Scenario::Backlog => measure_backlog(800_000, None).await?,
                    Scenario::RandomBacklog => measure_backlog(800_000, Some(BODY_SIZE)).await?,
                    Scenario::DeepBacklog => measure_backlog(8_000_000, Some(10)).await?,
                    Scenario::HeavyBacklog => measure_backlog(2000, Some(1 << 20)).await?,
                    Scenario::Sustained => {
                        delivery::measure_sustained_rate(
                            publisher,
                            environment,
                            self.select_full_or_quick(60, 5),
                        )
                        .await?
                    }
                    Scenario::Flood => {
                        delivery::measure_flood(
                            publisher,
                            environment,
                            self.select_full_or_quick(200_000, 60_000),
                        )
                        .await?
                    }
                    Scenario::Burst => {
                        delivery::measure_burst(
                            publisher,
                            environment,
                            self.select_full_or_quick(100_000, 20_000),
                        )
                        .await?
                    }
                    _ => {
                        let (result, measurements) =
                            delivery::measure_lateness(publisher, environment, trial_seconds)
                                .await?;
                        merged_result.merge_distribution(&result);
                        measurements
                    }
                };
                report.add_run(&self.name, &format!("{subject:?}"), measurements)?;
            }
        }
        if self.scenario == Scenario::Lateness {
            let title = "Lateness at 1,000 messages a second, with delays of 1 to 10 s";
            fs::write(
                get_repository_root().join("target/lateness.svg"),
                chart::render_chart(title, &merged_results),
            )?;
        }
        Ok(())
    }

    async fn start_environment(&self) -> Result<BenchmarkEnvironment> {
        BenchmarkEnvironment::start(self.version, self.binary).await
    }

    /// Returns the scenario's subjects that `--only` allows. Plugin is skipped unless it is
    /// installed.
    fn select_subjects(&self) -> impl Iterator<Item = BenchmarkSubject> {
        let is_available = |subject: &BenchmarkSubject| {
            *subject != BenchmarkSubject::Plugin
                || find_extra_plugin_directory(self.version).is_some()
        };
        let is_requested = |subject: &BenchmarkSubject| {
            self.args.only.is_empty() || self.args.only.contains(subject)
        };
        self.scenario
            .list_subjects()
            .iter()
            .copied()
            .filter(is_available)
            .filter(is_requested)
    }

    fn select_full_or_quick(&self, full_value: usize, quick_value: usize) -> usize {
        if self.args.quick {
            quick_value
        } else {
            full_value
        }
    }

    fn get_run_count(&self) -> usize {
        let is_single_run = self.args.quick || self.scenario == Scenario::Classic;
        self.args.runs.unwrap_or(if is_single_run { 1 } else { 3 })
    }
}
