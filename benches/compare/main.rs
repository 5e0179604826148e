//! Runs cltensor and the peers that are present on one device, checks every result, and prints a Markdown table.
//!
//! `cargo bench --bench compare -- [--sweep] [--rounds=N] [PART OF A NAME]...`. `CLTENSOR_DEVICE` picks the device, and
//! `PYTHON` the interpreter that has NumPy or PyTorch. In each round all take a turn, which evens out a noisy machine.

mod python;
#[path = "../workloads/mod.rs"]
mod workloads;

use std::collections::BTreeMap;
use std::time::Duration;

use cltensor::{DType, Device, Result, Tensor};
use python::Peer;
use workloads::clblast::ClBlast;
use workloads::{Work, Workload, is_gpu, time_calls};

const USAGE: &str = "[--sweep] [--rounds=N] [PART OF A NAME]...";

type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

/// The median seconds per call, after warming up. Short calls are timed in batches of about 10 ms.
fn median_time(device: &Device, mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut time = |calls: u64| time_calls(device, calls, &mut call).map(|time| time.as_secs_f64() / calls as f64);
    time(1)?;
    let once = time(1)?.min(time(1)?);
    let (calls, samples) = (((0.01 / once) as u64).max(1), ((1.0 / once) as usize).clamp(5, 31));
    (0..samples).map(|_| time(calls)).collect::<Result<_>>().map(median)
}

fn median(mut numbers: Vec<f64>) -> f64 {
    numbers.sort_by(f64::total_cmp);
    numbers[numbers.len() / 2]
}

/// Refuses a result whose distance from the reference is more than its dtype explains.
fn check(result: &Tensor, reference: &Tensor, dtype: DType) -> Outcome<()> {
    let flat = |x: &Tensor| x.to_device(&Device::cpu())?.flatten().to_dtype(DType::F64);
    let norm = |x: Tensor| x.norm(.., 2.0)?.item::<f64>();
    let error = norm(flat(result)?.try_sub(flat(reference)?)?)? / norm(flat(reference)?)?;
    let allowed = match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-4,
        _ => 1e-12,
    };
    if error <= allowed { Ok(()) } else { Err(format!("WRONG, by {error:.1e} of the norm").into()) }
}

fn spell(seconds: f64) -> String {
    if seconds < 1e-3 { format!("{:.1} µs", seconds * 1e6) } else { format!("{:.2} ms", seconds * 1e3) }
}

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
        let (mut times, mut ratios) = (Vec::new(), BTreeMap::<_, Vec<Outcome<f64>>>::new());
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

    /// The upload of 256 MiB from ordinary host memory.
    fn upload_row(&mut self) -> Outcome<String> {
        let data: Vec<f32> = (0..1 << 26).map(|index| index as f32).collect();
        let workload = Workload {
            name: "upload of 256 MiB".into(),
            inputs: Vec::new(),
            dtype: DType::F32,
            work: Work::Bytes(4 * data.len()),
            run: |t| Ok(t[0].clone()),
            python: "upload(x)",
            targets: if is_gpu(&self.device) { vec![("PyTorch", 2.0)] } else { Vec::new() },
        };
        let upload = |device| Tensor::from_slice(&data, [data.len()], device);
        let (cpu, device) = (Device::cpu(), self.device.clone());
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
        let (throughput, share) = match workload.work {
            Work::Flops(flops) => (format!("{:.1} GFLOP/s", flops as f64 / seconds / 1e9), String::new()),
            Work::Bytes(bytes) => {
                let rate = bytes as f64 / seconds;
                (format!("{:.1} GB/s", rate / 1e9), format!("{:.0}%", 100.0 * rate / self.copy_bandwidth))
            }
        };
        let describe = |(name, outcome): (&str, Outcome<f64>)| match outcome {
            Err(error) => format!("{name}: {error}"),
            Ok(ratio) => match workload.targets.iter().find(|target| target.0 == name) {
                Some((_, target)) => format!(
                    "**{ratio:.2} x {name}** (target {target}{})",
                    if ratio < *target { ", behind" } else { "" }
                ),
                None => format!("{ratio:.2} x {name}"),
            },
        };
        format!("{} | {throughput} | {share} | {}", spell(seconds), ratios.map(describe).collect::<Vec<_>>().join("; "))
    }
}

