//! The forward FFT of one line or of four, in f64 on the host. Plain Rust uses it, and so do the kernels' tables.
//!
//! `rustfft` rounds the angle of a root before it reduces it, which gives long lines three times SciPy's error.

use std::array::from_fn;
use std::f64::consts::FRAC_PI_4;
use std::ops::{Add, Mul, Sub};

use bytemuck::Zeroable;
use multiversion::multiversion;

use crate::Result;
use crate::scratch::scratch;

/// A real number for each of the lines that are transformed together.
pub(super) trait Lanes:
    Copy + Zeroable + Add<Output = Self> + Sub<Output = Self> + Mul<f64, Output = Self>
{
    const COUNT: usize;
    fn of(lane: impl Fn(usize) -> f64) -> Self;
    fn lane(self, lane: usize) -> f64;
}

impl Lanes for f64 {
    const COUNT: usize = 1;

    #[inline(always)]
    fn of(lane: impl Fn(usize) -> f64) -> f64 {
        lane(0)
    }

    #[inline(always)]
    fn lane(self, _: usize) -> f64 {
        self
    }
}

#[derive(Clone, Copy, Zeroable)]
#[repr(align(32))]
pub(super) struct Four([f64; 4]);

impl Lanes for Four {
    const COUNT: usize = 4;

    #[inline(always)]
    fn of(lane: impl Fn(usize) -> f64) -> Four {
        Four([lane(0), lane(1), lane(2), lane(3)])
    }

    #[inline(always)]
    fn lane(self, lane: usize) -> f64 {
        self.0[lane]
    }
}

/// A complex number.
#[derive(Clone, Copy, Default, Zeroable)]
pub(super) struct Point<T = f64> {
    pub re: T,
    pub im: T,
}

macro_rules! operators {
    ($([$($generics:tt)*] $type:ty: $op:ident<$other:ty> $method:ident |$x:ident, $y:ident| $result:expr;)*) => {$(
        impl<$($generics)*> $op<$other> for $type {
            type Output = $type;
            #[inline(always)]
            fn $method(self, $y: $other) -> $type {
                let $x = self;
                $result
            }
        }
    )*};
}
operators! {
    [] Four: Add<Four> add |x, y| Four::of(|lane| x.0[lane] + y.0[lane]);
    [] Four: Sub<Four> sub |x, y| Four::of(|lane| x.0[lane] - y.0[lane]);
    [] Four: Mul<f64> mul |x, y| Four::of(|lane| x.0[lane] * y);
    [T: Lanes] Point<T>: Add<Point<T>> add |x, y| Point { re: x.re + y.re, im: x.im + y.im };
    [T: Lanes] Point<T>: Sub<Point<T>> sub |x, y| Point { re: x.re - y.re, im: x.im - y.im };
    [T: Lanes] Point<T>: Mul<Point> mul |x, y| Point { re: x.re * y.re - x.im * y.im, im: x.re * y.im + x.im * y.re };
    [T: Lanes] Point<T>: Mul<f64> mul |x, y| Point { re: x.re * y, im: x.im * y };
}

impl<T: Lanes> Point<T> {
    #[inline(always)]
    pub fn conjugate(self) -> Self {
        Point { im: self.im * -1.0, ..self }
    }

    #[inline(always)]
    pub fn times_minus_i(self) -> Self {
        Point { re: self.im, im: self.re * -1.0 }
    }
}

/// The root of unity `exp(-2 pi i k / order)`. The angle is reduced to an eighth of a turn in integers, so the roots on
/// the axes are exact.
pub(super) fn root(k: usize, order: usize) -> Point {
    let eighths = 8 * (k % order);
    let octant = eighths / order;
    let rest = eighths % order;
    let from_axis = if octant.is_multiple_of(2) { rest } else { order - rest };
    let (sine, cosine) = (FRAC_PI_4 * (from_axis as f64 / order as f64)).sin_cos();
    let (x, y) = if matches!(octant, 0 | 3 | 4 | 7) { (cosine, sine) } else { (sine, cosine) };
    Point { re: if matches!(octant, 2..=5) { -x } else { x }, im: if octant < 4 { -y } else { y } }
}

/// A table of `count` entries, or an error if the host has no room for it.
pub(super) fn table_of(count: usize, entry: impl Fn(usize) -> Point) -> Result<Vec<Point>> {
    let mut entries = scratch(count)?;
    entries.iter_mut().enumerate().for_each(|(index, value)| *value = entry(index));
    Ok(entries)
}

/// The first `count` roots of this order.
pub(super) fn roots(count: usize, order: usize) -> Result<Vec<Point>> {
    let mut roots = scratch::<Point>(count)?;
    let quarter = if order.is_multiple_of(4) { order / 4 } else { count };
    // Past the first quarter of a turn, each root is an earlier one times -i.
    for k in 0..count {
        roots[k] = if k < quarter { root(k, order) } else { roots[k - quarter].times_minus_i() };
    }
    Ok(roots)
}

