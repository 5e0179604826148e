//! Intersection over union (IoU), and greedy non-maximum suppression (NMS).
//!
//! NMS runs on all classes at once, in rounds. A round settles a block of the best boxes that are left, and drops the
//! later boxes that its survivors suppress. Only the block's own IoU matrix is stored, so memory is linear in the boxes.

use crate::error::{Result, bail};
use crate::tensor::check::check_new;
use crate::{DType, Nms, Order, Tensor, keep};

/// A block is as large as these allow: the elements in the IoU matrices of all classes, and its own boxes.
const BLOCK_ELEMENTS: usize = 1 << 22;
const MIN_BLOCK: usize = 16;
const MAX_BLOCK: usize = 512;
/// The sweeps over a block between two waits. Real detections settle in a few.
const SWEEPS_PER_WAIT: usize = 4;

/// # Boxes
///
/// A box is four floats `(x1, y1, x2, y2)`, with `x1 <= x2` and `y1 <= y2`, as in `torchvision.ops`.
impl Tensor {
    /// The intersection over union of each of these `[n, 4]` boxes with each of `[m, 4]` others, as `[n, m]`.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let boxes = Tensor::from_vec(vec![0.0f32, 0.0, 2.0, 2.0, 0.0, 0.0, 1.0, 1.0], [2, 4], &Device::cpu())?;
    /// assert_eq!(boxes.box_iou(&boxes)?.to_vec::<f32>()?, [1.0, 0.25, 0.25, 1.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "jaccard")]
    pub fn box_iou(&self, other: &Tensor) -> Result<Tensor> {
        let op = "box_iou";
        self.check_float(op, "boxes", self)?;
        self.check_float(op, "other boxes", other)?;
        let (&[count, 4], &[other_count, 4]) = (self.shape(), other.shape()) else {
            bail!(Shape, op, "needs boxes [n, 4] and [m, 4], not {:?} and {:?}", self.shape(), other.shape());
        };
        check_new(op, &[count, other_count], self.dtype(), self.device())?;
        pairwise_iou(&self.widened().t(), &other.widened().t())
    }

    /// Non-maximum suppression of `[n, 4]` boxes with `[n]` scores. Returns the indices of the boxes that are kept, as
    /// i64, from the best score down. Among equal scores the first box wins.
    ///
    /// A box is dropped if its IoU with a better one that is kept is above the threshold. The call waits for the device.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let corners = vec![0.0f32, 0.0, 4.0, 4.0, 0.0, 0.0, 4.0, 5.0, 6.0, 6.0, 8.0, 8.0];
    /// let boxes = Tensor::from_vec(corners, [3, 4], &Device::cpu())?;
    /// let scores = Tensor::from_vec(vec![0.8f32, 0.9, 0.3], [3], boxes.device())?;
    /// assert_eq!(boxes.nms(&scores, 0.5)?.to_vec::<i64>()?, [1, 2]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias = "non_max_suppression")]
    pub fn nms(&self, scores: &Tensor, iou_threshold: f64) -> Result<Tensor> {
        if scores.ndim() != 1 || self.shape() != [scores.numel(), 4] {
            bail!(Shape, "nms", "needs boxes [n, 4] and scores [n], not {:?} and {:?}", self.shape(), scores.shape());
        }
        let scores = scores.reshape_unchecked(&[1, 1, scores.numel()]);
        Ok(self.unsqueeze_unchecked(0).suppress("nms", &scores, &Nms::new(iou_threshold))?.select_unchecked(1, 2))
    }

