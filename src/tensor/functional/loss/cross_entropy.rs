//! Classification losses: cross entropy and negative log likelihood.

use crate::args::LossReduction;
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::primitives::{Bounds, Indices, gather};
use crate::tensor::index::check::{check_label_dtype, check_label_range};
use crate::{DType, Loss, Tensor, keep};

/// As in PyTorch.
const DEFAULT_IGNORE_INDEX: i64 = -100;

/// # Classification losses
///
/// The input is `[classes]`, `[examples, classes]` or `[examples, classes, ..]`. Labels have that shape without the
/// axis of classes. A label that is out of range is an error from the call. As for
/// [`index_select`](Self::index_select), the call waits for the device only if the host does not know the
/// labels' bounds.
impl Tensor {
    /// The cross entropy between `softmax(self)` and a target: integer labels, or probabilities in the shape of `self`.
    ///
    /// It takes [`Loss::weight`], [`Loss::ignore_index`] and [`Loss::label_smoothing`]. With labels, the mean divides
    /// by the sum of their weights. A logit of `-inf` is harmless if its class has a target probability or a weight of
    /// zero. The softmax is never stored, in the forward or the backward pass.
    ///
    /// ```
    /// # use cltensor::{Device, Loss, Tensor};
    /// let logits = Tensor::from_vec(vec![0.0f32, 500.0, 7.0, 7.0], [2, 2], &Device::cpu())?;
    /// let labels = Tensor::from_vec(vec![0, -100], [2], &Device::cpu())?;
    /// assert_eq!(logits.cross_entropy(&labels, Loss::default())?.item::<f32>()?, 500.0);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "CrossEntropyLoss")]
    pub fn cross_entropy(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        let op = "cross_entropy";
        let smoothing = options.label_smoothing.unwrap_or(0.0);
        options.check(op, &["weight", "ignore_index", "label_smoothing"])?;
        if !(0.0..=1.0).contains(&smoothing) {
            bail!(InvalidArgument, op, "label_smoothing must be between 0 and 1, not {smoothing}");
        }
        let logits = Logits::new(op, self, target, &options)?;
        if target.dtype().is_float() {
            if target.shape() != self.shape() {
                let shape = self.shape();
                let given = target.shape();
                bail!(Shape, op, "probabilities need the shape {shape:?}, not {given:?}; labels need an integer dtype");
            }
            if options.ignore_index.is_some_and(|label| label >= 0) {
                bail!(InvalidArgument, op, "ignore_index needs labels, but the target holds probabilities");
            }
            return logits.loss_of_probabilities(target, smoothing)?.reduce_loss(options.reduction, self.dtype());
        }
        let labels = logits.labels(target, &options)?;
        let losses = match smoothing {
            0.0 => labels.weighted(logits.loss_of_labels(&labels.indices)?)?,
            _ => logits.loss_of_probabilities(&is_label(&labels.indices)?, smoothing)?,
        };
        labels.reduce_loss(losses, options.reduction, self.dtype())
    }

    /// The negative log likelihood of the labels, where `self` holds log-probabilities. It takes [`Loss::weight`] and
    /// [`Loss::ignore_index`].
    pub fn nll_loss(&self, labels: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("nll_loss", &["weight", "ignore_index"])?;
        let logits = Logits::new("nll_loss", self, labels, &options)?;
        let labels = logits.labels(labels, &options)?;
        let losses = labels.weighted(-logits.at_labels(self, &labels.indices)?)?;
        labels.reduce_loss(losses, options.reduction, self.dtype())
    }
}

/// A vector laid along one of `ndim` axes.
fn along_axis(vector: &Tensor, axis: usize, ndim: usize) -> Tensor {
    vector.reshape_unchecked(&Shape::from_iter((0..ndim).map(|other| if other == axis { vector.numel() } else { 1 })))
}

/// A mask that is true at each example's label.
fn is_label(Indices { axis, size, index, .. }: &Indices) -> Result<Tensor> {
    index.cast(DType::I64).eq(along_axis(&Tensor::positions(&[*size], index.device()), *axis, index.ndim()))
}

