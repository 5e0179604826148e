//! Resizing, the centre crop and normalisation: from a picture to a network's input,
//! as the model's configuration describes it.

use anyhow::Result;
use cltensor::{DType, Interpolation, Resize, Tensor};
use serde_json::Value;

use crate::Error;
use crate::config::Config;

const IMAGENET_MEAN: [f32; 3] = [0.485, 0.456, 0.406];
const IMAGENET_STD: [f32; 3] = [0.229, 0.224, 0.225];
const DEFAULT_CROP_FRACTION: f64 = 0.875;
/// From this size on, transformers' ConvNeXT processor stretches the whole picture, and crops nothing.
const UNCROPPED_SIDE: usize = 384;
/// The whole picture is resized before the crop, so a narrower one would take too much memory.
const MAX_ASPECT_RATIO: usize = 64;

enum Scaling {
    /// The picture keeps its proportions.
    ShorterSideTo(usize),
    StretchedTo([usize; 2]),
}

pub struct Preprocessor {
    scaling: Scaling,
    interpolation: Interpolation,
    /// The height and the width of the centre crop, which is the network's input.
    crop: [usize; 2],
    /// Where a margin has half a pixel, timm rounds it to even, and transformers down.
    round_margin: fn(f64) -> f64,
    /// A byte becomes `(byte * rescale - mean) / std`.
    rescale: f64,
    mean: [f32; 3],
    std: [f32; 3],
}

fn as_side(value: &Value) -> Option<usize> {
    value.as_u64().filter(|side| (1..=8192).contains(side)).map(|side| side as usize)
}

/// One number for each of red, green and blue, or one for all.
fn per_channel(config: &Config, key: &str) -> Result<Option<[f32; 3]>> {
    config.get(key, |value| match value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
        [all] => Some([all.as_f64()? as f32; 3]),
        [red, green, blue] => Some([red.as_f64()? as f32, green.as_f64()? as f32, blue.as_f64()? as f32]),
        _ => None,
    })
}

/// The size that a side is scaled to, so that the crop shows `crop_pct` of it.
fn before_crop(side: usize, config: &Config) -> Result<usize> {
    let fraction = config.get("crop_pct", |value| value.as_f64().filter(|fraction| (0.1..=1.0).contains(fraction)))?;
    Ok((side as f64 / fraction.unwrap_or(DEFAULT_CROP_FRACTION)) as usize)
}

impl Preprocessor {
    /// From timm's `config.json`.
    pub fn from_timm(config: &Config) -> Result<Preprocessor> {
        // Older files have these settings at the top.
        let config = &config.section("pretrained_cfg").unwrap_or_else(|| config.clone());
        let input_size = config.get("input_size", |size| Some([as_side(&size[1])?, as_side(&size[2])?]))?;
        let [height, width] = input_size.unwrap_or([224; 2]);
        let scaling = match config.get("crop_mode", Value::as_str)?.unwrap_or("center") {
            "center" if height == width => Scaling::ShorterSideTo(before_crop(height, config)?),
            "center" => return Err(config.unsupported("input_size")),
            "squash" => Scaling::StretchedTo([before_crop(height, config)?, before_crop(width, config)?]),
            _ => return Err(config.unsupported("crop_mode")),
        };
        let interpolation = config.get("interpolation", |name| match name.as_str()? {
            "bilinear" => Some(Interpolation::Bilinear),
            "bicubic" => Some(Interpolation::Bicubic),
            _ => None,
        })?;
        Ok(Preprocessor {
            scaling,
            interpolation: interpolation.unwrap_or(Interpolation::Bicubic),
            crop: [height, width],
            round_margin: f64::round_ties_even,
            rescale: 1.0 / 255.0,
            mean: per_channel(config, "mean")?.unwrap_or(IMAGENET_MEAN),
            std: per_channel(config, "std")?.unwrap_or(IMAGENET_STD),
        })
    }

