//! Where a pool's windows lie: how many there are, and how cltensor's pools are made to take the same ones.

use anyhow::{Context, Result, ensure};
use cltensor::{DType, Edge, Pool, Scalar, Tensor};

use crate::ops::window::{MAX_EXTENT, Window, checked_extents};
use crate::run::Call;

/// The windows along one spatial axis.
#[derive(Clone, Copy)]
pub(in crate::ops) struct WindowAxis {
    pub size: usize,
    pub kernel: usize,
    pub stride: usize,
    pub dilation: usize,
    pub before: usize,
    pub after: usize,
    pub outputs: usize,
}

impl WindowAxis {
    /// The size of the dilated kernel.
    fn span(self) -> usize {
        (self.kernel - 1) * self.dilation + 1
    }

    /// How far the window can move in the padded input.
    fn slack(self) -> i64 {
        (self.size + self.before + self.after) as i64 - self.span() as i64
    }

    /// The number of windows. `ceil_mode` adds a last one that ends past the padding, unless it would start in it.
    fn count(self, ceil_mode: bool) -> i64 {
        let slack = self.slack();
        let stride = self.stride as i64;
        if !ceil_mode {
            return slack.div_euclid(stride) + 1;
        }
        let count = (slack + stride - 1).div_euclid(stride) + 1;
        count - i64::from((count - 1) * stride >= (self.size + self.before) as i64)
    }

    /// How far the last window reaches past the input.
    fn overhang(self) -> usize {
        (self.outputs.saturating_sub(1) * self.stride + self.span()).saturating_sub(self.before + self.size)
    }

    /// For each window, the number of its taps that lie in the input, or with `counts_padding` in the padded input.
    pub(super) fn tap_counts(self, counts_padding: bool, like: &Tensor) -> Result<Tensor> {
        let end = self.before + self.size;
        // What `ceil_mode` adds past the padding is not counted by PyTorch or ONNX Runtime. ONNX's own tests count it
        // for a dilated window, which PyTorch does not have.
        let after = if self.dilation > 1 { self.after.max(self.overhang()) } else { self.after };
        let [low, high] = if counts_padding { [0, end + after] } else { [self.before, end] };
        let starts = Tensor::arange(0, self.outputs, 1, DType::I64, like.device())? * self.stride;
        let taps_before =
            |bound: usize| (-&starts + (bound + self.dilation - 1)).floor_divide(self.dilation)?.clamp(0, self.kernel);
        Ok((taps_before(high)? - taps_before(low)?).maximum(1)?.to_dtype(like.dtype())?)
    }
}

pub(in crate::ops) struct Windows(pub Vec<WindowAxis>);

impl Windows {
    /// Those of a pool over `[batch, channels, ..]`.
    pub(super) fn of_pool(call: &Call<'_>, x: &Tensor) -> Result<Windows> {
        ensure!((3..=5).contains(&x.ndim()), "it needs [batch, channels] and 1 to 3 more axes, not {:?}", x.shape());
        let sizes = &x.shape()[2..];
        let kernel = call.ints("kernel_shape")?.context("the attribute kernel_shape is missing")?;
        Windows::new(call, sizes, &checked_extents(kernel, "kernel_shape", sizes.len(), 1)?)
    }

    pub fn new(call: &Call<'_>, sizes: &[usize], kernel: &[usize]) -> Result<Windows> {
        let is_valid = sizes.iter().all(|size| (1..=MAX_EXTENT as usize).contains(size));
        ensure!(is_valid, "each of the spatial sizes {sizes:?} must be from 1 to {MAX_EXTENT}");
        let window = Window::new(call, sizes, kernel)?;
        let ceil_mode = call.flag("ceil_mode", false)?;
        let axis = |number: usize| {
            let [before, after] = window.pads[number];
            let mut axis = WindowAxis {
                size: sizes[number],
                kernel: kernel[number],
                stride: window.strides[number],
                dilation: window.dilations[number],
                before,
                after,
                outputs: 0,
            };
            // A window that is too large by less than a stride still gives one result. ONNX's shape inference and ONNX
            // Runtime both divide towards zero, and models rely on it.
            let outputs = usize::try_from(axis.count(ceil_mode || axis.slack() < 0)).ok();
            axis.outputs =
                outputs.with_context(|| format!("the kernel {kernel:?} does not fit the sizes {sizes:?}"))?;
            Ok(axis)
        };
        (0..sizes.len()).map(axis).collect::<Result<_>>().map(Windows)
    }

    pub fn each(&self, number: fn(&WindowAxis) -> usize) -> Vec<usize> {
        self.0.iter().map(number).collect()
    }

    pub(super) fn output_shape(&self, x: &Tensor) -> Vec<usize> {
        [&x.shape()[..2], &self.each(|axis| axis.outputs)].concat()
    }

    /// The options for the input that [`pad`](Self::pad) gives.
    pub(super) fn unpadded(&self) -> Pool {
        Pool::new(self.each(|axis| axis.kernel))
            .stride(self.each(|axis| axis.stride))
            .dilation(self.each(|axis| axis.dilation))
    }

    /// cltensor's options for these windows, if it can pad for itself. They may give more windows, at the ends.
    ///
    /// Its padding is the same at both ends. But TensorFlow's extra pixel at the end is only `ceil_mode` by another name.
    pub(super) fn options(&self) -> Option<Pool> {
        let is_enough = |ceil_mode: &bool| {
            let covers =
                |axis: &WindowAxis| WindowAxis { after: axis.before, ..*axis }.count(*ceil_mode) >= axis.outputs as i64;
            self.0.iter().all(|axis| axis.before <= axis.kernel / 2 && covers(axis))
        };
        let ceil_mode = [false, true].into_iter().find(is_enough)?;
        Some(self.unpadded().padding(self.each(|axis| axis.before)).ceil_mode(ceil_mode))
    }

    /// Pads the input as far as the windows reach.
    pub(super) fn pad(&self, x: &Tensor, value: impl Into<Scalar>) -> Result<Tensor> {
        let padded = self.each(|axis| axis.before + axis.size + axis.overhang());
        // The pool would refuse so many, but only after the copy was made.
        let pixels = padded.iter().fold(x.shape()[0], |count, &size| count.saturating_mul(size));
        ensure!(pixels <= MAX_EXTENT as usize, "the padded sizes {padded:?} pass the limit of {MAX_EXTENT} pixels");
        let mut amounts = Vec::from_iter(self.0.iter().map(|axis| [axis.before as isize, axis.overhang() as isize]));
        // The pools read NHWC, so the padded copy is made in that order.
        amounts.push([0, 0]);
        Ok(x.movedim(1, -1)?.pad_with(&amounts, Edge::Constant(value.into()))?.movedim(-1, 1)?)
    }

    /// Drops the windows that a result has too many.
    pub(super) fn trim(&self, y: Tensor) -> Result<Tensor> {
        Ok(self.0.iter().enumerate().try_fold(y, |y, (number, axis)| y.narrow(2 + number, 0, axis.outputs))?)
    }
}
