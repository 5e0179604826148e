//! What softmax, layer norm and RMS norm share: one kernel where that suits the shape, and otherwise two reductions
//! and a map.

use crate::error::Result;
use crate::layout::around_axis;
use crate::plan::{Normalization, Normalize};
use crate::primitives::{ReducedAxes, finite_or_nan};
use crate::{Tensor, keep, primitives};

/// A row longer than this is normalised in steps, which use the whole device, unless there is a row for every core.
const LONG_ROW: usize = 1 << 16;

impl Tensor {
    pub(super) fn normalize_rows(
        &self,
        kind: Normalization,
        axis: usize,
        affine: [Option<&Tensor>; 2],
        eps: f64,
    ) -> Result<Tensor> {
        let dtype = self.dtype().or_f32();
        let [rows, length, inner] = around_axis(self.shape(), axis);
        // The row kernel needs the axis to be last, and gives each row to one work-group.
        let longest = if rows < self.device().info().cores() { LONG_ROW } else { Normalize::LONGEST_ROW };
        let is_in_steps = inner > 1 || length > longest;
        if self.backend().is_warming_up() && self.numel() > 0 && (is_in_steps || length > LONG_ROW) {
            self.try_both_ways(kind, affine, eps)?;
        }
        if self.numel() > 0 && is_in_steps {
            self.check_room(dtype)?;
            let result = self.normalize_in_steps(kind, axis, affine, eps)?.cast(dtype);
            return result.eval().map(|()| result);
        }
        primitives::normalize(&self.cast(dtype), kind, axis, affine, eps)
    }

    /// Another batch size may choose the other way, so this runs both on a small tensor of the same dtypes.
    fn try_both_ways(&self, kind: Normalization, affine: [Option<&Tensor>; 2], eps: f64) -> Result<()> {
        let small =
            |shape: &[usize], like: &Tensor| Tensor::zeros_unchecked(shape, like.dtype(), like.device()).dense();
        let rows = small(&[2, 2], self)?;
        let [weight, bias] = affine.map(|vector| vector.map(|vector| small(&[2], vector)).transpose());
        let affine = [weight?, bias?];
        let affine = affine.each_ref().map(Option::as_ref);
        rows.normalize_in_steps(kind, 1, affine, eps)?.eval()?;
        primitives::normalize(&rows.cast(rows.dtype().or_f32()), kind, 1, affine, eps).map(drop)
    }

    /// The same result from reductions and elementwise operations, for any axis and any length.
    fn normalize_in_steps(
        &self,
        kind: Normalization,
        axis: usize,
        [weight, bias]: [Option<&Tensor>; 2],
        eps: f64,
    ) -> Result<Tensor> {
        let wide = self.widened();
        let centred = match kind {
            Normalization::Softmax | Normalization::LogSoftmax => wide.try_sub(wide.detach().max(keep(axis))?)?,
            Normalization::LayerNorm => wide.centred(&ReducedAxes::new(wide.shape(), &[axis], true))?,
            Normalization::RmsNorm => wide.clone(),
        };
        let mut result = match kind {
            Normalization::Softmax => centred.exp().try_div(centred.exp().sum(keep(axis))?)?,
            Normalization::LogSoftmax => centred.try_sub(centred.exp().sum(keep(axis))?.log())?,
            _ => {
                let squares = centred.square().mean(keep(axis))?;
                let squares = if kind == Normalization::LayerNorm { finite_or_nan(&squares) } else { squares };
                centred.try_mul(squares.try_add(eps)?.rsqrt())?
            }
        };
        if let Some(weight) = weight {
            result = result.try_mul(weight.cast(wide.dtype()))?;
        }
        bias.map_or(Ok(result.clone()), |bias| result.try_add(bias.cast(wide.dtype())))
    }
}
