//! The scenarios that deliver messages. Each function measures one benchmark target.

use anyhow::Result;

use super::{
    backlog_memory::{fetch_memory_bytes, wait_for_stable_memory},
    environment::BenchmarkEnvironment,
    load::BODY_SIZE,
    process_stats::read_memory_mib,
    publisher::{SubjectPublisher, apply_delay_queue},
    report::Measurements,
    target::{BACKLOG_DELAY_MS, BenchmarkSubject, FIXED_DELAY_MS},
    trial::{DelayDistribution, Trial},
    trial_result::TrialResult,
};

const MAX_RATE_LABEL: &str = "highest rate with p99 under 100 ms, per s";
pub const MIXED_DELAYS: DelayDistribution = DelayDistribution::Uniform {
    step_ms: 1,
    min_ms: 1000,
    max_ms: 10_000,
};

pub fn build_constant_rate_trial(
    rate_per_second: f64,
    seconds: usize,
    delays: DelayDistribution,
) -> Trial {
    Trial {
        message_count: rate_per_second as usize * seconds,
        rate_per_second: Some(rate_per_second),
        delays,
        random_body_size: None,
        prefetch: 500,
    }
}

/// Returns a trial that only publishes, as fast as possible, and leaves its messages pending.
fn build_backlog_trial(message_count: usize, random_body_size: Option<usize>) -> Trial {
    Trial {
        message_count,
        rate_per_second: None,
        delays: DelayDistribution::Backlog,
        random_body_size,
        prefetch: 1,
    }
}

/// Runs an unmeasured trial, because the broker loads its code and a Ladder declares its steps on
/// first use.
async fn warm_up(publisher: &SubjectPublisher, environment: &BenchmarkEnvironment) -> Result<()> {
    build_constant_rate_trial(500.0, 1, MIXED_DELAYS)
        .run(publisher, environment)
        .await
        .map(drop)
}

/// Runs `trial`, and also returns the CPU time per message.
async fn run_profiled_trial(
    trial: &Trial,
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
) -> Result<(TrialResult, Measurements)> {
    environment
        .profile_cpu(trial.message_count, trial.run(publisher, environment))
        .await
}

/// Publishes 1,000 messages a second for `seconds`, with delays of 1 to 10 s.
pub async fn measure_lateness(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    seconds: usize,
) -> Result<(TrialResult, Measurements)> {
    warm_up(publisher, environment).await?;
    let trial = build_constant_rate_trial(1000.0, seconds, MIXED_DELAYS);
    let (result, cpu_usage) = run_profiled_trial(&trial, publisher, environment).await?;
    let measurements = [result.to_measurements(), cpu_usage].concat();
    Ok((result, measurements))
}

/// Publishes `backlog_size` messages that stay pending, measures their memory, and then calls
/// [`measure_lateness`] with `seconds`. See [`Trial::random_body_size`].
pub async fn measure_backlog(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    backlog_size: usize,
    random_body_size: Option<usize>,
    seconds: usize,
) -> Result<Measurements> {
    let target = publisher.target;
    if target == BenchmarkSubject::Fixed {
        apply_delay_queue(target, environment, BACKLOG_DELAY_MS).await?;
    }
    let initial_bytes = fetch_memory_bytes(target, &environment.lab).await?;
    let backlog_result = build_backlog_trial(backlog_size, random_body_size)
        .run(publisher, environment)
        .await?;
    let backlog_bytes = wait_for_stable_memory(target, &environment.lab).await? - initial_bytes;
    let mut measurements = vec![
        (
            "taken in, per s",
            backlog_size as f64 / backlog_result.publish_seconds,
        ),
        ("memory for each, B", backlog_bytes / backlog_size as f64),
    ];
    if target == BenchmarkSubject::Fixed {
        apply_delay_queue(target, environment, FIXED_DELAY_MS).await?;
    }
    let (_, lateness_measurements) = measure_lateness(publisher, environment, seconds).await?;
    measurements.extend(lateness_measurements);
    let pods = environment.kubelet.list_running_pods();
    let peaks_mib = pods
        .iter()
        .map(|pod| read_memory_mib(pod.pid, "VmHWM"))
        .collect::<Result<Vec<_>>>()?;
    if let Some(peak_mib) = peaks_mib.into_iter().reduce(f64::max) {
        measurements.push(("a scheduler's peak resident, MiB", peak_mib));
    }
    Ok(measurements)
}

