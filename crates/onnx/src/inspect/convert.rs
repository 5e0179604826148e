//! Converts an input that has NumPy's default type to the model's.

use cltensor::{DType, Device, Tensor};

use crate::error::{Error, Quoted, Result};
use crate::model::Model;

/// Gives `tensor` the dtype of the model's input `name`, which [`Model::run`] would not do.
///
/// Floats are rounded to another float type, unless one overflows. Integers and bools become other integers or bools if
/// each value fits. Between floats and integers it is an error, since bytes of a picture would need scaling too.
pub fn convert_input(model: &Model, name: &str, tensor: &Tensor) -> Result<Tensor> {
    let port = &model.inputs()[model.input_position(name)?];
    if tensor.dtype() == port.dtype() {
        return Ok(tensor.clone());
    }
    let refusal = |problem: &str| {
        let found = format!("{} {:?}", tensor.dtype(), tensor.shape());
        Error::Input(format!("the input {} is {found}{problem}, but the model wants {port}", Quoted(name)))
    };
    if tensor.dtype().is_float() != port.dtype().is_float() {
        return Err(refusal(""));
    }
    let tensor = tensor.to_device(&Device::cpu())?;
    let converted = tensor.to_dtype(port.dtype())?;
    let before = tensor.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let after = converted.to_dtype(DType::F64)?.to_vec::<f64>()?;
    let is_kept = |before: f64, after: f64| match port.dtype().is_float() {
        true => before.is_finite() == after.is_finite(),
        false => before == after,
    };
    match before.into_iter().zip(after).find(|&(before, after)| !is_kept(before, after)) {
        Some((lost, _)) => Err(refusal(&format!(" and has the value {lost:?}"))),
        None => Ok(converted),
    }
}
