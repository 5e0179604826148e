//! Runs cltensor and the peers that are present on one device, checks every result, and prints a Markdown table.
//!
//! `cargo bench --bench compare -- [--sweep] [--rounds=N] [--small] [--skip=PART OF A NAME]... [PART OF A NAME]...`.
//! `CLTENSOR_DEVICE` picks the device, and `PYTHON` the interpreter that has NumPy, SciPy or PyTorch. In each round all take a
//! turn, which evens out a noisy machine.

mod numerics;
mod python;
mod quantised;
mod resnets;
mod training;
#[path = "../workloads/mod.rs"]
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;

use cltensor::{DType, Device, Result, Tensor};
use python::Peer;
use workloads::clblast::ClBlast;
use workloads::timing::{median, median_time, spell};
use workloads::{Options, Outcome, Table, Work, Workload, beside_target, check, is_gpu};

struct Comparison {
    device: Device,
    copy_bandwidth: f64,
    clblast: Option<ClBlast>,
    peers: Vec<Peer>,
    rounds: usize,
}

impl Comparison {
    /// One row of the table. The reference is the plain-Rust backend, in f64 where that is affordable.
    fn row(&mut self, workload: &Workload) -> Outcome<String> {
        let host = workload.host_inputs()?;
        let wide = if matches!(workload.work, Work::Flops(flops) if flops > 1 << 38) { DType::F32 } else { DType::F64 };
        let reference = (workload.run)(&host.iter().map(|x| x.to_dtype(wide)).collect::<Result<Vec<_>>>()?)?;
        let inputs = host.iter().map(|x| x.to_device(&self.device)).collect::<Result<Vec<_>>>()?;
        check(&(workload.run)(&inputs)?, &reference, workload.dtype)?;
        let ours = || (workload.run)(&inputs)?.eval();
        self.race(workload, ours, &inputs, &host, |result| check(result, &reference, workload.dtype))
    }

    /// Times cltensor and each peer in turn, and gives the row's cells. A ratio is the median of the rounds' ratios.
    fn race(
        &mut self,
        workload: &Workload,
        ours: impl Fn() -> Result<()>,
        inputs: &[Tensor],
        host: &[Tensor],
        check: impl Fn(&Tensor) -> Outcome<()>,
    ) -> Outcome<String> {
        let mut times = Vec::new();
        let mut ratios = BTreeMap::<_, Vec<Outcome<f64>>>::new();
        for _ in 0..self.rounds {
            let seconds = median_time(&self.device, &ours)?;
            times.push(seconds);
            let mut peers = run_peers(&mut self.peers, workload, host);
            if let Some(clblast) = self.clblast.as_ref().filter(|_| workload.has_clblast_twin(&self.device)) {
                let result = Tensor::zeros([inputs[0].size(0)?, inputs[1].size(1)?], DType::F32, &self.device)?;
                let mut matrices = [inputs[0].copy(), inputs[1].copy(), result];
                let seconds = median_time(&self.device, || clblast.multiply(&mut matrices))?;
                peers.push(("CLBlast", Ok((seconds, matrices[2].clone()))));
            }
            for (name, outcome) in peers {
                let ratio = outcome.and_then(|(theirs, result)| check(&result).map(|()| theirs / seconds));
                ratios.entry(name).or_default().push(ratio);
            }
        }
        let ratios = ratios.into_iter().map(|(name, all)| (name, all.into_iter().collect::<Outcome<_>>().map(median)));
        Ok(self.cells(workload, median(times), ratios))
    }

    /// An upload from ordinary host memory.
    fn upload_row(&mut self, name: &str, bytes: usize) -> Outcome<String> {
        let data: Vec<f32> = (0..bytes / 4).map(|index| index as f32).collect();
        let workload = Workload {
            name: name.into(),
            inputs: Vec::new(),
            dtype: DType::F32,
            work: Work::Bytes(bytes),
            run: |t| Ok(t[0].clone()),
            python: "upload(x)",
            targets: if is_gpu(&self.device) { vec![("PyTorch", 2.0)] } else { Vec::new() },
        };
        let upload = |device| Tensor::from_slice(&data, [data.len()], device);
        let cpu = Device::cpu();
        let device = self.device.clone();
        let host = [upload(&cpu)?];
        check(&upload(&device)?, &host[0], DType::F64)?;
        self.race(&workload, || upload(&device).map(drop), &[], &host, |result| check(result, &host[0], DType::F64))
    }

