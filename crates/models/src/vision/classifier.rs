//! A pretrained ResNet of timm or of transformers, with its labels and its preprocessing.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::Context;
use cltensor::{DType, Device, Order, Parameters, Rng, Tensor, io};

use super::config;
use super::preprocessor::Preprocessor;
use super::resnet::{Mode, ResNet, Sizes};
use crate::config::Config;
use crate::hub::{OnProgress, Repository};
use crate::{Error, Progress, Result};

/// timm's files leave ImageNet's classes unnamed. This model's configuration names them.
const IMAGENET_LABELS: &str = "microsoft/resnet-50";
const IMAGENET_CLASSES: usize = 1000;

/// A label that a picture may have.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// Its index among the classifier's [`labels`](Classifier::labels).
    pub class: usize,
    /// Such as `tabby, tabby cat`.
    pub label: String,
    /// From 0 to 1.
    pub probability: f32,
}

/// A ResNet with its labels and its preprocessing. Its pictures are u8 `[height, width, 3]`, on any device.
pub struct Classifier {
    network: ResNet,
    preprocessor: Preprocessor,
    labels: Vec<String>,
    is_multi_label: bool,
    dtype: DType,
    device: Device,
}

impl Classifier {
    /// Loads a Hugging Face id such as `timm/resnet18.a1_in1k`, or a folder. A folder needs `config.json` and
    /// `model.safetensors`, and for a model of transformers, also `preprocessor_config.json`.
    pub fn open(source: &str, device: &Device) -> Result<Classifier> {
        Classifier::open_with(source, device, DType::F32, |_| {})
    }

    /// As [`open`](Classifier::open), with the dtype to compute in and with a callback for downloads.
    pub fn open_with(
        source: &str,
        device: &Device,
        dtype: DType,
        on_progress: impl Fn(Progress<'_>),
    ) -> Result<Classifier> {
        Classifier::load(source, device, dtype, &on_progress).map_err(|cause| Error::load(source, cause))
    }

    /// The settings come first, so that a model that is refused does not wait for the download of its weights.
    fn load(source: &str, device: &Device, dtype: DType, on_progress: OnProgress<'_>) -> anyhow::Result<Classifier> {
        let repository = Repository::open(source, on_progress)?;
        let config = repository.config("config.json")?;
        config::refuse_variants(&config)?;
        let preprocessor = if config::is_timm(&config) {
            Preprocessor::from_timm(&config)?
        } else {
            Preprocessor::from_transformers(&repository.config("preprocessor_config.json")?)?
        };

        // The network is built on the host, where its random initialisation costs no program.
        let host = Device::cpu();
        let tensors = io::read_safetensors(repository.file("model.safetensors")?, &host)?;
        let state_dict = BTreeMap::from_iter(tensors.into_iter().map(|(name, tensor)| (timm_name(&name), tensor)));
        let sizes = infer_sizes(&state_dict).context("its tensors are not those of a ResNet with a classifier")?;
        config.expect("depths", &sizes.depths[..])?;
        let mut network = ResNet::new(sizes, &mut Rng::new(0), &host)?;
        network.load_state_dict(state_dict).context("it is not a plain ResNet")?;

        Ok(Classifier {
            labels: read_labels(&config, sizes.classes, on_progress)?,
            network: network.to_dtype(dtype)?.to_device(device)?,
            preprocessor,
            is_multi_label: config::is_multi_label(&config, sizes.classes)?,
            dtype,
            device: device.clone(),
        })
    }

    /// The name of each class.
    pub fn labels(&self) -> &[String] {
        &self.labels
    }

    /// The `top_k` likeliest labels, the likeliest first.
    pub fn classify(&mut self, picture: &Tensor, top_k: usize) -> Result<Vec<Prediction>> {
        let top_k = top_k.min(self.labels.len());
        let (probabilities, classes) = self.probabilities(picture)?.topk(top_k, 0, Order::Descending)?;
        let mut predictions = Vec::new();
        for (probability, class) in probabilities.to_vec::<f32>()?.into_iter().zip(classes.to_vec::<i64>()?) {
            let class = class as usize;
            predictions.push(Prediction { class, label: self.labels[class].clone(), probability });
        }
        Ok(predictions)
    }

    /// An f32 probability for each label, on the host: a softmax, or for a multi-label model, sigmoids.
    pub fn probabilities(&mut self, picture: &Tensor) -> Result<Tensor> {
        let logits = self.logits(picture)?.to_device(&Device::cpu())?;
        Ok(if self.is_multi_label { logits.sigmoid() } else { logits.softmax(0)? })
    }

    /// An f32 logit for each label, on the classifier's device.
    pub fn logits(&mut self, picture: &Tensor) -> Result<Tensor> {
        let pixel_values = self.preprocessor.apply(&picture.to_device(&self.device)?)?.to_dtype(self.dtype)?;
        Ok(self.network.forward(&pixel_values, Mode::Inference)?.flatten().to_dtype(DType::F32)?)
    }
}

impl fmt::Debug for Classifier {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Classifier");
        fields.field("device", &self.device).field("dtype", &self.dtype).finish_non_exhaustive()
    }
}

/// From a tensor's name in transformers to its name in timm. Any other name stays.
fn timm_name(name: &str) -> String {
    let conv_or_bn = |kind: &str| if kind == "convolution" { "conv" } else { "bn" };
    // transformers counts stages and layers from 0, and timm from 1.
    let from_one = |index: &str| index.parse::<u8>().map_or(0, |index| usize::from(index) + 1);
    match Vec::from_iter(name.split('.'))[..] {
        ["classifier", "1", tensor] => format!("fc.{tensor}"),
        ["resnet", "embedder", "embedder", kind, tensor] => format!("{}1.{tensor}", conv_or_bn(kind)),
        ["resnet", "encoder", "stages", stage, "layers", block, "layer", layer, kind, tensor] => {
            format!("layer{}.{block}.{}{}.{tensor}", from_one(stage), conv_or_bn(kind), from_one(layer))
        }
        ["resnet", "encoder", "stages", stage, "layers", block, "shortcut", kind, tensor] => {
            let index = if kind == "convolution" { 0 } else { 1 };
            format!("layer{}.{block}.downsample.{index}.{tensor}", from_one(stage))
        }
        _ => name.into(),
    }
}

fn infer_sizes(state_dict: &BTreeMap<String, Tensor>) -> Option<Sizes> {
    let has_block = |stage: usize, block: usize| state_dict.contains_key(&format!("layer{stage}.{block}.conv1.weight"));
    let depths = [1, 2, 3, 4].map(|stage| (0..).take_while(|&block| has_block(stage, block)).count());
    let has_bottlenecks = state_dict.contains_key("layer1.0.conv3.weight");
    let classes = state_dict.get("fc.bias")?.numel();
    (!depths.contains(&0)).then_some(Sizes { depths, has_bottlenecks, classes })
}

fn read_labels(config: &Config, classes: usize, on_progress: OnProgress<'_>) -> anyhow::Result<Vec<String>> {
    let mut labels = config::labels(config, classes);
    if labels.is_none() && classes == IMAGENET_CLASSES {
        let named = Repository::open(IMAGENET_LABELS, on_progress).and_then(|model| model.config("config.json"));
        let named = named.with_context(|| format!("cannot get ImageNet's labels from {IMAGENET_LABELS}"))?;
        labels = config::labels(&named, classes);
    }
    Ok(labels.unwrap_or_else(|| (0..classes).map(|class| format!("class {class}")).collect()))
}