    /// From transformers' `preprocessor_config.json`. ResNets come with ConvNeXT's processor, and some fine-tuned ones
    /// with ViT's.
    pub fn from_transformers(config: &Config) -> Result<Preprocessor> {
        let key =
            if config["image_processor_type"].is_null() { "feature_extractor_type" } else { "image_processor_type" };
        let class = config.get(key, Value::as_str)?.unwrap_or("ConvNext");
        let (scaling, crop, usual_interpolation) = if class.starts_with("ConvNext") {
            let side = config.get("size", |size| as_side(size).or(as_side(&size["shortest_edge"])))?;
            let side = side.unwrap_or(UNCROPPED_SIDE);
            let scaling = match side {
                ..UNCROPPED_SIDE => Scaling::ShorterSideTo(before_crop(side, config)?),
                _ => Scaling::StretchedTo([side; 2]),
            };
            (scaling, [side; 2], Interpolation::Bicubic)
        } else if class.starts_with("ViTImageProcessor") || class == "ViTFeatureExtractor" {
            let sides = config.get("size", |size| match as_side(size) {
                Some(side) => Some([side; 2]),
                None => Some([as_side(&size["height"])?, as_side(&size["width"])?]),
            })?;
            let sides = sides.unwrap_or([224; 2]);
            (Scaling::StretchedTo(sides), sides, Interpolation::Bilinear)
        } else {
            return Err(config.unsupported(key));
        };
        config.expect("do_resize", true)?;
        for step in ["do_center_crop", "do_pad", "do_flip_channel_order"] {
            config.expect(step, false)?;
        }
        // Pillow's numbers for its filters.
        let interpolation = config.get("resample", |filter| match filter.as_u64()? {
            2 => Some(Interpolation::Bilinear),
            3 => Some(Interpolation::Bicubic),
            _ => None,
        })?;
        let rescale = config.get("rescale_factor", Value::as_f64)?.unwrap_or(1.0 / 255.0);
        let normalises = config.flag("do_normalize")? != Some(false);
        Ok(Preprocessor {
            scaling,
            interpolation: interpolation.unwrap_or(usual_interpolation),
            crop,
            round_margin: f64::floor,
            rescale: if config.flag("do_rescale")? == Some(false) { 1.0 } else { rescale },
            mean: if normalises { per_channel(config, "image_mean")?.unwrap_or([0.5; 3]) } else { [0.0; 3] },
            std: if normalises { per_channel(config, "image_std")?.unwrap_or([0.5; 3]) } else { [1.0; 3] },
        })
    }

    /// From bytes `[height, width, 3]` to f32 `[1, 3, height, width]` on the same device, resized as Pillow would.
    pub fn apply(&self, picture: &Tensor) -> crate::Result<Tensor> {
        let &[height @ (1..), width @ (1..), 3] = picture.shape() else {
            return Err(Error::InvalidInput(format!("a picture is [height, width, 3], not {:?}", picture.shape())));
        };
        let shorter = height.min(width);
        if height.max(width) > MAX_ASPECT_RATIO * shorter {
            return Err(Error::InvalidInput(format!("a picture of {width} x {height} is too narrow to classify")));
        }
        let sizes = match self.scaling {
            Scaling::ShorterSideTo(side) => [height * side / shorter, width * side / shorter],
            Scaling::StretchedTo(sizes) => sizes,
        };
        let nchw = picture.to_dtype(DType::F32)?.permute([2, 0, 1])?.unsqueeze(0)?;
        let resized = nchw.interpolate(Resize::to(sizes).mode(self.interpolation).antialias(true))?;
        let margin = |axis: usize| (self.round_margin)((sizes[axis] - self.crop[axis]) as f64 / 2.0) as usize;
        let centre = resized.narrow(2, margin(0), self.crop[0])?.narrow(3, margin(1), self.crop[1])?;
        let mean = Tensor::from_slice(&self.mean, [3, 1, 1], picture.device())?;
        let std = Tensor::from_slice(&self.std, [3, 1, 1], picture.device())?;
        Ok((centre.clamp(0, 255)? * self.rescale - mean) / std)
    }
}
