//! Resizing images, an axis at a time: each new pixel is a weighted sum of a few old ones.

use bytemuck::Zeroable;

use crate::args::Goal;
use crate::error::{Result, bail};
use crate::layout::{Shape, check_shape};
use crate::plan::MOST_POSITIONS;
use crate::primitives::{Indices, gather};
use crate::scratch::scratch;
use crate::tensor::check::check_new;
use crate::{DType, Device, Element, Interpolation, Resize, Tensor, keep};

/// # Resizing images
impl Tensor {
    /// Resizes the one to three axes that follow `[batch, channels]`. The modes other than the nearest need floats.
    ///
    /// ```
    /// # use cltensor::{DType, Device, Interpolation, Resize, Tensor};
    /// let photo = Tensor::zeros([1, 3, 48, 64], DType::F32, &Device::cpu())?;
    /// let small = photo.interpolate(Resize::to([12, 16]).mode(Interpolation::Bicubic).antialias(true))?;
    /// assert_eq!(small.shape(), [1, 3, 12, 16]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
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
        if !matches!(mode, Nearest | NearestExact) {
            self.check_float(op, "input", self)?;
        }
        self.resized(op, &options, 1)
    }

    /// Resizes a batch that suits the mode. No new size may be below `least`.
    pub(super) fn resized(&self, op: &'static str, options: &Resize, least: usize) -> Result<Tensor> {
        let (front, old) = self.shape().split_at(2);
        let factor = |axis: usize| {
            if let Goal::Factors(all) = &options.goal { all.get(axis % all.len().max(1)).copied() } else { None }
        };
        let sizes = match &options.goal {
            Goal::Sizes(sizes) => sizes.along(op, "size", old.len(), least)?,
            Goal::Factors(factors) if !factors.iter().all(|&factor| factor > 0.0) => {
                bail!(InvalidArgument, op, "the factors must be above 0, not {factors:?}")
            }
            Goal::Factors(factors) if factors.len() == 1 || factors.len() == old.len() => {
                (0..old.len()).map(|axis| (old[axis] as f64 * factors[axis % factors.len()]) as usize).collect()
            }
            Goal::Factors(factors) => {
                bail!(InvalidArgument, op, "{factors:?} are not one factor, or one for each of {old:?}")
            }
        };
        if old.iter().any(|size| !(1..=MOST_POSITIONS).contains(size))
            || sizes.iter().any(|&size| size < least || size > MOST_POSITIONS)
        {
            bail!(Shape, op, "cannot resize {old:?} to {sizes:?}: each size must be from 1 to {MOST_POSITIONS}");
        }
        let shape: Shape = front.iter().chain(&sizes).copied().collect();
        if check_new(op, &shape, self.dtype(), self.device())? == 0 {
            return Ok(Tensor::zeros_unchecked(&shape, self.dtype(), self.device()));
        }
        let picks = matches!(options.mode, Interpolation::Nearest | Interpolation::NearestExact);
        let mut images = if picks { self.unchanged() } else { self.widened() };
        if options.mode == Interpolation::Area && sizes.iter().all(|&size| size == 1) {
            return Ok(images.mean(keep(Vec::from_iter(2..shape.len())))?.cast(self.dtype()));
        }
        // What shrinks most goes first, so that nothing in between is larger than both ends.
        let mut order = Vec::from_iter((0..old.len()).rev());
        order.sort_by(|&a, &b| (sizes[a] as f64 / old[a] as f64).total_cmp(&(sizes[b] as f64 / old[b] as f64)));
        for axis in order {
            let line = Line {
                old: old[axis],
                new: sizes[axis],
                factor: factor(axis),
                options,
                is_f64: self.dtype() == DType::F64,
            };
            images = line.resize(&images, axis + 2)?;
        }
        Ok(images.cast(self.dtype()))
    }
}

/// One axis to resize.
struct Line<'a> {
    old: usize,
    new: usize,
    factor: Option<f64>,
    options: &'a Resize,
    is_f64: bool,
}

