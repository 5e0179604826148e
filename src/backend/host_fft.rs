//! The forward Fourier transform of one line, in f64 on the host. It serves plain Rust, and the tables of the kernels.
//!
//! `rustfft` rounds the angle of a root before it reduces it, which gives long lines three times SciPy's error.

use std::array::from_fn;
use std::f64::consts::FRAC_PI_4;
use std::ops::{Add, Mul, Sub};

use bytemuck::{Pod, Zeroable};

use crate::Result;
use crate::scratch::scratch;

/// A complex number.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Point {
    pub re: f64,
    pub im: f64,
}

macro_rules! operators {
    ($($op:ident<$other:ty> $method:ident |$x:ident, $y:ident| $re:expr, $im:expr;)*) => {$(
        impl $op<$other> for Point {
            type Output = Point;
            #[inline(always)]
            fn $method(self, $y: $other) -> Point {
                let $x = self;
                Point { re: $re, im: $im }
            }
        }
    )*};
}
operators! {
    Add<Point> add |x, y| x.re + y.re, x.im + y.im;
    Sub<Point> sub |x, y| x.re - y.re, x.im - y.im;
    Mul<Point> mul |x, y| x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re;
    Mul<f64> mul |x, y| x.re * y, x.im * y;
}

impl Point {
    #[inline(always)]
    pub fn conjugate(self) -> Point {
        Point { im: -self.im, ..self }
    }

    /// Times -i.
    #[inline(always)]
    pub fn turned(self) -> Point {
        Point { re: self.im, im: -self.re }
    }
}

/// `exp(-2 pi i k / order)`. The angle is reduced exactly to an eighth of a turn, so that the axes are met exactly.
pub(super) fn root(k: usize, order: usize) -> Point {
    let eighths = 8 * (k % order);
    let (octant, rest) = (eighths / order, eighths % order);
    let from_axis = if octant % 2 == 0 { rest } else { order - rest };
    let (sine, cosine) = (FRAC_PI_4 * (from_axis as f64 / order as f64)).sin_cos();
    let (x, y) = if matches!(octant, 0 | 3 | 4 | 7) { (cosine, sine) } else { (sine, cosine) };
    Point { re: if matches!(octant, 2..=5) { -x } else { x }, im: if octant < 4 { -y } else { y } }
}

pub(super) fn listed(count: usize, entry: impl Fn(usize) -> Point) -> Result<Vec<Point>> {
    let mut entries = scratch(count)?;
    entries.iter_mut().enumerate().for_each(|(index, value)| *value = entry(index));
    Ok(entries)
}

/// The first `count` roots of this order.
pub(super) fn roots(count: usize, order: usize) -> Result<Vec<Point>> {
    let (mut roots, quarter) = (scratch::<Point>(count)?, if order.is_multiple_of(4) { order / 4 } else { count });
    (0..count).for_each(|k| roots[k] = if k < quarter { root(k, order) } else { roots[k - quarter].turned() });
    Ok(roots)
}

/// The least length from `least` on that is a power of two times a small odd number.
pub(super) fn quick_length(least: usize) -> usize {
    let lengths = [1, 3, 5, 7, 9, 15].map(|odd| odd * least.div_ceil(odd).next_power_of_two());
    lengths.into_iter().min().expect("there are some")
}

/// What Bluestein's method multiplies a line of this length by, before and after its convolution.
pub(super) fn chirp(length: usize) -> Result<Vec<Point>> {
    listed(length, |k| root(k * k, 2 * length))
}

/// Stockham's method, for a length with no prime factor above 7.
pub(super) struct Direct {
    radices: Vec<usize>,
    roots: Vec<Point>,
}

impl Direct {
    pub fn new(length: usize) -> Result<Option<Direct>> {
        let (mut radices, mut rest) = (Vec::new(), length);
        while let Some(radix) = [7, 5, 3, 4, 2].into_iter().find(|&radix| rest.is_multiple_of(radix)) {
            radices.push(radix);
            rest /= radix;
        }
        (rest == 1).then(|| Ok(Direct { radices, roots: roots(length, length)? })).transpose()
    }

    pub fn len(&self) -> usize {
        self.roots.len()
    }

    /// Both have this length, and may trade places.
    pub fn run(&self, line: &mut Vec<Point>, spare: &mut Vec<Point>) {
        let mut done = 1;
        for &radix in &self.radices {
            let stage = [stage::<2>, stage::<3>, stage::<4>, stage::<5>, stage::<7>][radix.min(6) - 2];
            stage(line, spare, done, &self.roots);
            std::mem::swap(line, spare);
            done *= radix;
        }
    }

    /// The spectrum of the conjugate chirp, from `1 - points` up to `results` and wrapped around. It is divided by its
    /// length, for the inverse transform that follows.
    pub fn filter(&self, chirp: &[Point], points: usize, results: usize) -> Result<Vec<Point>> {
        let (length, mut line) = (self.len(), scratch::<Point>(self.len())?);
        for (place, distance) in (0..results).map(|k| (k, k)).chain((1..points).map(|k| (length - k, k))) {
            line[place] = chirp[distance].conjugate();
        }
        self.run(&mut line, &mut scratch(length)?);
        line.iter_mut().for_each(|point| *point = Point { re: point.re / length as f64, im: point.im / length as f64 });
        Ok(line)
    }
}

/// From `[RADIX, middles, done]` to `[middles, RADIX, done]`.
fn stage<const RADIX: usize>(from: &[Point], to: &mut [Point], done: usize, roots: &[Point]) {
    let part = from.len() / RADIX;
    let own: [Point; RADIX] = from_fn(|k| roots[k * part]);
    for (middle, to) in to.chunks_exact_mut(RADIX * done).enumerate() {
        let twiddles: [Point; RADIX] = from_fn(|k| roots[k * middle * done]);
        for place in 0..done {
            let results = butterfly(from_fn(|k| from[k * part + middle * done + place]), &own);
            for k in 0..RADIX {
                to[k * done + place] = if k == 0 || middle == 0 { results[k] } else { results[k] * twiddles[k] };
            }
        }
    }
}

#[inline(always)]
fn butterfly<const RADIX: usize>(x: [Point; RADIX], roots: &[Point; RADIX]) -> [Point; RADIX] {
    let mut y = x;
    match x[..] {
        [a, b] => y.copy_from_slice(&[a + b, a - b]),
        [a, b, c, d] => {
            y.copy_from_slice(&[a + c + (b + d), a - c + (b - d).turned(), a + c - (b + d), a - c - (b - d).turned()])
        }
        _ => {
            for k in 1..=RADIX / 2 {
                let (mut even, mut odd) = (x[0], Point::default());
                for q in 1..=RADIX / 2 {
                    even = even + (x[q] + x[RADIX - q]) * roots[q * k % RADIX].re;
                    odd = odd + (x[RADIX - q] - x[q]).turned() * roots[q * k % RADIX].im;
                }
                (y[0], y[k], y[RADIX - k]) = (y[0] + (x[k] + x[RADIX - k]), even + odd, even - odd);
            }
        }
    }
    y
}
