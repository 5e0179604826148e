//! Gradients through the operators of some generated cases, beside finite differences.

use anyhow::{Result, ensure};
use cltensor::{DType, Rng, Tensor, value_and_grad};
use cltensor_onnx::Model;

use crate::case::Case;

const STEP: f64 = 1e-3;

/// Each case, and the inputs in which its outputs are smooth.
const CHECKED: &[(&str, &[&str])] = &[
    ("pooling/average_wide_pads_0", &["x"]),
    ("pooling/lp_volume", &["x"]),
    ("pooling/max_wide_pads_order_0", &["x"]),
    ("pooling/unpool", &["x"]),
    ("recurrent/gru_bidirectional_lengths", &["x", "h0"]),
    ("recurrent/gru_linear_bidirectional_lengths", &["x", "h0"]),
    ("recurrent/lstm_bidirectional_lengths", &["x", "h0", "c0"]),
    ("recurrent/lstm_peepholes_reverse_lengths", &["x", "h0", "c0"]),
    ("recurrent/weights_as_inputs_LSTM", &["w", "r", "b"]),
    ("recurrent/weights_as_inputs_RNN", &["x", "w", "r", "b"]),
    ("resize/crop_linear", &["x"]),
    ("resize/every_axis", &["x"]),
    ("resize/half_pixel_sizes_cubic_1", &["x"]),
    ("signal/dft_20_to_real_12", &["x"]),
    ("signal/stft_real", &["x"]),
    ("vision/align_avg_0_opset_16", &["x"]),
    ("vision/align_max_2_opset_16", &["x"]),
    ("vision/col2im", &["x"]),
    ("vision/deform", &["x", "mask"]),
    ("vision/grid_line", &["x", "grid"]),
    ("vision/max_pool_0.5", &["x"]),
];

/// Compares the slope of a weighted sum of the outputs, along one random direction of an input.
fn check(case: &Case, name: &str) -> Result<()> {
    let device = crate::plain_rust();
    let model = Model::open(case.model_path(), &device)?;
    let inputs = case.tensors("inputs", 0)?;
    let output_names = case.tensors("outputs", 0)?.into_keys().collect::<Vec<_>>();
    let loss = |x: &Tensor| {
        let mut inputs = inputs.clone();
        inputs.insert(name.into(), x.clone());
        let outputs = model.run(inputs).map_err(cltensor::Error::custom)?;
        let mut rng = Rng::new(1);
        let mut sum = Tensor::zeros([], DType::F64, &device)?;
        for output in output_names.iter().map(|name| &outputs[name]).filter(|output| output.dtype().is_float()) {
            sum += (rng.normal(output.shape(), DType::F64, &device)? * output).sum(..)?;
        }
        Ok(sum)
    };
    let x = inputs[name].to_device(&device)?;
    let direction = Rng::new(2).normal(x.shape(), x.dtype(), &device)?;
    let moved = |by: f64| loss(&(&x + &direction * by))?.item::<f64>();
    let expected = (moved(STEP)? - moved(-STEP)?) / (2.0 * STEP);
    let found = f64::from((value_and_grad(&x, loss)?.1 * &direction).sum(..)?.item::<f32>()?);
    ensure!(expected.abs() > 0.05, "the slope {expected} is too small to tell from none");
    ensure!((found - expected).abs() <= 2e-3 * (1.0 + expected.abs()), "the slope is {found}, and not {expected}");
    Ok(())
}

#[test]
#[ignore = "needs generated cases"]
fn gradients_through_operators_match_finite_differences() {
    let root = std::env::var("TEST_ONNX_CASES").expect("TEST_ONNX_CASES names the folder that write_cases.py wrote");
    let mut failures = Vec::new();
    for &(name, inputs) in CHECKED {
        let case = Case::read(&std::path::Path::new(&root).join(name));
        for input in inputs {
            failures.extend(check(&case, input).err().map(|error| format!("{name}, {input}: {error:#}")));
        }
    }
    assert!(failures.is_empty(), "{failures:#?}");
}