impl Line<'_> {
    fn resize(&self, images: &Tensor, axis: usize) -> Result<Tensor> {
        let &Line { old, new, .. } = self;
        let mode = self.options.mode;
        let device = images.device();
        let spacing_is_plain = self.factor.is_none_or(|factor| factor * old as f64 == new as f64);
        let with = |sizes: &[usize]| [&images.shape()[..axis], sizes, &images.shape()[axis + 1..]].concat();
        if old == new && (spacing_is_plain || self.options.antialias) {
            return Ok(images.clone());
        }
        if mode == Interpolation::Area && old.is_multiple_of(new) {
            return images.reshape_unchecked(&with(&[new, old / new])).mean(axis + 1);
        }
        let taps = self.most_taps();
        let picks = matches!(mode, Interpolation::Nearest | Interpolation::NearestExact);
        check_shape("interpolate", &with(&[new, taps]))?;
        Tensor::zeros_unchecked(&with(&[new * taps]), images.dtype(), device).check_room(images.dtype())?;
        let index = self.table(taps, 0, |pixel, _| pixel as i32, device)?;
        let picked =
            gather(images, &Indices { axis, size: old, shape: with(&[new * taps]).into(), index, slices: true })?;
        if picks {
            return Ok(picked);
        }
        // A spare tap is marked by NaN. A weight of zero would not hide an infinite pixel.
        let weights = match self.is_f64 {
            true => self.table(taps, f64::NAN, |_, weight| weight, device)?,
            false => self.table(taps, f32::NAN, |_, weight| weight as f32, device)?,
        };
        let weights = weights.reshape_unchecked(&[&[new, taps], &vec![1; images.ndim() - 1 - axis][..]].concat());
        let picked = picked.reshape_unchecked(&with(&[new, taps]));
        let is_spare = weights.isnan();
        picked.masked_fill(&is_spare, 0)?.try_mul(weights.masked_fill(&is_spare, 0)?)?.sum(axis + 1)
    }

    /// A vector with room for `taps` entries for each new pixel. `entry` makes one from an old pixel and its weight.
    fn table<T: Element + Zeroable>(
        &self,
        taps: usize,
        spare: T,
        entry: impl Fn(usize, f64) -> T,
        device: &Device,
    ) -> Result<Tensor> {
        let mut table = scratch::<T>(self.new * taps)?;
        table.fill(spare);
        for (place, row) in table.chunks_exact_mut(taps).enumerate() {
            let mut slots = row.iter_mut();
            self.for_each_tap(place, |pixel, weight| {
                slots.next().into_iter().for_each(|slot| *slot = entry(pixel, weight))
            });
        }
        Tensor::from_vec(table, [self.new * taps], device)
    }

    /// A bound on the taps of a new pixel.
    fn most_taps(&self) -> usize {
        let reach = if self.options.mode == Interpolation::Bicubic { 2.0 } else { 1.0 };
        match self.options.mode {
            Interpolation::Nearest | Interpolation::NearestExact => 1,
            Interpolation::Area => self.old.div_ceil(self.new) + 1,
            _ if self.options.antialias => ((2.0 * reach * self.spacing().max(1.0)) as usize + 2).min(self.old),
            _ => 2 * reach as usize,
        }
    }

    /// PyTorch finds coordinates in the dtype that it computes in, and their rounding shows in its results.
    fn round(&self, number: f64) -> f64 {
        if self.is_f64 { number } else { (number as f32).into() }
    }

    /// The old pixels for each new one.
    fn spacing(&self) -> f64 {
        match self.factor {
            _ if self.options.align_corners => {
                (self.old - 1) as f64 / (self.new - 1).max(1) as f64 * f64::from(self.new > 1)
            }
            Some(factor) => factor.recip(),
            None => self.old as f64 / self.new as f64,
        }
    }

    /// Visits the old pixels that make a new one, with their weights. There is at least one.
    fn for_each_tap(&self, place: usize, mut visit: impl FnMut(usize, f64)) {
        let spacing = self.round(self.spacing());
        let last = self.old - 1;
        let at = place as f64;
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
                let [start, end] = [place, place + 1].map(|edge| edge as u128 * self.old as u128);
                let pixels = (start / self.new as u128) as usize..end.div_ceil(self.new as u128) as usize;
                pixels.clone().for_each(|pixel| visit(pixel, (pixels.len() as f64).recip()));
            }
            mode if self.options.antialias => {
                let is_cubic = mode == Interpolation::Bicubic;
                let width = spacing.max(1.0);
                let centre = self.round(spacing * (at + 0.5));
                let reach = if is_cubic { 2.0 * width } else { width };
                let start = (self.round(centre - reach + 0.5) as usize).min(last);
                let pixels = start..(self.round(centre + reach + 0.5) as usize).clamp(start + 1, self.old);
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
            _ if self.old == self.new => visit(place, 1.0),
            _ => {
                let first = (centre as usize).min(last);
                let share = (centre - first as f64).clamp(0.0, 1.0);
                visit(first, 1.0 - share);
                visit((first + 1).min(last), share);
            }
        }
    }
}

/// Keys' kernel, whose slope at a distance of 1 is `a`.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance {
        ..1.0 => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
        ..2.0 => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
        _ => 0.0,
    }
}
