//! What the transformer operators must do beyond giving their answers.

use cltensor::{DType, Rng, Tensor, value_and_grad};
use cltensor_onnx::Model;

use crate::case::{Case, Tensors};

fn named(name: &str) -> Case {
    let root = std::env::var("TEST_ONNX_CASES").expect("TEST_ONNX_CASES names the folder that write_cases.py wrote");
    Case::read(&std::path::Path::new(&root).join("transformer").join(name))
}

fn inputs_on_device(case: &Case, model: &Model) -> Tensors {
    let inputs = case.tensors("inputs", 0).unwrap().into_iter();
    inputs.map(|(name, input)| (name, input.to_device(model.device()).unwrap())).collect()
}

#[test]
#[ignore = "needs generated cases"]
fn a_cache_of_fixed_capacity_is_written_in_place() {
    let device = crate::plain_rust();
    for name in ["gqa_fixed_step_rotary", "gqa_fixed_ragged_step_rotary", "tensor_scatter_ragged"] {
        let case = named(name);
        let model = Model::open(case.model_path(), &device).unwrap();
        let copies = |inputs: Tensors| {
            let before = device.stats().copies_on_write;
            model.run(inputs).unwrap();
            device.stats().copies_on_write - before
        };
        let inputs = inputs_on_device(&case, &model);
        assert!(copies(inputs.clone()) > 0, "{name} changed a cache that the caller still holds");
        assert_eq!(copies(inputs), 0, "{name}");
    }
}

/// The gradient along a random direction is compared with a central difference.
#[test]
#[ignore = "needs generated cases"]
fn gradients_flow_to_every_float_input() -> anyhow::Result<()> {
    const STEP: f64 = 3e-3;
    let device = crate::plain_rust();
    let mut rng = Rng::new(0);
    for name in [
        "standard_lengths_0_7_softcap",
        "gqa_step_packed",
        "gqa_ragged_step_rotary",
        "gqa_fixed_ragged_step_sinks_window_bias",
        "mha_past_4_new_3_masked",
        "projecting_rotary_4",
        "linear_attention_microsoft_1",
        "linear_attention_microsoft_12",
        "causal_conv_4_taps_9",
        "grouped_matmul_many_tokens",
        "skip_layer_norm_sum",
    ] {
        let case = named(name);
        let model = Model::open(case.model_path(), &device)?;
        let inputs = inputs_on_device(&case, &model);
        let weights = rng.normal(case.tensors("outputs", 0)?["y"].shape(), DType::F32, &device)?;
        for (input, x) in inputs.iter().filter(|(_, x)| x.dtype().is_float()) {
            let loss = |x: &Tensor| {
                let mut inputs = inputs.clone();
                inputs.insert(input.clone(), x.clone());
                (&model.run(inputs).unwrap()["y"] * &weights).sum(..)
            };
            let direction = rng.normal(x.shape(), DType::F32, &device)?;
            let slope = (value_and_grad(x, loss)?.1 * &direction).sum(..)?.item::<f32>()?;
            let rise = loss(&(x + &direction * STEP))? - loss(&(x - &direction * STEP))?;
            let expected = (rise / (2.0 * STEP)).item::<f32>()?;
            assert!((slope - expected).abs() <= 0.01 * (1.0 + expected.abs()), "{name}, {input}: {slope}, {expected}");
        }
    }
    Ok(())
}
