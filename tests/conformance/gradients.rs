//! A case's gradients: those of the sum of each output times its weight.

use cltensor::{DType, Device, Result, Tensor, value_and_grad};
use serde_json::Value;

use super::calls::call;
use super::values::{self, Input};

/// The outputs, and the gradient of each input for which the case has one. The operation is known.
pub fn differentiate(case: &Value, inputs: &[Input], device: &Device) -> Result<(Vec<Tensor>, Vec<Tensor>)> {
    let wanted: Vec<usize> = (0..inputs.len()).filter(|&input| !case["grads"][input].is_null()).collect();
    let at = Vec::from_iter(wanted.iter().map(|&input| inputs[input].tensor().clone()));
    let mut outputs = Vec::new();
    let (_, gradients) = value_and_grad(&at, |at| {
        let mut inputs = inputs.to_vec();
        wanted.iter().zip(at).for_each(|(&input, tensor)| inputs[input] = Input::Tensor(tensor.clone()));
        outputs = call(case["op"].as_str().unwrap(), &inputs, &case["args"]).unwrap()?;
        // Stored, so that all cases share the kernel of the sum.
        cltensor::eval(&outputs)?;
        let mut terms = Vec::new();
        for (output, weight) in outputs.iter().zip(case["weights"].as_array().unwrap()) {
            if let Input::Tensor(weight) = values::input(weight, device, Ok) {
                let wide = if output.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
                terms.push(output.to_dtype(wide)?.try_mul(weight.to_dtype(wide)?)?.sum(..)?);
            }
        }
        Ok(terms.into_iter().reduce(|sum, term| sum + term).expect("an output has a weight"))
    })?;
    Ok((outputs, gradients))
}