/// The usual benchmark of order timeouts: all `message_count` messages are published at the start,
/// with delays of up to `max_delay_seconds`.
pub async fn measure_classic(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    message_count: usize,
    max_delay_seconds: u64,
) -> Result<Measurements> {
    warm_up(publisher, environment).await?;
    let delays = DelayDistribution::Uniform {
        step_ms: 1,
        min_ms: 1000,
        max_ms: max_delay_seconds * 1000,
    };
    // The control's messages arrive at the same rate and over the same period as those of the other
    // targets, so that they are exposed to the same broker stalls.
    let rate = match publisher.target {
        BenchmarkSubject::NoDelay => message_count as f64 / max_delay_seconds as f64,
        _ => 1000.0,
    };
    let trial = Trial {
        message_count,
        rate_per_second: Some(rate),
        delays,
        random_body_size: None,
        prefetch: 50,
    };
    Ok(trial.run(publisher, environment).await?.to_measurements())
}

/// Finds the highest rate with a p99 lateness under 100 ms. It bisects with short trials, and then
/// lowers the rate until a trial of `seconds` passes.
pub async fn measure_sustained_rate(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    seconds: usize,
) -> Result<Measurements> {
    let delays = DelayDistribution::Uniform {
        step_ms: 1000,
        min_ms: 1000,
        max_ms: 10_000,
    };
    // Returns the CPU usage if the trial passes.
    let try_rate = async |rate, seconds| {
        let trial = build_constant_rate_trial(rate, seconds, delays);
        let (result, cpu_usage) = run_profiled_trial(&trial, publisher, environment).await?;
        let p99_ms = result.get_lateness_ms(0.99);
        eprintln!("  {rate} a second for {seconds} s: p99 is {p99_ms:.0} ms");
        anyhow::Ok((p99_ms < 100.0).then_some(cpu_usage))
    };
    warm_up(publisher, environment).await?;
    let mut lower_bound = 1500.0_f64;
    let mut upper_bound = 15_000.0_f64;
    while upper_bound / lower_bound > 1.2 {
        let rate = (lower_bound * upper_bound).sqrt().round();
        match try_rate(rate, seconds.min(12)).await? {
            Some(_) => lower_bound = rate,
            None => upper_bound = rate,
        }
    }
    let mut rate = lower_bound;
    while rate >= 100.0 {
        if let Some(cpu_usage) = try_rate(rate, seconds).await? {
            return Ok([vec![(MAX_RATE_LABEL, rate)], cpu_usage].concat());
        }
        rate = (rate * 0.85).round();
    }
    Ok(vec![(MAX_RATE_LABEL, 0.0)])
}

/// Measures the delivery rate of `message_count` messages with the same due time. For
/// [`BenchmarkSubject::NoDelay`], this is the broker's own rate from publisher to consumers.
pub async fn measure_burst(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    message_count: usize,
) -> Result<Measurements> {
    warm_up(publisher, environment).await?;
    let delays = DelayDistribution::Simultaneous {
        delay_ms: 3000 + message_count as u64 / 5,
    };
    let trial = Trial {
        message_count,
        rate_per_second: None,
        delays,
        random_body_size: Some(BODY_SIZE),
        prefetch: 500,
    };
    let (result, cpu_usage) = run_profiled_trial(&trial, publisher, environment).await?;
    let measurements = vec![
        (
            "released, per s",
            message_count as f64 * 1000.0 / result.get_lateness_ms(1.0),
        ),
        (
            "confirmed to the publisher, per s",
            message_count as f64 / result.publish_seconds,
        ),
        ("lost", result.lost_count as f64),
        ("early", result.count_early_messages() as f64),
    ];
    Ok([measurements, cpu_usage].concat())
}

/// Publishes `flood_count` messages with a long delay as fast as possible, and then measures
/// messages with short delays.
pub async fn measure_flood(
    publisher: &SubjectPublisher,
    environment: &BenchmarkEnvironment,
    flood_count: usize,
) -> Result<Measurements> {
    warm_up(publisher, environment).await?;
    let flood_result = build_backlog_trial(flood_count, None)
        .run(publisher, environment)
        .await?;
    let result = build_constant_rate_trial(100.0, 1, MIXED_DELAYS)
        .run(publisher, environment)
        .await?;
    let mut measurements = result.to_measurements();
    let confirm_rate = flood_count as f64 / flood_result.publish_seconds;
    measurements.push(("confirmed to the publisher, per s", confirm_rate));
    Ok(measurements)
}
