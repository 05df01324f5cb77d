//! How much memory and time a process has needed.

use anyhow::{Context, Result};

/// The most that was ever resident. Linux only.
pub fn peak_memory_bytes(process: u32) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<u64>()? << 10)
}

/// Of all its threads so far. Linux counts it in hundredths of a second.
pub fn cpu_time(process: u32) -> Result<std::time::Duration> {
    let status = std::fs::read_to_string(format!("/proc/{process}/stat"))?;
    let fields = status.rsplit(')').next().context("no name")?.split_whitespace().skip(11).take(2);
    Ok(std::time::Duration::from_millis(10 * fields.map(str::parse::<u64>).sum::<Result<u64, _>>()?))
}
