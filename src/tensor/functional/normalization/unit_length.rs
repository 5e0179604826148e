//! Vectors scaled to a length of 1, and the cosine between two.

use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes, check_shape};
use crate::tensor::check::promote;
use crate::{Axes, Axis, Tensor, keep};

/// # Unit vectors
///
/// f16 and bf16 are computed in f32 and rounded once. Integers and bools give f32.
impl Tensor {
    /// `self / max(self.norm(axes, p), eps)`, so a vector of zeros stays zero. PyTorch's defaults are axis 1, a `p` of
    /// 2, and an `eps` of 1e-12.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3.0f32, 4.0, 0.0, 0.0], [2, 2], &Device::cpu())?;
    /// assert_eq!(x.normalize(1, 2.0, 1e-12)?.to_vec::<f32>()?, [0.6, 0.8, 0.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("l2_normalize", "normalise"))]
    pub fn normalize(&self, axes: impl Into<Axes>, p: f64, eps: f64) -> Result<Tensor> {
        Ok(self.widened().over_its_norm("normalize", axes.into(), p, eps)?.cast(self.dtype().or_f32()))
    }

    /// The cosine of the angle between vectors along `axis`, which it removes. The two tensors broadcast.
    ///
    /// Each length counts as at least `eps`, so a vector of zeros gives 0. PyTorch's defaults are axis 1 and 1e-8.
    ///
    /// For all pairs of many vectors, [`normalize`](Self::normalize) both sides and use `matmul`, which is faster.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let x = Tensor::from_vec(vec![3.0f32, 4.0, -2.0, 0.0], [2, 2], &Device::cpu())?;
    /// let east = Tensor::from_vec(vec![10.0f32, 0.0], [2], x.device())?;
    /// assert_eq!(x.cosine_similarity(&east, -1, 1e-8)?.to_vec::<f32>()?, [0.6, -1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("CosineSimilarity", "cos_sim"))]
    pub fn cosine_similarity(&self, other: &Tensor, axis: impl Into<Axis>, eps: f64) -> Result<Tensor> {
        let op = "cosine_similarity";
        self.same_device(op, other)?;
        let dtype = promote(op, self.dtype(), other.dtype())?.or_f32();
        let Some(shape) = broadcast_shapes(self.shape(), other.shape()) else {
            bail!(Shape, op, "the shapes {:?} and {:?} do not broadcast", self.shape(), other.shape());
        };
        check_shape(op, &shape)?;
        let axis = axis.into().resolve_allowing_scalar(op, &shape)?;

        // Each side is broadcast along `axis` alone, so that no length is computed twice.
        let unit_vectors = |side: &Tensor| {
            let mut expanded = Shape::from_elem(1, shape.len() - side.ndim());
            expanded.extend_from_slice(side.shape());
            if let Some(size) = expanded.get_mut(axis) {
                *size = shape[axis];
            }
            side.cast(dtype.computed_in()).expand_unchecked(&expanded).over_its_norm(op, axis.into(), 2.0, eps)
        };
        let products = unit_vectors(self)?.try_mul(unit_vectors(other)?)?;
        Ok(products.sum(axis)?.cast(dtype))
    }

    fn over_its_norm(&self, op: &'static str, axes: Axes, p: f64, eps: f64) -> Result<Tensor> {
        if p.is_nan() {
            bail!(InvalidArgument, op, "p is NaN");
        }
        if eps.is_nan() || eps < 0.0 {
            bail!(InvalidArgument, op, "eps must be 0 or more, not {eps}");
        }
        // So that a wrong axis is reported under the caller's name.
        self.reduced_axes(op, axes.clone())?;
        if self.numel() == 0 {
            return Ok(self.clone());
        }
        let norm = self.norm(keep(axes), p)?;
        self.try_div(norm.masked_fill(&norm.lt(eps)?, eps)?)
    }
}
