//! Rotary position embeddings (RoPE).

use crate::error::{Result, bail};
use crate::layout::{MAX_AXES, broadcast_shapes};
use crate::{DType, Pairs, Tensor};

/// # Rotary position embeddings
impl Tensor {
    /// Rotary position embedding (RoPE): rotates each pair of elements along the last axis by an angle, which is given
    /// as its cosine and its sine.
    ///
    /// `cos` and `sin` broadcast to this shape with its last axis halved. For `[.., heads, positions, head_dim]`, they
    /// are usually `[positions, head_dim / 2]`. The result is lazy. f16 and bf16 are computed in f32 and rounded once.
    ///
    /// ```
    /// # use cltensor::{Device, Pairs, Tensor};
    /// let x = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [1, 4], &Device::cpu())?;
    /// let cos = Tensor::from_vec(vec![0.0f32, 1.0], [1, 2], x.device())?; // a quarter turn, and none
    /// let sin = 1.0 - &cos;
    /// assert_eq!(x.rope(&cos, &sin, Pairs::Halves)?.to_vec::<f32>()?, [-3.0, 2.0, 1.0, 4.0]);
    /// assert_eq!(x.rope(&cos, &sin, Pairs::Neighbours)?.to_vec::<f32>()?, [-2.0, 1.0, 3.0, 4.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("rotary_embedding", "apply_rotary_pos_emb"))]
    pub fn rope(&self, cos: &Tensor, sin: &Tensor, pairs: Pairs) -> Result<Tensor> {
        let op = "rope";
        let shape = self.shape();
        self.check_float(op, "input", self)?;
        let Some((&head_dim, leading)) = shape.split_last().filter(|(head_dim, _)| head_dim.is_multiple_of(2)) else {
            bail!(Shape, op, "needs a last axis of even size, but the shape is {shape:?}");
        };
        if shape.len() == MAX_AXES {
            bail!(Shape, op, "needs an axis for its pairs, and {shape:?} has all {MAX_AXES} that a tensor may have");
        }
        let half = [leading, &[head_dim / 2]].concat();
        for (name, table) in [("cosines", cos), ("sines", sin)] {
            self.check_float(op, name, table)?;
            if broadcast_shapes(table.shape(), &half).is_none_or(|both| both[..] != half) {
                bail!(Shape, op, "the {name} {:?} do not broadcast to {half:?}, the pairs of {shape:?}", table.shape());
            }
        }
        let (axis, sizes) = match pairs {
            Pairs::Halves => (leading.len(), [2, head_dim / 2]),
            Pairs::Neighbours => (leading.len() + 1, [head_dim / 2, 2]),
        };
        let split = self.reshape_unchecked(&[leading, &sizes].concat());
        let wide = self.dtype().computed_in();
        let multiply = |pairs: &Tensor, table: &Tensor| {
            pairs.cast(wide) * table.expand_unchecked(&half).viewed(|layout| layout.insert_axis(axis, 2, 0)).cast(wide)
        };
        // A pair (a, b) becomes (a cos - b sin, b cos + a sin).
        let cos_terms = multiply(&split, cos);
        let sin_terms = multiply(&split.flip_unchecked(axis), sin);
        let is_second = Tensor::positions(&[2, 1][..split.ndim() - axis], self.device()).cast(DType::Bool);
        Ok((cos_terms + is_second.where_cond(&sin_terms, -&sin_terms)?).cast(self.dtype()).reshape_unchecked(shape))
    }
}
