//! What the generated cases of `suite_quantized.py` cannot show.

use cltensor::{Device, Tensor, value_and_grad};
use cltensor_onnx::{Model, Options};

use crate::proto::*;

const UINT8: i64 = 2;

#[test]
fn gradients_pass_through_quantised_weights_to_the_input() -> anyhow::Result<()> {
    let nodes = [node("weights = DequantizeLinear levels scales zero_points"), node("y = MatMul x weights")];
    let graph = graph("x", nodes, "y")
        .initializer(tensor("levels", UINT8, &[3, 2]).bytes(9, [1, 2, 3, 4, 255, 0]))
        .initializer(floats("scales", &[2], &[0.5, 10.0]))
        .initializer(tensor("zero_points", UINT8, &[2]).bytes(9, [3, 1]));
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(file.path(), model(graph))?;
    for device in [crate::plain_rust(), Device::best()?] {
        for rewrites in [true, false] {
            let model = Model::open_with(file.path(), &device, &Options::default().rewrites(rewrites))?;
            assert_eq!(model.operators().contains_key("cltensor.WeightMatMul"), rewrites);
            let loss = |x: &Tensor| model.run([("x", x.clone())]).map_err(cltensor::Error::custom)?["y"].sum(..);
            let (_, gradient) = value_and_grad(&Tensor::from_vec(vec![1.0f32; 3], [1, 3], &device)?, loss)?;
            assert_eq!(gradient.to_vec::<f32>()?, [9.0, 30.0, 116.0]);
        }
    }
    Ok(())
}