    /// [`nms`](Self::nms) for each class of each image, of boxes `[batch, n, 4]` with scores `[batch, classes, n]`.
    /// Returns a row `(image, class, box)` of i64 for each box that is kept, ordered by image, class and falling score.
    ///
    /// ```
    /// # use cltensor::{Device, Nms, Tensor};
    /// let boxes = Tensor::from_vec(vec![0.0f32, 0.0, 4.0, 4.0, 0.0, 0.0, 4.0, 5.0], [1, 2, 4], &Device::cpu())?;
    /// let scores = Tensor::from_vec(vec![0.8f32, 0.9, 0.1, 0.2, 0.7, 0.6], [1, 3, 2], boxes.device())?;
    /// let kept = boxes.multiclass_nms(&scores, Nms::new(0.5).score_threshold(0.25))?;
    /// assert_eq!(kept.to_vec::<i64>()?, [0, 0, 1, 0, 2, 0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("batched_nms", "combined_non_max_suppression"))]
    pub fn multiclass_nms(&self, scores: &Tensor, options: Nms) -> Result<Tensor> {
        let op = "multiclass_nms";
        if !matches!(scores.shape(), &[batch, _, count] if self.shape() == [batch, count, 4]) {
            let given = [self.shape(), scores.shape()];
            bail!(Shape, op, "needs boxes [batch, n, 4] and scores [batch, classes, n], but the shapes are {given:?}");
        }
        self.suppress(op, scores, &options)
    }

    /// `multiclass_nms`, once the shapes are checked. A *group* is one class of one image.
    fn suppress(&self, op: &'static str, scores: &Tensor, options: &Nms) -> Result<Tensor> {
        self.check_float(op, "boxes", self)?;
        self.check_float(op, "scores", scores)?;
        let device = self.device();
        let nothing = Tensor::zeros_unchecked(&[0, 3], DType::I64, device);
        if scores.numel() == 0 || options.max_per_class == 0 {
            return Ok(nothing);
        }
        let [batch, classes, count] = scores.dims()?;
        let groups = batch * classes;
        let limit = options.max_per_class.min(count);
        let corners = self.detach().widened().reshape_unchecked(&[batch * count, 4]).t();
        let first_of_image = Tensor::positions(&[groups, 1], device).floor_divide(classes)? * count;
        let Some(mut left) = Candidates::ranked(&scores.detach().reshape_unchecked(&[groups, count]), options)? else {
            return Ok(nothing);
        };

        let block_size = (BLOCK_ELEMENTS / groups).isqrt().clamp(MIN_BLOCK, MAX_BLOCK);
        let mut settled = Vec::new();
        let mut kept_so_far = Tensor::zeros_unchecked(&[groups, 1], DType::I64, device);
        loop {
            let width = left.boxes.shape()[1];
            let taken = width.min(block_size);
            let index = left.boxes.try_add(&first_of_image)?.flatten();
            let all = corners.index_select_unchecked(op, 1, &index)?.reshape_unchecked(&[4, groups, width]);
            let block = all.narrow_unchecked(2, 0, taken);
            let is_kept = settle(&block, &left.is_alive.narrow_unchecked(1, 0, taken), options.iou_threshold)?;
            settled
                .push(Candidates { boxes: left.boxes.narrow_unchecked(1, 0, taken).copy(), is_alive: is_kept.clone() });
            if taken == width {
                break;
            }

            let later = |x: &Tensor| x.narrow_unchecked(x.ndim() - 1, taken, width - taken);
            let overlaps = pairwise_iou(&later(&all), &block)?.gt(options.iou_threshold)?;
            let is_suppressed = (overlaps & is_kept.unsqueeze_unchecked(1)).any(2)?;
            kept_so_far += is_kept.sum(keep(1))?;
            let is_alive = later(&left.is_alive) & is_suppressed.logical_not() & kept_so_far.lt(limit)?;
            match (Candidates { boxes: later(&left.boxes), is_alive }).compacted()? {
                Some(compacted) => left = compacted,
                None => break,
            }
        }

        let boxes = Tensor::cat(&Vec::from_iter(settled.iter().map(|block| &block.boxes)), 1)?;
        let is_kept = Tensor::cat(&Vec::from_iter(settled.iter().map(|block| &block.is_alive)), 1)?;
        let places = (is_kept.cumsum(1)?.le(limit)? & is_kept).flatten().nonzero()?.flatten();
        let group = places.floor_divide(boxes.shape()[1])?;
        let kept = boxes.flatten().index_select_unchecked(op, 0, &places)?;
        Tensor::stack(&[group.floor_divide(classes)?, group.remainder(classes)?, kept], 1)
    }
}

