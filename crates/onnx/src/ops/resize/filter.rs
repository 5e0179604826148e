//! Which input pixels make each output pixel along one axis, and with what weights. It needs only sizes, so it runs on
//! the host.

use anyhow::{Context, Result, ensure};

/// The most taps in the table of one axis.
const MAX_TAPS: usize = 1 << 26;
/// A position this near the middle between two pixels is a tie, as in ONNX Runtime.
const TIE: f64 = 1e-6;

/// ONNX's `coordinate_transformation_mode`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Coordinates {
    HalfPixel,
    HalfPixelSymmetric,
    PytorchHalfPixel,
    AlignCorners,
    Asymmetric,
    TfHalfPixelForNn,
    TfCropAndResize,
}

/// ONNX's `nearest_mode`.
#[derive(Clone, Copy)]
pub(super) enum Rounding {
    HalfDown,
    HalfUp,
    Floor,
    Ceil,
    /// Before opset 11: down when enlarging, and up when shrinking.
    ByScale,
}

/// A filter that blends pixels.
#[derive(Clone, Copy)]
pub(super) struct Filter {
    /// The parameter `a` of Keys' cubic kernel, or `None` for the linear one.
    pub cubic: Option<f64>,
    pub antialias: bool,
    pub exclude_outside: bool,
}

/// One axis to resize. Neither size is 0.
pub(super) struct Mapping {
    pub coordinates: Coordinates,
    pub input_size: usize,
    pub output_size: usize,
    pub scale: f64,
    /// The part of the axis that `TfCropAndResize` takes. The whole is from 0 to 1.
    pub crop: [f64; 2],
    pub is_f64: bool,
}

/// Both lists are `[taps, output size]`.
pub(super) struct Taps {
    pub pixels: Vec<i32>,
    pub weights: Vec<f64>,
}

impl Mapping {
    pub fn is_identity(&self) -> bool {
        self.input_size == self.output_size && self.scale == 1.0 && self.crop == [0.0, 1.0]
    }

    /// ONNX Runtime and PyTorch find positions in f32. That decides which pixel is nearest, so each step rounds alike.
    fn round(&self, number: f64) -> f64 {
        if self.is_f64 { number } else { (number as f32).into() }
    }

    /// Where an output pixel lies in the input, whose first pixel's centre is at 0.
    fn position(&self, output: usize) -> f64 {
        let at = output as f64;
        let last_input = (self.input_size - 1) as f64;
        let last_output = (self.output_size - 1) as f64;
        let scale = self.round(self.scale);
        let centre = self.round((at + 0.5) / scale);
        let [start, end] = self.crop;
        self.round(match self.coordinates {
            Coordinates::PytorchHalfPixel | Coordinates::AlignCorners if self.output_size == 1 => 0.0,
            Coordinates::HalfPixel | Coordinates::PytorchHalfPixel => centre - 0.5,
            Coordinates::HalfPixelSymmetric => {
                let covered = self.round(self.output_size as f64 / self.round(scale * self.input_size as f64));
                self.round(self.input_size as f64 / 2.0 * (1.0 - covered)) + (at + 0.5) / scale - 0.5
            }
            Coordinates::AlignCorners => self.round(at * last_input) / last_output,
            Coordinates::Asymmetric => at / scale,
            Coordinates::TfHalfPixelForNn => centre,
            Coordinates::TfCropAndResize if self.output_size == 1 => self.round(start + end) / 2.0 * last_input,
            Coordinates::TfCropAndResize => {
                let covered = self.round(self.round(at * self.round(end - start)) * last_input);
                self.round(start * last_input) + self.round(covered / last_output)
            }
        })
    }

    /// The pixel at a whole position, or the nearest one.
    fn pixel(&self, position: f64) -> i32 {
        (position as usize).min(self.input_size - 1) as i32
    }

    /// A list with `taps` places for each output pixel.
    fn table<T: Clone + Default>(&self, taps: usize) -> Result<Vec<T>> {
        let sizes = || format!("resizing an axis from {} to {}", self.input_size, self.output_size);
        let length = self.output_size.saturating_mul(taps);
        ensure!(length <= MAX_TAPS && self.input_size <= i32::MAX as usize, "{} is past the limit", sizes());
        let mut table = Vec::new();
        table.try_reserve_exact(length).with_context(sizes)?;
        table.resize(length, T::default());
        Ok(table)
    }

    /// Which output pixels a crop puts outside the input, if there are any.
    pub fn outside(&self) -> Result<Option<Vec<bool>>> {
        if self.coordinates != Coordinates::TfCropAndResize {
            return Ok(None);
        }
        let inside = 0.0..=(self.input_size - 1) as f64;
        let mut flags = self.table(1)?;
        for (output, flag) in flags.iter_mut().enumerate() {
            *flag = !inside.contains(&self.position(output));
        }
        Ok(flags.contains(&true).then_some(flags))
    }

    /// The input pixel for each output pixel.
    pub fn nearest(&self, rounding: Rounding) -> Result<Vec<i32>> {
        let mut pixels = self.table(1)?;
        for (output, pixel) in pixels.iter_mut().enumerate() {
            let position = self.position(output);
            *pixel = self.pixel(match rounding {
                Rounding::HalfDown => (position - 0.5 - TIE).ceil(),
                Rounding::HalfUp => (position + 0.5 + TIE).floor(),
                Rounding::ByScale if self.scale < 1.0 => position.ceil(),
                Rounding::Floor | Rounding::ByScale => position.floor(),
                Rounding::Ceil => position.ceil(),
            });
        }
        Ok(pixels)
    }

    pub fn taps(&self, filter: Filter) -> Result<Taps> {
        // Antialiasing stretches the filter over all the pixels that an output pixel covers.
        let compression = if filter.antialias { self.scale.min(1.0) } else { 1.0 };
        let reach = (if filter.cubic.is_some() { 2.0 } else { 1.0 } / compression).ceil();
        let count = (2.0 * reach) as usize;
        let mut taps = Taps { pixels: self.table(count)?, weights: self.table(count)? };
        let inside = 0.0..self.input_size as f64;
        for output in 0..self.output_size {
            let position = self.position(output);
            let places = (output..taps.pixels.len()).step_by(self.output_size);
            let mut total = 0.0;
            for (tap, place) in places.clone().enumerate() {
                let pixel = position.floor() - reach + 1.0 + tap as f64;
                taps.pixels[place] = self.pixel(pixel);
                if !filter.exclude_outside || inside.contains(&pixel) {
                    taps.weights[place] = filter.weight((pixel - position).abs() * compression);
                    total += taps.weights[place];
                }
            }
            if total != 0.0 {
                places.for_each(|place| taps.weights[place] /= total);
            }
        }
        Ok(taps)
    }
}

impl Filter {
    fn weight(self, distance: f64) -> f64 {
        match (self.cubic, distance) {
            (None, _) => (1.0 - distance).max(0.0),
            (Some(a), ..1.0) => ((a + 2.0) * distance - (a + 3.0)) * distance * distance + 1.0,
            (Some(a), ..2.0) => (((distance - 5.0) * distance + 8.0) * distance - 4.0) * a,
            (Some(_), _) => 0.0,
        }
    }
}
