//! `cargo xtask up` and `down`: a persistent lab. A background process owns it, and holds a lock on
//! a PID file while it runs.

use std::{
    env,
    fs::{self, File, OpenOptions, TryLockError},
    io::Write,
    os::unix::{
        fs::{OpenOptionsExt, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use xtask::{
    lab::{Lab, get_lab_root, kubelet::FakeKubelet, rabbitmq::BrokerInfo, tools},
    wait::wait_until,
};

use super::cargo;

fn get_env_file_path() -> PathBuf {
    get_lab_root().join("env")
}

fn open_pid_file() -> Result<File> {
    fs::create_dir_all(get_lab_root())?;
    Ok(OpenOptions::new()
        .create(true)
        .write(true)
        .truncate(false)
        .open(get_lab_root().join("pid"))?)
}

/// Locks `pid_file` until it is closed. Returns false if a running lab holds the lock.
fn try_lock_pid_file(pid_file: &File) -> Result<bool> {
    match pid_file.try_lock() {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error).context("cannot lock target/lab/pid"),
    }
}

fn is_lab_running() -> Result<bool> {
    Ok(!try_lock_pid_file(&open_pid_file()?)?)
}

/// Replaces any running lab with a new background process, and waits until that is ready.
pub async fn start_background_lab(version: tools::RabbitMqVersion) -> Result<()> {
    let binary = cargo::build_binary("dormouse", "release").await?;
    tools::install_server_packages(version)?;
    // A restart ensures that the lab runs the binary that was just built.
    stop_background_lab().await?;
    let log_path = get_lab_root().join("lab.log");
    let log_file = File::create(&log_path)?;
    let mut lab_process = Command::new(env::current_exe()?)
        .args(["serve", "--rabbitmq", version.as_str()])
        .arg(binary)
        .stdin(Stdio::null())
        .stdout(log_file.try_clone()?)
        .stderr(log_file)
        .process_group(0)
        .spawn()?;
    while !get_env_file_path().exists() {
        if lab_process.try_wait()?.is_some() {
            bail!("the lab did not start:\n{}", fs::read_to_string(log_path)?);
        }
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    println!(
        "The lab is up. The operator logs to target/lab/operator.log, \
         and schedulers to target/lab/pods/.\n"
    );
    println!("  source target/lab/env\n  kubectl apply -f examples/\n  cargo xtask down");
    Ok(())
}

/// Stops the background lab if it is running, and deletes its environment file.
pub async fn stop_background_lab() -> Result<()> {
    if is_lab_running()? {
        let pid: i32 = fs::read_to_string(get_lab_root().join("pid"))?.parse()?;
        kill(Pid::from_raw(pid), Signal::SIGTERM)?;
        wait_until("the lab to stop", async || {
            ensure!(!is_lab_running()?, "process {pid} still holds the lock");
            Ok(())
        })
        .await?;
        println!("Stopped the lab.");
    }
    if get_env_file_path().exists() {
        fs::remove_file(get_env_file_path())?;
    }
    Ok(())
}

/// The body of the background process. It runs the lab until the process gets a signal.
pub async fn serve_lab(version: tools::RabbitMqVersion, binary: &Path) -> Result<()> {
    let mut pid_file = open_pid_file()?;
    ensure!(try_lock_pid_file(&pid_file)?, "a lab is already running");
    pid_file.set_len(0)?;
    write!(pid_file, "{}", std::process::id())?;

    let (lab, _servers) = Lab::start(version).await?;
    let log_path = get_lab_root().join("operator.log");
    File::create(&log_path)?;
    let _operator = lab.start_operator(binary, &[], &log_path).await?;
    let pod_log_directory = get_lab_root().join("pods");
    if pod_log_directory.exists() {
        fs::remove_dir_all(&pod_log_directory)?;
    }
    let _kubelet = FakeKubelet::start(&lab, None, binary, &pod_log_directory).await?;
    write_env_file(&lab, binary)?;
    std::future::pending().await
}

/// Writes the shell script that gives the user access to `lab`.
fn write_env_file(lab: &Lab, binary: &Path) -> Result<()> {
    // These are symlinks, because the conda environments also have programs that would shadow the
    // user's own.
    let bin_directory = lab.directory.join("bin");
    fs::create_dir(&bin_directory)?;
    let programs = [
        lab.cluster.bin_directory.join("kubectl"),
        lab.cluster.bin_directory.join("helm"),
        tools::REDIS.ensure_bin_directory()?.join("redis-cli"),
        binary.to_owned(),
    ];
    for program in programs {
        symlink(
            &program,
            bin_directory.join(program.file_name().context("a program has no name")?),
        )?;
    }
    let BrokerInfo {
        username,
        password,
        http_port,
        ..
    } = &lab.broker;
    let quote_path =
        |path: &Path| format!("'{}'", path.display().to_string().replace('\'', r"'\''"));
    let script = format!(
        "export KUBECONFIG={}\n\
         export PATH={}:\"$PATH\"\n\
         export AMQP_URL={}\n\
         export RABBITMQ_API=http://{username}:{password}@127.0.0.1:{http_port}\n\
         export REDIS_URL={}\n",
        quote_path(&lab.cluster.admin_kubeconfig),
        quote_path(&bin_directory),
        lab.broker.get_amqp_url("/"),
        lab.redis_url,
    );
    // The file is created atomically, because `start_background_lab` treats it as the ready signal.
    let temporary_path = lab.directory.join("env");
    OpenOptions::new()
        .create_new(true)
        .write(true)
        .mode(0o600)
        .open(&temporary_path)?
        .write_all(script.as_bytes())?;
    Ok(fs::rename(temporary_path, get_env_file_path())?)
}
