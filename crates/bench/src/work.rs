//! What a side is asked to do. The scripts in `peers/` take the same words.

use std::{env, fs, path::PathBuf, time::Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::time::ClockId;

use crate::sample::{Metric, Sample, millis};

/// The App of every sandbox.
pub const APP: &str = "bench";
/// The image of every sandbox.
pub const IMAGE: &str = "python:3.13-slim";
/// What the scripted command `greet` prints.
pub const GREETING: &str = "hello\n";
/// How many of a pool's tasks run at once.
pub const POOL_AT_ONCE: usize = 20;
/// The size of each write to stdin.
pub const WRITE_BYTES: usize = 1 << 20;
/// The size of each small file.
pub const SMALL_FILE_BYTES: usize = 1024;
/// How many items go into a Queue before they are taken out again.
pub const QUEUE_ROUND: usize = 1000;
/// Prints the size of all small files together.
pub const COUNT_SMALL_FILES: [&str; 3] = ["sh", "-c", "cat /work/* | wc -c"];

/// One run's work. All but `Cold`, `FanOut`, `Function` and `Pool` get a sandbox before the clock starts.
#[derive(Debug)]
pub enum Work {
    /// App, image, create, `greet`, terminate.
    Cold,
    /// This many runs of `greet` in turn, after as many to warm up.
    Exec(usize),
    /// This many runs of `echo` in turn, really run. Our client has a shell session for them, which
    /// it opens before the clock starts.
    Session(usize),
    /// Reads this many bytes from `flood`, and drops them as they come.
    Stdout(usize),
    /// Reads this many bytes from `flood` into memory.
    Collect(usize),
    /// Writes this many bytes to `drain`.
    Stdin(usize),
    /// Calls the Function `echo`, with no sandbox.
    Function(FunctionWork),
    /// Uploads this file.
    Upload(PathBuf),
    /// This many puts to a Queue and as many gets, one call each, in rounds that it has room for.
    /// It needs no sandbox.
    Queue(usize),
    /// This many sandboxes at once: create, `greet`, terminate.
    FanOut(usize),
    /// This many runs of `task`, each in a fresh sandbox, [`POOL_AT_ONCE`] at a time.
    Pool(usize),
    /// Writes this many small files.
    SmallFiles(usize),
}

/// A way to call `echo` with one number.
#[derive(Debug, Clone, Copy)]
pub enum FunctionWork {
    /// The lookup and one call.
    FirstCall,
    /// This many calls in turn, after as many to warm up.
    Calls(usize),
    /// A map of this many inputs, after one call.
    Map(usize),
}

impl Work {
    /// Reads the last two arguments. Fails unless the environment names a server on loopback.
    pub fn from_args() -> Result<Self> {
        ensure_loopback()?;
        let args: Vec<String> = env::args().collect();
        let [.., work, size] = &args[..] else { bail!("expected WORK SIZE") };
        Ok(match work.as_str() {
            "cold" => Self::Cold,
            "exec" => Self::Exec(size.parse()?),
            "session" => Self::Session(size.parse()?),
            "stdout" => Self::Stdout(size.parse()?),
            "collect" => Self::Collect(size.parse()?),
            "stdin" => Self::Stdin(size.parse()?),
            "first-call" => Self::Function(FunctionWork::FirstCall),
            "calls" => Self::Function(FunctionWork::Calls(size.parse()?)),
            "map" => Self::Function(FunctionWork::Map(size.parse()?)),
            "upload" => Self::Upload(size.into()),
            "queue" => Self::Queue(size.parse()?),
            "fan-out" => Self::FanOut(size.parse()?),
            "pool" => Self::Pool(size.parse()?),
            "small-files" => Self::SmallFiles(size.parse()?),
            _ => bail!("no work is named `{work}`"),
        })
    }
}

/// Fails unless the environment names a server on loopback.
pub fn ensure_loopback() -> Result<()> {
    let url = env::var("MODAL_SERVER_URL").unwrap_or_default();
    ensure!(url.starts_with("http://127.0.0.1:"), "start this with `cargo xtask bench`");
    Ok(())
}

/// The path and the content of each small file.
pub fn small_files(count: usize) -> impl Iterator<Item = (String, String)> {
    (0..count).map(|n| (format!("/work/{n}.txt"), format!("{n:07}\n").repeat(SMALL_FILE_BYTES / 8)))
}

/// The wall time of `work`, and this process's CPU time meanwhile.
pub async fn timed(work: impl Future<Output = Result<()>>) -> Result<Sample> {
    let cpu = || ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(|time| millis(time.into()));
    let (started, cpu_before) = (Instant::now(), cpu()?);
    work.await?;
    Ok(Sample::wall(started.elapsed()).with(Metric::CpuMs, cpu()? - cpu_before))
}

/// Prints the sample for the driver, with the peak memory.
///
/// A side reads that itself, since the figure that `wait4` gives includes its parent's.
pub fn print(sample: Sample) -> Result<()> {
    let sample = sample.with(Metric::PeakMib, memory_mib("self", "VmHWM:")?);
    println!("{}", serde_json::to_string(&sample)?);
    Ok(())
}

/// One of the sizes in a process's `status` file.
pub fn memory_mib(process: &str, label: &str) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let size = status.lines().find_map(|line| line.strip_prefix(label)?.strip_suffix("kB"));
    let kib: f64 =
        size.with_context(|| format!("the kernel reports no {label}"))?.trim().parse()?;
    Ok(kib / 1024.0)
}
