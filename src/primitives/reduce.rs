//! Reductions. Each launches at once, with its input's pending work fused into the same kernel.

use smallvec::SmallVec;

use super::vjp::InputGradients;
use super::vjp::Vjp;
use super::{Tensor, cumprod, pad};
use crate::error::bail;
use crate::layout::Shape;
use crate::plan::{Plan, Reduce, Reduction, Wrap};
use crate::{DType, Result};

/// The axes to reduce over.
#[derive(Clone)]
pub(crate) struct ReducedAxes {
    pub reduced: SmallVec<[bool; 8]>,
    /// Whether the result has them, with size 1.
    pub keep: bool,
    /// The number of elements behind each result.
    pub count: usize,
}

impl ReducedAxes {
    pub fn new(shape: &[usize], axes: &[usize], keep: bool) -> ReducedAxes {
        let reduced = (0..shape.len()).map(|axis| axes.contains(&axis)).collect();
        ReducedAxes { reduced, keep, count: axes.iter().map(|&axis| shape[axis]).product() }
    }

    pub fn keeping(&self) -> ReducedAxes {
        ReducedAxes { keep: true, ..self.clone() }
    }

    pub fn result_shape(&self, shape: &[usize]) -> Shape {
        let sizes = shape.iter().zip(&self.reduced);
        sizes.filter_map(|(&size, &reduced)| if reduced { self.keep.then_some(1) } else { Some(size) }).collect()
    }
}

/// Reduces `values` to a result of `dtype`, as [`Reduce`] describes. With no elements, an extreme is that of bools.
pub(crate) fn reduce(
    values: &Tensor,
    over: &ReducedAxes,
    reduction: Reduction,
    divisor: f64,
    dtype: DType,
) -> Result<Tensor> {
    let shape = over.result_shape(values.shape());
    let device = values.device();
    if over.count == 0 {
        let identity = if matches!(reduction, Reduction::Prod | Reduction::Min) { 1.0 } else { 0.0 };
        return Ok(Tensor::full_unchecked(&shape, (identity / divisor).into(), dtype, device));
    }
    let result = Tensor::produce(&shape, dtype, device, |output| {
        values.consume(|fused| {
            let plan = Reduce { fused, reduction, reduced: &over.reduced, divisor, output, dtype };
            let as_map = plan.written_out(|map| values.backend().run(&Plan::Map(map)));
            as_map.unwrap_or_else(|| values.backend().run(&Plan::Reduce(plan)))
        })
    })?;
    Ok(result.with_vjp(&[values.track()], |result| rule(values, result, over.keeping(), reduction, divisor)))
}

fn rule(
    values: &Tensor,
    result: &Tensor,
    over: ReducedAxes,
    reduction: Reduction,
    divisor: f64,
) -> impl Vjp<Tensor> + use<> {
    let form = values.spec();
    let kept = over.result_shape(values.shape());
    let saved = (reduction != Reduction::Sum).then(|| (values.clone(), result.clone()));
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        let gradient = gradient.reshape_unchecked(&kept);
        let Some((values, result)) = &saved else {
            let share = if divisor == 1.0 { gradient } else { gradient.div_unchecked(divisor) };
            return inputs.add(0, || Ok(share.expand_unchecked(&form.shape)));
        };
        let gradient = gradient.widened();
        let result = result.reshape_unchecked(&kept);
        let slope = match reduction {
            Reduction::Max | Reduction::Min => {
                let wins = values.eq_unchecked(&result).cast(gradient.dtype());
                let ties = reduce(&wins, &over, Reduction::Sum, 1.0, wins.dtype())?;
                gradient.div_unchecked(&ties).mul_unchecked(&wins)
            }
            Reduction::Norm => {
                let is_zero = result.eq_unchecked(0);
                let direction = values.widened().div_unchecked(&result.widened().masked_fill_unchecked(&is_zero, 1));
                gradient.masked_fill_unchecked(&is_zero, 0).mul_unchecked(&direction)
            }
            Reduction::Prod => gradient.mul_unchecked(&products_of_others(&values.widened(), &over)?),
            _ => bail!(Unsupported, "value_and_grad", "the reduction {reduction:?} has no gradient"),
        };
        inputs.add(0, || Ok(slope.cast(form.dtype)))
    }
}

/// For each element, the product of those before it times that of those after it. With no division, zeros are exact.
fn products_of_others(values: &Tensor, over: &ReducedAxes) -> Result<Tensor> {
    let mut order: Shape = (0..values.ndim()).collect();
    order.sort_by_key(|&axis| over.reduced[axis]);
    let mut back = order.clone();
    order.iter().enumerate().for_each(|(place, &axis)| back[axis] = place);
    let moved = values.permute_unchecked(&order);
    let shape = [values.numel() / over.count, over.count];
    let of_earlier = |rows: &Tensor| {
        let after_one = pad(rows, &[0, 1], &[shape[0], over.count + 1], Wrap::Nearest, Some(1.into()))?;
        cumprod(&after_one.narrow_unchecked(1, 0, over.count), 1)
    };
    let rows = moved.reshape_unchecked(&shape);
    let others = of_earlier(&rows)?.mul_unchecked(&of_earlier(&rows.flip_unchecked(1))?.flip_unchecked(1));
    Ok(others.reshape_unchecked(moved.shape()).permute_unchecked(&back))
}
