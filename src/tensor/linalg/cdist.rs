//! Distances between all pairs of points.

use crate::error::{Result, bail};
use crate::layout::broadcast_shapes;
use crate::tensor::check::{check_factors, check_new};
use crate::{DType, Tensor, keep};

/// A matrix product is quicker than the differences from this many coordinates, and this many points on each side.
const GEMM_MIN_COORDINATES: usize = 9;

const GEMM_MIN_POINTS: usize = 32;

/// # Pairwise distances
impl Tensor {
    /// The distance in the `p`-norm from each point of `self`, `[.., n, d]`, to each of `other`, `[.., m, d]`. The
    /// result is `[.., n, m]`, and the batches broadcast.
    ///
    /// `p` is from 0 to infinity. The `[n, m, d]` differences are never stored. The distance of close points is as
    /// accurate as any other. Equal points get exactly zero, with a gradient of zero.
    ///
    /// For large inputs with `p = 2` it uses a matrix product. It then waits for the device, to learn which pairs were
    /// so close that they must be computed again.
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
        check_factors("cdist", self, other)?;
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
        let x = self.widened();
        let y = other.widened();
        crate::eval([&x, &y])?;
        if p == 2.0 && d >= GEMM_MIN_COORDINATES && n.min(m) >= GEMM_MIN_POINTS {
            // Clusters have many pairs that are too close for f32, but few of those are too close for f64.
            let may_widen = x.dtype() == DType::F32 && x.device().supports(DType::F64);
            let attempts = [Some((x.dtype(), 1.0 / 16.0)), may_widen.then_some((DType::F64, 1e-7))];
            for (wide, threshold) in attempts.into_iter().flatten() {
                if let Some(distances) = by_product(&x.cast(wide), &y.cast(wide), threshold)? {
                    return Ok(distances.cast(dtype));
                }
            }
        }
        Ok(by_differences(&x, &y, p)?.cast(dtype))
    }
}

/// The pending `[.., n, m, d]` differences. Each use builds them afresh: the graph would store a node that is held and
/// read twice.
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
                    let derivatives = derivatives(differences(&points[0], &points[1])?, &distances.unsqueeze(-1)?, p)?;
                    let sums = derivatives.try_mul(gradient.unsqueeze(-1)?)?.sum(axis)?;
                    sums.try_mul(sign)?.sum_to(&points[side].spec())
                })?;
            }
            Ok(())
        }
    }))
}

/// The derivative of each distance with respect to each difference. For an infinite `p`, every difference that ties for
/// the largest gets a derivative of 1, as in PyTorch.
fn derivatives(differences: Tensor, distances: &Tensor, p: f64) -> Result<Tensor> {
    let ratios = || differences.try_div(distances.masked_fill(&distances.eq(0)?, 1)?);
    match p {
        0.0 => Ok(differences.zeros_like()),
        1.0 => Ok(differences.sign()),
        2.0 => ratios(),
        f64::INFINITY => differences.sign().try_mul(differences.abs().eq(distances)?),
        _ => ratios()?.abs().masked_fill(&differences.eq(0)?, 1)?.pow(p - 1.0)?.try_mul(differences.sign()),
    }
}

/// Euclidean distances from |x|² + |y|² - 2 x·y. That loses digits to cancellation where it is below `threshold` times
/// |x|² + |y|², so such pairs are computed again from their differences. `None` if there are so many that their
/// coordinates would take more memory than the operands and the result together.
fn by_product(x: &Tensor, y: &Tensor, threshold: f64) -> Result<Option<Tensor>> {
    let centre = y.detach().mean(keep(-2))?;
    let left = x.try_sub(&centre)?;
    let right = y.try_sub(&centre)?;
    let mut distances = far_distances(&left, &right, threshold)?;
    distances.eval()?;
    let shape = distances.shape().to_vec();
    let d = x.size(-1)?;
    let (batch, &[n, m]) = shape.split_last_chunk().expect("they are matrices");
    let close_pairs = distances.lt(0)?.flatten().nonzero()?.flatten();
    if close_pairs.numel() == 0 {
        return Ok(Some(distances));
    }
    if close_pairs.numel() * d > distances.numel() + left.numel() + right.numel() {
        return Ok(None);
    }
    let pick = |points: &Tensor, count: usize, rows: Tensor| {
        let all = points.expand_unchecked(&[batch, &[count, d]].concat());
        all.reshape_unchecked(&[all.numel() / d, d]).index_select(0, &rows)
    };
    let columns = close_pairs.floor_divide(n * m)?.try_mul(m)?.try_add(close_pairs.remainder(m)?)?;
    let exact = pick(x, n, close_pairs.floor_divide(m)?)?.try_sub(pick(y, m, columns)?)?.norm(-1, 2.0)?;
    distances = distances.flatten();
    distances.index_copy_(0, &close_pairs, exact)?;
    Ok(Some(distances.reshape_unchecked(&shape)))
}

/// The pending distances, with -1 for each pair that is too close or whose square is out of range.
fn far_distances(x: &Tensor, y: &Tensor, threshold: f64) -> Result<Tensor> {
    let squared_norms = x.square().sum(keep(-1))?.try_add(y.square().sum(keep(-1))?.t())?;
    let products = if y.ndim() == 2 { x.linear(y, None)? } else { x.matmul(&y.t())? };
    let squares = squared_norms.try_sub(products.try_mul(2)?)?;
    // Below this, products may have underflowed.
    let tiny = if x.dtype() == DType::F64 { 1e-280 } else { 1e-28 };
    let is_far =
        squares.gt(squared_norms.try_mul(threshold)?.try_add(tiny)?)?.try_bitand(squares.lt(f64::INFINITY)?)?;
    is_far.where_cond(is_far.where_cond(squares, 1)?.sqrt(), -1)
}
