//! The norms whose statistics span a channel or a group of channels: batch norm in training, and group norm.

use super::conditioning::pivot;
use super::tape::Track;
use super::totals::{Form, Inputs};
use super::{Over, Tensor, eval, reduce};
use crate::Result;
use crate::ops::{Binary, Unary};
use crate::plan::Reduction;

/// Which elements of `[images, channels, ..]` share a mean and a variance.
#[derive(Clone, Copy)]
pub(crate) enum Among {
    /// Those of one channel, in all the images.
    Batch,
    /// Those of one image, in one of so many groups of channels.
    Groups(usize),
}

/// The mean and the biased variance of a tensor that is not empty, widened, as `[images or 1, channels, 1, ..]`.
pub(crate) struct Statistics {
    mean: Mean,
    pub variance: Tensor,
}

/// A mean in two terms, which together hold more digits than one float: see [`pivot`].
#[derive(Clone)]
struct Mean {
    pivot: Tensor,
    rest: Tensor,
}

impl Mean {
    fn taken_from(&self, input: &Tensor) -> Tensor {
        input.widened().minus(&self.pivot).minus(&self.rest)
    }
}

impl Among {
    /// The sums in each channel, and in each image unless the batch shares them.
    fn sums(self, values: &Tensor, divisor: usize) -> Result<Tensor> {
        let axes = Vec::from_iter((2..values.ndim()).chain(matches!(self, Among::Batch).then_some(0)));
        reduce(values, &Over::new(values.shape(), &axes, true), Reduction::Sum, divisor as f64, values.dtype())
    }

    /// The elements that share a mean.
    fn count(self, shape: &[usize]) -> usize {
        shape[2..].iter().product::<usize>()
            * if let Among::Groups(groups) = self { shape[1] / groups } else { shape[0] }
    }

    /// Gives each of `sums` the total of its group.
    fn shared(self, sums: Tensor) -> Result<Tensor> {
        let Among::Groups(groups) = self else { return Ok(sums) };
        let shape = [sums.shape()[0], groups, sums.shape()[1] / groups];
        let totals = reduce(&sums.reshaped(&shape), &Over::new(&shape, &[2], true), Reduction::Sum, 1.0, sums.dtype())?;
        Ok(totals.broadcast(&shape).reshaped(sums.shape()))
    }

    /// A typical element among those that share each mean.
    fn pivots(self, input: &Tensor) -> Result<Tensor> {
        let Among::Groups(groups) = self else {
            return pivot(input, &Vec::from_iter((2..input.ndim()).chain([0]))).widened().dense();
        };
        let (images, channels) = (input.shape()[0], input.shape()[1]);
        let grouped = input.reshaped(&[&[images, groups, channels / groups], &input.shape()[2..]].concat());
        let pivots = pivot(&grouped, &Vec::from_iter(2..grouped.ndim())).widened();
        let ones = vec![1; input.ndim() - 2];
        let for_channels = pivots.broadcast(&[&grouped.shape()[..3], &ones].concat()).dense()?;
        Ok(for_channels.reshaped(&[&[images, channels], &ones[..]].concat()))
    }

    fn statistics(self, input: &Tensor) -> Result<Statistics> {
        let mean_of = |values: &Tensor| self.shared(self.sums(values, self.count(input.shape()))?);
        let pivot = self.pivots(input)?;
        let mean = Mean { rest: mean_of(&input.widened().minus(&pivot))?, pivot };
        Ok(Statistics { variance: mean_of(&mean.taken_from(input).unary(Unary::Square))?, mean })
    }
}

impl Statistics {
    pub fn mean(&self) -> Tensor {
        self.mean.pivot.plus(&self.mean.rest)
    }

    fn scale(&self, eps: f64) -> Result<Tensor> {
        self.variance.with_scalar(Binary::Add, eps).unary(Unary::Rsqrt).dense()
    }
}

/// `(input - mean) / sqrt(variance + eps) * weight + bias`, pending. The vectors have a float for each channel.
pub(crate) fn standardize(
    input: &Tensor,
    among: Among,
    affine: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<(Tensor, Statistics)> {
    let (values, wide) = (input.detach(), input.dtype().computed_in());
    values.eval()?;
    let shape = [&input.shape()[1..2], &vec![1; input.ndim() - 2][..]].concat();
    let [weight, bias] = affine.map(|vector| vector.map(|vector| vector.cast(wide).reshaped(&shape)));
    let statistics = among.statistics(&values)?;
    let (mean, scale) = (statistics.mean.clone(), statistics.scale(eps)?);
    let mut result = mean.taken_from(&values).times(&scale);
    result = weight.iter().fold(result, |result, weight| result.times(&weight.detach()));
    result = bias.iter().fold(result, |result, bias| result.plus(&bias.detach()));

    let tracks =
        [&weight, &bias].map(|vector| vector.as_ref().map_or_else(Track::default, |vector| vector.track.clone()));
    let result = result.cast(input.dtype()).recorded(&[input.track(), &tracks[0], &tracks[1]], |_| {
        let (input, vector) = (input.clone(), Form { shape: shape.into(), dtype: wide });
        move |gradient: Tensor, inputs: &mut Inputs<'_>| {
            // A second derivative must see how these depend on the input.
            let again = input.is_tracked().then(|| among.statistics(&input)).transpose()?;
            let (mean, scale) = match again {
                Some(again) => (again.mean.clone(), again.scale(eps)?),
                None => (mean.clone(), scale.clone()),
            };
            eval([&gradient])?;
            let (gradient, normal) = (gradient.widened(), || mean.taken_from(&input).times(&scale));
            let (plain, radial) = (among.sums(&gradient, 1)?, among.sums(&gradient.times(&normal()), 1)?);
            inputs.add(2, || plain.summed_to(&vector))?;
            inputs.add(1, || radial.summed_to(&vector))?;
            inputs.add(0, || {
                let weighted =
                    |values: &Tensor| weight.iter().fold(values.clone(), |values, weight| values.times(weight));
                let count = among.count(input.shape());
                let mean_of = |sums| among.shared(weighted(sums)).map(|sums| sums.with_scalar(Binary::Div, count));
                let (plain, radial) = (mean_of(&plain)?, mean_of(&radial)?);
                eval([&plain, &radial])?;
                Ok(weighted(&gradient).minus(&plain).minus(&normal().times(&radial)).times(&scale).cast(input.dtype()))
            })
        }
    });
    Ok((result, statistics))
}
