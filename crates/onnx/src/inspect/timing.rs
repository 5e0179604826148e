//! Times a model, as a whole or by operator.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use cltensor::Device;

use super::Tensors;
use crate::error::Result;
use crate::graph::Node;
use crate::model::Model;
use crate::run::Observer;
use crate::value::Value;

/// With no given number of runs, they go on for this long, and there are at least `MIN_RUNS`.
const DEFAULT_TIME: Duration = Duration::from_secs(2);
const MIN_RUNS: usize = 3;

/// What [`time`] measured. A run starts with the inputs as they were given, and ends when the device has the outputs.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timing {
    /// How many runs were timed.
    pub runs: usize,
    /// The median time of a run.
    pub median: Duration,
    /// The shortest.
    pub fastest: Duration,
    /// The longest.
    pub slowest: Duration,
    /// The kernels that the last run launched.
    pub launches: u64,
    /// How often the host waited for the device in the last run, before the wait for its outputs.
    pub waits: u64,
    /// The most memory that tensors on the device held at once, with the weights.
    pub peak_bytes: u64,
}

/// Runs a model `runs` times and at least once, or with `None` for about two seconds.
///
/// Call it after [`Device::warm_up`], while nothing else uses the device. It resets the device's peak of memory.
pub fn time(model: &Model, inputs: &Tensors, runs: Option<usize>) -> Result<Timing> {
    let device = model.device();
    device.synchronize()?;
    device.reset_peak_bytes();
    let first_start = Instant::now();
    let mut times = Vec::new();
    loop {
        let before = device.stats();
        let start = Instant::now();
        let _outputs = model.run(inputs.clone())?;
        let after = device.stats();
        device.synchronize()?;
        times.push(start.elapsed());
        if runs.map_or(times.len() < MIN_RUNS || first_start.elapsed() < DEFAULT_TIME, |runs| times.len() < runs) {
            continue;
        }
        times.sort();
        return Ok(Timing {
            runs: times.len(),
            median: times[times.len() / 2],
            fastest: times[0],
            slowest: times[times.len() - 1],
            launches: after.launches - before.launches,
            waits: after.waits - before.waits,
            peak_bytes: after.peak_bytes,
        });
    }
}

/// The totals for one operator in a run.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct OperatorTime {
    /// As in [`Model::operators`].
    pub operator: String,
    /// How often a node of it ran. One in a loop counts each time.
    pub calls: usize,
    /// The kernels that those launched.
    pub launches: u64,
    /// Their time on the host and the device, without that of their subgraphs.
    pub time: Duration,
}

/// Runs a model once, and waits for the device after each node. The slowest operator comes first.
///
/// No node fuses with the next, so the sum is more than a run takes. That also needs other programs than a run does, so
/// call it once inside [`Device::warm_up`] first.
pub fn time_by_operator(model: &Model, inputs: &Tensors) -> Result<Vec<OperatorTime>> {
    let device = model.device();
    let inputs = model.bind(inputs.clone())?;
    device.synchronize()?;
    let mut stopwatch =
        Stopwatch { device, lap_start: Instant::now(), launches: device.stats().launches, totals: BTreeMap::new() };
    model.run_on(&mut model.runner().observed_by(&mut stopwatch), inputs)?;
    let mut totals: Vec<_> = stopwatch.totals.into_values().collect();
    totals.sort_by_key(|total| Reverse(total.time));
    Ok(totals)
}

/// Gives each node all that has happened since the one before it ended.
struct Stopwatch<'a> {
    device: &'a Device,
    lap_start: Instant,
    /// The device's count at the start of the lap.
    launches: u64,
    totals: BTreeMap<&'static str, OperatorTime>,
}

impl Observer for Stopwatch<'_> {
    fn after(&mut self, node: &Node, outputs: &[Value]) -> anyhow::Result<()> {
        cltensor::eval(outputs.iter().flat_map(Value::tensors))?;
        let launches = self.device.stats().launches;
        // Most nodes of some models only compute shapes, and a wait for nothing would be most of their time.
        if launches > self.launches {
            self.device.synchronize()?;
        }
        let name = node.operator.name;
        let empty = || OperatorTime { operator: name.into(), ..OperatorTime::default() };
        let total = self.totals.entry(name).or_insert_with(empty);
        total.time += self.lap_start.elapsed();
        total.calls += 1;
        total.launches += launches - self.launches;
        self.launches = launches;
        self.lap_start = Instant::now();
        Ok(())
    }
}
