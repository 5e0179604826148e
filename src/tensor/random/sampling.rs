//! Dropout, permutations and weighted sampling. Each counts as one call of its generator.

use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::primitives::{Bounds, Indices, gather};
use crate::{DType, Device, Order, Rng, Tensor, keep};

/// Up to this many draws from a row, one pass over it for each costs less than the launches of a binary search.
const FEW_DRAWS: usize = 16;

impl Rng {
    /// Dropout: zeroes each element with probability `p`, and divides the others by `1 - p`. For inference, pass a `p`
    /// of 0, which draws nothing.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Rng, Tensor};
    /// let dropped = Rng::new(7).dropout(&Tensor::ones([10_000], DType::F32, &Device::cpu())?, 0.5)?;
    /// assert!(dropped.max(..)?.item::<f32>()? == 2.0 && (dropped.mean(..)?.item::<f32>()? - 1.0).abs() < 0.05);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn dropout(&mut self, x: &Tensor, p: f64) -> Result<Tensor> {
        if !(0.0..=1.0).contains(&p) {
            bail!(InvalidArgument, "dropout", "the probability {p} is not between 0 and 1");
        }
        if !x.dtype().is_float() {
            bail!(DType, "dropout", "needs floats, not {}; convert them with to_dtype", x.dtype());
        }
        if p == 0.0 {
            return Ok(x.unchanged());
        }
        let kept = self.bernoulli(x.shape(), 1.0 - p, x.device())?;
        Ok(x * kept * if p == 1.0 { 0.0 } else { 1.0 / (1.0 - p) })
    }

    /// A random permutation of `0..count`, as i64. It is the same on every device.
    #[doc(alias("randperm", "shuffle"))]
    pub fn permutation(&mut self, count: usize, device: &Device) -> Result<Tensor> {
        self.draw("permutation", &[count], DType::I64, device, |keys, _| Ok(keys.sort(0, Order::Ascending)?.1))
    }

    /// Draws `count` indices along the last axis, as i64, each with a probability in proportion to its weight.
    ///
    /// Weights must be finite and not negative. Each row needs one positive weight, or `count` of them without
    /// `replacement`. Checking that waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Rng, Tensor};
    /// let weights = Tensor::from_vec(vec![0.0f32, 5.0, 0.0], [3], &Device::cpu())?;
    /// assert_eq!(Rng::new(7).multinomial(&weights, 2, true)?.to_vec::<i64>()?, [1, 1]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("choice", "categorical"))]
    pub fn multinomial(&mut self, weights: &Tensor, count: usize, replacement: bool) -> Result<Tensor> {
        let op = "multinomial";
        let device = weights.device();
        let &[ref rows @ .., choices @ (1..)] = weights.shape() else {
            bail!(Shape, op, "the weights {:?} have no last axis to choose from", weights.shape());
        };
        if !weights.dtype().is_float() {
            bail!(DType, op, "the weights must be floats, not {}; convert them with to_dtype", weights.dtype());
        }
        if count > choices && !replacement {
            bail!(InvalidArgument, op, "cannot draw {count} of {choices} without replacement");
        }
        weights.eval()?;
        let weights = weights.detach().widened();
        check_weights(&weights, if replacement { 1 } else { count })?;
        if !replacement && count > 1 {
            // The Gumbel top-k trick: add Gumbel noise to the log-weights, and take the largest.
            return self.draw(op, weights.shape(), DType::I64, device, |words, _| {
                let below_one = (words.cast(weights.dtype()) * 0.5f64.powi(64)).clamp(1e-30, 1.0 - 6e-8)?;
                Ok((weights.log() - (-(-below_one).log1p()).log()).topk(count, -1, Order::Descending)?.1)
            });
        }
        // Inverse transform sampling. The cumulative weights are integers, and so exact: a weight of zero is never
        // drawn.
        let scale = 2f64.powi(62 - choices.next_power_of_two().ilog2() as i32);
        let shape: Shape = rows.iter().copied().chain([count]).collect();
        self.draw(op, &shape, DType::I64, device, |words, _| {
            let cumulative = (&weights / weights.max(keep(-1))? * scale).cast(DType::I64).cumsum(-1)?;
            let points = words.mul_high(cumulative.narrow(-1, choices - 1, 1)?.cast(DType::U64))?.cast(DType::I64);
            Ok(search_cumulative(&cumulative, &points.dense()?)?.with_bounds(Bounds::below(choices)))
        })
    }
}

fn check_weights(weights: &Tensor, needed: usize) -> Result<()> {
    if weights.numel() == 0 {
        return Ok(());
    }
    // One wrong weight takes its row's count below zero.
    let is_valid = weights.ge(0)? & weights.isfinite();
    let wrong = -(weights.size(-1)? as i64);
    match is_valid.where_cond(weights.gt(0)?, wrong)?.sum(-1)?.min(..)?.item::<i64>()? {
        ..0 => bail!(InvalidArgument, "multinomial", "a weight is negative, infinite or NaN"),
        fewest if (fewest as usize) < needed => {
            bail!(InvalidArgument, "multinomial", "a row has {fewest} weights above zero, and needs {needed}")
        }
        _ => Ok(()),
    }
}

/// For each of a row's `points`, how many of its ascending `cumulative` weights are at or below it. Every point is
/// below the last.
fn search_cumulative(cumulative: &Tensor, points: &Tensor) -> Result<Tensor> {
    let axis = cumulative.ndim() - 1;
    let size = cumulative.size(-1)?;
    if points.size(-1)? <= FEW_DRAWS {
        return cumulative.unsqueeze(-2)?.le(points.unsqueeze(-1)?)?.sum(-1);
    }
    let mut found = points.zeros_like();
    for step in (0..=size.ilog2()).rev().map(|bit| 1usize << bit) {
        let index = (&found + (step - 1)).minimum(size - 1)?;
        let end = gather(cumulative, &Indices { axis, size, shape: points.shape().into(), index, slices: false })?;
        found = end.le(points)?.where_cond(&found + step, &found)?.dense()?;
    }
    Ok(found)
}
