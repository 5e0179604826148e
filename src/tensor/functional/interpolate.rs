//! Resizing images, one axis at a time: each output pixel is a weighted sum of a few input pixels, its taps.

use bytemuck::Zeroable;

use crate::args::ResizeTarget;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::plan::MOST_POSITIONS;
use crate::primitives::{Indices, gather};
use crate::scratch::scratch;
use crate::tensor::check::check_new;
use crate::{DType, Device, Element, Interpolation, Resize, Tensor, keep};

/// # Resizing images
impl Tensor {
    /// Resizes the one to three spatial axes that follow `[batch, channels]`. Every mode but the two nearest-neighbour
    /// ones needs floats.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Interpolation, Resize, Tensor};
    /// let photo = Tensor::zeros([1, 3, 48, 64], DType::F32, &Device::cpu())?;
    /// let small = photo.interpolate(Resize::to([12, 16]).mode(Interpolation::Bicubic).antialias(true))?;
    /// assert_eq!(small.shape(), [1, 3, 12, 16]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("upsample", "resize"))]
    pub fn interpolate(&self, options: Resize) -> Result<Tensor> {
        use Interpolation::*;
        let op = "interpolate";
        let mode = options.mode;
        let shape = self.shape();
        let (axes, names) = match mode {
            Linear => (3..=3, "length"),
            Bilinear | Bicubic => (4..=4, "height, width"),
            Trilinear => (5..=5, "depth, height, width"),
            Nearest | NearestExact | Area => (3..=5, "1 to 3 more"),
        };
        if !axes.contains(&shape.len()) {
            bail!(Shape, op, "the mode {mode:?} needs [batch, channels, {names}], but the shape is {shape:?}");
        }
        if options.align_corners && matches!(mode, Nearest | NearestExact | Area) {
            bail!(InvalidArgument, op, "the mode {mode:?} has no corners to align");
        }
        if options.antialias && !matches!(mode, Bilinear | Bicubic) {
            bail!(InvalidArgument, op, "antialias is for the modes Bilinear and Bicubic, not {mode:?}");
        }
        if !options.is_nearest() {
            self.check_float(op, "input", self)?;
        }
        self.resized(op, &options, 1)
    }

    /// Resizes a batch whose shape and dtype suit the mode. No output size may be below `min_size`.
    pub(super) fn resized(&self, op: &'static str, options: &Resize, min_size: usize) -> Result<Tensor> {
        let (leading, input_sizes) = self.shape().split_at(2);
        let output_sizes = options.output_sizes(op, input_sizes, min_size)?;
        let shape: Shape = leading.iter().chain(&output_sizes).copied().collect();
        if check_new(op, &shape, self.dtype(), self.device())? == 0 {
            return Ok(Tensor::zeros_unchecked(&shape, self.dtype(), self.device()));
        }
        let mut images = if options.is_nearest() { self.unchanged() } else { self.widened() };
        if options.mode == Interpolation::Area && output_sizes.iter().all(|&size| size == 1) {
            return Ok(images.mean(keep(Vec::from_iter(2..shape.len())))?.cast(self.dtype()));
        }

        // The axis that shrinks most goes first, so that no intermediate is larger than both the input and the output.
        let mut order = Vec::from_iter((0..input_sizes.len()).rev());
        let growth = |axis: usize| output_sizes[axis] as f64 / input_sizes[axis] as f64;
        order.sort_by(|&a, &b| growth(a).total_cmp(&growth(b)));
        for axis in order {
            let axis_resize = AxisResize {
                input_size: input_sizes[axis],
                output_size: output_sizes[axis],
                factor: options.factor(axis),
                options,
                is_f64: self.dtype() == DType::F64,
            };
            images = axis_resize.resize(&images, axis + 2)?;
        }
        Ok(images.cast(self.dtype()))
    }
}

impl Resize {
    fn is_nearest(&self) -> bool {
        matches!(self.mode, Interpolation::Nearest | Interpolation::NearestExact)
    }

    /// The scale factor of a spatial axis, if factors were given. A single factor serves every axis.
    fn factor(&self, axis: usize) -> Option<f64> {
        match &self.target {
            ResizeTarget::Factors(factors) => Some(factors[axis % factors.len()]),
            ResizeTarget::Sizes(_) => None,
        }
    }