/// The checked input of a loss. Its losses have the shape `examples`, and the dtype that the input is computed in.
struct Logits<'a> {
    op: &'static str,
    values: &'a Tensor,
    axis: usize,
    examples: Shape,
    weight: Option<Tensor>,
}

struct Labels {
    /// The labels, with 0 in place of each that is ignored.
    indices: Indices,
    is_ignored: Option<Tensor>,
    weights: Option<Tensor>,
}

impl<'a> Logits<'a> {
    fn new(op: &'static str, values: &'a Tensor, target: &Tensor, options: &Loss) -> Result<Logits<'a>> {
        values.same_device(op, target)?;
        if !values.dtype().is_float() {
            bail!(DType, op, "the scores must be floats, not {}; convert them with to_dtype", values.dtype());
        }
        let axis = usize::from(values.ndim() > 1);
        let mut examples = Shape::from_slice(values.shape());
        if examples.is_empty() || (examples[axis] == 0 && (target.numel() > 0 || target.dtype().is_float())) {
            bail!(Shape, op, "the scores {examples:?} have no classes");
        }
        let classes = examples.remove(axis);
        if let Some(weight) = &options.weight {
            values.same_device(op, weight)?;
            if weight.shape() != [classes] {
                bail!(Shape, op, "the weight has the shape {:?}, but there are {classes} classes", weight.shape());
            }
        }
        let weight = options.weight.as_ref().map(|weight| weight.cast(values.dtype().computed_in()));
        Ok(Logits { op, values, axis, examples, weight })
    }

    fn labels(&self, given: &Tensor, options: &Loss) -> Result<Labels> {
        let Logits { op, values, axis, ref examples, .. } = *self;
        check_label_dtype(op, given)?;
        // PyTorch lets one example's label be a vector of one.
        if given.shape() != &examples[..] && !(examples.is_empty() && given.shape() == [1]) {
            let shape = values.shape();
            let given = given.shape();
            bail!(
                Shape,
                op,
                "the scores {shape:?} have classes on axis {axis}, so labels are {examples:?}, not {given:?}"
            );
        }
        let given = given.reshape_unchecked(examples);
        let ignored = options.ignore_index.unwrap_or(DEFAULT_IGNORE_INDEX);
        let can_occur = given.dtype().integer_range().contains(&ignored.into());
        let is_ignored = can_occur.then(|| given.eq(ignored)).transpose()?;
        let labels = is_ignored.as_ref().map_or(Ok(given.clone()), |is_ignored| given.masked_fill(is_ignored, 0))?;
        let size = values.shape()[axis];
        check_label_range(op, &labels, size)?;
        if is_ignored.is_some() {
            // The check ran on a temporary. This spares the next loss of the same labels its own.
            given.learn_bounds(Bounds::below(size).union(Bounds::between(ignored.into(), ignored.into())));
        }
        let weights = |weight: &Tensor| {
            gather(weight, &Indices::of_positions(weight, labels.flatten()))
                .map(|weights| weights.reshape_unchecked(examples))
        };
        let index = labels.unsqueeze(axis)?;
        let indices = Indices { axis, size, shape: index.shape().into(), index, slices: false };
        Ok(Labels { indices, is_ignored, weights: self.weight.as_ref().map(weights).transpose()? })
    }

    fn at_labels(&self, values: &Tensor, indices: &Indices) -> Result<Tensor> {
        Ok(gather(values, indices)?.widened().reshape_unchecked(&self.examples))
    }

    fn loss_of_labels(&self, indices: &Indices) -> Result<Tensor> {
        if self.values.numel() == 0 {
            return self.at_labels(self.values, indices);
        }
        let softmax = Softmax::new(self.values, self.axis)?;
        let max = softmax.max.reshape_unchecked(&self.examples);
        let log_sum_exp = softmax.log_sum_exp.reshape_unchecked(&self.examples);
        let losses = max - self.at_labels(&self.values.detach(), indices)? + log_sum_exp;
        Ok(losses.with_vjp(&[self.values.track()], |_| {
            let indices = indices.clone();
            move |gradient, inputs| {
                let derivative = softmax.log_probabilities()?.exp() - is_label(&indices)?.cast(gradient.dtype());
                inputs.add(0, || softmax.gradient(&derivative, &gradient.reshape_unchecked(&indices.shape)))
            }
        }))
    }

    /// `targets` are the probabilities of the classes, before label smoothing.
    fn loss_of_probabilities(&self, targets: &Tensor, smoothing: f64) -> Result<Tensor> {
        let Logits { values, axis, .. } = *self;
        let mut targets = targets.cast(values.dtype().computed_in());
        if smoothing > 0.0 {
            targets = targets * (1.0 - smoothing) + smoothing / values.shape()[axis] as f64;
        }
        if let Some(weight) = &self.weight {
            targets = targets.try_mul(along_axis(weight, axis, values.ndim()))?;
        }
        if values.numel() == 0 {
            return targets.sum(axis);
        }
        let softmax = Softmax::new(values, axis)?;
        let losses = -softmax.log_probabilities_of(&values.detach()).weighted_by(&targets.detach())?.sum(axis)?;
        Ok(losses.with_vjp(&[values.track(), targets.track()], |_| {
            let targets = targets.clone();
            move |gradient, inputs| {
                let gradient = gradient.unsqueeze(axis)?;
                let log_probabilities = softmax.log_probabilities()?;
                inputs.add(1, || Ok(-&gradient * &log_probabilities))?;
                inputs.add(0, || {
                    let derivative = log_probabilities.exp() * targets.sum(keep(axis))? - &targets;
                    softmax.gradient(&derivative, &gradient)
                })
            }
        }))
    }
}

