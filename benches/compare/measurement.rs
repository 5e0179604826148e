//! What one row of the comparison found, and how the table shows it.

use crate::interleaved::timing::spell;
use crate::interleaved::{Outcome, Table, verdict};
use crate::workloads::{DeviceClass, Target, Work};

#[derive(Default)]
pub struct Measurement {
    /// The median time of one call.
    pub seconds: f64,
    /// With its unit.
    pub throughput: String,
    /// The bytes that a call must move, where memory bandwidth limits it.
    pub bytes: Option<usize>,
    /// For each peer, its time divided by cltensor's, or why it has none.
    pub ratios: Vec<(&'static str, Outcome<f64>)>,
    /// Launches, memory and the like.
    pub details: String,
    /// For every class of device. The table shows those that apply, and whose peer was timed.
    pub targets: Vec<Target>,
    /// The verdict on a target that is no ratio to a peer's speed.
    pub other_verdict: Option<String>,
}

impl Measurement {
    pub fn of_work(work: Work, seconds: f64) -> Measurement {
        let (count, unit, bytes) = match work {
            Work::Bytes(bytes) => (bytes, "GB/s", Some(bytes)),
            Work::Flops(flops) => (flops, "GFLOP/s", None),
        };
        let throughput = format!("{:.1} {unit}", count as f64 / seconds / 1e9);
        Measurement { seconds, throughput, bytes, ..Measurement::default() }
    }

    pub fn share_of_copy(&self, copy_bandwidth: f64) -> Option<f64> {
        self.bytes.map(|bytes| bytes as f64 / self.seconds / copy_bandwidth)
    }

    pub fn start_table() -> Table {
        Table::start("Work | Time | Throughput | Of a copy | Speed beside the peers | Details | Targets", "lrrrlll")
    }

    pub fn cells(self, class: DeviceClass, copy_bandwidth: f64) -> Vec<String> {
        let mut speeds = Vec::new();
        let mut verdicts = Vec::new();
        for (peer, outcome) in &self.ratios {
            match outcome {
                Ok(ratio) => {
                    speeds.push(format!("{ratio:.2} x {peer}"));
                    for target in self.targets.iter().filter(|target| target.class == class && target.peer == *peer) {
                        verdicts.push(verdict(format!("{} x {peer}", target.ratio), *ratio >= target.ratio));
                    }
                }
                Err(error) => speeds.push(format!("{peer}: {error}")),
            }
        }
        let share =
            self.share_of_copy(copy_bandwidth).map_or_else(String::new, |share| format!("{:.0}%", 100.0 * share));
        verdicts.extend(self.other_verdict);
        vec![spell(self.seconds), self.throughput, share, speeds.join("; "), self.details, verdicts.join("; ")]
    }
}
