//! Warping images: the sampler and the grid generator of a spatial transformer.

use super::sampler::{Sampler, Taps};
use crate::error::{Result, bail};
use crate::tensor::check::check_new;
use crate::{DType, GridPadding, GridSample, Interpolation, Tensor};

/// # Warping images
impl Tensor {
    /// Samples floats `[batch, channels, height, width]` at the positions in `grid`, which is `[batch, rows, columns,
    /// 2]`. The result is `[batch, channels, rows, columns]`, and is channels-last (NHWC) in memory. One or three
    /// spatial axes work in the same way.
    ///
    /// A position is `(x, y)`: the last spatial axis comes first. It is -1 at the start of an axis, and 1 at the end.
    /// Gradients flow to the input and to the grid.
    ///
    /// ```
    /// # use cltensor::{Device, GridSample, Tensor};
    /// let image = Tensor::from_vec(vec![0.0f32, 2.0, 4.0, 6.0], [1, 1, 2, 2], &Device::cpu())?;
    /// let grid = Tensor::from_vec(vec![0.0f32, 0.0, 1.0, -1.0], [1, 1, 2, 2], &Device::cpu())?;
    /// let samples = image.grid_sample(&grid, GridSample::default().align_corners(true))?;
    /// assert_eq!(samples.to_vec::<f32>()?, [3.0, 2.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("remap", "warp", "map_coordinates"))]
    pub fn grid_sample(&self, grid: &Tensor, options: GridSample) -> Result<Tensor> {
        let op = "grid_sample";
        self.check_float(op, "input", self)?;
        self.check_float(op, "grid", grid)?;
        let shape = self.shape();
        if !(3..=5).contains(&shape.len()) || shape[2..].contains(&0) {
            bail!(Shape, op, "needs [batch, channels] and 1 to 3 axes that are not empty, but the shape is {shape:?}");
        }
        let (&[batch, channels], sizes) = shape.split_first_chunk().expect("there are three axes or more");
        let axes = sizes.len();
        if grid.ndim() != shape.len() || grid.shape()[0] != batch || grid.shape()[axes + 1] != axes {
            let given = grid.shape();
            bail!(Shape, op, "the input {shape:?} needs a grid [{batch}, {axes} sizes, {axes}], not {given:?}");
        }
        if !matches!(options.mode, Interpolation::Nearest | Interpolation::Bilinear | Interpolation::Bicubic) {
            bail!(InvalidArgument, op, "the mode must be Nearest, Bilinear or Bicubic, not {:?}", options.mode);
        }
        let output_sizes = &grid.shape()[1..=axes];
        let output_shape = [&[batch, channels], output_sizes].concat();
        if check_new(op, &output_shape, self.dtype(), self.device())? == 0 {
            return Ok(Tensor::zeros_unchecked(&output_shape, self.dtype(), self.device()));
        }

        let grid = grid.widened().reshape_unchecked(&[batch, output_sizes.iter().product(), axes]);
        let taps_along = |axis: usize| options.taps(&grid.select_unchecked(2, axes - 1 - axis), sizes[axis]);
        let taps = (0..axes).map(taps_along).collect::<Result<Vec<_>>>()?;
        let sampler = Sampler::new(op, self, options.padding_mode == GridPadding::Zeros)?;
        let samples = sampler.sample(&Tensor::positions(&[batch, 1], self.device()), &taps)?;
        Ok(samples.reshape_unchecked(&[&[batch], output_sizes, &[channels]].concat()).channels_second())
    }