    fn cells(
        &self,
        workload: &Workload,
        seconds: f64,
        ratios: impl Iterator<Item = (&'static str, Outcome<f64>)>,
    ) -> String {
        let throughput = workload.work.rate(seconds);
        let share = match workload.work {
            Work::Flops(_) => String::new(),
            Work::Bytes(bytes) => format!("{:.0}%", 100.0 * bytes as f64 / seconds / self.copy_bandwidth),
        };
        let describe = |(name, outcome): (&str, Outcome<f64>)| match outcome {
            Err(error) => format!("{name}: {error}"),
            Ok(ratio) => match workload.targets.iter().find(|target| target.0 == name) {
                Some(&(_, target)) => beside_target(ratio, name, target),
                None => format!("{ratio:.2} x {name}"),
            },
        };
        format!("{} | {throughput} | {share} | {}", spell(seconds), ratios.map(describe).collect::<Vec<_>>().join("; "))
    }
}

fn run_peers(peers: &mut [Peer], workload: &Workload, host: &[Tensor]) -> Vec<(&'static str, Outcome<(f64, Tensor)>)> {
    let wanted = |peer: &&mut Peer| match peer.name {
        "torch.compile" => workload.targets.iter().any(|target| target.0 == peer.name),
        "SciPy" => workload.python.starts_with("fft."),
        name => name != "NumPy" || !workload.python.starts_with("F."),
    };
    let run = |peer: &mut Peer| {
        let outcome = peer.run(workload, host);
        std::thread::sleep(Duration::from_millis(200)); // its threads spin for a while after their work
        (peer.name, outcome)
    };
    peers.iter_mut().filter(wanted).map(run).collect()
}

/// Bytes per second, read and written, of a copy as large as the memory-bound workloads' matrix.
fn copy_bandwidth(device: &Device, small: bool) -> Result<f64> {
    let x = Tensor::ones(workloads::matrix_shape(device, small), DType::F32, device)?;
    x.eval()?;
    Ok(8.0 * x.numel() as f64 / median_time(device, || x.copy().eval())?)
}

fn main() -> Outcome<()> {
    let options = Options::parse(&["--sweep"])?;
    let sweep = !options.flags.is_empty();
    let small = options.small;
    let device = Device::best()?;
    let names: &[_] = if is_gpu(&device) { &["PyTorch", "torch.compile"] } else { &["NumPy", "PyTorch", "SciPy"] };
    let peers: Vec<Peer> =
        names.iter().filter_map(|name| Peer::start(name, include_str!("peer.py"), is_gpu(&device))).collect();
    let copy_bandwidth = copy_bandwidth(&device, small)?;
    println!("{}. A copy moves {:.1} GB/s.", workloads::describe(&device), copy_bandwidth / 1e9);
    let mut comparison = Comparison { copy_bandwidth, clblast: ClBlast::load(), peers, rounds: options.rounds, device };
    let versions = comparison.peers.iter().map(|peer| format!("{} {}", peer.name, peer.version));
    let found: Vec<String> = versions.chain(comparison.clblast.as_ref().map(|_| "CLBlast".into())).collect();
    println!(
        "Peers: {}.\n",
        if found.is_empty() { "none; install NumPy, PyTorch or CLBlast".into() } else { found.join(", ") }
    );

    let mut table = Table::start("Work | Time | Throughput | Of a copy | Speed beside the peers", "lrrrl");
    let workloads = if sweep { workloads::sweep(small) } else { workloads::standard(&comparison.device, small) };
    for workload in workloads.iter().filter(|workload| options.wants(&workload.name)) {
        table.row(&workload.name, comparison.row(workload));
    }
    let mebibytes = if small { 2 } else { 256 };
    let upload = format!("upload of {mebibytes} MiB");
    if !sweep && options.wants(&upload) {
        table.row(&upload, comparison.upload_row(&upload, mebibytes << 20));
    }
    if !sweep {
        numerics::rows(&mut comparison, &options, &mut table);
        quantised::rows(&comparison.device, copy_bandwidth, &options, &mut table);
        resnets::rows(&comparison.device, &options, &mut table);
        training::rows(&comparison.device, &options, &mut table);
    }
    table.finish()
}
