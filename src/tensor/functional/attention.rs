//! Scaled dot-product attention.

use crate::error::{Result, bail};
use crate::layout::{Shape, broadcast_shapes};
use crate::plan::Band;
use crate::primitives::{AttentionOperands, attend};
use crate::tensor::check::check_new;
use crate::{Attention, DType, Tensor};

/// # Attention
impl Tensor {
    /// `softmax(self @ keys.T * scale + mask) @ values`, from the shapes `[.., heads, positions, width]`.
    ///
    /// The three have one float dtype. Keys and values may have fewer heads, each shared by a group of neighbouring heads,
    /// and the axes in front broadcast. Values may have another width. A query that sees no key gives zeros.
    /// A hidden key counts for nothing in the result and in the gradients, even if it or its value is NaN or infinite.
    ///
    /// No more than a part of the scores is ever stored, forwards or backwards. Keys and values are read where they lie,
    /// provided that their last axis is contiguous, and a new number of keys compiles nothing.
    ///
    /// ```
    /// # use cltensor::{Attention, DType, Device, Rng};
    /// let (mut rng, device) = (Rng::new(1), Device::cpu());
    /// let queries = rng.normal([2, 8, 10, 64], DType::F32, &device)?;
    /// let keys = rng.normal([2, 4, 10, 64], DType::F32, &device)?;
    /// let mixed = queries.scaled_dot_product_attention(&keys, &keys, Attention::default().causal(0))?;
    /// assert_eq!(mixed.shape(), [2, 8, 10, 64]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn scaled_dot_product_attention(&self, keys: &Tensor, values: &Tensor, options: Attention) -> Result<Tensor> {
        let op = "scaled_dot_product_attention";
        let dtype = self.dtype();
        let all = [self, keys, values];
        for (name, operand) in ["queries", "keys", "values"].into_iter().zip(all) {
            self.check_float(op, name, operand)?;
            if operand.dtype() != dtype {
                bail!(
                    DType,
                    op,
                    "the queries are {dtype} and the {name} {}; convert one with to_dtype",
                    operand.dtype()
                );
            }
        }
        let shapes = all.map(Tensor::shape);
        let refuse = |problem: String| {
            bail!(Shape, op, "{problem}: queries {:?}, keys {:?}, values {:?}", shapes[0], shapes[1], shapes[2])
        };
        let ndim = self.ndim().max(keys.ndim()).max(values.ndim());
        let split = |shape: &[usize]| (Shape::from_slice(&shape[..shape.len().saturating_sub(3)]), last_three(shape));
        let [
            (mut batch, [heads, count, width]),
            (of_keys, [key_heads, key_count, key_width]),
            (of_values, value_sizes),
        ] = shapes.map(split);
        let [value_heads, value_count, value_width] = value_sizes;
        if shapes.iter().any(|shape| shape.len() < 2) || width != key_width || key_count != value_count {
            return refuse(
                "each needs [.., positions, width], with keys as wide as the queries and as many as the values".into(),
            );
        }
        let shared = if key_heads == 1 { value_heads } else { key_heads };
        let heads = if heads == 1 { shared } else { heads };
        if ![1, shared].contains(&value_heads) || !heads.is_multiple_of(shared) {
            return refuse(format!(
                "{key_heads} heads of keys and {value_heads} of values do not divide {heads} heads of queries"
            ));
        }
        match broadcast_shapes(&batch, &of_keys).and_then(|batch| broadcast_shapes(&batch, &of_values)) {
            Some(all) => batch = all,
            None => return refuse("the axes before the heads do not broadcast".into()),
        }
        if count.max(key_count) > Band::LONGEST
            || batch.iter().fold(heads, |all, &size| all.saturating_mul(size)) > Band::LONGEST
        {
            return refuse(format!("the limit is {} positions, and as many heads in all", Band::LONGEST));
        }
        let with = |last: [usize; 3]| -> Shape { batch.iter().copied().chain(last).collect() };
        let shown = |last: [usize; 3]| Shape::from_slice(&with(last)[batch.len() + 3 - ndim..]);
        let shape = shown([heads, count, value_width]);
        let (band, scale) = options.band_and_scale(op, width, dtype.computed_in())?;
        if let Some(mask) = &options.mask {
            self.check_attention_mask(op, mask, &shown([heads, count, key_count]))?;
        }
        if check_new(op, &shape, dtype, self.device())? == 0 || key_count == 0 {
            return Ok(Tensor::zeros_unchecked(&shape, dtype, self.device()));
        }

        let batches = batch.iter().product();
        let fold = |operand: &Tensor, [heads, rows, columns]: [usize; 3]| match columns {
            0 => Tensor::zeros_unchecked(&[batches, heads, rows, 1], dtype, self.device()),
            _ => operand
                .expand_unchecked(&with([heads, rows, columns]))
                .reshape_unchecked(&[batches, heads, rows, columns]),
        };
        let mask = options.mask.map(|mask| {
            let (front, last) = split(mask.shape());
            let mask = if [DType::Bool, dtype].contains(&mask.dtype()) { mask } else { mask.cast(dtype.computed_in()) };
            if front.iter().all(|&size| size == 1) {
                mask.reshape_unchecked(&[1, last[0], last[1], last[2]])
            } else {
                fold(&mask, last)
            }
        });
        let queries = fold(self, [heads, count, width]);
        let keys = fold(keys, [shared, key_count, width]);
        let values = fold(values, [shared, key_count, value_width]);
        Ok(attend(AttentionOperands { queries, keys, values, mask, band, scale })?.reshape_unchecked(&shape))
    }

    fn check_attention_mask(&self, op: &'static str, mask: &Tensor, scores: &[usize]) -> Result<()> {
        self.same_device(op, mask)?;
        if mask.dtype() != DType::Bool && !mask.dtype().is_float() {
            bail!(DType, op, "the mask must be bool or a float, not {}; make bools with a comparison", mask.dtype());
        }
        if broadcast_shapes(mask.shape(), scores).is_none_or(|shape| shape[..] != *scores) {
            bail!(Shape, op, "the mask {:?} does not broadcast to the scores {scores:?}", mask.shape());
        }
        Ok(())
    }
}

/// With sizes of 1 for the axes that it lacks.
fn last_three(shape: &[usize]) -> [usize; 3] {
    [2, 1, 0].map(|from_end| shape.iter().copied().nth_back(from_end).unwrap_or(1))
}

impl Attention {
    fn band_and_scale(&self, op: &'static str, width: usize, dtype: DType) -> Result<(Band, f64)> {
        let scale = self.scale.unwrap_or_else(|| (width.max(1) as f64).sqrt().recip());
        if !scale.is_finite() || (dtype == DType::F32 && (scale as f32).is_infinite()) {
            bail!(InvalidArgument, op, "the scale must be finite in {dtype}, not {scale:e}");
        }
        if self.window == Some(0) {
            bail!(InvalidArgument, op, "the window must hold at least one key");
        }
        let own = self.causal.unwrap_or(0) as i128;
        let reach = self.window.map_or(i128::MAX / 2, |size| size as i128 - 1);
        let bound = |bound: i128| bound.clamp(Band::ALL.lower as i128, Band::ALL.upper as i128) as isize;
        Ok((Band { lower: bound(own - reach), upper: bound(if self.causal.is_some() { own } else { reach }) }, scale))
    }
}