    /// The grid with which [`grid_sample`](Self::grid_sample) applies these affine matrices, `[batch, 2, 3]`. `size` is
    /// the shape of the warped images, `[batch, channels, height, width]`. For volumes the matrices are `[batch, 3, 4]`.
    ///
    /// Give both methods the same `align_corners`.
    ///
    /// ```
    /// # use cltensor::{Device, GridSample, Tensor};
    /// let image = Tensor::from_vec(vec![1.0f32, 2.0, 3.0, 4.0], [1, 1, 2, 2], &Device::cpu())?;
    /// let mirror = Tensor::from_vec(vec![-1.0f32, 0.0, 0.0, 0.0, 1.0, 0.0], [1, 2, 3], &Device::cpu())?;
    /// let grid = mirror.affine_grid(image.shape(), false)?;
    /// assert_eq!(image.grid_sample(&grid, GridSample::default())?.to_vec::<f32>()?, [2.0, 1.0, 4.0, 3.0]);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn affine_grid(&self, size: impl AsRef<[usize]>, align_corners: bool) -> Result<Tensor> {
        let op = "affine_grid";
        self.check_float(op, "matrix", self)?;
        let (batch, sizes) = match (self.shape(), size.as_ref()) {
            (&[batch, 2, 3], size @ &[images, _, _, _]) | (&[batch, 3, 4], size @ &[images, _, _, _, _])
                if batch == images =>
            {
                (batch, &size[2..])
            }
            (shape, size) => bail!(
                Shape,
                op,
                "needs matrices [batch, 2, 3] with a size [batch, channels, height, width], or [batch, 3, 4] with a \
                 depth too, but the shape is {shape:?} and the size {size:?}"
            ),
        };
        let axes = sizes.len();
        check_new(op, &[&[batch], sizes, &[axes]].concat(), self.dtype(), self.device())?;

        let matrices = self.widened().reshape_unchecked(&[&[batch], &vec![1; axes][..], &[axes, axes + 1]].concat());
        let column = |number: usize| matrices.select_unchecked(axes + 2, number);
        let mut grid = column(axes);
        for (axis, &size) in sizes.iter().enumerate() {
            let pixels = Tensor::positions(&[&[size], &vec![1; axes - axis][..]].concat(), self.device());
            let span = if align_corners { size.saturating_sub(1) } else { size };
            let from_middle = pixels.cast(DType::I64).try_mul(2)?.try_sub(size.saturating_sub(1))?;
            let coordinates = from_middle.cast(matrices.dtype()).try_div(span.max(1))?;
            grid = grid.try_add(column(axes - 1 - axis).try_mul(coordinates)?)?;
        }
        Ok(grid.cast(self.dtype()))
    }
}

impl GridSample {
    /// The taps along an axis of `size` pixels, for coordinates that are -1 and 1 at its ends.
    fn taps(&self, coordinates: &Tensor, size: usize) -> Result<Taps> {
        let positions = match self.align_corners {
            true => (coordinates + 1.0) * ((size - 1) as f64 / 2.0),
            false => (coordinates + 1.0) * (size as f64 / 2.0) - 0.5,
        };
        match self.mode {
            Interpolation::Nearest => Ok(Taps::nearest(&self.moved_inside(&positions, size)?)),
            Interpolation::Bilinear => Taps::linear(&self.moved_inside(&positions, size)?),
            // As in PyTorch, the padding moves each tap, and not the position between them.
            _ => {
                let Taps { pixels, weights } = Taps::cubic(&positions)?;
                Ok(Taps { pixels: self.moved_inside(&pixels, size)?, weights })
            }
        }
    }

    /// The positions in the image whose values the padding repeats at these.
    fn moved_inside(&self, positions: &Tensor, size: usize) -> Result<Tensor> {
        let last = (size - 1) as f64;
        let moved = match self.padding_mode {
            GridPadding::Zeros => return Ok(positions.clone()),
            GridPadding::Reflection if size > 1 => {
                let margin = if self.align_corners { 0.0 } else { 0.5 };
                let span = last + 2.0 * margin;
                let phase = (positions + margin).abs().fmod(2.0 * span)?;
                phase.lt(span)?.where_cond(&phase, 2.0 * span - &phase)? - margin
            }
            GridPadding::Reflection | GridPadding::Border => positions.clone(),
        };
        // Unlike `clamp`, this gives no gradient to a position that is exactly on the border, and neither does PyTorch.
        moved.masked_fill(&moved.le(0.0)?, 0.0)?.masked_fill(&moved.ge(last)?, last)
    }
}
