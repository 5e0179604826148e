//! The ResNets of `crates/models`, beside PyTorch from the same weights and on the same images.

#[path = "../../crates/models/src/vision/resnet.rs"]
mod model;

use cltensor::{DType, Device, Loss, Parameters, Result, Rng, Tensor, value_and_grad_mut};
use model::{Mode, ResNet, Sizes};
use serde_json::json;

use crate::Comparison;
use crate::interleaved::{Outcome, check_within};
use crate::measurement::Measurement;
use crate::python::{self, Peer};
use crate::workloads::DeviceClass::{Gpu, OpenClCpu};
use crate::workloads::{Target, is_gpu};

pub fn rows(comparison: &mut Comparison) {
    let on_gpu = is_gpu(&comparison.device);
    let mut models = vec![("ResNet-18", Sizes::RESNET_18)];
    let mut dtypes = vec![DType::F32];
    if on_gpu {
        models.push(("ResNet-50", Sizes::RESNET_50));
        dtypes.push(DType::F16);
    }
    let (batch, side) = match (comparison.options.small, on_gpu) {
        (true, _) => (4, 40),
        (_, true) => (32, 224),
        (_, false) => (8, 224),
    };
    let mut peer = None;
    for (model, sizes) in models {
        for &dtype in &dtypes {
            for (pass, mode) in [("inference", Mode::Inference), ("with its backward pass", Mode::Training)] {
                let job = Job { sizes, dtype, mode, batch, side };
                comparison.row(&format!("{dtype} {model} at batch {batch}, {pass}"), |comparison| {
                    let start = || Peer::start("PyTorch", include_str!("resnets.py"), &comparison.device);
                    job.measure(comparison, peer.get_or_insert_with(start).as_mut())
                });
            }
        }
    }
}

struct Job {
    sizes: Sizes,
    dtype: DType,
    mode: Mode,
    batch: usize,
    /// The height and the width of an image.
    side: usize,
}

impl Job {
    fn targets(&self) -> Vec<Target> {
        match self.mode {
            Mode::Inference => vec![Target::new(OpenClCpu, "PyTorch", 1.2), Target::new(Gpu, "PyTorch", 0.8)],
            Mode::Training => vec![Target::new(OpenClCpu, "PyTorch", 1.0), Target::new(Gpu, "PyTorch", 0.7)],
        }
    }

    /// Gradients get more room, since a ReLU or a max pool that is nearly tied sends a whole gradient another way.
    fn allowed_error(&self) -> f64 {
        match (self.dtype, self.mode) {
            (DType::F32, Mode::Inference) => 1e-4,
            (DType::F32, Mode::Training) => 5e-2,
            (_, Mode::Inference) => 2e-2,
            (_, Mode::Training) => 0.5,
        }
    }

    /// Gives the logits, or the gradient of the first convolution, which depends on the whole backward pass.
    fn run(&self, model: &mut ResNet, images: &Tensor, labels: &Tensor) -> Result<Tensor> {
        if self.mode == Mode::Inference {
            let logits = model.forward(images, self.mode)?;
            logits.eval()?;
            return Ok(logits);
        }
        let loss = |model: &mut ResNet| {
            model.forward(images, self.mode)?.to_dtype(DType::F32)?.cross_entropy(labels, Loss::default())
        };
        let (_, gradients) = value_and_grad_mut(model, loss)?;
        Ok(gradients.state_dict()?.remove("conv1.weight").expect("a ResNet has one"))
    }

    fn measure(&self, comparison: &Comparison, mut peer: Option<&mut Peer>) -> Outcome<Measurement> {
        // Make the model and the batch on the host, with a reference in f64 and a request for PyTorch.
        let mut rng = Rng::new(1);
        let host = Device::cpu();
        let model = ResNet::new(self.sizes, &mut rng, &host)?;
        let images = rng.normal([self.batch, 3, self.side, self.side], DType::F32, &host)?;
        let labels = rng.randint([self.batch], 0..1000, &host)?;
        let mut wide_model = Parameters::to_dtype(&model, DType::F64)?;
        let reference = self.run(&mut wide_model, &images.to_dtype(DType::F64)?, &labels)?;
        let folder = tempfile::tempdir()?;
        let batch = [("images".into(), images.clone()), ("labels".into(), labels.clone())];
        let files = python::write_tensors(model.state_dict()?.into_iter().chain(batch), folder.path())?;
        let output = folder.path().join("result");
        let trains = self.mode == Mode::Training;
        let request = json!({ "files": files, "dtype": self.dtype.name(), "trains": trains, "output": output });

        // Check the device's result, and count its launches.
        let device = &comparison.device;
        let (mut model, images) = (model, images).to_dtype(self.dtype)?.to_device(device)?;
        let labels = labels.to_device(device)?;
        let mut run = || self.run(&mut model, &images, &labels);
        check_within(&run()?, &reference, self.allowed_error())?;
        let launches = comparison.launches(&mut run)?;

        let (seconds, ratio) = comparison.time_in_turn(run, || {
            let Some(peer) = &mut peer else { return Ok(None) };
            let blame = |error| format!("PyTorch: {error}");
            let reply = peer.ask(&request).map_err(blame)?;
            check_within(&python::read_result(&output)?, &reference, self.allowed_error()).map_err(blame)?;
            Ok(Some(reply.seconds))
        })?;
        Ok(Measurement {
            seconds,
            throughput: format!("{:.0} images/s", self.batch as f64 / seconds),
            ratios: Vec::from_iter(peer.zip(ratio).map(|(peer, ratio)| (peer.name, Ok(ratio)))),
            details: format!("{launches} launches"),
            targets: self.targets(),
            ..Measurement::default()
        })
    }
}
