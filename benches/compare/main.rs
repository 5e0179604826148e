//! Runs cltensor and the peers that are present on one device, checks every result, and prints a Markdown table.
//!
//! `cargo bench --bench compare -- [--sweep] [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`
//!
//! `CLTENSOR_DEVICE` picks the device. `PYTHON` is the name or the absolute path of an interpreter that has NumPy,
//! SciPy or PyTorch.

mod clblast;
#[path = "../interleaved/mod.rs"]
mod interleaved;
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
use interleaved::timing::median_time;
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