    /// The output's spatial sizes, checked.
    fn output_sizes(&self, op: &'static str, inputs: &[usize], min_size: usize) -> Result<Shape> {
        let outputs = match &self.target {
            ResizeTarget::Sizes(sizes) => sizes.per_axis(op, "size", inputs.len(), min_size)?,
            ResizeTarget::Factors(factors) => {
                if !factors.iter().all(|&factor| factor > 0.0) {
                    bail!(InvalidArgument, op, "the factors must be above 0, not {factors:?}");
                }
                if factors.len() != 1 && factors.len() != inputs.len() {
                    bail!(InvalidArgument, op, "{factors:?} are not one factor, or one for each of {inputs:?}");
                }
                let scale = |(&size, factor): (&usize, &f64)| (size as f64 * factor) as usize;
                inputs.iter().zip(factors.iter().cycle()).map(scale).collect()
            }
        };
        let are_within = |sizes: &[usize], min: usize| sizes.iter().all(|size| (min..=MOST_POSITIONS).contains(size));
        if !are_within(inputs, 1) || !are_within(&outputs, min_size) {
            bail!(Shape, op, "cannot resize {inputs:?} to {outputs:?}: each size must be from 1 to {MOST_POSITIONS}");
        }
        Ok(outputs)
    }
}

/// One axis to resize.
struct AxisResize<'a> {
    input_size: usize,
    output_size: usize,
    factor: Option<f64>,
    options: &'a Resize,
    is_f64: bool,
}

