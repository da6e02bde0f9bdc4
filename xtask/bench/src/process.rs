//! Measuring whole processes.

use std::fs;
use std::io::Read;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use sandbox_rig::Result;

/// The times of one run, from just before its start.
pub struct Timed {
    pub first_output: Duration,
    pub end: Duration,
}

/// Runs `command`, which must succeed, and gives its time.
pub fn time(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    let output = command.output()?;
    let time = start.elapsed();
    if !output.status.success() {
        return Err(format!("{}: {}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(time)
}

/// Runs `command`, which must succeed and print exactly `length` bytes.
pub fn time_output(command: &mut Command, length: u64) -> Result<Timed> {
    let start = Instant::now();
    drain(spawn(command)?, start, length)
}

/// Runs `command` as [`time_output`] does, and gives the most memory that it had resident, in bytes.
pub fn peak_memory(command: &mut Command, length: u64) -> Result<u64> {
    let child = spawn(command)?;
    let path = format!("/proc/{}/status", child.id());
    // The kernel keeps the peak, but only while the process lives: the last reading is the result.
    let watcher = thread::spawn(move || {
        let read = || {
            thread::sleep(Duration::from_millis(1));
            status_field(&fs::read_to_string(&path).ok()?, "VmHWM").ok()
        };
        std::iter::from_fn(read).last()
    });
    drain(child, Instant::now(), length)?;
    Ok(watcher.join().ok().flatten().ok_or("the process ended before its memory was read")?)
}

/// The sum of a field over any number of `/proc/PID/status` files. Sizes come in bytes.
pub fn status_field(status: &str, name: &str) -> Result<u64> {
    let values = status.lines().filter_map(|line| {
        let value = line.strip_prefix(name)?.strip_prefix(':')?.trim();
        let (digits, unit) = value.strip_suffix(" kB").map_or((value, 1), |digits| (digits, 1024));
        Some(digits.parse::<u64>().ok()? * unit)
    });
    Ok(values.reduce(|sum, value| sum + value).ok_or_else(|| format!("no {name} was found"))?)
}

fn spawn(command: &mut Command) -> Result<Child> {
    Ok(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?)
}

fn drain(mut child: Child, start: Instant, expected: u64) -> Result<Timed> {
    let mut stdout = child.stdout.take().ok_or("no output to read")?;
    let (mut buffer, mut length, mut first_output) = (vec![0; 1 << 20], 0, None);
    while let read @ 1.. = stdout.read(&mut buffer)? {
        first_output.get_or_insert_with(|| start.elapsed());
        length += read as u64;
    }
    let rest = child.wait_with_output()?;
    let end = start.elapsed();
    if !rest.status.success() || length != expected {
        let said = String::from_utf8_lossy(&rest.stderr);
        return Err(format!("{} after {length} of {expected} bytes: {said}", rest.status).into());
    }
    Ok(Timed { first_output: first_output.unwrap_or(end), end })
}