fn run_peers(peers: &mut [Peer], workload: &Workload, host: &[Tensor]) -> Vec<(&'static str, Outcome<(f64, Tensor)>)> {
    let wanted =
        |peer: &&mut Peer| peer.name != "torch.compile" || workload.targets.iter().any(|target| target.0 == peer.name);
    let run = |peer: &mut Peer| {
        let outcome = peer.run(workload, host);
        std::thread::sleep(Duration::from_millis(200)); // its threads spin for a while after their work
        (peer.name, outcome)
    };
    peers.iter_mut().filter(wanted).map(run).collect()
}

/// Bytes per second, read and written, of a copy as large as the memory-bound workloads' matrix.
fn copy_bandwidth(device: &Device) -> Result<f64> {
    let x = Tensor::ones([if is_gpu(device) { 1 << 27 } else { 1 << 24 }], DType::F32, device)?;
    x.eval()?;
    Ok(8.0 * x.numel() as f64 / median_time(device, || x.copy().eval())?)
}

fn main() -> Outcome<()> {
    let (flags, filters): (Vec<String>, Vec<String>) =
        std::env::args().skip(1).partition(|word| word.starts_with("--"));
    let (mut sweep, mut rounds) = (false, 1);
    for flag in flags {
        match (flag.as_str(), flag.strip_prefix("--rounds=").and_then(|count| count.parse().ok())) {
            ("--bench", _) => {}
            ("--sweep", _) => sweep = true,
            (_, Some(count @ 1..)) => rounds = count,
            _ => return Err(format!("cannot use {flag}; the usage is: compare {USAGE}").into()),
        }
    }
    let device = Device::best()?;
    let names = if is_gpu(&device) { ["PyTorch", "torch.compile"] } else { ["NumPy", "PyTorch"] };
    let peers: Vec<Peer> = names.into_iter().filter_map(|name| Peer::start(name, is_gpu(&device))).collect();
    let mut comparison =
        Comparison { copy_bandwidth: copy_bandwidth(&device)?, clblast: ClBlast::load(), peers, rounds, device };

    let (info, copy) = (comparison.device.info(), comparison.copy_bandwidth / 1e9);
    println!(
        "{}, driver {}, {} compute units. A copy moves {copy:.1} GB/s.",
        comparison.device, info.driver_version, info.compute_units
    );
    let versions = comparison.peers.iter().map(|peer| format!("{} {}", peer.name, peer.version));
    let found: Vec<String> = versions.chain(comparison.clblast.as_ref().map(|_| "CLBlast".into())).collect();
    println!(
        "Peers: {}.\n",
        if found.is_empty() { "none; install NumPy, PyTorch or CLBlast".into() } else { found.join(", ") }
    );
    println!("| Work | Time | Throughput | Of a copy | Speed beside the peers |\n|---|--:|--:|--:|---|");

    let wanted = |name: &str| filters.is_empty() || filters.iter().any(|filter| name.contains(filter));
    let mut failures = 0;
    let mut print = |name: &str, row: Outcome<String>| {
        failures += usize::from(row.is_err());
        println!("| {name} | {} |", row.unwrap_or_else(|error| format!("| | | {error}")));
    };
    let workloads = if sweep { workloads::sweep() } else { workloads::standard(&comparison.device) };
    for workload in workloads.iter().filter(|workload| wanted(&workload.name)) {
        print(&workload.name, comparison.row(workload));
    }
    if !sweep && wanted("upload") {
        print("upload of 256 MiB", comparison.upload_row());
    }
    if failures == 0 { Ok(()) } else { Err(format!("{failures} of cltensor's results are missing or wrong").into()) }
}
