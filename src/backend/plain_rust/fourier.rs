//! Fourier transforms. They are computed in f64, on four lines at once where there are that many.

use std::array::from_fn;
use std::ops::Range;
use std::sync::Mutex;

use bytemuck::{Pod, Zeroable, cast_slice, cast_slice_mut};
use multiversion::multiversion;

use super::memory::{read, scratch, write};
use super::normalize::Real;
use super::tasks::{threads, try_for_each_number};
use crate::backend::host_fft::{Four, Lanes, Point, Stockham, chirp, next_fast_length, roots};
use crate::plan::{Direction, Fourier, Strided};
use crate::sync::lock;
use crate::{DType, Result};

/// The points that are worth a task.
const TASK: usize = 1 << 15;
/// The tasks for each thread, where there are points enough.
const TASKS_EACH: usize = 4;
/// Four lines that are longer than this would not stay in any cache.
const LONGEST_IN_FOURS: usize = 1 << 16;

/// A complex transform of any length.
struct Method {
    stockham: Stockham,
    /// For a length with a large prime factor. `stockham` then has the length of the convolution.
    bluestein: Option<Bluestein>,
    /// For a real transform, its roots up to the middle one.
    folds: Vec<Point>,
}

struct Bluestein {
    chirp: Vec<Point>,
    filter: Vec<Point>,
}

impl Method {
    fn new(plan: &Fourier<'_>) -> Result<Method> {
        // A real transform is a complex one of half the length, and a fold.
        let is_real = plan.direction != Direction::Complex;
        let length = if is_real { plan.length / 2 } else { plan.length };
        let folds = if is_real { roots(length + 1, plan.length)? } else { Vec::new() };
        if let Some(stockham) = Stockham::new(length)? {
            return Ok(Method { stockham, bluestein: None, folds });
        }
        let points = if is_real { length } else { plan.shape()[1] };
        let results = if is_real { length } else { plan.results };
        let stockham = Stockham::new(next_fast_length(points + results - 1))?.expect("its factors are small");
        let chirp = chirp(length)?;
        let filter = stockham.filter(&chirp, points, results)?;
        Ok(Method { stockham, bluestein: Some(Bluestein { chirp, filter }), folds })
    }
}

/// Transforms the points in `line`, which end in zeros, and leaves the results there. `spare` is scratch. Both have
/// room for the method's length and for its folds, and they may trade places.
#[multiversion(targets("x86_64+avx2"))]
fn transform<T: Lanes>(method: &Method, direction: Direction, line: &mut Vec<Point<T>>, spare: &mut Vec<Point<T>>) {
    let Method { stockham, bluestein, folds } = method;
    let half = folds.len().saturating_sub(1);
    if direction == Direction::ToReal {
        line[0].im = T::zeroed();
        line[half].im = T::zeroed();
        for k in 0..half {
            spare[k] = fold(line[half - k], line[k], folds[k]);
        }
        spare[half..].fill(Point::zeroed());
        std::mem::swap(line, spare);
    }
    if let Some(Bluestein { chirp, filter }) = bluestein {
        line.iter_mut().zip(chirp).for_each(|(point, &chirp)| *point = *point * chirp);
        stockham.run(line, spare);
        line.iter_mut().zip(filter).for_each(|(point, &filter)| *point = (*point * filter).conjugate());
        stockham.run(line, spare);
        line.iter_mut().zip(chirp).for_each(|(point, &chirp)| *point = point.conjugate() * chirp);
    } else {
        stockham.run(line, spare);
    }
    if direction == Direction::FromReal {
        line[half] = line[0];
        for k in 0..=half {
            spare[k] = fold(line[k], line[half - k], folds[k]) * 0.5;
        }
        std::mem::swap(line, spare);
    }
}

/// Between a real transform and the complex one of its pairs, as `fold` in `kernels/fourier/butterflies.cl`.
#[inline(always)]
fn fold<T: Lanes>(point: Point<T>, mirror: Point<T>, root: Point) -> Point<T> {
    point + mirror.conjugate() + ((point - mirror.conjugate()) * root).times_minus_i()
}

struct Job<'a> {
    plan: &'a Fourier<'a>,
    method: Method,
    /// The real parts, and any imaginary ones.
    inputs: [&'a [u8]; 2],
}

/// The real and the imaginary results of some whole blocks of `inner` lines. Tasks that share a slab take turns to
/// write.
type Slab<'a> = Mutex<[&'a mut [u8]; 2]>;

