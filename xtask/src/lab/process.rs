//! Child processes that cannot outlive their parent, and ports for them.

use std::{
    collections::BTreeSet,
    ffi::OsStr,
    fs::{self, OpenOptions},
    net::{Ipv4Addr, TcpListener},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, PoisonError},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::wait::wait_with_timeout;

/// RabbitMQ can take over two minutes to start beside a build and other tests on two cores.
const STARTUP_TIMEOUT: Duration = Duration::from_mins(5);

/// Runs its arguments, and kills the process group when the stdin pipe from the parent closes. No
/// child survives the parent, even if the parent gets SIGKILL.
const WATCHDOG_SCRIPT: &str =
    r#"exec 3<&0 </dev/null; (read -r _ <&3; kill -KILL 0) & exec "$@" 3<&-"#;

/// A program in its own process group, which is killed on drop.
pub struct ChildProcess {
    child: Child,
    log_path: PathBuf,
}

impl ChildProcess {
    /// Returns a command for [`Self::spawn`] or [`Self::spawn_attached`].
    pub fn build_command(program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", WATCHDOG_SCRIPT, "sh"])
            .arg(program)
            .stdin(Stdio::piped())
            .process_group(0);
        command
    }

    /// Starts `command`, and appends its stdout and stderr to `log_path`.
    pub fn spawn(command: &mut Command, log_path: &Path) -> Result<Self> {
        let log_file = OpenOptions::new()
            .create(true)
            .append(true)
            .open(log_path)?;
        let child = command
            .stdout(log_file.try_clone()?)
            .stderr(log_file)
            .spawn()
            .context("cannot run /bin/sh")?;
        Ok(Self {
            child,
            log_path: log_path.to_owned(),
        })
    }

    /// Like [`Self::spawn`], but the child inherits stdout and stderr.
    pub fn spawn_attached(command: &mut Command) -> Result<Self> {
        Ok(Self {
            child: command.spawn()?,
            log_path: PathBuf::new(),
        })
    }

    /// Like [`Self::spawn_attached`], and waits until the child exits.
    pub async fn run_attached(command: &mut Command) -> Result<ExitStatus> {
        Self::spawn_attached(command)?.wait_for_exit().await
    }

    pub fn get_pid(&self) -> Pid {
        Pid::from_raw(self.child.id().cast_signed())
    }

    /// Sends `signal` to the program only, not to its process group.
    pub fn send_signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(self.get_pid(), signal)?)
    }

    /// Returns the exit status, or `None` if the program is still running.
    pub fn try_wait(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// Waits until the program exits, with no timeout.
    pub async fn wait_for_exit(&mut self) -> Result<ExitStatus> {
        loop {
            if let Some(status) = self.try_wait()? {
                return Ok(status);
            }
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
    }

    /// Returns the contents of the log file, or an empty string if it cannot be read.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// Waits until `check_ready` succeeds. On a timeout, or as soon as the program exits, fails
    /// with `program_name` and the last 30 lines of the log.
    pub async fn wait_until_ready(
        &mut self,
        program_name: &str,
        check_ready: impl AsyncFnMut() -> Result<()>,
    ) -> Result<()> {
        let failure = tokio::select! {
            result = wait_with_timeout(program_name, STARTUP_TIMEOUT, check_ready) => match result {
                Ok(()) => return Ok(()),
                Err(error) => format!("{error:#}"),
            },
            status = self.wait_for_exit() => format!("{program_name} exited ({})", status?),
        };
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        bail!(
            "{failure}\n{}",
            lines[lines.len().saturating_sub(30)..].join("\n")
        )
    }
}

impl Drop for ChildProcess {
    fn drop(&mut self) {
        let _ = killpg(self.get_pid(), Signal::SIGKILL);
        let _ = self.child.wait();
    }
}

/// Runs `command`, and returns its stdout. If it fails, the error has its stdout and stderr.
pub fn capture_stdout(command: &mut Command) -> Result<String> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{:?} failed:\n{stdout}{stderr}",
        command.get_program()
    );
    Ok(stdout.into_owned())
}

/// Returns a free loopback port that this process has not allocated before. It is below the
/// ephemeral range, so that no outgoing connection takes it while its server is down.
pub fn allocate_port() -> Result<u16> {
    const MAX_ATTEMPTS: usize = 1000;
    static ALLOCATED_PORTS: Mutex<BTreeSet<u16>> = Mutex::new(BTreeSet::new());
    let mut allocated_ports = ALLOCATED_PORTS
        .lock()
        .unwrap_or_else(PoisonError::into_inner);
    for _ in 0..MAX_ATTEMPTS {
        let port = fastrand::u16(12_000..32_000);
        let is_new = allocated_ports.insert(port);
        if is_new && TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return Ok(port);
        }
    }
    bail!("no free loopback port found in {MAX_ATTEMPTS} attempts")
}

/// Fails unless the loopback `port` accepts a TCP connection.
pub(super) async fn check_port_listening(port: u16) -> Result<()> {
    tokio::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(())
}
