//! Reductions, statistics and scans. A reduction launches at once, with its input's pending work fused into its kernel.

/// `sum`, `prod`, `mean`, `nansum`, `nanmean`, `count_nonzero`, `logsumexp`.
mod sum;

/// `max`, `min`, `argmax`, `argmin`.
mod min_max;

/// `all`, `any`.
mod all_any;

/// `allclose`.
mod allclose;

/// `norm`.
mod norm;

/// `var`, `std`.
mod variance;

/// `median`, `median_with_indices`, `quantile`.
mod quantile;

/// `cov`, `corrcoef`.
mod covariance;

/// `histc`, `bincount`.
mod histogram;

/// `cumsum`, `cumprod`, `cummax`, `cummin`.
mod cumulative;

/// `diff`.
mod diff;

use crate::error::Result;
use crate::primitives::ReducedAxes;
use crate::{Axes, Tensor};

impl Tensor {
    /// The axes to reduce over, checked.
    pub(super) fn reduced_axes(&self, op: &'static str, axes: impl Into<Axes>) -> Result<ReducedAxes> {
        let axes = axes.into();
        Ok(ReducedAxes::new(self.shape(), &axes.resolve(op, self.shape())?, axes.keep))
    }

    /// Gives `result`, a reduction that was computed from detached values, its dtype and a VJP of its own. `derivative`
    /// is called with the widened values, and the result with its reduced axes kept.
    fn with_reduction_vjp(
        &self,
        result: Tensor,
        reduced: &ReducedAxes,
        derivative: impl Fn(&Tensor, &Tensor) -> Result<Tensor> + Send + Sync + 'static,
    ) -> Tensor {
        let dtype = self.dtype().or_f32();
        if !self.is_tracked() {
            return result.cast(dtype);
        }
        let result = result.cast(dtype.computed_in()).with_vjp(&[self.track()], |result| {
            let values = self.clone();
            let result = result.clone();
            let kept = reduced.keeping().result_shape(self.shape());
            move |gradient, inputs| {
                let derivative = derivative(&values.widened(), &result.reshape_unchecked(&kept))?;
                inputs.add(0, || Ok(gradient.reshape_unchecked(&kept).try_mul(derivative)?.cast(dtype)))
            }
        });
        result.cast(dtype)
    }
}
