//! Between the cases' JSON and tensors.

use cltensor::{DType, Device, Element, Operand, Result, Scalar, Tensor, bf16, f16};
use serde_json::Value;

#[derive(Clone)]
pub enum Input {
    Absent,
    Tensor(Tensor),
    Scalar(Scalar),
}

impl Input {
    pub fn tensor(&self) -> &Tensor {
        let Input::Tensor(tensor) = self else { panic!("the case gives a scalar where a tensor is needed") };
        tensor
    }

    pub fn operand(&self) -> Operand {
        match self {
            Input::Tensor(tensor) => tensor.into(),
            Input::Scalar(scalar) => (*scalar).into(),
            Input::Absent => panic!("the case leaves out an operand"),
        }
    }
}

pub fn dtype(name: &Value) -> DType {
    *DType::ALL.iter().find(|dtype| name == dtype.name()).unwrap_or_else(|| panic!("unknown dtype {name}"))
}

pub fn float(value: &Value) -> f64 {
    value.as_f64().or_else(|| value.as_str()?.parse().ok()).unwrap_or_else(|| panic!("{value} is not a number"))
}

fn integer(value: &Value) -> i128 {
    value
        .as_bool()
        .map(i128::from)
        .or_else(|| value.as_number()?.as_i128())
        .unwrap_or_else(|| panic!("{value} is not whole"))
}

pub fn scalar(value: &Value) -> Scalar {
    let exact =
        value.as_bool().map(Scalar::from).or(value.as_i64().map(Scalar::from)).or(value.as_u64().map(Scalar::from));
    exact.unwrap_or_else(|| float(value).into())
}

pub fn sizes(list: &Value) -> Vec<usize> {
    list.as_array()
        .unwrap()
        .iter()
        .map(|size| if size == -1 { cltensor::INFER } else { integer(size) as usize })
        .collect()
}

pub fn input(value: &Value, device: &Device, arrange: fn(Tensor) -> Result<Tensor>) -> Input {
    if value.is_null() {
        return Input::Absent;
    }
    if let Some(number) = value.get("scalar") {
        return Input::Scalar(scalar(number));
    }
    let dtype = dtype(&value["dtype"]);
    let bytes = |element: &Value| {
        let bits: u64 = match dtype {
            DType::F16 => f16::from_f32(float(element) as f32).to_bits().into(),
            DType::BF16 => bf16::from_f32(float(element) as f32).to_bits().into(),
            DType::F32 => (float(element) as f32).to_bits().into(),
            DType::F64 => float(element).to_bits(),
            _ => integer(element) as u64,
        };
        bits.to_le_bytes().into_iter().take(dtype.size())
    };
    let bytes: Vec<u8> = value["data"].as_array().unwrap().iter().flat_map(bytes).collect();
    Input::Tensor(Tensor::from_bytes(&bytes, sizes(&value["shape"]), dtype, device).and_then(arrange).unwrap())
}

fn read<T: Element + Into<N>, N>(tensor: &Tensor) -> Result<Vec<N>> {
    Ok(tensor.to_vec::<T>()?.into_iter().map(Into::into).collect())
}

/// The elements that differ from the expected ones.
fn differences(got: &Tensor, expected: &[Value], rtol: f64, atol: f64) -> Result<Vec<String>> {
    let describe = |index: usize, got: &dyn std::fmt::Debug| format!("[{index}] is {got:?}, not {}", expected[index]);
    if got.dtype().is_float() {
        let values: Vec<f64> = match got.dtype() {
            DType::F16 => read::<f16, _>(got),
            DType::BF16 => read::<bf16, _>(got),
            DType::F32 => read::<f32, _>(got),
            _ => read::<f64, _>(got),
        }?;
        let passes = |index: usize| {
            let value = values[index];
            let exact = float(&expected[index]);
            let exact = if got.dtype() == DType::F64 { exact } else { f64::from(exact as f32) };
            let close = exact.is_finite() && (value - exact).abs() <= atol + rtol * exact.abs();
            value == exact || (value.is_nan() && exact.is_nan()) || close
        };
        return Ok((0..values.len())
            .filter(|&index| !passes(index))
            .map(|index| describe(index, &values[index]))
            .collect());
    }
    let values: Vec<i128> = match got.dtype() {
        DType::Bool => read::<bool, _>(got),
        DType::U8 => read::<u8, _>(got),
        DType::I8 => read::<i8, _>(got),
        DType::U16 => read::<u16, _>(got),
        DType::I16 => read::<i16, _>(got),
        DType::U32 => read::<u32, _>(got),
        DType::I32 => read::<i32, _>(got),
        DType::U64 => read::<u64, _>(got),
        _ => read::<i64, _>(got),
    }?;
    let wrong = (0..values.len()).filter(|&index| values[index] != integer(&expected[index]));
    Ok(wrong.map(|index| describe(index, &values[index])).collect())
}

/// Compares tensors with those that are not null in one of a case's lists.
pub fn compare(outputs: &[Tensor], case: &Value, list: &str) -> Result<(), String> {
    let expected: Vec<_> = case[list].as_array().unwrap().iter().filter(|tensor| !tensor.is_null()).collect();
    if outputs.len() != expected.len() {
        return Err(format!("{} {list}, not {}", outputs.len(), expected.len()));
    }
    for (got, expected) in outputs.iter().zip(expected) {
        if got.dtype() != dtype(&expected["dtype"]) || got.shape() != sizes(&expected["shape"]) {
            return Err(format!("{got:?}, not {} of {}", expected["shape"], expected["dtype"]));
        }
        let wrong = differences(got, expected["data"].as_array().unwrap(), float(&case["rtol"]), float(&case["atol"]));
        if let wrong @ [_, ..] = &wrong.map_err(|error| error.to_string())?[..] {
            return Err(format!("{} wrong in the {list}: {}", wrong.len(), wrong[..wrong.len().min(4)].join("; ")));
        }
    }
    Ok(())
}
