//! The example's ResNets, beside PyTorch from the same weights and on the same images.

#[path = "../../crates/models/src/vision/resnet.rs"]
mod model;

use std::time::Duration;

use cltensor::{DType, Device, DeviceKind, Loss, Parameters, Result, Rng, Tensor, eval, value_and_grad_mut};
use model::{Mode, ResNet, Sizes};
use serde_json::{Value, json};

use crate::python::{Peer, files_of};
use crate::workloads::timing::{median, median_time, spell};
use crate::workloads::{Options, Outcome, Table, beside_target, is_gpu};

pub fn rows(device: &Device, options: &Options, table: &mut Table) {
    let mut peer = None;
    let on_gpu = is_gpu(device);
    let models = [("ResNet-18", Sizes::RESNET_18), ("ResNet-50", Sizes::RESNET_50)];
    for (name, sizes) in &models[..1 + usize::from(on_gpu)] {
        for &dtype in &[DType::F32, DType::F16][..1 + usize::from(on_gpu)] {
            for (work, mode, targets) in
                [("inference", Mode::Inference, [1.0, 0.8]), ("with its backward pass", Mode::Training, [0.8, 0.7])]
            {
                let [batch, side] = if options.small { [4, 40] } else { [if on_gpu { 32 } else { 8 }, 224] };
                let name = format!("{dtype} {name} at batch {batch}, {work}");
                let target = (device.info().kind != DeviceKind::Cpu).then_some(targets[usize::from(on_gpu)]);
                if options.wants(&name) {
                    let peer = peer.get_or_insert_with(|| Peer::start("PyTorch", include_str!("resnets.py"), on_gpu));
                    let job = Job { sizes: *sizes, dtype, mode, shape: [batch, 3, side, side], target };
                    table.row(&name, job.cells(device, options.rounds, peer.as_mut()));
                }
            }
        }
    }
}

struct Job {
    sizes: Sizes,
    dtype: DType,
    mode: Mode,
    shape: [usize; 4],
    target: Option<f64>,
}

impl Job {
    /// Gives the logits, or the gradient of the first convolution, which everything else has gone into.
    fn run(&self, model: &mut ResNet, images: &Tensor, labels: &Tensor) -> Result<Tensor> {
        if self.mode == Mode::Inference {
            let logits = model.forward(images, self.mode)?;
            return eval([&logits]).map(|()| logits);
        }
        let loss = |model: &mut ResNet| {
            model.forward(images, self.mode)?.to_dtype(DType::F32)?.cross_entropy(labels, Loss::default())
        };
        let gradients = value_and_grad_mut(model, loss)?.1;
        Ok(gradients.state_dict()?.remove("conv1.weight").expect("a ResNet has one"))
    }

    fn cells(&self, device: &Device, rounds: usize, mut peer: Option<&mut Peer>) -> Outcome<String> {
        let mut rng = Rng::new(1);
        let host = Device::cpu();
        let folder = tempfile::tempdir()?;
        let model = ResNet::new(self.sizes, &mut rng, &host)?;
        let images = rng.normal(self.shape, DType::F32, &host)?;
        let labels = rng.randint(&self.shape[..1], 0..1000, &host)?;
        let inputs = [("images".into(), images.clone()), ("labels".into(), labels.clone())];
        let files = files_of(model.state_dict()?.into_iter().chain(inputs), folder.path())?;
        let output = folder.path().join("result");
        let request = json!({ "files": files, "dtype": self.dtype.name(), "trains": self.mode == Mode::Training, "output": output });
        let exact =
            self.run(&mut Parameters::to_dtype(&model, DType::F64)?, &images.to_dtype(DType::F64)?, &labels)?.flatten();
        // A ReLU or a pool that is nearly undecided sends a whole gradient another way.
        let allowed = match (self.dtype, self.mode) {
            (DType::F32, Mode::Inference) => 1e-4,
            (DType::F32, Mode::Training) => 5e-2,
            (_, Mode::Inference) => 2e-2,
            (_, Mode::Training) => 0.5,
        };
        let check = |who: &str, result: Tensor| -> Outcome<()> {
            let difference = result.to_device(&host)?.flatten() - &exact;
            let error: f64 = (difference.norm(.., 2.0)? / exact.norm(.., 2.0)?).item()?;
            if error <= allowed { Ok(()) } else { Err(format!("{who}WRONG, by {error:.1e} of the norm").into()) }
        };

        let (mut model, images) = (model, images).to_dtype(self.dtype)?.to_device(device)?;
        let labels = labels.to_device(device)?;
        check("", self.run(&mut model, &images, &labels)?)?;
        let before = device.stats().launches;
        self.run(&mut model, &images, &labels).map(drop)?;
        let launches = device.stats().launches - before;
        let mut times = Vec::new();
        let mut ratios = Vec::new();
        for _ in 0..rounds {
            let seconds = median_time(device, || self.run(&mut model, &images, &labels).map(drop))?;
            times.push(seconds);
            let Some(peer) = &mut peer else { continue };
            let reply = peer.ask(&request)?;
            let theirs = serde_json::from_str::<Value>(&reply).ok().and_then(|reply| reply.as_f64());
            ratios.push(theirs.ok_or_else(|| format!("PyTorch: {reply}"))? / seconds);
            check("PyTorch: ", Tensor::from_bytes(&std::fs::read(&output)?, exact.shape(), DType::F64, &host)?)?;
            std::thread::sleep(Duration::from_millis(200)); // its threads spin for a while after their work
        }
        let seconds = median(times);
        let ratio = peer.map(|_| median(ratios));
        let verdict = match (ratio, self.target) {
            (Some(ratio), Some(target)) => format!("{}; ", beside_target(ratio, "PyTorch", target)),
            (Some(ratio), None) => format!("{ratio:.2} x PyTorch; "),
            (None, _) => String::new(),
        };
        Ok(format!(
            "{} | {:.0} images/s |  | {verdict}{launches} launches",
            spell(seconds),
            self.shape[0] as f64 / seconds
        ))
    }
}
