//! Reductions. Each launches at once, with its input's pending work fused into the same kernel.

use smallvec::SmallVec;

use super::Tensor;
use crate::layout::Shape;
use crate::plan::{Plan, Reduce, Reduction};
use crate::{DType, Result};

/// The axes to reduce over.
#[derive(Clone)]
pub(crate) struct Over {
    pub reduced: SmallVec<[bool; 8]>,
    /// Whether the result has them, with size 1.
    pub keep: bool,
    /// The number of elements behind each result.
    pub count: usize,
}

impl Over {
    pub fn new(shape: &[usize], axes: &[usize], keep: bool) -> Over {
        let reduced = (0..shape.len()).map(|axis| axes.contains(&axis)).collect();
        Over { reduced, keep, count: axes.iter().map(|&axis| shape[axis]).product() }
    }

    pub fn keeping(&self) -> Over {
        Over { keep: true, ..self.clone() }
    }

    fn result_shape(&self, shape: &[usize]) -> Shape {
        let sizes = shape.iter().zip(&self.reduced);
        sizes.filter_map(|(&size, &reduced)| if reduced { self.keep.then_some(1) } else { Some(size) }).collect()
    }
}

/// Reduces `values` to a result of `dtype`, as [`Reduce`] describes. With no elements, an extreme is that of bools.
pub(crate) fn reduce(values: &Tensor, over: &Over, reduction: Reduction, divisor: f64, dtype: DType) -> Result<Tensor> {
    let (shape, device) = (over.result_shape(values.shape()), values.device());
    if over.count == 0 {
        let identity = if matches!(reduction, Reduction::Prod | Reduction::Min) { 1.0 } else { 0.0 };
        return Ok(Tensor::constant(&shape, (identity / divisor).into(), dtype, device));
    }
    Tensor::produce(&shape, dtype, device, |output| {
        values.consume(|fused| {
            let plan = Reduce { fused, reduction, reduced: &over.reduced, divisor, output, dtype };
            let as_map = plan.written_out(|map| values.backend().run(&Plan::Map(map)));
            as_map.unwrap_or_else(|| values.backend().run(&Plan::Reduce(plan)))
        })
    })
}
