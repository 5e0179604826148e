//! Reduces a Fourier transform to launches over lines that fit local memory and have small prime factors.

mod launch;
mod tables;

use crate::Result;
use crate::backend::Backend;
use crate::backend::host_fft::next_fast_length;
use crate::backend::opencl::Runtime;
use crate::buffer::Buffer;
use crate::plan::{Direction, Fourier};
use launch::{Array, Extra, Kernels, Pass};
use tables::{Table, radices};

/// The longest line of a launch that is one of several. Its points are far apart, so a cache holds few of them.
const LONGEST_PART: usize = 1024;

/// A forward transform of the lines `[outer, .., inner]`.
#[derive(Clone, Copy)]
struct Task<'a> {
    kernels: Kernels<'a>,
    outer: usize,
    inner: usize,
    length: usize,
    from: Array<'a>,
    to: Array<'a>,
    before: Extra,
    after: Extra,
    scale: f64,
}

pub(super) fn run(runtime: &Runtime, plan: &Fourier<'_>) -> Result<()> {
    let &Fourier { ref re, ref im, length, results, scale, output, .. } = plan;
    let [outer, count, inner] = plan.shape();
    let second = im.as_ref().unwrap_or(re);
    let from = Array {
        buffers: [re.buffer, second.buffer],
        offsets: [re, second].map(|part| part.layout.offset as isize),
        strides: std::array::from_fn(|axis| re.layout.strides[axis]),
        counts: [count, if im.is_some() { count } else { 0 }],
    };
    let kernels = Kernels { runtime, dtype: re.dtype };
    let to = Array::dense(output, [outer, results, inner]);
    let task = Task { kernels, outer, inner, length, from, to, before: Extra::Nothing, after: Extra::Nothing, scale };
    let half = length / 2;
    match plan.direction {
        Direction::Complex => task.run(),
        Direction::FromReal => {
            Task { length: half, from: from.in_pairs(), after: Extra::Fold(half), scale: scale / 2.0, ..task }.run()
        }
        Direction::ToReal => Task { length: half, to: to.in_pairs(), before: Extra::Fold(half), ..task }.run(),
    }
}

impl<'a> Array<'a> {
    fn dense(buffer: &'a Buffer, [outer, points, inner]: [usize; 3]) -> Array<'a> {
        let offsets = [0, (outer * points * inner) as isize];
        let strides = [points * inner, inner, 1].map(|size| size as isize);
        Array { buffers: [buffer; 2], offsets, strides, counts: [points; 2] }
    }

    /// The real parts alone, with each two as one complex number.
    fn in_pairs(self) -> Array<'a> {
        let Array { buffers: [buffer, _], offsets: [offset, _], strides: [outer, step, inner], counts: [count, _] } =
            self;
        let offsets = [offset, offset + step];
        let counts = [count.div_ceil(2), count / 2];
        Array { buffers: [buffer; 2], offsets, strides: [outer, 2 * step, inner], counts }
    }

    /// With the real and the imaginary parts exchanged. Doing so on both sides makes a forward transform an inverse
    /// one.
    fn swapped(mut self) -> Array<'a> {
        self.buffers.reverse();
        self.offsets.reverse();
        self.counts.reverse();
        self
    }

    /// As one side of a pass, cut into `middles` interleaved lines. Also gives the distance between those.
    fn interleaved(mut self, middles: usize) -> (Array<'a>, isize) {
        let step = self.strides[1];
        self.strides[1] *= middles as isize;
        (self, step)
    }
}

