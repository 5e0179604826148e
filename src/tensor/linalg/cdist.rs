//! Distances between all pairs of points.

use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::tensor::check::{check_alike, check_new};
use crate::{DType, Tensor, keep};

/// A matrix product pays from so many coordinates, and so many points on each side.
const LEAST_COORDINATES: usize = 9;

const LEAST_POINTS: usize = 32;

/// # Pairwise distances
impl Tensor {
    /// The distance in the `p`-norm from each point of `self`, `[.., n, d]`, to each of `other`, `[.., m, d]`. The result
    /// is `[.., n, m]`, and the batches broadcast.
    ///
    /// `p` is from 0 to infinity. The `[n, m, d]` differences are never stored. Close points get a distance as accurate as
    /// any other, and equal ones exactly zero, with a gradient of zero.
    ///
    /// Large Euclidean jobs use a matrix product, and then wait for the device to learn which pairs were too close for it.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let points = Tensor::from_vec(vec![0.0f32, 0.0, 3.0, 4.0], [2, 2], &Device::cpu())?;
    /// assert_eq!(points.cdist(&points, 2.0)?.to_vec::<f32>()?, [0.0, 5.0, 5.0, 0.0]);
    /// assert_eq!(points.cdist(&points, 1.0)?.to_vec::<f32>()?, [0.0, 7.0, 7.0, 0.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cdist(&self, other: &Tensor, p: f64) -> Result<Tensor> {
        self.check_float("cdist", "input", self)?;
        check_alike("cdist", self, other)?;
        let left = self.shape();
        let right = other.shape();
        let dtype = self.dtype();
        let (&[ref batch @ .., n, d], &[ref other_batch @ .., m, other_d]) = (left, right) else {
            bail!(Shape, "cdist", "needs points in rows, so two axes or more, not {left:?} and {right:?}");
        };
        let Some(batch) = broadcast_shapes(batch, other_batch).filter(|_| d == other_d) else {
            bail!(Shape, "cdist", "{left:?} and {right:?} need the same last size, and batches that broadcast");
        };
        if p.is_nan() || p < 0.0 {
            bail!(InvalidArgument, "cdist", "p must be from 0 to infinity, not {p}");
        }
        if check_new("cdist", &[&batch[..], &[n, m, d]].concat(), dtype, self.device())? == 0 {
            return Tensor::zeros([&batch[..], &[n, m]].concat(), dtype, self.device());
        }
        // Each coordinate is read many times.
        let [x, y] = [self.widened(), other.widened()];
        crate::eval([&x, &y])?;
        if p == 2.0 && d >= LEAST_COORDINATES && n.min(m) >= LEAST_POINTS {
            // Clusters have many pairs that are too close for f32, but few of those are too close for f64.
            let may_widen = x.dtype() == DType::F32 && x.device().supports(DType::F64);
            for (wide, share) in [(x.dtype(), 1.0 / 16.0)].into_iter().chain(may_widen.then_some((DType::F64, 1e-7))) {
                if let Some(distances) = by_product(&x.cast(wide), &y.cast(wide), share)? {
                    return Ok(distances.cast(dtype));
                }
            }
        }
        Ok(by_differences(&x, &y, p)?.cast(dtype))
    }
}

/// Pending. Each use makes its own, since the graph would store one that is held and read again.
fn differences(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    x.unsqueeze(-2)?.try_sub(y.unsqueeze(-3)?)
}

fn by_differences(x: &Tensor, y: &Tensor, p: f64) -> Result<Tensor> {
    let distances = differences(&x.detach(), &y.detach())?.norm(-1, p)?;
    Ok(distances.with_vjp(&[x.track(), y.track()], |distances| {
        let points = [x.clone(), y.clone()];
        let distances = distances.clone();
        move |gradient: Tensor, inputs| {
            gradient.eval()?;
            for (side, (axis, sign)) in [(-2, 1), (-3, -1)].into_iter().enumerate() {
                inputs.add(side, || {
                    let slopes = slopes(differences(&points[0], &points[1])?, &distances.unsqueeze(-1)?, p)?;
                    let sums = slopes.try_mul(gradient.unsqueeze(-1)?)?.sum(axis)?;
                    sums.try_mul(sign)?.sum_to(&points[side].spec())
                })?;
            }
            Ok(())
        }
    }))
}

/// The derivative of each distance by each difference. As in PyTorch, all that tie for the largest get a whole one.
fn slopes(differences: Tensor, distances: &Tensor, p: f64) -> Result<Tensor> {
    let shares = || differences.try_div(distances.masked_fill(&distances.eq(0)?, 1)?);
    match p {
        0.0 => Ok(differences.zeros_like()),
        1.0 => Ok(differences.sign()),
        2.0 => shares(),
        f64::INFINITY => differences.sign().try_mul(differences.abs().eq(distances)?),
        _ => shares()?.abs().masked_fill(&differences.eq(0)?, 1)?.pow(p - 1.0)?.try_mul(differences.sign()),
    }
}

/// Euclidean distances from |x|² + |y|² - 2 x·y. That cancels for a pair whose square is below a `share` of |x|² + |y|², so
/// those are measured again. `None` if their coordinates would take much more room than the operands and the result.
fn by_product(x: &Tensor, y: &Tensor, share: f64) -> Result<Option<Tensor>> {
    let centre = y.detach().mean(keep(-2))?;
    let left = x.try_sub(&centre)?;
    let right = y.try_sub(&centre)?;
    let mut distances = far_distances(&left, &right, share)?;
    distances.eval()?;
    let shape = distances.shape().to_vec();
    let d = x.size(-1)?;
    let (batch, &[n, m]) = shape.split_last_chunk().expect("they are matrices");
    let places = distances.lt(0)?.flatten().nonzero()?.flatten();
    if places.numel() == 0 {
        return Ok(Some(distances));
    }
    if places.numel() * d > distances.numel() + left.numel() + right.numel() {
        return Ok(None);
    }
    let pick = |points: &Tensor, count: usize, rows: Tensor| {
        let all = points.expand_unchecked(&[batch, &[count, d]].concat());
        all.reshape_unchecked(&[all.numel() / d, d]).index_select(0, &rows)
    };
    let columns = places.floor_divide(n * m)?.try_mul(m)?.try_add(places.remainder(m)?)?;
    let exact = pick(x, n, places.floor_divide(m)?)?.try_sub(pick(y, m, columns)?)?.norm(-1, 2.0)?;
    distances = distances.flatten();
    distances.index_copy_(0, &places, exact)?;
    Ok(Some(distances.reshape_unchecked(&shape)))
}

/// Pending, with -1 for each pair that is too close, or whose square is out of range.
fn far_distances(x: &Tensor, y: &Tensor, share: f64) -> Result<Tensor> {
    let lengths = x.square().sum(keep(-1))?.try_add(y.square().sum(keep(-1))?.t())?;
    let products = if y.ndim() == 2 { x.linear(y, None)? } else { x.matmul(&y.t())? };
    let squares = lengths.try_sub(products.try_mul(2)?)?;
    // Below this, products may have underflowed.
    let tiny = if x.dtype() == DType::F64 { 1e-280 } else { 1e-28 };
    let is_far = squares.gt(lengths.try_mul(share)?.try_add(tiny)?)?.try_bitand(squares.lt(f64::INFINITY)?)?;
    is_far.where_cond(is_far.where_cond(squares, 1)?.sqrt(), -1)
}
