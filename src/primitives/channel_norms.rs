//! Batch norm in training, and group norm: the norms whose statistics span a channel or a group of channels.
//!
//! They are composed from reductions and maps. In both passes, whatever depends on the channel alone is first folded
//! into a few small tensors, so that the work for each element is a few multiplications and subtractions.

use super::stability::{finite_or_nan, pivot};
use super::vjp::{InputGradients, Spec, Vjp, track_of};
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

/// The mean and the biased variance, in f32 or f64, as `[images or 1, channels, 1, ..]`.
#[derive(Clone)]
pub(crate) struct Statistics {
    /// It is rounded, and no gradient flows through it.
    pub mean: Tensor,
    /// The true mean less `mean`. Where the elements are nearly equal, dividing by their deviation would magnify it.
    mean_error: Tensor,
    pub variance: Tensor,
}

impl Statistics {
    /// The reciprocal of the standard deviation: `1 / sqrt(variance + eps)`.
    fn rstd(&self, eps: f64) -> Tensor {
        finite_or_nan(&self.variance).add_unchecked(eps).rsqrt()
    }
}

impl ChannelNorm {
    /// The number of elements that share a mean.
    fn count(self, shape: &[usize]) -> usize {
        let pixels: usize = shape[2..].iter().product();
        match self {
            ChannelNorm::Batch => pixels * shape[0],
            ChannelNorm::Group(groups) => pixels * (shape[1] / groups),
        }
    }

    /// The sum over each channel, divided by `divisor`. A batch norm also sums over the images.
    fn channel_sums(self, values: &Tensor, divisor: usize) -> Result<Tensor> {
        let batch_axis = matches!(self, ChannelNorm::Batch).then_some(0);
        let axes = Vec::from_iter((2..values.ndim()).chain(batch_axis));
        reduce(values, &ReducedAxes::new(values.shape(), &axes, true), Reduction::Sum, divisor as f64, values.dtype())
    }

    /// Replaces each channel's sum by the sum over its group. In a batch norm, each channel is its own group.
    fn group_sums(self, sums: Tensor) -> Result<Tensor> {
        let ChannelNorm::Group(groups) = self else { return Ok(sums) };
        let shape = [sums.shape()[0], groups, sums.shape()[1] / groups];
        let within_groups = ReducedAxes::new(&shape, &[2], true);
        let totals = reduce(&sums.reshape_unchecked(&shape), &within_groups, Reduction::Sum, 1.0, sums.dtype())?;
        Ok(totals.expand_unchecked(&shape).reshape_unchecked(sums.shape()))
    }

    /// For each channel, a [`pivot`] among the elements that share its mean.
    fn pivots(self, input: &Tensor) -> Result<Tensor> {
        let ChannelNorm::Group(groups) = self else {
            let axes = Vec::from_iter((2..input.ndim()).chain([0]));
            return pivot(input, &axes).widened().dense();
        };
        let images = input.shape()[0];
        let channels = input.shape()[1];
        let grouped_channels = [images, groups, channels / groups];
        let grouped = input.reshape_unchecked(&[&grouped_channels, &input.shape()[2..]].concat());
        let for_groups = pivot(&grouped, &Vec::from_iter(2..grouped.ndim())).widened();
        let ones = vec![1; input.ndim() - 2];
        let for_channels = for_groups.expand_unchecked(&[&grouped_channels, &ones[..]].concat()).dense()?;
        Ok(for_channels.reshape_unchecked(&[&[images, channels], &ones[..]].concat()))
    }

    /// The corrected two-pass algorithm, on values that are shifted by a pivot. The input is not empty.
    fn statistics(self, input: &Tensor) -> Result<Statistics> {
        let mean_of = |values: &Tensor| self.group_sums(self.channel_sums(values, self.count(input.shape()))?);
        let pivot = self.pivots(input)?;
        let mean_from_pivot = mean_of(&input.widened().sub_unchecked(&pivot))?;
        let mean = pivot.add_unchecked(&mean_from_pivot.detach()).dense()?;
        let mean_error = pivot.sub_unchecked(&mean).add_unchecked(&mean_from_pivot);
        let mean_square = mean_of(&input.widened().sub_unchecked(&mean).square())?;
        let variance = mean_square.sub_unchecked(&mean_error.square());
        Ok(Statistics { mean, mean_error, variance })
    }
}

