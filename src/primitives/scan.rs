//! Inclusive scans along one axis. Floats keep their dtype, and the other dtypes give i64.

use super::Tensor;
use crate::layout::around_axis;
use crate::plan::{Plan, Running, Scan};
use crate::{DType, Result};

pub(crate) fn cumsum(values: &Tensor, axis: usize) -> Result<Tensor> {
    let length = around_axis(values.shape(), axis)[1];
    let sums = scan(values, axis, Running::Sum)?.with_bounds(values.bounds().map(|bounds| bounds.of_sum(length)));
    Ok(sums.with_vjp(&[values.track()], |_| move |gradient, inputs| inputs.add(0, || reverse_cumsum(&gradient, axis))))
}

pub(crate) fn cumprod(values: &Tensor, axis: usize) -> Result<Tensor> {
    let products = scan(values, axis, Running::Product)?;
    Ok(products.with_vjp(&[values.track()], |products| {
        let values = values.clone();
        let products = products.clone();
        move |gradient, inputs| inputs.add(0, || cumprod_gradient(&gradient, &values, &products, axis))
    }))
}

/// The values of `cummax`, on no tape. They are floats, or i64 that are compared as u64.
pub(crate) fn cummax(values: &Tensor, axis: usize) -> Result<Tensor> {
    scan(&values.detach(), axis, Running::Maximum)
}

fn scan(values: &Tensor, axis: usize, running: Running) -> Result<Tensor> {
    let dtype = if values.dtype().is_float() { values.dtype() } else { DType::I64 };
    Tensor::produce(values.shape(), dtype, values.device(), |output| {
        let input = values.contiguous().reshape_unchecked(&around_axis(values.shape(), axis));
        let mut input = input.stored()?;
        // Wrapping sums and products have the same bits in both dtypes, so one program serves.
        if input.dtype == DType::I64 {
            input.dtype = DType::U64;
        }
        values.backend().run(&Plan::Scan(Scan { running, input, output }))
    })
}

/// The sum from each element to the end of its line.
fn reverse_cumsum(values: &Tensor, axis: usize) -> Result<Tensor> {
    Ok(cumsum(&values.flip_unchecked(axis), axis)?.flip_unchecked(axis))
}

fn cumprod_gradient(gradient: &Tensor, values: &Tensor, products: &Tensor, axis: usize) -> Result<Tensor> {
    let untracked = |tensor: &Tensor| tensor.detach().widened();
    let wide = wide_cumprod_gradient(&untracked(gradient), &untracked(values), &untracked(products), axis)?;
    let detail = "has no second derivative, and so prod has no third";
    Ok(wide.cast(products.dtype()).without_vjp(&[gradient.track(), values.track()], "cumprod", detail))
}

/// An element before its line's first zero can be divided out of the later products. For that zero, the products are
/// taken again with a one in its place. The elements after it change no product.
fn wide_cumprod_gradient(gradient: &Tensor, values: &Tensor, products: &Tensor, axis: usize) -> Result<Tensor> {
    let is_zero = values.eq_unchecked(0);
    let zeros_so_far = cumsum(&is_zero, axis)?;
    let is_first_zero = is_zero.bitand_unchecked(&zeros_so_far.eq_unchecked(1));
    let before_zero = reverse_cumsum(&gradient.mul_unchecked(products), axis)?.div_unchecked(values);
    let products_without_zero = || cumprod(&values.masked_fill_unchecked(&is_first_zero, 1), axis);
    let at_zero = reverse_cumsum(&gradient.mul_unchecked(&products_without_zero()?), axis)?;
    let is_not_first_zero = is_first_zero.eq_unchecked(false);
    Ok(before_zero
        .masked_fill_unchecked(&zeros_so_far.gt_unchecked(0), 0)
        .add_unchecked(&at_zero.masked_fill_unchecked(&is_not_first_zero, 0)))
}
