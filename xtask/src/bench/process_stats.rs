//! Reads the memory and CPU usage of a process from `/proc`.

use std::fs;

use anyhow::{Context, Result};
use nix::unistd::Pid;

/// Returns `field` of `/proc/<pid>/status`: `VmRSS` for resident memory, or `VmHWM` for its peak.
pub fn read_memory_mib(pid: Pid, field: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
    let kib = status.lines().find_map(|line| {
        line.strip_prefix(field)?
            .split_whitespace()
            .nth(1)?
            .parse::<f64>()
            .ok()
    });
    Ok(kib.with_context(|| format!("/proc/{pid}/status has no {field}"))? / 1024.0)
}

/// Returns the user and system CPU time of `pid`, including the children that it has waited for.
pub fn read_cpu_micros(pid: Pid) -> Result<f64> {
    const MICROS_PER_TICK: f64 = 10_000.0;
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    let (_, fields) = stat
        .rsplit_once(") ")
        .with_context(|| format!("/proc/{pid}/stat has no command name"))?;
    // `utime`, `stime`, `cutime` and `cstime`.
    let tick_fields = fields.split(' ').skip(11).take(4);
    let tick_count = tick_fields.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(tick_count * MICROS_PER_TICK)
}