/// `(input - mean) / sqrt(variance + eps) * weight + bias`, pending. The weight and the bias have a float for each
/// channel.
pub(crate) fn channel_norm(
    input: &Tensor,
    norm: ChannelNorm,
    [weight, bias]: [Option<&Tensor>; 2],
    eps: f64,
) -> Result<(Tensor, Statistics)> {
    let values = input.detach();
    values.eval()?;
    let shape = [&input.shape()[1..2], &vec![1; input.ndim() - 2][..]].concat();
    let per_channel = Spec { shape: shape.into(), dtype: input.dtype().computed_in() };
    let as_per_channel = |vector: &Tensor| vector.cast(per_channel.dtype).reshape_unchecked(&per_channel.shape);
    let weight = weight.map(as_per_channel);
    let bias = bias.map(as_per_channel);

    // The result is `(values - mean) * gain - shift`.
    let statistics = norm.statistics(&values)?;
    let mut gain = statistics.rstd(eps);
    if let Some(weight) = &weight {
        gain = gain.mul_unchecked(&weight.detach());
    }
    let mut shift = statistics.mean_error.mul_unchecked(&gain);
    if let Some(bias) = &bias {
        shift = shift.sub_unchecked(&bias.detach());
    }
    eval([&gain, &shift, &statistics.mean_error, &statistics.variance])?;
    let result = values.widened().sub_unchecked(&statistics.mean).mul_unchecked(&gain).sub_unchecked(&shift);

    let tracks = [input.track(), &track_of(weight.as_ref()), &track_of(bias.as_ref())];
    let make_vjp = |_: &Tensor| channel_norm_vjp(input.clone(), weight, statistics.clone(), norm, per_channel, eps);
    let result = result.cast(input.dtype()).with_vjp(&tracks, make_vjp);
    Ok((result, statistics))
}

/// With `g` for the gradient, `w` for the weight and `n` for the normalised input, the input's gradient is
/// `rstd * (w g - mean(w g) - n * mean(w g n))`.
fn channel_norm_vjp(
    input: Tensor,
    weight: Option<Tensor>,
    saved_statistics: Statistics,
    norm: ChannelNorm,
    per_channel: Spec,
    eps: f64,
) -> impl Vjp<Tensor> {
    move |gradient: Tensor, inputs: &mut InputGradients<'_>| {
        // An input that is still tracked is on an outer tape, which must see how the statistics depend on it.
        let statistics = if input.is_tracked() { norm.statistics(&input)? } else { saved_statistics.clone() };
        let rstd = statistics.rstd(eps);
        // Each use makes its own differences, since the graph would materialise ones that are held.
        let centred = || input.widened().sub_unchecked(&statistics.mean);
        gradient.eval()?;
        let gradient = gradient.widened();

        let sum_g = norm.channel_sums(&gradient, 1)?;
        let sum_gn = norm
            .channel_sums(&gradient.mul_unchecked(&centred()), 1)?
            .sub_unchecked(&sum_g.mul_unchecked(&statistics.mean_error))
            .mul_unchecked(&rstd);
        inputs.add(2, || sum_g.sum_to(&per_channel))?;
        inputs.add(1, || sum_gn.sum_to(&per_channel))?;

        inputs.add(0, || {
            let weighted = |values: &Tensor| match &weight {
                Some(weight) => values.mul_unchecked(weight),
                None => values.clone(),
            };
            let count = norm.count(input.shape());
            let weighted_mean = |sums| norm.group_sums(weighted(sums)).map(|sums| sums.div_unchecked(count));

            // The input's gradient is `gradient * gain - centred * centred_gain - shift`.
            let gain = weighted(&rstd);
            let centred_gain = weighted_mean(&sum_gn)?.mul_unchecked(&rstd).mul_unchecked(&rstd);
            let shift = weighted_mean(&sum_g)?
                .mul_unchecked(&rstd)
                .sub_unchecked(&centred_gain.mul_unchecked(&statistics.mean_error));
            eval([&gain, &centred_gain, &shift])?;
            Ok(gradient
                .mul_unchecked(&gain)
                .sub_unchecked(&centred().mul_unchecked(&centred_gain))
                .sub_unchecked(&shift)
                .cast(input.dtype()))
        })
    }
}
