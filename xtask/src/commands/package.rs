//! `cargo xtask package`: runs `cargo install` from a crate archive and from Git, and checks that
//! each binary delays messages.

use std::{env, fs, path::Path, process::Command};

use anyhow::Result;
use xtask::{
    amqp::AmqpClient,
    lab::{
        Lab, get_repository_root, kubelet::FakeKubelet, process::capture_stdout,
        tools::RabbitMqVersion,
    },
    traffic::TrafficGenerator,
};

use super::cargo;

/// Installs and runs each binary in a temporary directory outside the repository.
pub async fn verify_packages(version: RabbitMqVersion) -> Result<()> {
    let work_directory = tempfile::tempdir()?;
    let target_directory = get_repository_root().join("target");
    let mut package_command = cargo::build_command(&[
        "package",
        "--package=dormouse",
        "--locked",
        "--no-verify",
        "--allow-dirty",
    ]);
    package_command
        .arg("--target-dir")
        .arg(work_directory.path().join("packed"));
    cargo::run_command(&mut package_command).await?;
    let crate_directory = work_directory.path().join("crate");
    fs::create_dir(&crate_directory)?;
    let extract_script = "tar -xf packed/package/dormouse-*.crate -C crate --strip-components=1";
    capture_stdout(
        Command::new("sh")
            .args(["-c", extract_script])
            .current_dir(&work_directory),
    )?;

    let crate_path = crate_directory.display().to_string();
    let git_url = format!("file://{}", get_repository_root().display());
    let sources: [(&str, &[&str]); 2] = [
        ("from-crate", &["--path", &crate_path]),
        ("from-git", &["--git", &git_url, "dormouse"]),
    ];
    for (name, source_args) in sources {
        let install_root = work_directory.path().join(name);
        // A debug build in the repository's target directory reuses the compiled dependencies.
        let mut install_command =
            cargo::build_command(&["install", "--locked", "--debug", "--quiet"]);
        install_command
            .args(source_args)
            .arg("--root")
            .arg(&install_root);
        install_command
            .arg("--target-dir")
            .arg(&target_directory)
            .current_dir(&work_directory);
        cargo::run_command(&mut install_command).await?;
        env::set_current_dir(&work_directory)?;
        let traffic = verify_delivery(&install_root.join("bin/dormouse"), version).await?;
        println!("{name}: {traffic} arrived, none early");
    }
    Ok(())
}

/// Runs `binary` in a new lab, sends messages through the Redis example, and returns that traffic.
async fn verify_delivery(binary: &Path, version: RabbitMqVersion) -> Result<TrafficGenerator> {
    let (lab, _servers) = Lab::start(version).await?;
    let crds = capture_stdout(Command::new(binary).arg("crds"))?;
    lab.cluster.apply_manifest(&crds).await?;
    let _operator = lab
        .start_operator(binary, &[], &lab.directory.join("operator.log"))
        .await?;
    let _kubelet = FakeKubelet::start(&lab, None, binary, &lab.directory.join("pods")).await?;
    let example_path = get_repository_root().join("examples/redis.yaml");
    lab.cluster
        .run_kubectl(&["apply", "--filename", &example_path.to_string_lossy()])
        .await?;
    lab.cluster
        .run_kubectl(&[
            "wait",
            "--for=condition=Ready",
            "--timeout=120s",
            "dq/reminders",
        ])
        .await?;
    let client = AmqpClient::connect(&lab.broker.get_amqp_url("/")).await?;
    let mut traffic = TrafficGenerator::with_delay_range_ms("reminders.delay", 1..1000);
    traffic.publish_batch(&client, 100, 1..1000).await?;
    let mut receiver = client.consume("reminders").await?;
    traffic.verify_at_least_once(&mut receiver).await?;
    Ok(traffic)
}