impl Labels {
    fn weighted(&self, losses: Tensor) -> Result<Tensor> {
        self.weights.iter().try_fold(losses, |losses, weights| losses.weighted_by(weights))
    }

    fn reduce_loss(&self, losses: Tensor, reduction: LossReduction, dtype: DType) -> Result<Tensor> {
        let without_ignored =
            |terms: Tensor| self.is_ignored.iter().try_fold(terms, |terms, mask| terms.masked_fill(mask, 0));
        if reduction != LossReduction::Mean || (self.is_ignored.is_none() && self.weights.is_none()) {
            return without_ignored(losses)?.reduce_loss(reduction, dtype);
        }
        let weights = without_ignored(self.weighted(losses.ones_like())?)?;
        Ok((without_ignored(losses)?.sum(..)? / weights.sum(..)?).cast(dtype))
    }
}

/// A softmax that is not stored. It keeps the logits and two numbers for each example, from which any kernel can
/// recompute the probabilities: `exp(logits - max - log_sum_exp)`.
struct Softmax {
    logits: Tensor,
    axis: usize,
    max: Tensor,
    log_sum_exp: Tensor,
}

impl Softmax {
    fn new(logits: &Tensor, axis: usize) -> Result<Softmax> {
        logits.eval()?;
        let max = logits.detach().widened().max(keep(axis))?;
        let log_sum_exp = (logits.detach().widened() - &max).exp().sum(keep(axis))?.log().dense()?;
        Ok(Softmax { logits: logits.clone(), axis, max, log_sum_exp })
    }

    fn log_probabilities_of(&self, logits: &Tensor) -> Tensor {
        logits.widened() - &self.max - &self.log_sum_exp
    }

    /// The gradient of the logits, from the derivative of each example's loss and the gradient of that loss. An ignored
    /// example gets zeros, even if its logits are NaN or all `-inf`.
    fn gradient(&self, derivative: &Tensor, example_gradient: &Tensor) -> Result<Tensor> {
        let mut is_ignored = example_gradient.eq(0)?;
        if example_gradient.is_tracked() {
            // A second derivative needs the derivative of an example whose gradient merely happens to be zero.
            is_ignored = is_ignored.try_bitand(derivative.isnan())?;
        }
        Ok((derivative.masked_fill(&is_ignored, 0)? * example_gradient).cast(self.logits.dtype()))
    }

    /// For use in a VJP. Under an outer tape it is recomputed, since `max` and `log_sum_exp` depend on the logits.
    fn log_probabilities(&self) -> Result<Tensor> {
        if self.logits.is_tracked() {
            return self.logits.widened().log_softmax(self.axis);
        }
        Ok(self.log_probabilities_of(&self.logits))
    }
}
