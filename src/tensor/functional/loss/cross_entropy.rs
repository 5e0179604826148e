//! Classification losses: cross entropy and negative log likelihood.

use crate::args::Summary;
use crate::error::{Result, bail};
use crate::layout::Shape;
use crate::primitives::{Indices, gather};
use crate::tensor::index::check::{check_integers, check_labels};
use crate::{DType, Loss, Tensor, keep};

/// PyTorch's default.
const IGNORED: i64 = -100;

/// # Classification losses
///
/// Scores are `[classes]`, `[examples, classes]` or `[examples, classes, ..]`, and labels have that shape without the
/// classes. A label that is out of range is an error from the call, which therefore waits for the device.
impl Tensor {
    /// The cross entropy of `softmax(self)` with integer labels, or with probabilities in the shape of `self`.
    ///
    /// It takes [`Loss::weight`], [`Loss::ignore_index`] and [`Loss::label_smoothing`]. The mean over labels divides by
    /// their weights. A score of `-inf` is harmless where its class has no probability or no weight. No probabilities are
    /// stored, forwards or backwards.
    ///
    /// ```
    /// # use cltensor::{Device, Loss, Tensor};
    /// let logits = Tensor::from_vec(vec![0.0f32, 500.0, 7.0, 7.0], [2, 2], &Device::cpu())?;
    /// let labels = Tensor::from_vec(vec![0, -100], [2], &Device::cpu())?;
    /// assert_eq!(logits.cross_entropy(&labels, Loss::default())?.item::<f32>()?, 500.0);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn cross_entropy(&self, target: &Tensor, options: Loss) -> Result<Tensor> {
        let op = "cross_entropy";
        let smoothing = options.label_smoothing.unwrap_or(0.0);
        options.check(op, &["weight", "ignore_index", "label_smoothing"])?;
        if !(0.0..=1.0).contains(&smoothing) {
            bail!(InvalidArgument, op, "label_smoothing must be between 0 and 1, not {smoothing}");
        }
        let scores = Scores::new(op, self, target, &options)?;
        if target.dtype().is_float() {
            if target.shape() != self.shape() {
                let shape = self.shape();
                let given = target.shape();
                bail!(Shape, op, "probabilities need the shape {shape:?}, not {given:?}; labels need an integer dtype");
            }
            if options.ignore_index.is_some_and(|label| label >= 0) {
                bail!(InvalidArgument, op, "ignore_index needs labels, but the target holds probabilities");
            }
            return scores.of_shares(target, smoothing)?.summarised(options.summary, self.dtype());
        }
        let labels = scores.labels(target, &options)?;
        let losses = match smoothing {
            0.0 => labels.weighted(scores.of_labels(&labels.picks)?)?,
            _ => scores.of_shares(&is_label(&labels.picks)?, smoothing)?,
        };
        labels.summarised(losses, options.summary, self.dtype())
    }

    /// Minus the score of each label, for scores that are logarithms of probabilities already. It takes
    /// [`Loss::weight`] and [`Loss::ignore_index`].
    pub fn nll_loss(&self, labels: &Tensor, options: Loss) -> Result<Tensor> {
        options.check("nll_loss", &["weight", "ignore_index"])?;
        let scores = Scores::new("nll_loss", self, labels, &options)?;
        let labels = scores.labels(labels, &options)?;
        let losses = labels.weighted(-scores.picked(self, &labels.picks)?)?;
        labels.summarised(losses, options.summary, self.dtype())
    }
}

/// A vector laid along one of `ndim` axes.
fn along(vector: &Tensor, axis: usize, ndim: usize) -> Tensor {
    vector.reshape_unchecked(&Shape::from_iter((0..ndim).map(|other| if other == axis { vector.numel() } else { 1 })))
}

/// Whether each score is that of its example's label.
fn is_label(Indices { axis, size, index, .. }: &Indices) -> Result<Tensor> {
    index.cast(DType::I64).eq(along(&Tensor::positions(&[*size], index.device()), *axis, index.ndim()))
}

/// Checked scores. Losses have the shape `examples`, and the type that the scores are computed in.
struct Scores<'a> {
    op: &'static str,
    values: &'a Tensor,
    axis: usize,
    examples: Shape,
    weight: Option<Tensor>,
}

struct Labels {
    /// An ignored label has become 0.
    picks: Indices,
    is_ignored: Option<Tensor>,
    weights: Option<Tensor>,
}