/// The least length from `least` on that is a power of two times a small odd number.
pub(super) fn next_fast_length(least: usize) -> usize {
    let lengths = [1, 3, 5, 7, 9, 15].map(|odd| odd * least.div_ceil(odd).next_power_of_two());
    lengths.into_iter().min().expect("there are some")
}

/// The chirp that Bluestein's algorithm multiplies a line of this length by, before and after its convolution.
pub(super) fn chirp(length: usize) -> Result<Vec<Point>> {
    table_of(length, |k| root(k * k, 2 * length))
}

/// Stockham's autosort FFT, for a length with no prime factor above 7.
pub(super) struct Stockham {
    radices: Vec<usize>,
    roots: Vec<Point>,
}

impl Stockham {
    /// `None` if the length has a larger prime factor.
    pub fn new(length: usize) -> Result<Option<Stockham>> {
        let mut radices = Vec::new();
        let mut rest = length;
        while let Some(radix) = [7, 5, 3, 4, 2].into_iter().find(|&radix| rest.is_multiple_of(radix)) {
            radices.push(radix);
            rest /= radix;
        }
        (rest == 1).then(|| Ok(Stockham { radices, roots: roots(length, length)? })).transpose()
    }

    pub fn len(&self) -> usize {
        self.roots.len()
    }

    /// Transforms `line`, with `spare` as scratch. Both must have at least this length, and they may trade places.
    pub fn run<T: Lanes>(&self, line: &mut Vec<Point<T>>, spare: &mut Vec<Point<T>>) {
        let mut done = 1;
        for &radix in &self.radices {
            let stage = [stage::<T, 2>, stage::<T, 3>, stage::<T, 4>, stage::<T, 5>, stage::<T, 7>][radix.min(6) - 2];
            stage(&line[..self.len()], &mut spare[..self.len()], done, &self.roots);
            std::mem::swap(line, spare);
            done *= radix;
        }
    }

    /// Bluestein's filter: the spectrum of the conjugate chirp, from `1 - points` up to `results` and wrapped around.
    /// It is divided by its length, for the inverse transform that follows.
    pub fn filter(&self, chirp: &[Point], points: usize, results: usize) -> Result<Vec<Point>> {
        let length = self.len();
        let mut line = scratch::<Point>(self.len())?;
        for (place, distance) in (0..results).map(|k| (k, k)).chain((1..points).map(|k| (length - k, k))) {
            line[place] = chirp[distance].conjugate();
        }
        self.run(&mut line, &mut scratch(length)?);
        line.iter_mut().for_each(|point| *point = Point { re: point.re / length as f64, im: point.im / length as f64 });
        Ok(line)
    }
}

/// One stage of butterflies, from `[RADIX, middles, done]` to `[middles, RADIX, done]`. `done` is the product of the
/// earlier stages' radices.
#[multiversion(targets("x86_64+avx2"))]
fn stage<T: Lanes, const RADIX: usize>(from: &[Point<T>], to: &mut [Point<T>], done: usize, roots: &[Point]) {
    let part = from.len() / RADIX;
    let radix_roots: [Point; RADIX] = from_fn(|k| roots[k * part]);
    for (middle, to) in to.chunks_exact_mut(RADIX * done).enumerate() {
        let twiddles: [Point; RADIX] = from_fn(|k| roots[k * middle * done]);
        for place in 0..done {
            let mut points = [Point::zeroed(); RADIX];
            (0..RADIX).for_each(|k| points[k] = from[k * part + middle * done + place]);
            let results = butterfly(points, &radix_roots);
            for k in 0..RADIX {
                to[k * done + place] = if k == 0 || middle == 0 { results[k] } else { results[k] * twiddles[k] };
            }
        }
    }
}

#[inline(always)]
fn butterfly<T: Lanes, const RADIX: usize>(x: [Point<T>; RADIX], roots: &[Point; RADIX]) -> [Point<T>; RADIX] {
    let mut y = x;
    match x[..] {
        [a, b] => y.copy_from_slice(&[a + b, a - b]),
        [a, b, c, d] => {
            let rotated = (b - d).times_minus_i();
            y.copy_from_slice(&[a + c + (b + d), a - c + rotated, a + c - (b + d), a - c - rotated]);
        }
        // An odd radix. Points q and RADIX - q are multiplied by conjugate roots, so only their sum and their
        // difference are needed.
        _ => {
            for k in 1..=RADIX / 2 {
                let mut even = x[0];
                let mut odd = Point::zeroed();
                for q in 1..=RADIX / 2 {
                    even = even + (x[q] + x[RADIX - q]) * roots[q * k % RADIX].re;
                    odd = odd + (x[RADIX - q] - x[q]).times_minus_i() * roots[q * k % RADIX].im;
                }
                y[0] = y[0] + (x[k] + x[RADIX - k]);
                y[k] = even + odd;
                y[RADIX - k] = even - odd;
            }
        }
    }
    y
}
