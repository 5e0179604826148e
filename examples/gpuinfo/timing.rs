//! The timer of the report, which the benchmarks share.

use std::time::Instant;

use cltensor::{Device, Result};

/// The median seconds per call, after warming up. Short calls are timed in batches of about 10 ms, with one wait.
pub fn median_time(device: &Device, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut time = |calls: u64| {
        let started = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        device.synchronize().map(|()| started.elapsed().as_secs_f64() / calls as f64)
    };
    time(1)?;
    let once = time(1)?.min(time(1)?).max(1e-7);
    let calls = ((0.01 / once) as u64).max(1);
    let samples = ((1.0 / once) as usize).clamp(5, 31);
    (0..samples).map(|_| time(calls)).collect::<Result<_>>().map(median)
}

pub fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}

pub fn spell(seconds: f64) -> String {
    if seconds < 1e-3 { format!("{:.1} µs", seconds * 1e6) } else { format!("{:.2} ms", seconds * 1e3) }
}
