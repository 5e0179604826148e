//! The norms whose statistics span a channel or a group of channels: batch norm in training, and group norm.

use super::stability::{finite_or_nan, pivot};
use super::vjp::Track;
use super::vjp::{InputGradients, Spec};
use super::{ReducedAxes, Tensor, eval, reduce};
use crate::Result;
use crate::plan::Reduction;

/// Which elements of `[images, channels, ..]` share a mean and a variance.
#[derive(Clone, Copy)]
pub(crate) enum ChannelNorm {
    /// Those of one channel, in all the images.
    Batch,
    /// Those of one image, in one of so many groups of channels.
    Group(usize),
}

/// The mean and the biased variance of a tensor that is not empty, widened, as `[images or 1, channels, 1, ..]`.
#[derive(Clone)]
pub(crate) struct Statistics {
    /// It is rounded, and no gradient flows through it.
    pub mean: Tensor,
    /// What that rounding left out. The scale would magnify it where the elements are nearly equal.
    drift: Tensor,
    pub variance: Tensor,
}

impl ChannelNorm {
    /// The sums in each channel, and in each image unless the batch shares them.
    fn sums(self, values: &Tensor, divisor: usize) -> Result<Tensor> {
        let axes = Vec::from_iter((2..values.ndim()).chain(matches!(self, ChannelNorm::Batch).then_some(0)));
        reduce(values, &ReducedAxes::new(values.shape(), &axes, true), Reduction::Sum, divisor as f64, values.dtype())
    }

    /// The elements that share a mean.
    fn count(self, shape: &[usize]) -> usize {
        shape[2..].iter().product::<usize>()
            * if let ChannelNorm::Group(groups) = self { shape[1] / groups } else { shape[0] }
    }

    /// Gives each of `sums` the total of its group.
    fn shared(self, sums: Tensor) -> Result<Tensor> {
        let ChannelNorm::Group(groups) = self else { return Ok(sums) };
        let shape = [sums.shape()[0], groups, sums.shape()[1] / groups];
        let totals = reduce(
            &sums.reshape_unchecked(&shape),
            &ReducedAxes::new(&shape, &[2], true),
            Reduction::Sum,
            1.0,
            sums.dtype(),
        )?;
        Ok(totals.expand_unchecked(&shape).reshape_unchecked(sums.shape()))
    }

    /// A typical element among those that share each mean.
    fn pivots(self, input: &Tensor) -> Result<Tensor> {
        let ChannelNorm::Group(groups) = self else {
            return pivot(input, &Vec::from_iter((2..input.ndim()).chain([0]))).widened().dense();
        };
        let (images, channels) = (input.shape()[0], input.shape()[1]);
        let grouped = input.reshape_unchecked(&[&[images, groups, channels / groups], &input.shape()[2..]].concat());
        let pivots = pivot(&grouped, &Vec::from_iter(2..grouped.ndim())).widened();
        let ones = vec![1; input.ndim() - 2];
        let for_channels = pivots.expand_unchecked(&[&grouped.shape()[..3], &ones].concat()).dense()?;
        Ok(for_channels.reshape_unchecked(&[&[images, channels], &ones[..]].concat()))
    }

    fn statistics(self, input: &Tensor) -> Result<Statistics> {
        let mean_of = |values: &Tensor| self.shared(self.sums(values, self.count(input.shape()))?);
        let pivot = self.pivots(input)?;
        let from_pivot = mean_of(&input.widened().sub_unchecked(&pivot))?;
        let mean = pivot.add_unchecked(&from_pivot.detach()).dense()?;
        let drift = pivot.sub_unchecked(&mean).add_unchecked(&from_pivot);
        let squares = mean_of(&input.widened().sub_unchecked(&mean).square())?;
        Ok(Statistics { variance: squares.sub_unchecked(&drift.square()), mean, drift })
    }
}

impl Statistics {
    fn scale(&self, eps: f64) -> Tensor {
        finite_or_nan(&self.variance).add_unchecked(eps).rsqrt()
    }
}

/// `(input - mean) / sqrt(variance + eps) * weight + bias`, pending. The vectors have a float for each channel.
///
/// All that depends on the channel alone is gathered into a few factors first, in both directions.
pub(crate) fn channel_norm(
    input: &Tensor,
    among: ChannelNorm,
    affine: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<(Tensor, Statistics)> {
    let values = input.detach();
    let wide = input.dtype().computed_in();
    values.eval()?;
    let shape = [&input.shape()[1..2], &vec![1; input.ndim() - 2][..]].concat();
    let [weight, bias] = affine.map(|vector| vector.map(|vector| vector.cast(wide).reshape_unchecked(&shape)));
    let statistics = among.statistics(&values)?;
    let gain = weight.iter().fold(statistics.scale(eps), |scale, weight| scale.mul_unchecked(&weight.detach()));
    let shift =
        bias.iter().fold(statistics.drift.mul_unchecked(&gain), |shift, bias| shift.sub_unchecked(&bias.detach()));
    eval([&gain, &shift, &statistics.drift, &statistics.variance])?;
    let result = values.widened().sub_unchecked(&statistics.mean).mul_unchecked(&gain).sub_unchecked(&shift);

    let tracks =
        [&weight, &bias].map(|vector| vector.as_ref().map_or_else(Track::default, |vector| vector.track.clone()));
    let result = result.cast(input.dtype()).with_vjp(&[input.track(), &tracks[0], &tracks[1]], |_| {
        let input = input.clone();
        let saved = statistics.clone();
        let vector = Spec { shape: shape.into(), dtype: wide };
        move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
            // A second derivative must see how these depend on the input.
            let statistics = if input.is_tracked() { among.statistics(&input)? } else { saved.clone() };
            let scale = statistics.scale(eps);
            let centred = || input.widened().sub_unchecked(&statistics.mean);
            eval([&gradient])?;
            let gradient = gradient.widened();

            // The sums of the gradient, and of its products with the normalised input.
            let plain = among.sums(&gradient, 1)?;
            let radial = among
                .sums(&gradient.mul_unchecked(&centred()), 1)?
                .sub_unchecked(&plain.mul_unchecked(&statistics.drift))
                .mul_unchecked(&scale);
            inputs.add(2, || plain.sum_to(&vector))?;
            inputs.add(1, || radial.sum_to(&vector))?;

            inputs.add(0, || {
                let weighted =
                    |values: &Tensor| weight.iter().fold(values.clone(), |values, weight| values.mul_unchecked(weight));
                let count = among.count(input.shape());
                let mean_of = |sums| among.shared(weighted(sums)).map(|sums| sums.div_unchecked(count));
                let gain = weighted(&scale);
                let pull = mean_of(&radial)?.mul_unchecked(&scale).mul_unchecked(&scale);
                let shift =
                    mean_of(&plain)?.mul_unchecked(&scale).sub_unchecked(&pull.mul_unchecked(&statistics.drift));
                eval([&gain, &pull, &shift])?;
                Ok(gradient
                    .mul_unchecked(&gain)
                    .sub_unchecked(&centred().mul_unchecked(&pull))
                    .sub_unchecked(&shift)
                    .cast(input.dtype()))
            })
        }
    });
    Ok((result, statistics))
}
