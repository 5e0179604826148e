//! A downloaded ResNet, in timm's form or in transformers', with its labels and its way of preparing a picture.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Device, Interpolation, Parameters, Resize, Rng, Tensor, io};
use hub::Hub;
use serde_json::Value;

use crate::resnet::{Mode, ResNet, Sizes};

pub const DEFAULT_MODEL: &str = "timm/resnet18.a1_in1k";
/// timm's files leave ImageNet's classes unnamed. This model's configuration names them.
const IMAGENET_LABELS: &str = "microsoft/resnet-50";
const FILES: [&str; 2] = ["config.json", "model.safetensors"];

pub struct Classifier {
    network: ResNet,
    pub labels: Vec<String>,
    /// The side of the network's input, and the share of the picture's shorter side that it shows.
    side: usize,
    shown: f64,
    /// Where a margin is half a pixel, timm rounds it to even, and transformers down.
    rounds_to_even: bool,
    /// Of each colour, as `[3, 1, 1]`.
    mean: Tensor,
    deviation: Tensor,
    dtype: DType,
}

fn read_config(folder: &Path) -> Result<Value> {
    let path = folder.join(FILES[0]);
    let read = || Ok::<_, anyhow::Error>(serde_json::from_slice(&std::fs::read(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn labels_in(config: &Value, classes: usize) -> Option<Vec<String>> {
    let label = |class: usize| config["id2label"][class.to_string()].as_str().or(config["label_names"][class].as_str());
    (0..classes).map(|class| label(class).map(String::from)).collect()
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
    let (depths, classes) = ([1, 2, 3, 4].map(depth), state.get("fc.bias")?.numel());
    (!depths.contains(&0)).then_some(Sizes {
        depths,
        has_bottlenecks: state.contains_key("layer1.0.conv3.weight"),
        classes,
    })
}

impl Classifier {
    /// `model` is a Hugging Face id, or a folder with `config.json` and `model.safetensors`.
    pub fn load(model: &str, dtype: DType, device: &Device) -> Result<Classifier> {
        let (hub, host) = (Hub::from_environment()?, Device::cpu());
        let folder = hub.folder(model, &FILES)?;
        let (config, state) = (read_config(&folder)?, io::read_safetensors(folder.join(FILES[1]), &host)?);
        let state: BTreeMap<_, _> = state.into_iter().map(|(name, tensor)| (in_timm(&name), tensor)).collect();
        let sizes =
            sizes_of(&state).with_context(|| format!("{model} is no ResNet in the form of timm or of transformers"))?;
        let is_usual = config["downsample_in_bottleneck"] != true
            && config["hidden_act"].as_str().is_none_or(|name| name == "relu");
        ensure!(is_usual, "{model} is a variant of ResNet with another activation, or its strides elsewhere");
        // Built on the host, where its random start costs no program.
        let mut network = ResNet::new(sizes, &mut Rng::new(0), &host)?;
        network.load_state_dict(state).with_context(|| format!("{model} is not a plain ResNet"))?;

        let labels = match labels_in(&config, sizes.classes) {
            None if sizes.classes == 1000 => labels_in(&read_config(&hub.folder(IMAGENET_LABELS, &FILES[..1])?)?, 1000),
            labels => labels,
        };
        // transformers' ResNets all have timm's defaults.
        let settings = &config["pretrained_cfg"];
        let colours = |name: &str, usual: [f32; 3]| {
            let values =
                [0, 1, 2].map(|colour| settings[name][colour].as_f64().map_or(usual[colour], |value| value as f32));
            Tensor::from_slice(&values, [3, 1, 1], device)
        };
        Ok(Classifier {
            network: network.to_dtype(dtype)?.to_device(device)?,
            labels: labels.unwrap_or_else(|| (0..sizes.classes).map(|class| format!("class {class}")).collect()),
            side: settings["input_size"][1].as_u64().map_or(224, |side| side as usize),
            shown: settings["crop_pct"].as_f64().unwrap_or(0.875).min(1.0),
            rounds_to_even: settings.is_object(),
            mean: colours("mean", [0.485, 0.456, 0.406])?,
            deviation: colours("std", [0.229, 0.224, 0.225])?,
            dtype,
        })
    }

    /// From bytes `[height, width, 3]` to the network's input: the middle of the picture, resized as Pillow would.
    pub fn prepare(&self, picture: &Tensor) -> Result<Tensor> {
        let [height, width, _] = picture.dims()?;
        let (shorter, scaled) = (height.min(width), (self.side as f64 / self.shown) as usize);
        ensure!(height.max(width) <= 64 * shorter, "a picture of {width} x {height} is too narrow to classify");
        let sizes = [height, width].map(|size| size * scaled / shorter);
        let colours = picture.to_device(self.mean.device())?.to_dtype(DType::F32)?.permute([2, 0, 1])?.unsqueeze(0)?;
        let resized = colours.interpolate(Resize::to(sizes).mode(Interpolation::Bicubic).antialias(true))?;
        let round = if self.rounds_to_even { f64::round_ties_even } else { f64::floor };
        let [top, left] = sizes.map(|size| round((size - self.side) as f64 / 2.0) as usize);
        let middle = resized.narrow(2, top, self.side)?.narrow(3, left, self.side)?;
        Ok(((middle.clamp(0, 255)? / 255.0 - &self.mean) / &self.deviation).to_dtype(self.dtype)?)
    }

    /// A logit for each label, in f32.
    pub fn logits(&mut self, picture: &Tensor) -> Result<Tensor> {
        let input = self.prepare(picture)?;
        Ok(self.network.forward(&input, Mode::Inference)?.flatten().to_dtype(DType::F32)?)
    }
}
