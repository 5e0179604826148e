//! A whole GPT in training: it follows PyTorch's losses, and builds no program after its first steps.
//!
//! The GPT tests are here because tests start in the order of their names, and the longest must not be the last.
#![cfg(feature = "safetensors")]

use cltensor::optim::{AdamW, GradScaler, Optimizer};
use cltensor::{DType, Device, Parameters, Result, Rng, Tensor, value_and_grad};

use crate::common;
use crate::common::child::alone;
use crate::training::gpt::{Gpt, Sizes};
use crate::training::{ANSWERS, answers, assert_close, vector};

/// The losses of thirty steps, from PyTorch's start.
fn gpt_losses(dtype: DType, device: &Device) -> Result<Tensor> {
    let device = &common::own(device);
    let sizes = Sizes { vocabulary: 11, context: 8, width: 12, heads: 3, layers: 2 };
    let mut model = Gpt::new(sizes, &mut Rng::new(1), &Device::cpu())?;
    model.load_state_dict(answers("gpt.start"))?;
    let mut model = model.to_dtype(dtype)?.to_device(device)?;
    let text = ANSWERS["gpt.text"].to_device(device)?;
    let mut optimizer = AdamW::new(0.01);
    let mut scaler = GradScaler::default().init_scale(1024.0);
    let mut losses = Vec::new();
    let mut settled = None;
    for step in 0..text.size(0)? {
        let pieces = text.select(0, step)?.copy();
        let (_, mut gradients) = value_and_grad(&model, |model| {
            let loss = model.loss(&pieces)?;
            losses.push(loss.item::<f32>()?);
            Ok(if dtype == DType::F16 { scaler.scale(&loss) } else { loss })
        })?;
        if dtype == DType::F16 {
            gradients = scaler.unscale(gradients)?.expect("nothing overflows");
        }
        optimizer.step(&mut model, &gradients)?;
        if step == 2 {
            settled = common::programs_built(device);
        }
    }
    assert_eq!(common::programs_built(device), settled, "later steps compile nothing");
    Ok(vector(&losses))
}

#[test]
fn a_gpt_follows_pytorch_s_losses() {
    alone(|| {
        for device in common::devices() {
            assert_close(&gpt_losses(DType::F32, &device).unwrap(), &ANSWERS["gpt.losses"], 1e-5, "f32");
        }
    });
}

#[test]
fn a_gpt_in_half_precision_follows_them_too() {
    for device in common::devices_that_build_quickly() {
        assert_close(&gpt_losses(DType::F16, &device).unwrap(), &ANSWERS["gpt.losses"], 2e-3, "f16");
        assert_close(&gpt_losses(DType::BF16, &device).unwrap(), &ANSWERS["gpt.losses"], 1e-2, "bf16");
    }
}
