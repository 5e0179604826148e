//! Making tensors, and reading them.

use super::array::{Array, about, exactly, is_signed};
use super::operands::scalar;
use super::{Script, Value};
use cltensor::DType::{Bool, F32};
use cltensor::ndarray::{ArrayD, ShapeBuilder};
use cltensor::{DType, Device, Result, Tensor};

pub fn creation(script: &mut Script<'_>) -> Result<Value> {
    let shape = script.shape(0);
    let dtype = script.dtype(|_| true);
    let device = script.device;
    let value = script.number(dtype);
    let count = script.random.pick(&[0, 1, 4, 12, 16, 60]);
    let full = |shape: &[usize], dtype, value| Array::from_fn(shape, dtype, |_| exactly(value));
    let floats = Array::from_fn(&shape, F32, |_| exactly(script.number(F32)));
    let data: Vec<f32> = floats.values().map(|value| value as f32).collect();
    match script.random.below(12) {
        0 => script.call("zeros", &[], (), full(&shape, dtype, 0.0), || Tensor::zeros(&shape, dtype, device)),
        1 => script.call("ones", &[], (), full(&shape, dtype, 1.0), || Tensor::ones(&shape, dtype, device)),
        2 => script.call("from_vec", &[], (), floats, || Tensor::from_vec(data, &shape, device)),
        3 => script.call("from_slice", &[], (), floats, || Tensor::from_slice(&data, &shape, device)),
        4 => {
            let mut by_columns = ArrayD::zeros(shape.clone().f());
            by_columns.iter_mut().zip(data).for_each(|(element, value)| *element = value);
            script.call("from_ndarray", &[], (), floats, || Tensor::from_ndarray(&by_columns, device))
        }
        5 => {
            let x = script.unread_input(0, |_| true)?;
            if script.random.one_in(2) {
                return script
                    .call("zeros_like", &[&x], (), full(&x.shape, x.dtype, 0.0), || Ok(x.tensor.zeros_like()));
            }
            script.call("ones_like", &[&x], (), full(&x.shape, x.dtype, 1.0), || Ok(x.tensor.ones_like()))
        }
        6 => {
            let expected = Array::from_fn(&[count / 3; 2], dtype, |index| exactly((index[0] == index[1]).into()));
            script.call("eye", &[], (), expected, || Tensor::eye(count / 3, dtype, device))
        }
        7 | 8 if dtype != Bool => {
            let start = value.trunc();
            let step = if is_signed(dtype) && script.random.one_in(2) { -1.0 } else { 1.0 };
            let expected = Array::of(&[count], dtype, (0..count).map(|at| start + step * at as f64));
            let arange = || Tensor::arange(start, start + step * count as f64, step, dtype, device);
            script.call("arange", &[], (start, step), expected, arange)
        }
        9 if dtype.is_float() => {
            let spaced = |at: &[usize]| about(value + 9.0 * at[0] as f64 / (count.max(2) - 1) as f64, 32.0, dtype);
            let linspace = || Tensor::linspace(value, value + 9.0, count, dtype, device);
            script.call("linspace", &[], value, Array::from_fn(&[count], dtype, spaced), linspace)
        }
        _ => {
            let expected = full(&shape, dtype, value);
            script.call("full", &[], value, expected, || Tensor::full(&shape, scalar(value, dtype), dtype, device))
        }
    }
}

pub fn read(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let tensor = &x.tensor;
    let device = script.device;
    let matches = |got: Vec<f32>| {
        got.len() == x.cells.len() && x.cells.iter().zip(got).all(|(cell, got)| cell.allows(got.into()))
    };
    let mut note =
        |methods: &str| methods.split(' ').for_each(|method| script.log.push(format!("{method} t{}", x.line)));
    match script.random.below(9) {
        0 => {
            note("shape ndim numel dtype device size dims");
            assert_eq!((tensor.ndim(), tensor.numel(), tensor.device()), (x.shape.len(), x.cells.len(), device));
            assert_eq!(tensor.size(-1).ok(), x.shape.last().copied());
            assert_eq!(tensor.dims::<2>().ok(), x.shape[..].try_into().ok());
        }
        1 if x.dtype == F32 => {
            note("to_vec to_ndarray");
            let array = tensor.to_ndarray::<f32>()?;
            assert!(matches(tensor.to_vec()?) && matches(array.iter().copied().collect()) && array.shape() == x.shape);
        }
        1 | 2 => {
            note("item");
            let item = tensor.item::<f64>();
            assert!(if let [cell] = x.cells[..] { cell.allows(item?) } else { item.is_err() });
        }
        3 => {
            let there_and_back = || tensor.to_device(&Device::cpu())?.to_device(device);
            return script.call("to_device", &[&x], (), x.array.clone(), there_and_back);
        }
        4 if x.dtype != DType::Bool => {
            let y = script.partner(&x, &x.shape, x.dtype)?;
            let atol = script.random.pick(&[0.0, 7.3, 200.7]);
            let close = x.values().zip(y.values()).all(|(x, y)| x == y || (x - y).abs() <= atol);
            script.note("allclose", &[&x, &y], atol);
            assert_eq!(tensor.allclose(&y.tensor, 0.0, atol)?, close);
        }
        5 => {
            note("eval");
            tensor.eval()?;
        }
        6 | 7 => {
            let together: Vec<Value> = script.held.iter().step_by(2).chain([&x]).cloned().collect();
            script.note("eval", &together.iter().collect::<Vec<_>>(), ());
            cltensor::eval(together.iter().map(|x| &x.tensor))?;
        }
        _ => drop(script.check(&x)?),
    }
    Ok(x)
}
