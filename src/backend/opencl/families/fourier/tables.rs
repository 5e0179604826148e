//! The constants of a transform, worked out in f64 on the host and kept on the device.

use std::f64::consts::FRAC_PI_4;
use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use bytemuck::cast_slice;
use lru::LruCache;
use rustc_hash::FxBuildHasher;
use rustfft::FftPlanner;
use rustfft::num_complex::Complex64;

use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::buffer::Buffer;
use crate::scratch::scratch;
use crate::sync::lock;
use crate::{DType, Result};

const MOST_TABLES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// The tables that are kept take at most this share of the device's memory.
const SHARE: u64 = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Table {
    /// What the butterflies of a line of this length read.
    Stages(usize),
    /// Where they leave each frequency, and one place more, as u32.
    Places(usize),
    /// The roots of order `2 * n`, up to the `n`-th.
    Folds(usize),
    /// `root(k * m, length * middles)` at `k * middles + m`.
    Twiddles { length: usize, middles: usize },
    /// `root(k * k, 2 * n)`.
    Chirp(usize),
    /// The spectrum of the conjugate chirp from `1 - points` up to `results`, wrapped around in `padded` places.
    Filter { length: usize, points: usize, results: usize, padded: usize },
}

struct Kept(Mutex<LruCache<(Table, DType), Arc<Buffer>, FxBuildHasher>>);

impl Default for Kept {
    fn default() -> Kept {
        Kept(Mutex::new(LruCache::with_hasher(MOST_TABLES, FxBuildHasher)))
    }
}

/// Those of a length with no prime factor above 7, or else `None`.
pub(super) fn radices(mut length: usize) -> Option<Vec<usize>> {
    let mut radices = Vec::new();
    while length > 1 {
        // Two stages of 4 cost less than 8 and 2.
        let fits = |&radix: &usize| length.is_multiple_of(radix) && (radix, length.trailing_zeros()) != (8, 4);
        radices.push([7, 5, 3, 8, 4, 2].into_iter().find(fits)?);
        length /= radices[radices.len() - 1];
    }
    Some(radices)
}

/// `exp(-2 pi i k / order)`. The angle is reduced exactly to an eighth of a turn, so that the axes are met exactly.
fn root(k: usize, order: usize) -> [f64; 2] {
    let eighths = 8 * (k % order);
    let (octant, rest) = (eighths / order, eighths % order);
    let (sine, cosine) =
        (FRAC_PI_4 * ((if octant % 2 == 0 { rest } else { order - rest }) as f64 / order as f64)).sin_cos();
    let (x, y) = if matches!(octant, 0 | 3 | 4 | 7) { (cosine, sine) } else { (sine, cosine) };
    [if matches!(octant, 2..=5) { -x } else { x }, if octant < 4 { -y } else { y }]
}

fn listed(count: usize, entry: impl Fn(usize) -> [f64; 2]) -> Result<Vec<[f64; 2]>> {
    let mut entries = scratch(count)?;
    entries.iter_mut().enumerate().for_each(|(index, value)| *value = entry(index));
    Ok(entries)
}

impl Table {
    pub fn on(self, runtime: &Runtime, dtype: DType) -> Result<Arc<Buffer>> {
        let kept = &runtime.notes::<Kept>().0;
        if let Some(buffer) = lock(kept).get(&(self, dtype)) {
            return Ok(buffer.clone());
        }
        let buffer = Arc::new(self.upload(runtime, dtype)?);
        let mut kept = lock(kept);
        kept.put((self, dtype), buffer.clone());
        while kept.iter().map(|(_, table)| table.capacity() as u64).sum::<u64>() > runtime.info().global_memory / SHARE
        {
            kept.pop_lru();
        }
        Ok(buffer)
    }

    fn upload(self, runtime: &Runtime, dtype: DType) -> Result<Buffer> {
        let factors = match self {
            Table::Places(length) => return runtime.upload(cast_slice(&places(length))),
            Table::Stages(length) => stages(length),
            Table::Folds(n) => listed(n + 1, |k| root(k, 2 * n))?,
            Table::Twiddles { length, middles } => {
                listed(length * middles, |index| root(index / middles * (index % middles), length * middles))?
            }
            Table::Chirp(n) => listed(n, |k| root(k * k, 2 * n))?,
            Table::Filter { length, points, results, padded } => filter(length, points, results, padded)?,
        };
        if dtype == DType::F64 {
            return runtime.upload(cast_slice(&factors));
        }
        let mut rounded = scratch::<[f32; 2]>(factors.len())?;
        rounded.iter_mut().zip(factors).for_each(|(rounded, factor)| *rounded = factor.map(|part| part as f32));
        runtime.upload(cast_slice(&rounded))
    }
}

fn stages(length: usize) -> Vec<[f64; 2]> {
    let (mut span, mut roots) = (length, Vec::new());
    for radix in radices(length).expect("a pass has small factors") {
        span /= radix;
        roots.extend((0..radix).map(|k| root(k, radix)));
        roots.extend((1..radix).flat_map(|k| (0..span).map(move |place| root(k * place, radix * span))));
    }
    // A length of 1 has no stage, and no buffer is empty.
    roots.push([1.0, 0.0]);
    roots
}

fn places(length: usize) -> Vec<u32> {
    let radices = radices(length).expect("a pass has small factors");
    let place =
        |k: usize| radices.iter().fold((0, k), |(place, rest), radix| (place * radix + rest % radix, rest / radix)).0;
    (0..length).map(place).chain([length]).map(|place| place as u32).collect()
}

/// It is divided by its length, for the inverse transform that follows.
fn filter(length: usize, points: usize, results: usize, padded: usize) -> Result<Vec<[f64; 2]>> {
    // The vectors below would abort where this is refused.
    drop(scratch::<[f64; 2]>(4 * padded)?);
    let mut line = vec![Complex64::ZERO; padded];
    for (place, distance) in (0..results).map(|k| (k, k)).chain((1..points).map(|k| (padded - k, k))) {
        let [re, im] = root(distance * distance, 2 * length);
        line[place] = Complex64::new(re, -im);
    }
    FftPlanner::new().plan_fft_forward(padded).process(&mut line);
    listed(padded, |k| [line[k].re, line[k].im].map(|part| part / padded as f64))
}
