//! Times one operation in cltensor and in each peer, in turn.

use std::collections::BTreeMap;

use cltensor::{DType, Device, Result, Tensor};
use serde_json::json;

use crate::Comparison;
use crate::clblast::ClBlast;
use crate::interleaved::timing::{median, median_time};
use crate::interleaved::{Outcome, check};
use crate::measurement::Measurement;
use crate::python::{self, Peer};
use crate::workloads::{DeviceClass, Target, Work, is_gpu, to_device};

/// The libraries that are installed.
pub struct Peers {
    python: Vec<Peer>,
    clblast: Option<ClBlast>,
}

impl Peers {
    pub fn find(device: &Device) -> Peers {
        let names: &[_] = if is_gpu(device) { &["PyTorch", "torch.compile"] } else { &["NumPy", "PyTorch", "SciPy"] };
        let python = names.iter().filter_map(|name| Peer::start(name, include_str!("peer.py"), device)).collect();
        Peers { python, clblast: ClBlast::load() }
    }

    pub fn describe(&self) -> String {
        let mut found: Vec<String> = self.python.iter().map(|peer| format!("{} {}", peer.name, peer.version)).collect();
        if self.clblast.is_some() {
            found.push("CLBlast".into());
        }
        if found.is_empty() { "none; install NumPy, PyTorch or CLBlast".into() } else { found.join(", ") }
    }
}

/// An operation as the peers see it.
pub struct Race<'a> {
    pub dtype: DType,
    pub work: Work,
    /// An expression over `x`, `y` and `z`, with the functions of `peer.py`.
    pub python: &'static str,
    pub host_inputs: &'a [Tensor],
    /// What each peer must give, to within the rounding of `tolerance`.
    pub reference: &'a Tensor,
    pub tolerance: DType,
    pub targets: &'a [Target],
}

impl Race<'_> {
    /// `ours` is cltensor's call. Each ratio is the median of the rounds' ratios.
    pub fn run(&self, comparison: &mut Comparison, ours: impl Fn() -> Result<()>) -> Outcome<Measurement> {
        let Comparison { device, options, peers, .. } = comparison;
        let class = DeviceClass::of(device);
        let mut times = Vec::new();
        let mut rounds_by_peer = BTreeMap::<_, Vec<Outcome<f64>>>::new();
        for _ in 0..options.rounds {
            let seconds = median_time(device, &ours)?;
            times.push(seconds);
            let mut record = |peer, theirs: Outcome<f64>| {
                rounds_by_peer.entry(peer).or_default().push(theirs.map(|theirs| theirs / seconds));
            };
            for peer in peers.python.iter_mut().filter(|peer| self.includes(peer.name, class)) {
                record(peer.name, self.time_python(peer));
            }
            if let Some(clblast) = peers.clblast.as_ref().filter(|_| self.includes("CLBlast", class)) {
                record("CLBlast", self.time_clblast(clblast, device));
            }
        }
        let mut measurement = Measurement::of_work(self.work, median(times));
        measurement.targets = self.targets.to_vec();
        for (peer, rounds) in rounds_by_peer {
            let ratios: Outcome<Vec<f64>> = rounds.into_iter().collect();
            measurement.ratios.push((peer, ratios.map(median)));
        }
        Ok(measurement)
    }

    fn includes(&self, peer: &str, class: DeviceClass) -> bool {
        let has_target = self.targets.iter().any(|target| target.class == class && target.peer == peer);
        match peer {
            "torch.compile" => has_target,
            // CLBlast builds kernels for each kind of call, which is slow on a CPU.
            "CLBlast" => has_target || (class == DeviceClass::Gpu && self.is_sgemm()),
            "SciPy" => self.python.starts_with("fft."),
            "NumPy" => !self.python.starts_with("F.") && !self.python.contains("_gradient("),
            _ => true,
        }
    }

    fn is_sgemm(&self) -> bool {
        self.python == "x @ y" && self.dtype == DType::F32 && self.host_inputs[0].shape().len() == 2
    }

    fn time_python(&self, peer: &mut Peer) -> Outcome<f64> {
        let folder = tempfile::tempdir()?;
        let named = ["x", "y", "z"].map(String::from).into_iter().zip(self.host_inputs.iter().cloned());
        let files = python::write_tensors(named, folder.path())?;
        let output = folder.path().join("result");
        let request = json!({ "python": self.python, "dtype": self.dtype.name(), "files": files, "output": output });
        let reply = peer.ask(&request)?;
        check(&python::read_result(&output)?, self.reference, self.tolerance)?;
        Ok(reply.seconds)
    }

    fn time_clblast(&self, clblast: &ClBlast, device: &Device) -> Outcome<f64> {
        let inputs = to_device(self.host_inputs, device)?;
        let mut a = inputs[0].copy();
        let mut b = inputs[1].copy();
        let mut c = Tensor::zeros([a.size(0)?, b.size(1)?], DType::F32, device)?;
        let seconds = median_time(device, || clblast.multiply(&mut a, &mut b, &mut c))?;
        check(&c, self.reference, self.tolerance)?;
        Ok(seconds)
    }
}
