//! Reductions. Each launches at once, with its input's pending work fused into the same kernel.

use smallvec::SmallVec;

use super::vjp::{InputGradients, Vjp};
use super::{Bounds, Tensor, cumprod, pad};
use crate::error::bail;
use crate::layout::Shape;
use crate::plan::{Plan, Reduce, Reduction, Wrap};
use crate::{DType, Result};

/// The axes to reduce over.
#[derive(Clone)]
pub(crate) struct ReducedAxes {
    /// For each axis of the input, whether it is reduced.
    pub reduced: SmallVec<[bool; 8]>,
    /// Whether the result keeps those axes with size 1: PyTorch's `keepdim`.
    pub keep: bool,
    /// The number of elements behind each result.
    pub count: usize,
}

impl ReducedAxes {
    pub fn new(shape: &[usize], axes: &[usize], keep: bool) -> ReducedAxes {
        let reduced = (0..shape.len()).map(|axis| axes.contains(&axis)).collect();
        let count = axes.iter().map(|&axis| shape[axis]).product();
        ReducedAxes { reduced, keep, count }
    }

    /// The same axes, kept in the result.
    pub fn keeping(&self) -> ReducedAxes {
        ReducedAxes { keep: true, ..self.clone() }
    }

    pub fn result_shape(&self, shape: &[usize]) -> Shape {
        let sizes = shape.iter().zip(&self.reduced);
        sizes.filter_map(|(&size, &reduced)| if reduced { self.keep.then_some(1) } else { Some(size) }).collect()
    }
}

/// Reduces `values` to a result of `dtype`, as [`Reduce`] describes.
///
/// Over no elements, a maximum is 0 and a minimum is 1. Those are right for bools, which is what `any` and `all` need.
pub(crate) fn reduce(
    values: &Tensor,
    axes: &ReducedAxes,
    reduction: Reduction,
    divisor: f64,
    dtype: DType,
) -> Result<Tensor> {
    let shape = axes.result_shape(values.shape());
    let device = values.device();
    if axes.count == 0 {
        let identity = if matches!(reduction, Reduction::Prod | Reduction::Min) { 1.0 } else { 0.0 };
        return Ok(Tensor::full_unchecked(&shape, (identity / divisor).into(), dtype, device));
    }
    let backend = values.backend();
    let result = Tensor::produce(&shape, dtype, device, |output| {
        values.consume(|fused| {
            let plan = Reduce { fused, reduction, reduced: &axes.reduced, divisor, output, dtype };
            match plan.unrolled(|map| backend.run(&Plan::Map(map))) {
                Some(outcome) => outcome,
                None => backend.run(&Plan::Reduce(plan)),
            }
        })
    })?;
    let result = result.with_bounds(match reduction {
        Reduction::ArgMax | Reduction::ArgMin => Some(Bounds::below(axes.count)),
        Reduction::Max | Reduction::Min => values.bounds(),
        Reduction::Sum => values.bounds().map(|bounds| bounds.of_sum(axes.count)),
        _ => None,
    });
    Ok(result.with_vjp(&[values.track()], |result| reduce_vjp(values, result, axes.keeping(), reduction, divisor)))
}

fn reduce_vjp(
    values: &Tensor,
    result: &Tensor,
    axes: ReducedAxes,
    reduction: Reduction,
    divisor: f64,
) -> impl Vjp<Tensor> + use<> {
    let input = values.spec();
    let kept_shape = axes.result_shape(values.shape());
    let saved = (reduction != Reduction::Sum).then(|| (values.clone(), result.clone()));
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let gradient = gradient.reshape_unchecked(&kept_shape);
        let Some((values, result)) = &saved else {
            let share = if divisor == 1.0 { gradient } else { gradient.div_unchecked(divisor) };
            return inputs.add(0, || Ok(share.expand_unchecked(&input.shape)));
        };
        let gradient = gradient.widened();
        let result = result.reshape_unchecked(&kept_shape);
        let input_gradient = match reduction {
            // Elements that tie share the gradient equally.
            Reduction::Max | Reduction::Min => {
                let is_extreme = values.eq_unchecked(&result).cast(gradient.dtype());
                let ties = reduce(&is_extreme, &axes, Reduction::Sum, 1.0, is_extreme.dtype())?;
                gradient.div_unchecked(&ties).mul_unchecked(&is_extreme)
            }
            // `values / norm`, and the subgradient 0 where the norm is 0.
            Reduction::Norm => {
                let is_zero = result.eq_unchecked(0);
                let direction = values.widened().div_unchecked(&result.widened().masked_fill_unchecked(&is_zero, 1));
                gradient.masked_fill_unchecked(&is_zero, 0).mul_unchecked(&direction)
            }
            Reduction::Prod => gradient.mul_unchecked(&products_of_others(&values.widened(), &axes)?),
            _ => bail!(Unsupported, "value_and_grad", "the reduction {reduction:?} has no gradient"),
        };
        inputs.add(0, || Ok(input_gradient.cast(input.dtype)))
    }
}

/// For each element, the product of those before it times the product of those after it.
///
/// Dividing the whole product by the element would be simpler, but fails at a zero.
fn products_of_others(values: &Tensor, axes: &ReducedAxes) -> Result<Tensor> {
    let mut reduced_last: Shape = (0..values.ndim()).collect();
    reduced_last.sort_by_key(|&axis| axes.reduced[axis]);
    let mut inverse_order = reduced_last.clone();
    for (place, &axis) in reduced_last.iter().enumerate() {
        inverse_order[axis] = place;
    }
    let permuted = values.permute_unchecked(&reduced_last);
    let length = axes.count;
    let row_count = values.numel() / length;
    let exclusive_cumprod = |rows: &Tensor| {
        let after_one = pad(rows, &[0, 1], &[row_count, length + 1], Wrap::Nearest, Some(1.into()))?;
        cumprod(&after_one.narrow_unchecked(1, 0, length), 1)
    };
    let rows = permuted.reshape_unchecked(&[row_count, length]);
    let others =
        exclusive_cumprod(&rows)?.mul_unchecked(&exclusive_cumprod(&rows.flip_unchecked(1))?.flip_unchecked(1));
    Ok(others.reshape_unchecked(permuted.shape()).permute_unchecked(&inverse_order))
}
