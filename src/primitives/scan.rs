//! Running sums, products and maxima.

use super::Tensor;
use crate::layout::around_axis;
use crate::plan::{Plan, Running, Scan};
use crate::{DType, Result};

/// Floats keep their dtype, and the rest give i64.
fn run(values: &Tensor, axis: usize, running: Running) -> Result<Tensor> {
    let dtype = if values.dtype().is_float() { values.dtype() } else { DType::I64 };
    Tensor::produce(values.shape(), dtype, values.device(), |output| {
        let input = values.contiguous().reshape_unchecked(&around_axis(values.shape(), axis));
        let mut input = input.stored()?;
        if input.dtype == DType::I64 {
            input.dtype = DType::U64;
        }
        values.backend().run(&Plan::Scan(Scan { running, input, output }))
    })
}

/// The running maximum, off the tapes. The values are floats, or i64 that are compared as u64.
pub(crate) fn cummax(values: &Tensor, axis: usize) -> Result<Tensor> {
    run(&values.detach(), axis, Running::Maximum)
}

pub(crate) fn cumsum(values: &Tensor, axis: usize) -> Result<Tensor> {
    scan(values, axis, false)
}

pub(crate) fn cumprod(values: &Tensor, axis: usize) -> Result<Tensor> {
    scan(values, axis, true)
}

fn scan(values: &Tensor, axis: usize, multiplies: bool) -> Result<Tensor> {
    let result = run(values, axis, if multiplies { Running::Product } else { Running::Sum })?;
    let dtype = result.dtype();
    Ok(result.with_vjp(&[values.track()], |result| {
        let saved = multiplies.then(|| (values.clone(), result.clone()));
        move |gradient, inputs| {
            inputs.add(0, || {
                let Some((values, products)) = &saved else { return sums_to_the_end(&gradient, axis) };
                let [wide_gradient, wide, products] = [&gradient, values, products].map(|x| x.detach().widened());
                let slope = of_running_product(&wide_gradient, &wide, &products, axis)?.cast(dtype);
                let detail = "has no second derivative, and so prod has no third";
                Ok(slope.without_vjp(&[gradient.track(), values.track()], "cumprod", detail))
            })
        }
    }))
}

fn sums_to_the_end(values: &Tensor, axis: usize) -> Result<Tensor> {
    Ok(scan(&values.flip_unchecked(axis), axis, false)?.flip_unchecked(axis))
}

/// Before a line's first zero, an element can be divided out of the later products. That zero is replaced by one
/// instead, and the elements after it change nothing.
fn of_running_product(gradient: &Tensor, values: &Tensor, products: &Tensor, axis: usize) -> Result<Tensor> {
    let is_zero = values.eq_unchecked(0);
    let zeros = scan(&is_zero, axis, false)?;
    let is_first = is_zero.bitand_unchecked(&zeros.eq_unchecked(1));
    let before = sums_to_the_end(&gradient.mul_unchecked(products), axis)?.div_unchecked(values);
    let at = sums_to_the_end(
        &gradient.mul_unchecked(&scan(&values.masked_fill_unchecked(&is_first, 1), axis, true)?),
        axis,
    )?;
    let is_other = is_first.eq_unchecked(false);
    Ok(before.masked_fill_unchecked(&zeros.gt_unchecked(0), 0).add_unchecked(&at.masked_fill_unchecked(&is_other, 0)))
}
