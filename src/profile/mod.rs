//! Where a device's time went.

mod table;
mod trace;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::backend::{Activity, Recorder, Span};
use crate::{Device, Result};

/// What [`Device::profile`] saw. It prints as a table, and writes a trace that Perfetto opens.
#[derive(Debug, Clone)]
pub struct Profile {
    device: String,
    start: Instant,
    elapsed: Duration,
    /// In the order that they started.
    spans: Vec<Span>,
}

/// The totals for one kernel, one direction of transfer, or the builds of one program.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct ProfileRow {
    /// Whether this is a kernel, a transfer or a build.
    pub activity: Activity,
    /// A fused kernel's name lists its operations, as in `map(mul,tanh)`.
    pub name: String,
    /// How often it ran. Each piece of a launch that had to be split counts.
    pub calls: u64,
    /// The time of all the calls.
    pub time: Duration,
    /// The bytes that they had to read and write.
    pub bytes: u64,
    /// The arithmetic in them. Each elementwise operation counts as one, and a user's kernel as none.
    pub flops: u64,
}

impl Device {
    /// Runs `work`, and times every kernel, transfer and build on this device meanwhile, from any thread.
    ///
    /// Pending elementwise work is timed where it is evaluated, so call `eval` inside `work`. Outside this call,
    /// profiling costs nothing.
    ///
    /// ```
    /// use cltensor::{DType, Device, Tensor};
    ///
    /// let device = Device::cpu();
    /// let x = Tensor::arange(0, 1000, 1, DType::F32, &device)?;
    /// let (result, profile) = device.profile(|| (&x * 0.5).tanh().eval())?;
    /// result?;
    /// println!("{profile}");
    /// assert!(profile.rows()[0].name.contains("tanh"));
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("profiler", "setProfiling", "setEnableTiming"))]
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Profile)> {
        // Waiting is also what makes a backend hand over the times that it holds.
        self.synchronize()?;
        let recorder = &self.backend().counters().recorder;
        let mut recording = Recording { recorder, mark: Some(recorder.start()) };
        let start = Instant::now();
        let value = work();
        self.synchronize()?;
        let elapsed = start.elapsed();
        let mut spans = recording.stop();
        spans.sort_by_key(|span| span.start);
        Ok((value, Profile { device: self.to_string(), start, elapsed, spans }))
    }
}

/// A guard that stops the recorder when dropped, so that an error or a panic does not leave profiling on.
struct Recording<'a> {
    recorder: &'a Recorder,
    /// What `Recorder::start` gave, until the recording is stopped.
    mark: Option<usize>,
}

impl Recording<'_> {
    fn stop(&mut self) -> Vec<Span> {
        self.mark.take().map(|mark| self.recorder.stop(mark)).unwrap_or_default()
    }
}

impl Drop for Recording<'_> {
    fn drop(&mut self) {
        self.stop();
    }
}

impl Profile {
    /// The rows of the table: kernels, then transfers, then builds, each with the slowest first.
    #[doc(alias("key_averages", "dumpProfiling"))]
    pub fn rows(&self) -> Vec<ProfileRow> {
        let mut rows = BTreeMap::new();
        for Span { work, duration, .. } in &self.spans {
            let row = rows.entry((work.activity, &work.name)).or_insert_with(|| ProfileRow {
                activity: work.activity,
                name: work.name.to_string(),
                calls: 0,
                time: Duration::ZERO,
                bytes: 0,
                flops: 0,
            });
            row.calls += 1;
            row.time += *duration;
            row.bytes += work.bytes;
            row.flops += work.flops;
        }
        let mut rows: Vec<_> = rows.into_values().collect();
        rows.sort_by_key(|row| (row.activity, std::cmp::Reverse(row.time)));
        rows
    }

    /// The time from the start of the work until the device had finished it.
    #[doc(alias = "dumpTimings")]
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }
}

fn plural(activity: Activity) -> &'static str {
    match activity {
        Activity::Kernel => "kernels",
        Activity::Transfer => "transfers",
        Activity::Build => "builds",
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::backend::Work;

    fn profile() -> Profile {
        let start = Instant::now();
        let kernel = |name: &str, bytes, flops| Work { activity: Activity::Kernel, name: name.into(), bytes, flops };
        let spans = [
            (Work::build("a \"quoted\\\n name"), 0, 250_000),
            (Work::transfer("upload", 4_000_000), 250_000, 2000),
            (kernel("map(mul,tanh)", 8_000_000, 0), 252_000, 400),
            (kernel("map(mul,tanh)", 8_000_000, 0), 253_000, 600),
            (kernel("gemm", 3_000_000, 300_000_000), 254_000, 3000),
        ];
        let micros = Duration::from_micros;
        let spans = spans.map(|(work, at, length)| Span { work, start: start + micros(at), duration: micros(length) });
        Profile { device: "card".into(), start, elapsed: micros(257_000), spans: spans.into() }
    }

    #[test]
    fn the_table_totals_each_kernel_with_its_rates() {
        let table = profile().to_string();
        let lines: Vec<_> = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        let expected = [
            "card: 257.00ms elapsed; kernels 4.00ms, transfers 2.00ms, builds 250.00ms",
            "calls time share each GB/s GFLOP/s",
            "kernels",
            "gemm 1 3.00ms 75.0% 3.00ms 1.0 100.0",
            "map(mul,tanh) 2 1.00ms 25.0% 500.00µs 16.0",
            "transfers",
            "upload 1 2.00ms 100.0% 2.00ms 2.0",
        ];
        assert_eq!(lines[..7], expected);
    }

    #[test]
    fn the_trace_is_json_with_one_event_for_each_span() {
        let trace: serde_json::Value = serde_json::from_str(&profile().chrome_trace()).unwrap();
        let events: Vec<_> =
            trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == "X").collect();
        assert_eq!(events.len(), 5);
        assert_eq!(events[0]["name"], "a \"quoted\\\n name");
        assert_eq!((events[4]["ts"].as_f64(), events[4]["dur"].as_f64()), (Some(254_000.0), Some(3000.0)));
    }
}
