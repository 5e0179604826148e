//! Runs cltensor and the peers that are present on one device, checks every result, and prints a Markdown table.
//!
//! `cargo bench --bench compare -- [--sweep] [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`
//!
//! `CLTENSOR_DEVICE` picks the device. `PYTHON` is the name or the absolute path of an interpreter that has NumPy,
//! SciPy or PyTorch.

mod clblast;
#[path = "../interleaved/mod.rs"]
mod interleaved;
#[path = "../language_model/mod.rs"]
mod language_model;
mod measurement;
mod numerics;
mod onnx;
mod operations;
mod python;
mod quantised;
mod race;
mod resnets;
#[path = "../settled.rs"]
mod settled;
mod training;
#[path = "../workloads/mod.rs"]
mod workloads;

use cltensor::{DType, Device, Result, Tensor};
use interleaved::timing::{median, median_time};
use interleaved::{Options, Outcome, Table};
use measurement::Measurement;
use race::Peers;
use workloads::DeviceClass;

/// One run of the benchmark.
struct Comparison {
    device: Device,
    options: Options,
    /// In bytes per second, read and written.
    copy_bandwidth: f64,
    peers: Peers,
    table: Table,
}

impl Comparison {
    /// Measures and prints a row, if the command line asks for it.
    fn row(&mut self, name: &str, measure: impl FnOnce(&mut Comparison) -> Outcome<Measurement>) {
        if self.options.wants(name) {
            let class = DeviceClass::of(&self.device);
            let cells = measure(self).map(|measurement| measurement.cells(class, self.copy_bandwidth));
            self.table.row(name, cells);
        }
    }

    fn launches<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<u64> {
        let before = self.device.stats().launches;
        call()?;
        Ok(self.device.stats().launches - before)
    }

    /// Times both sides in turn. `theirs` gives the peer's seconds, if there is a peer. The results are our median
    /// seconds, and the median of the peer's over ours.
    fn time_in_turn<T>(
        &self,
        mut ours: impl FnMut() -> Result<T>,
        mut theirs: impl FnMut() -> Outcome<Option<f64>>,
    ) -> Outcome<(f64, Option<f64>)> {
        let mut times = Vec::new();
        let mut ratios = Vec::new();
        for _ in 0..self.options.rounds {
            let seconds = median_time(&self.device, || ours().map(drop))?;
            times.push(seconds);
            ratios.extend(theirs()?.map(|their_seconds| their_seconds / seconds));
        }
        Ok((median(times), (!ratios.is_empty()).then(|| median(ratios))))
    }
}

/// Of a copy as large as the memory-bound workloads' matrix.
fn copy_bandwidth(device: &Device, small: bool) -> Result<f64> {
    let x = Tensor::ones(workloads::matrix_shape(device, small), DType::F32, device)?;
    x.eval()?;
    let bytes = 2 * x.numel() * x.dtype().size();
    Ok(bytes as f64 / median_time(device, || x.copy().eval())?)
}

fn main() -> Outcome<()> {
    let options = Options::parse(&["--sweep"])?;
    let device = settled::device()?;
    let peers = Peers::find(&device);
    let copy_bandwidth = copy_bandwidth(&device, options.small)?;
    println!("{}. A copy moves {:.1} GB/s.", interleaved::describe(&device), copy_bandwidth / 1e9);
    println!("Peers: {}.\n", peers.describe());

    let table = Measurement::start_table();
    let mut comparison = Comparison { device, options, copy_bandwidth, peers, table };
    if comparison.options.flags.iter().any(|flag| flag == "--sweep") {
        operations::sweep_rows(&mut comparison);
    } else {
        operations::rows(&mut comparison);
        numerics::rows(&mut comparison);
        quantised::rows(&mut comparison);
        resnets::rows(&mut comparison);
        training::rows(&mut comparison);
        onnx::rows(&mut comparison);
    }
    comparison.table.finish()
}