pub(super) fn run(plan: &Fourier<'_>) -> Result<()> {
    let re = read(plan.re.buffer);
    let im = plan.im.as_ref().map(|im| read(im.buffer));
    let mut output = write(plan.output);
    let inputs = [re.elements(), im.as_ref().map_or(&[][..], |im| im.elements())];
    let job = Job { plan, method: Method::new(plan)?, inputs };
    let [outer, _, inner] = plan.shape();
    let lines = outer * inner;
    let block = plan.results * inner * plan.re.dtype.size();
    let lanes = if lines >= Four::COUNT && job.method.stockham.len() <= LONGEST_IN_FOURS { Four::COUNT } else { 1 };
    // The lines of a task. A slab has at least that many, and is shared by several tasks if one block has more.
    let each = TASK.div_ceil(plan.length).max(lines / (TASKS_EACH * threads())).next_multiple_of(lanes);
    let blocks = each.div_ceil(inner);
    let (re, im) = output.elements()[..plan.direction.parts() * outer * block].split_at_mut(outer * block);
    let mut ims = im.chunks_mut(blocks * block);
    let slabs =
        Vec::from_iter(re.chunks_mut(blocks * block).map(|re| Mutex::new([re, ims.next().unwrap_or_default()])));
    let shares = (inner / each).max(1);
    let transform_lines = if lanes == 1 { Job::transform_lines::<f64> } else { Job::transform_lines::<Four> };
    try_for_each_number(slabs.len() * shares, |task| {
        let slab = task / shares;
        let share = task % shares;
        let first = slab * blocks * inner;
        let bound = |share: usize| first + (lines - first).min(blocks * inner) * share / shares;
        transform_lines(&job, bound(share)..bound(share + 1), first, &slabs[slab])
    })
}

/// Where the real or the imaginary parts of some lines lie, with a start for each line.
struct Parts {
    are_imaginary: bool,
    starts: [usize; Four::COUNT],
    step: isize,
    count: usize,
}

impl Parts {
    /// For a line of reals that are taken in pairs, as complex points: the first or the second of each pair.
    fn of_pairs(&self, are_imaginary: bool) -> Parts {
        let skipped = usize::from(are_imaginary);
        let step = 2 * self.step;
        let starts = self.starts.map(|start| start.wrapping_add_signed(skipped as isize * self.step));
        Parts { are_imaginary, starts, step, count: (self.count + 1 - skipped) / 2 }
    }

    #[inline(always)]
    fn place(&self, lane: usize, point: usize) -> usize {
        self.starts[lane].wrapping_add_signed(point as isize * self.step)
    }

    fn load<E: Pod + Into<f64>, T: Lanes>(&self, from: &[u8], line: &mut [Point<T>]) {
        let from = cast_slice::<_, E>(from);
        for (k, point) in line[..self.count].iter_mut().enumerate() {
            let part = if self.are_imaginary { &mut point.im } else { &mut point.re };
            *part = T::of(|lane| from[self.place(lane, k)].into());
        }
    }

    fn store<E: Real, T: Lanes>(&self, line: &[Point<T>], scale: f64, to: &mut [u8]) {
        let to = cast_slice_mut::<_, E>(to);
        for (k, point) in line[..self.count].iter().enumerate() {
            let part = if self.are_imaginary { point.im } else { point.re } * scale;
            (0..T::COUNT).for_each(|lane| to[self.place(lane, k)] = E::rounded(part.lane(lane)));
        }
    }
}

impl Job<'_> {
    /// Transforms some of a slab's lines. `corner` is the slab's first line.
    fn transform_lines<T: Lanes>(&self, lines: Range<usize>, corner: usize, slab: &Slab<'_>) -> Result<()> {
        let &Fourier { direction, results, scale, ref re, ref im, .. } = self.plan;
        let [_, count, inner] = self.plan.shape();
        let room = self.method.stockham.len().max(self.method.folds.len());
        let is_f64 = re.dtype == DType::F64;
        let mut line = scratch::<Point<T>>(room)?;
        let mut spare = scratch(room)?;
        let load = if is_f64 { Parts::load::<f64, T> } else { Parts::load::<f32, T> };
        let store = if is_f64 { Parts::store::<f64, T> } else { Parts::store::<f32, T> };
        for first in lines.clone().step_by(T::COUNT) {
            // Lanes past the last line repeat it.
            let numbers: [_; Four::COUNT] = from_fn(|lane| (first + lane).min(lines.end - 1));
            let given = |input: &Strided<'_>, are_imaginary| {
                let starts = numbers.map(|number| input.layout.position(&[number / inner, 0, number % inner]));
                Parts { are_imaginary, starts, step: input.layout.strides[1], count }
            };
            // The points from here on lack a part, or both.
            let whole = if direction == Direction::FromReal { count / 2 } else { count * usize::from(im.is_some()) };
            line[whole..].fill(Point::zeroed());
            for are_imaginary in [false, true] {
                match (direction, if are_imaginary { im.as_ref() } else { Some(re) }) {
                    (Direction::FromReal, _) => {
                        load(&given(re, false).of_pairs(are_imaginary), self.inputs[0], &mut line)
                    }
                    (_, Some(input)) => {
                        load(&given(input, are_imaginary), self.inputs[usize::from(are_imaginary)], &mut line)
                    }
                    (_, None) => {}
                }
            }
            transform(&self.method, direction, &mut line, &mut spare);
            let starts = numbers.map(|number| (number - corner) / inner * results * inner + number % inner);
            let mut slab = lock(slab);
            for are_imaginary in [false, true] {
                let wanted = Parts { are_imaginary, starts, step: inner as isize, count: results };
                match direction {
                    Direction::ToReal => store(&wanted.of_pairs(are_imaginary), &line, scale, slab[0]),
                    _ => store(&wanted, &line, scale, slab[usize::from(are_imaginary)]),
                }
            }
        }
        Ok(())
    }
}
