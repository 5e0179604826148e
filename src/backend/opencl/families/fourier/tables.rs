//! The constants of a transform, worked out in f64 on the host and kept on the device.

use std::num::NonZeroUsize;
use std::sync::{Arc, Mutex};

use bytemuck::{Pod, cast_slice};
use lru::LruCache;
use rustc_hash::FxBuildHasher;

use crate::backend::Backend;
use crate::backend::host_fft::{Point, Stockham, chirp, root, roots, table_of};
use crate::backend::opencl::Runtime;
use crate::buffer::Buffer;
use crate::scratch::scratch;
use crate::sync::lock;
use crate::{DType, Result};

const MOST_TABLES: NonZeroUsize = NonZeroUsize::new(128).unwrap();
/// The tables that are kept take at most this share of the device's memory.
const SHARE: u64 = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Table {
    /// For each stage of a line of this length, the roots of unity of its radix and its twiddle factors.
    Stages(usize),
    /// As u32: the digit-reversed place of each frequency, the place of the Nyquist frequency, and then the radices.
    Places(usize),
    /// The roots of order `2 * n`, up to the `n`-th.
    Folds(usize),
    /// The twiddle factors between two launches: `root(k * m, length * middles)` at `k * middles + m`.
    Twiddles { length: usize, middles: usize },
    /// Bluestein's chirp: `root(k * k, 2 * n)`.
    Chirp(usize),
    /// The spectrum of the conjugate chirp from `1 - points` up to `results`, wrapped around in `padded` places.
    Filter { length: usize, points: usize, results: usize, padded: usize },
}

struct Cache(Mutex<LruCache<(Table, DType), Arc<Buffer>, FxBuildHasher>>);

impl Default for Cache {
    fn default() -> Cache {
        Cache(Mutex::new(LruCache::with_hasher(MOST_TABLES, FxBuildHasher)))
    }
}

/// The radices of the stages for a length, or `None` if it has a prime factor above 7.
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

impl Table {
    /// The table on a device. It is uploaded unless it is among those used most recently.
    pub fn on(self, runtime: &Runtime, dtype: DType) -> Result<Arc<Buffer>> {
        let cache = &runtime.notes::<Cache>().0;
        if let Some(buffer) = lock(cache).get(&(self, dtype)) {
            return Ok(buffer.clone());
        }
        let buffer = Arc::new(self.upload(runtime, dtype)?);
        let mut cache = lock(cache);
        let room = runtime.info().global_memory / SHARE;
        if buffer.capacity() as u64 <= room {
            cache.put((self, dtype), buffer.clone());
        }
        while cache.iter().map(|(_, table)| table.capacity() as u64).sum::<u64>() > room {
            cache.pop_lru();
        }
        Ok(buffer)
    }

    fn upload(self, runtime: &Runtime, dtype: DType) -> Result<Buffer> {
        let factors = match self {
            Table::Places(length) => return runtime.upload(cast_slice(&places(length))),
            Table::Stages(length) => stages(length),
            Table::Folds(n) => roots(n + 1, 2 * n)?,
            Table::Twiddles { length, middles } => {
                table_of(length * middles, |index| root(index / middles * (index % middles), length * middles))?
            }
            Table::Chirp(n) => chirp(n)?,
            Table::Filter { length, points, results, padded } => {
                Stockham::new(padded)?.expect("its factors are small").filter(&chirp(length)?, points, results)?
            }
        };
        if dtype == DType::F64 {
            upload_as(runtime, factors, |part| part)
        } else {
            upload_as(runtime, factors, |part| part as f32)
        }
    }
}

fn upload_as<T: Pod>(runtime: &Runtime, factors: Vec<Point>, round: fn(f64) -> T) -> Result<Buffer> {
    let mut parts = scratch::<[T; 2]>(factors.len())?;
    parts.iter_mut().zip(factors).for_each(|(parts, factor)| *parts = [factor.re, factor.im].map(round));
    runtime.upload(cast_slice(&parts))
}

fn stages(length: usize) -> Vec<Point> {
    let mut span = length;
    let mut roots = Vec::new();
    for radix in radices(length).expect("a pass has small factors") {
        span /= radix;
        roots.extend((0..radix).map(|k| root(k, radix)));
        roots.extend((1..radix).flat_map(|k| (0..span).map(move |place| root(k * place, radix * span))));
    }
    // A length of 1 has no stage, and no buffer is empty.
    roots.push(Point::default());
    roots
}

fn places(length: usize) -> Vec<u32> {
    let radices = radices(length).expect("a pass has small factors");
    let digits_reversed = |mut k: usize| {
        let mut place = 0;
        for radix in &radices {
            place = place * radix + k % radix;
            k /= radix;
        }
        place
    };
    let places = (0..length).map(digits_reversed).chain([length]);
    places.chain(radices.iter().copied()).map(|entry| entry as u32).collect()
}
