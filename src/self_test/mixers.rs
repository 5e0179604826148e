//! The grouped GEMM of a mixture of experts, and the gated delta rule.

use super::checker::{Checker, Tolerance};
use super::products::whole;
use crate::{DType, Device, Quantization, Result, Routing, Tensor, Weight};

const EXPERTS: usize = 3;

/// Each token chooses two experts.
pub(super) fn mixture(x: &Tensor, weight: &Weight) -> Result<Tensor> {
    let tokens = x.shape()[0];
    let chosen = Vec::from_iter((0..2 * tokens).map(|place| (place * place % 5 % EXPERTS) as i64));
    let routing = Routing::new(&Tensor::from_vec(chosen, [tokens, 2], x.device())?, EXPERTS)?;
    routing.dispatch(x)?.expert_linear(weight, &routing)
}

/// The results and the last state of two heads that share their keys.
pub(super) fn delta_rule(positions: usize, width: usize, device: &Device) -> Result<(Tensor, Tensor)> {
    let scaled = |shape: &[usize], scale: f64, seed: u64| {
        (whole(shape, DType::F32, seed, &Device::cpu())? * scale).to_device(device)
    };
    let keys = scaled(&[1, positions, width], 0.25 / width as f64, 1)?;
    let gates = scaled(&[2, positions], 0.05, 2)?;
    let state = scaled(&[2, width, width], 0.25, 3)?;
    keys.gated_delta_rule(&keys, &scaled(&[2, positions, width], 0.25, 4)?, &gates, &gates, Some(&state))
}

pub(super) fn all(checker: &mut Checker) {
    let outputs = checker.size(70, 5);
    let many = checker.size(90, 2);
    let tolerance = checker.of_whole_product(DType::F32);
    checker.compare("expert_linear:", |device| {
        let floats = whole(&[EXPERTS, outputs, 32], DType::F32, 1, device)?;
        let quantized = Weight::quantize(&floats, Quantization::Q8_0)?;
        let floats = Weight::from(floats);
        Ok(vec![
            ("one token".into(), tolerance, mixture(&whole(&[1, 32], DType::F32, 2, device)?, &floats)?),
            ("many tokens".into(), tolerance, mixture(&whole(&[many, 32], DType::F32, 3, device)?, &floats)?),
            ("Q8_0".into(), Tolerance::Beside(10.0), mixture(&super::quantized::input(1, 32, device)?, &quantized)?),
        ])
    });
    let positions = checker.size(19, 9);
    let width = checker.size(48, 5);
    checker.compare("gated_delta_rule:", |device| {
        let (results, state) = delta_rule(positions, width, device)?;
        Ok(vec![
            ("the results".into(), Tolerance::Beside(4.0), results),
            ("the state".into(), Tolerance::Beside(4.0), state),
        ])
    });
}