impl<'a> Scores<'a> {
    fn new(op: &'static str, values: &'a Tensor, target: &Tensor, options: &Loss) -> Result<Scores<'a>> {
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
        Ok(Scores { op, values, axis, examples, weight })
    }

    fn labels(&self, given: &Tensor, options: &Loss) -> Result<Labels> {
        let Scores { op, values, axis, ref examples, .. } = *self;
        check_integers(op, given)?;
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
        let ignored = options.ignore_index.unwrap_or(IGNORED);
        let is_ignored =
            given.dtype().integer_range().contains(&ignored.into()).then(|| given.eq(ignored)).transpose()?;
        let labels = is_ignored.as_ref().map_or(Ok(given.clone()), |is_ignored| given.masked_fill(is_ignored, 0))?;
        let size = values.shape()[axis];
        check_labels(op, &labels, size)?;
        let weights = |weight: &Tensor| {
            gather(weight, &Indices::of_positions(weight, labels.flatten()))
                .map(|weights| weights.reshape_unchecked(examples))
        };
        let index = labels.unsqueeze(axis)?;
        let picks = Indices { axis, size, shape: index.shape().into(), index, slices: false };
        Ok(Labels { picks, is_ignored, weights: self.weight.as_ref().map(weights).transpose()? })
    }

    fn picked(&self, values: &Tensor, picks: &Indices) -> Result<Tensor> {
        Ok(gather(values, picks)?.widened().reshape_unchecked(&self.examples))
    }

    fn of_labels(&self, picks: &Indices) -> Result<Tensor> {
        if self.values.numel() == 0 {
            return self.picked(self.values, picks);
        }
        let softmax = Softmax::new(self.values, self.axis)?;
        let [peak, log_total] = [&softmax.peak, &softmax.log_total].map(|kept| kept.reshape_unchecked(&self.examples));
        let losses = peak - self.picked(&self.values.detach(), picks)? + log_total;
        Ok(losses.with_vjp(&[self.values.track()], |_| {
            let picks = picks.clone();
            move |gradient, inputs| {
                let slope = softmax.logarithms()?.exp() - is_label(&picks)?.cast(gradient.dtype());
                inputs.add(0, || softmax.gradient(&slope, &gradient.reshape_unchecked(&picks.shape)))
            }
        }))
    }

    /// `shares` are the target's probabilities.
    fn of_shares(&self, shares: &Tensor, smoothing: f64) -> Result<Tensor> {
        let Scores { values, axis, .. } = *self;
        let mut shares = shares.cast(values.dtype().computed_in());
        if smoothing > 0.0 {
            shares = shares * (1.0 - smoothing) + smoothing / values.shape()[axis] as f64;
        }
        if let Some(weight) = &self.weight {
            shares = shares.try_mul(along(weight, axis, values.ndim()))?;
        }
        if values.numel() == 0 {
            return shares.sum(axis);
        }
        let softmax = Softmax::new(values, axis)?;
        let losses = -softmax.logarithms_of(&values.detach()).weighted_by(&shares.detach())?.sum(axis)?;
        Ok(losses.with_vjp(&[values.track(), shares.track()], |_| {
            let shares = shares.clone();
            move |gradient, inputs| {
                let gradient = gradient.unsqueeze(axis)?;
                let logarithms = softmax.logarithms()?;
                inputs.add(1, || Ok(-&gradient * &logarithms))?;
                inputs.add(0, || {
                    let slope = logarithms.exp() * shares.sum(keep(axis))? - &shares;
                    softmax.gradient(&slope, &gradient)
                })
            }
        }))
    }
}

impl Labels {
    fn weighted(&self, losses: Tensor) -> Result<Tensor> {
        self.weights.iter().try_fold(losses, |losses, weights| losses.weighted_by(weights))
    }

    fn summarised(&self, losses: Tensor, summary: Summary, dtype: DType) -> Result<Tensor> {
        let counted = |terms: Tensor| self.is_ignored.iter().try_fold(terms, |terms, mask| terms.masked_fill(mask, 0));
        if summary != Summary::Mean || (self.is_ignored.is_none() && self.weights.is_none()) {
            return counted(losses)?.summarised(summary, dtype);
        }
        let weights = counted(self.weighted(losses.ones_like())?)?;
        Ok((counted(losses)?.sum(..)? / weights.sum(..)?).cast(dtype))
    }
}

/// A softmax as its scores and two numbers for each example, from which any kernel can work out its probabilities.
struct Softmax {
    scores: Tensor,
    axis: usize,
    peak: Tensor,
    log_total: Tensor,
}

impl Softmax {
    fn new(scores: &Tensor, axis: usize) -> Result<Softmax> {
        scores.eval()?;
        let peak = scores.detach().widened().max(keep(axis))?;
        let log_total = (scores.detach().widened() - &peak).exp().sum(keep(axis))?.log().dense()?;
        Ok(Softmax { scores: scores.clone(), axis, peak, log_total })
    }

    fn logarithms_of(&self, scores: &Tensor) -> Tensor {
        scores.widened() - &self.peak - &self.log_total
    }

    /// The scores' gradient, from their slope and each example's gradient. An ignored example has none, even if its
    /// scores are NaN or all `-inf`.
    fn gradient(&self, slope: &Tensor, of_examples: &Tensor) -> Result<Tensor> {
        let mut is_ignored = of_examples.eq(0)?;
        if of_examples.is_tracked() {
            // An outer tape needs the slope of an example whose gradient only happens to be zero.
            is_ignored = is_ignored.try_bitand(slope.isnan())?;
        }
        Ok((slope.masked_fill(&is_ignored, 0)? * of_examples).cast(self.scores.dtype()))
    }

    /// For a rule. An outer tape must see that the two numbers depend on the scores.
    fn logarithms(&self) -> Result<Tensor> {
        if self.scores.is_tracked() {
            return self.scores.widened().log_softmax(self.axis);
        }
        Ok(self.logarithms_of(&self.scores))
    }
}