impl Task<'_> {
    fn run(self) -> Result<()> {
        let Task { kernels, outer, inner, length, from, to, before, after, scale } = self;
        let has_small_factors = radices(length).is_some();
        // A lone long line would leave most of a CPU's lanes empty. In several passes, its short lines fill them.
        let is_lone = 2 * outer * inner <= kernels.lanes() && length > 2 * LONGEST_PART;
        if has_small_factors && length <= kernels.longest(inner > 1) && !is_lone {
            return kernels.transform(&Pass {
                lines: [outer, 1, inner],
                length,
                from: (from, 0),
                to: (to, 0),
                before,
                after,
                scale,
            });
        }
        match (before, after) {
            (Extra::Fold(_), _) | (_, Extra::Fold(_)) => self.fold_apart(),
            _ if has_small_factors => self.stockham(),
            _ => self.bluestein(),
        }
    }

    fn scratch(&self, points: usize) -> Result<Buffer> {
        let bytes = (2 * self.kernels.dtype.size() * points).saturating_mul(self.outer * self.inner);
        self.kernels.runtime.allocate(bytes)
    }

    /// A real transform whose complex half takes several launches, so that its fold needs one of its own.
    fn fold_apart(self) -> Result<()> {
        let Task { kernels, outer, inner, length, before, after, .. } = self;
        let buffer = self.scratch(self.length)?;
        let halfway = Array::dense(&buffer, [outer, length, inner]);
        let fold = |from: Array<'_>, to: Array<'_>| {
            let lines = [outer, to.counts[0], inner];
            let to = to.interleaved(1);
            kernels.fold(&Pass { lines, length, from: (from, 0), to, before, after, scale: 1.0 })
        };
        if let Extra::Fold(_) = before {
            fold(self.from, halfway)?;
            Task { from: halfway, before: Extra::Nothing, ..self }.run()
        } else {
            Task { to: halfway, after: Extra::Nothing, ..self }.run()?;
            fold(halfway, self.to)
        }
    }

    /// Stockham's FFT, with a whole launch for each radix. After radices whose product is `done`, an array is `[outer,
    /// length / done, done, inner]`, and what remains is a transform along its second axis.
    fn stockham(self) -> Result<()> {
        let Task { kernels, outer, inner, length, .. } = self;
        let parts = parts(length, kernels.longest(true).min(LONGEST_PART));
        let buffers = parts[1..].iter().take(2).map(|_| self.scratch(length)).collect::<Result<Vec<_>>>()?;
        let mut from = self.from;
        let mut before = self.before;
        let mut done = 1;
        for (number, &radix) in parts[..parts.len() - 1].iter().enumerate() {
            let middles = length / done / radix;
            let inners = done * inner;
            let whole = Array::dense(&buffers[number % 2], [outer, length / done, inners]);
            let after = Extra::Multiply(Table::Twiddles { length: radix, middles });
            let lines = [outer, middles, inners];
            let to = (whole, (radix * inners) as isize);
            kernels.transform(&Pass {
                lines,
                length: radix,
                from: from.interleaved(middles),
                to,
                before,
                after,
                scale: 1.0,
            })?;
            before = Extra::Nothing;
            done *= radix;
            from = Array::dense(&buffers[number % 2], [outer, middles, done * inner]);
        }
        let from = Array::dense(from.buffers[0], [outer, length, inner]).interleaved(done);
        let lines = [outer, done, inner];
        let to = self.to.interleaved(done);
        let Task { after, scale, .. } = self;
        kernels.transform(&Pass { lines, length: length / done, from, to, before, after, scale })
    }

    /// Bluestein's algorithm, for a length with a large prime factor. Between two multiplications by a chirp, the
    /// transform is a convolution, which can be padded to a length with small factors.
    fn bluestein(self) -> Result<()> {
        let Task { outer, inner, length, .. } = self;
        // One side of a real transform has only half the points. Any other count is taken for the whole length, so that
        // they all share one filter.
        let [points, results] =
            [self.from, self.to].map(|side| if side.counts[0] <= length / 2 + 1 { length / 2 + 1 } else { length });
        let padded = next_fast_length(points + results - 1);
        let chirp = Table::Chirp(length);
        let buffer = self.scratch(padded)?;
        let spectrum = Array::dense(&buffer, [outer, padded, inner]);
        let after = Extra::Multiply(Table::Filter { length, points, results, padded });
        Task { length: padded, to: spectrum, before: Extra::Multiply(chirp), after, scale: 1.0, ..self }.run()?;
        let after = Extra::MultiplyByConjugate(chirp);
        Task { length: padded, from: spectrum.swapped(), to: self.to.swapped(), after, ..self }.run()
    }
}

/// Two or more factors of a length, about equal and none above `longest`.
fn parts(mut length: usize, longest: usize) -> Vec<usize> {
    let mut parts = Vec::new();
    while length > longest || parts.is_empty() {
        let even = (length as f64).powf(1.0 / (length as f64).log(longest as f64).ceil().max(2.0)) as usize;
        let divides = |part: &usize| length.is_multiple_of(*part);
        parts.push((even..=longest).find(divides).or((2..even).rfind(divides)).expect("a factor is at most 7"));
        length /= parts[parts.len() - 1];
    }
    parts.push(length);
    parts
}