/// For each group, some boxes from the best score down. Both tensors are `[groups, width]`.
struct Candidates {
    /// The indices of the boxes in their image.
    boxes: Tensor,
    is_alive: Tensor,
}

impl Candidates {
    /// The boxes that pass the threshold, if there are any.
    fn ranked(scores: &Tensor, options: &Nms) -> Result<Option<Candidates>> {
        let Some(threshold) = options.score_threshold else {
            let boxes = scores.sort(1, Order::Descending)?.1;
            return Ok(Some(Candidates {
                boxes,
                is_alive: Tensor::ones(scores.shape(), DType::Bool, scores.device())?,
            }));
        };
        let scores = scores.widened();
        let passes = scores.gt(threshold)?;
        let Some(width) = most_in_a_group(&passes)? else { return Ok(None) };
        let (best, boxes) = passes.where_cond(&scores, f64::NEG_INFINITY)?.topk(width, 1, Order::Descending)?;
        Ok(Some(Candidates { boxes, is_alive: best.gt(threshold)? }))
    }

    /// With the live boxes first, and no wider than those need. `None` if there are none.
    fn compacted(&self) -> Result<Option<Candidates>> {
        let Some(width) = most_in_a_group(&self.is_alive)? else { return Ok(None) };
        // The sort is stable, so it keeps the order of the scores.
        let (flags, places) = self.is_alive.cast(DType::F32).topk(width, 1, Order::Descending)?;
        let boxes = self.boxes.gather_unchecked(1, &places)?;
        Ok(Some(Candidates { boxes, is_alive: flags.cast(DType::Bool) }))
    }
}

/// The largest count of true elements in a row, unless that is 0. It waits for the device.
fn most_in_a_group(mask: &Tensor) -> Result<Option<usize>> {
    let most = mask.sum(1)?.max(0)?.item::<i64>()? as usize;
    Ok((most > 0).then_some(most))
}

/// Which live boxes of a block greedy NMS keeps. The corners are `[4, groups, boxes]`, from the best score down.
///
/// This is Cluster-NMS: each sweep keeps the boxes that no better box of the last sweep suppresses. After `k` sweeps
/// the first `k` boxes are final, so the only fixed point is the greedy answer.
fn settle(corners: &Tensor, is_alive: &Tensor, iou_threshold: f64) -> Result<Tensor> {
    let suppresses = pairwise_iou(corners, corners)?.gt(iou_threshold)?.tril(-1)?;
    suppresses.eval()?;
    let sweep = |is_kept: &Tensor| -> Result<Tensor> {
        Ok((&suppresses & is_kept.unsqueeze_unchecked(1)).any(2)?.logical_not() & is_alive)
    };
    let mut is_kept = is_alive.clone();
    loop {
        let before = (1..SWEEPS_PER_WAIT).try_fold(is_kept, |is_kept, _| sweep(&is_kept))?;
        is_kept = sweep(&before)?;
        if is_kept.eq(&before)?.all(..)?.item::<bool>()? {
            return Ok(is_kept);
        }
    }
}

/// The IoU of boxes `[4, .., n]` with boxes `[4, .., m]`, as `[.., n, m]`. It is pending, so a reduction can fuse it.
fn pairwise_iou(first: &Tensor, second: &Tensor) -> Result<Tensor> {
    let axes = first.ndim() - 1;
    let a = [0, 1, 2, 3].map(|corner| first.select_unchecked(0, corner).unsqueeze_unchecked(axes));
    let b = [0, 1, 2, 3].map(|corner| second.select_unchecked(0, corner).unsqueeze_unchecked(axes - 1));
    let area = |[x1, y1, x2, y2]: &[Tensor; 4]| (x2 - x1) * (y2 - y1);
    let overlap_along = |axis: usize| -> Result<Tensor> {
        Ok((a[axis + 2].minimum(&b[axis + 2])? - a[axis].maximum(&b[axis])?).relu())
    };
    let intersection = overlap_along(0)? * overlap_along(1)?;
    intersection.try_div(area(&a).try_add(area(&b))? - &intersection)
}
