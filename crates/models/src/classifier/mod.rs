//! A downloaded ResNet, in timm's form or in transformers', with its labels and its way of preparing a picture.

mod config;
pub mod preprocessor;

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use cltensor::{DType, Device, Parameters, Rng, Tensor, io};
use hub::Repository;

use crate::resnet::{Mode, ResNet, Sizes};
use preprocessor::Preprocessor;

pub const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";
/// timm's files leave ImageNet's classes unnamed. This model's configuration names them.
const IMAGENET_LABELS: &str = "microsoft/resnet-50";
const IMAGENET_CLASSES: usize = 1000;

pub struct Classifier {
    network: ResNet,
    preprocessor: Preprocessor,
    pub labels: Vec<String>,
    is_multi_label: bool,
    dtype: DType,
    device: Device,
}

/// A tensor's name in timm, from its name in transformers. Any other name stays.
fn in_timm(name: &str) -> String {
    let layer = |kind: &str, number: usize| format!("{}{number}", if kind == "convolution" { "conv" } else { "bn" });
    let next = |number: &str| number.parse::<u8>().map_or(0, |number| usize::from(number) + 1);
    match name.split('.').collect::<Vec<_>>()[..] {
        ["classifier", "1", last] => format!("fc.{last}"),
        ["resnet", "embedder", "embedder", kind, last] => format!("{}.{last}", layer(kind, 1)),
        ["resnet", "encoder", "stages", stage, "layers", block, "layer", place, kind, last] => {
            format!("layer{}.{block}.{}.{last}", next(stage), layer(kind, next(place)))
        }
        ["resnet", "encoder", "stages", stage, "layers", block, "shortcut", kind, last] => {
            format!("layer{}.{block}.downsample.{}.{last}", next(stage), u8::from(kind != "convolution"))
        }
        _ => name.into(),
    }
}

fn sizes_of(state: &BTreeMap<String, Tensor>) -> Option<Sizes> {
    let depth = |stage: usize| {
        (0..).take_while(|block| state.contains_key(&format!("layer{stage}.{block}.conv1.weight"))).count()
    };
    let depths = [1, 2, 3, 4].map(depth);
    let classes = state.get("fc.bias")?.numel();
    (!depths.contains(&0)).then_some(Sizes {
        depths,
        has_bottlenecks: state.contains_key("layer1.0.conv3.weight"),
        classes,
    })
}

impl Classifier {
    /// `model` is a Hugging Face id, or a folder with `config.json`, `model.safetensors` and, in transformers' form,
    /// `preprocessor_config.json`.
    pub fn load(model: &str, dtype: DType, device: &Device) -> Result<Classifier> {
        let repository = Repository::open(model)?;
        Classifier::read(&repository, dtype, device).with_context(|| format!("cannot use {model}"))
    }

    fn read(repository: &Repository, dtype: DType, device: &Device) -> Result<Classifier> {
        // A model that does not run should not wait for its weights.
        let settings = repository.config("config.json")?;
        config::refuse_variants(&settings)?;
        let preprocessor = if config::is_of_timm(&settings) {
            Preprocessor::of_timm(&settings)?
        } else {
            Preprocessor::of_transformers(&repository.config("preprocessor_config.json")?)?
        };

        // Built on the host, where its random start costs no program.
        let host = Device::cpu();
        let state = io::read_safetensors(repository.file("model.safetensors")?, &host)?;
        let state: BTreeMap<_, _> = state.into_iter().map(|(name, tensor)| (in_timm(&name), tensor)).collect();
        let sizes = sizes_of(&state).context("its tensors are not those of a ResNet with a classifier")?;
        settings.expect("depths", &sizes.depths[..])?;
        let mut network = ResNet::new(sizes, &mut Rng::new(0), &host)?;
        network.load_state_dict(state).context("it is not a plain ResNet")?;

        let labels = match config::labels(&settings, sizes.classes) {
            None if sizes.classes == IMAGENET_CLASSES => {
                config::labels(&Repository::open(IMAGENET_LABELS)?.config("config.json")?, IMAGENET_CLASSES)
            }
            labels => labels,
        };
        Ok(Classifier {
            network: network.to_dtype(dtype)?.to_device(device)?,
            preprocessor,
            labels: labels.unwrap_or_else(|| (0..sizes.classes).map(|class| format!("class {class}")).collect()),
            is_multi_label: config::is_multi_label(&settings, sizes.classes)?,
            dtype,
            device: device.clone(),
        })
    }

    /// A logit for each label, in f32. The picture is bytes `[height, width, 3]`.
    pub fn logits(&mut self, picture: &Tensor) -> Result<Tensor> {
        let input = self.preprocessor.apply(&picture.to_device(&self.device)?)?.to_dtype(self.dtype)?;
        Ok(self.network.forward(&input, Mode::Inference)?.flatten().to_dtype(DType::F32)?)
    }

    /// A probability for each label, on the host.
    pub fn probabilities(&mut self, picture: &Tensor) -> Result<Tensor> {
        let logits = self.logits(picture)?.to_device(&Device::cpu())?;
        Ok(if self.is_multi_label { logits.sigmoid() } else { logits.softmax(0)? })
    }
}
