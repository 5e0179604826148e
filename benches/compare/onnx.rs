//! Models from ONNX files: on a CPU beside ONNX Runtime, and on a GPU beside the same models in PyTorch.
//!
//! The peer supplies each file and its inputs, so without one these rows are left out.

use std::path::Path;

use cltensor::io::read_npz;
use cltensor::{Device, Tensor};
use cltensor_onnx::Model;
use serde_json::json;

use crate::Comparison;
use crate::interleaved::{Outcome, check_within, verdict};
use crate::measurement::Measurement;
use crate::python::{self, Peer};
use crate::workloads::DeviceClass::{self, Gpu, OpenClCpu};
use crate::workloads::{Target, is_gpu};

struct Job {
    title: &'static str,
    /// Its name in `onnx_models.py`.
    model: &'static str,
    target: Option<f64>,
}

const fn job(title: &'static str, model: &'static str, target: Option<f64>) -> Job {
    Job { title, model, target }
}

const BESIDE_ONNX_RUNTIME: &[Job] = &[
    job("MiniLM, 8 sentences of 128 tokens", "minilm", Some(0.8)),
    job("MiniLM in int8", "minilm_int8", None),
    job("ResNet-50, one image", "resnet50", Some(0.8)),
    job("PP-OCRv4's detector at 640 x 640", "ocr_detector", Some(0.7)),
    job("a Piper voice, 100 phonemes", "piper", Some(0.7)),
];

const BESIDE_PYTORCH: &[Job] = &[
    job("MiniLM with random weights, 32 sentences of 128 tokens", "minilm", Some(1.0)),
    job("ResNet-50 with random weights at batch 32", "resnet50", Some(0.8)),
];

pub fn rows(comparison: &mut Comparison) {
    // The small sizes try the GPU's rows, which need no download.
    let (name, class, jobs) = match is_gpu(&comparison.device) || comparison.options.small {
        true => ("PyTorch", Gpu, BESIDE_PYTORCH),
        false => ("ORT", OpenClCpu, BESIDE_ONNX_RUNTIME),
    };
    let mut peer = None;
    let mut float_seconds = None;
    for job in jobs {
        let title = format!("ONNX: {}", job.title);
        if !comparison.options.wants(&title) {
            continue;
        }
        let start = || Peer::start(name, include_str!("onnx_models.py"), &comparison.device);
        let Some(peer) = peer.get_or_insert_with(start) else { return };
        comparison.row(&title, |comparison| {
            let mut measurement = job.measure(comparison, peer)?;
            measurement.targets.extend(job.target.map(|ratio| Target::new(class, name, ratio)));
            match (job.model, float_seconds) {
                ("minilm", _) => float_seconds = Some(measurement.seconds),
                ("minilm_int8", Some(seconds)) if DeviceClass::of(&comparison.device) == OpenClCpu => {
                    measurement.other_verdict = Some(verdict("as fast as f32".into(), measurement.seconds <= seconds));
                }
                _ => {}
            }
            Ok(measurement)
        });
    }
}

impl Job {
    fn measure(&self, comparison: &Comparison, peer: &mut Peer) -> Outcome<Measurement> {
        let folder = tempfile::tempdir()?;
        let request = json!({
            "model": self.model,
            "small": comparison.options.small,
            "folder": folder.path(),
            "cases": Path::new(env!("CARGO_MANIFEST_DIR")).join("../crates/onnx/tests/cases"),
        });
        let name = peer.name;
        let mut ask = || peer.ask(&request).map_err(|error| format!("{name}: {error}"));
        let reply = ask()?;

        // Check the result, and count. Token ids are on the host, as a program has them.
        let device = &comparison.device;
        let bytes_before = device.stats().bytes_in_use;
        let model = Model::open(reply.fields["file"].as_str().ok_or("the peer names no file")?, device)?;
        let weight_bytes = device.stats().bytes_in_use - bytes_before;
        let mut inputs = read_npz(folder.path().join("inputs.npz"), &Device::cpu())?;
        for input in inputs.values_mut().filter(|input| input.dtype().is_float()) {
            *input = input.to_device(device)?;
        }
        let run = || -> cltensor::Result<Tensor> {
            let outputs = model.run(inputs.clone()).map_err(cltensor::Error::custom)?;
            Ok(outputs[model.outputs()[0].name()].clone())
        };
        let allowed_error = reply.fields["allowed_error"].as_f64().ok_or("the peer allows no error")?;
        check_within(&run()?, &python::read_result(&folder.path().join("result"))?, allowed_error)?;
        let launches = comparison.launches(run)?;

        let (seconds, ratio) = comparison.time_in_turn(run, || Ok(Some(ask()?.seconds)))?;
        Ok(Measurement {
            seconds,
            ratios: Vec::from_iter(ratio.map(|ratio| (name, Ok(ratio)))),
            details: format!("{launches} launches, {} MiB of weights", weight_bytes >> 20),
            ..Measurement::default()
        })
    }
}