impl AxisResize<'_> {
    fn resize(&self, images: &Tensor, axis: usize) -> Result<Tensor> {
        let &AxisResize { input_size, output_size, .. } = self;
        let mode = self.options.mode;
        let device = images.device();
        let is_ratio_of_sizes = self.factor.is_none_or(|factor| factor * input_size as f64 == output_size as f64);
        let shape_with = |sizes: &[usize]| [&images.shape()[..axis], sizes, &images.shape()[axis + 1..]].concat();
        if input_size == output_size && (is_ratio_of_sizes || self.options.antialias) {
            return Ok(images.clone());
        }
        if mode == Interpolation::Area && input_size.is_multiple_of(output_size) {
            return images.reshape_unchecked(&shape_with(&[output_size, input_size / output_size])).mean(axis + 1);
        }

        // Gather the taps of every output pixel.
        let taps = self.max_taps();
        check_shape("interpolate", &shape_with(&[output_size, taps]))?;
        let shape = shape_with(&[output_size * taps]);
        Tensor::zeros_unchecked(&shape, images.dtype(), device).check_room(images.dtype())?;
        let index = self.table(taps, 0, |pixel, _| pixel as i32, device)?;
        let gathered = gather(images, &Indices { axis, size: input_size, shape: shape.into(), index, slices: true })?;
        if self.options.is_nearest() {
            return Ok(gathered);
        }

        // Sum them by their weights. An unused tap is marked by a weight of NaN, and masked. A weight of zero would not
        // hide an infinite pixel.
        let weights = match self.is_f64 {
            true => self.table(taps, f64::NAN, |_, weight| weight, device)?,
            false => self.table(taps, f32::NAN, |_, weight| weight as f32, device)?,
        };
        let weights =
            weights.reshape_unchecked(&[&[output_size, taps], &vec![1; images.ndim() - 1 - axis][..]].concat());
        let gathered = gathered.reshape_unchecked(&shape_with(&[output_size, taps]));
        let is_unused = weights.isnan();
        gathered.masked_fill(&is_unused, 0)?.try_mul(weights.masked_fill(&is_unused, 0)?)?.sum(axis + 1)
    }

    /// A vector with `taps` slots for each output pixel. `entry` fills a slot from an input pixel and its weight.
    fn table<T: Element + Zeroable>(
        &self,
        taps: usize,
        unused: T,
        entry: impl Fn(usize, f64) -> T,
        device: &Device,
    ) -> Result<Tensor> {
        let mut table = scratch::<T>(self.output_size * taps)?;
        table.fill(unused);
        for (output, row) in table.chunks_exact_mut(taps).enumerate() {
            let mut slots = row.iter_mut();
            self.for_each_tap(output, |pixel, weight| {
                if let Some(slot) = slots.next() {
                    *slot = entry(pixel, weight);
                }
            });
        }
        Tensor::from_vec(table, [self.output_size * taps], device)
    }

    /// An upper bound on the taps of an output pixel.
    fn max_taps(&self) -> usize {
        let reach = if self.options.mode == Interpolation::Bicubic { 2.0 } else { 1.0 };
        match self.options.mode {
            Interpolation::Nearest | Interpolation::NearestExact => 1,
            Interpolation::Area => self.input_size.div_ceil(self.output_size) + 1,
            _ if self.options.antialias => ((2.0 * reach * self.spacing().max(1.0)) as usize + 2).min(self.input_size),
            _ => 2 * reach as usize,
        }
    }

    /// PyTorch finds coordinates in the dtype that it computes in, and their rounding shows in its results.
    fn round(&self, number: f64) -> f64 {
        if self.is_f64 { number } else { (number as f32).into() }
    }

    /// The distance between neighbouring output pixels, in input pixels.
    fn spacing(&self) -> f64 {
        match self.factor {
            _ if self.options.align_corners => {
                (self.input_size - 1) as f64 / (self.output_size - 1).max(1) as f64 * f64::from(self.output_size > 1)
            }
            Some(factor) => factor.recip(),
            None => self.input_size as f64 / self.output_size as f64,
        }
    }

    /// Visits the input pixels that make one output pixel, with their weights. There is at least one.
    fn for_each_tap(&self, output: usize, mut visit: impl FnMut(usize, f64)) {
        let spacing = self.round(self.spacing());
        let last = self.input_size - 1;
        let at = output as f64;
        let centre = if self.options.align_corners {
            self.round(spacing * at)
        } else {
            self.round(self.round(spacing * (at + 0.5)) - 0.5)
        };
        let nearest = |at: f64| ((self.spacing() as f32 * at as f32) as usize).min(last);
        match self.options.mode {
            Interpolation::Nearest => visit(nearest(at), 1.0),
            Interpolation::NearestExact => visit(nearest(at + 0.5), 1.0),
            Interpolation::Area => {
                let start = output as u128 * self.input_size as u128;
                let end = start + self.input_size as u128;
                let pixels =
                    (start / self.output_size as u128) as usize..end.div_ceil(self.output_size as u128) as usize;
                pixels.clone().for_each(|pixel| visit(pixel, (pixels.len() as f64).recip()));
            }
            mode if self.options.antialias => {
                let is_cubic = mode == Interpolation::Bicubic;
                let width = spacing.max(1.0);
                let centre = self.round(spacing * (at + 0.5));
                let reach = if is_cubic { 2.0 * width } else { width };
                let start = (self.round(centre - reach + 0.5) as usize).min(last);
                let pixels = start..(self.round(centre + reach + 0.5) as usize).clamp(start + 1, self.input_size);
                let weight = |pixel: usize| match ((pixel as f64 - centre + 0.5) / width).abs() {
                    distance if is_cubic => cubic(distance, -0.5),
                    distance => (1.0 - distance).max(0.0),
                };
                let total: f64 = pixels.clone().map(weight).sum();
                pixels.for_each(|pixel| visit(pixel, if total == 0.0 { 0.0 } else { weight(pixel) / total }));
            }
            Interpolation::Bicubic => {
                for pixel in [-1.0, 0.0, 1.0, 2.0].map(|step| centre.floor() + step) {
                    visit((pixel as usize).min(last), cubic((pixel - centre).abs(), -0.75));
                }
            }
            _ if self.input_size == self.output_size => visit(output, 1.0),
            _ => {
                let first = (centre as usize).min(last);
                let fraction = (centre - first as f64).clamp(0.0, 1.0);
                visit(first, 1.0 - fraction);
                visit((first + 1).min(last), fraction);
            }
        }
    }
}

/// Keys' cubic convolution kernel, whose slope at a distance of 1 is `a`.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}
