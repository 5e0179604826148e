//! Fourier transforms, by the `rustfft` and `realfft` crates. They are computed in f64, which is compiled once.

use std::sync::Arc;

use realfft::{ComplexToReal, RealFftPlanner, RealToComplex};
use rustfft::num_complex::Complex64;
use rustfft::{Fft, FftPlanner};

use super::memory::{read, scratch, write};
use super::tasks::{threads, try_for_each_chunk};
use crate::plan::{Direction, Fourier};
use crate::{Error, Result};

/// The points that are worth a task, and the tasks whose results wait together to be stored.
const TASK: usize = 1 << 14;
const TASKS_EACH: usize = 8;

enum Method {
    Complex(Arc<dyn Fft<f64>>),
    FromReal(Arc<dyn RealToComplex<f64>>),
    ToReal(Arc<dyn ComplexToReal<f64>>),
}

pub(super) fn run(plan: &Fourier<'_>) -> Result<()> {
    let &Fourier { direction, length, results, .. } = plan;
    // The planners would abort where this is refused.
    drop(scratch::<[f64; 2]>(8 * length)?);
    let method = match direction {
        Direction::Complex => Method::Complex(FftPlanner::new().plan_fft_forward(length)),
        Direction::FromReal => Method::FromReal(RealFftPlanner::new().plan_fft_forward(length)),
        Direction::ToReal => Method::ToReal(RealFftPlanner::new().plan_fft_inverse(length)),
    };
    let ([outer, _, inner], parts) = (plan.shape(), direction.parts());
    let (lines, each) = (outer * inner, TASK.div_ceil(length));
    let together = lines.min(each * threads() * if each > 1 { TASKS_EACH } else { 1 });
    let (mut waiting, mut output) = (scratch::<f64>(together * parts * results)?, write(plan.output));
    for first in (0..lines).step_by(together) {
        let waiting = &mut waiting[..together.min(lines - first) * parts * results];
        try_for_each_chunk(waiting, each * parts * results, |task, to| {
            transform(plan, &method, first + task * each, to)
        })?;
        for (number, values) in waiting.chunks(results).enumerate() {
            let (line, part) = (first + number / parts, number % parts);
            let start = (part * outer + line / inner) * results * inner + line % inner;
            output.floats(plan.re.dtype, start, inner as isize, values);
        }
    }
    Ok(())
}

fn zeros(len: usize) -> Result<Vec<Complex64>> {
    let mut zeros = Vec::new();
    zeros.try_reserve_exact(len).map_err(|_| Error::host_is_full::<Complex64>(len))?;
    zeros.resize(len, Complex64::ZERO);
    Ok(zeros)
}

/// Fills `to` with the parts of each line from the `first`.
fn transform(plan: &Fourier<'_>, method: &Method, first: usize, to: &mut [f64]) -> Result<()> {
    let (&Fourier { length, results, scale, .. }, [_, count, inner]) = (plan, plan.shape());
    let (reals, points, spare) = match method {
        Method::Complex(fft) => (0, length, fft.get_inplace_scratch_len()),
        Method::FromReal(fft) => (length, length / 2 + 1, fft.get_scratch_len()),
        Method::ToReal(fft) => (length, length / 2 + 1, fft.get_scratch_len()),
    };
    let (mut reals, mut points, mut spare) = (scratch::<f64>(reals)?, zeros(points)?, zeros(spare)?);
    let (re, im) = (read(plan.re.buffer), plan.im.as_ref().map(|im| (read(im.buffer), &im.layout)));
    let (dtype, step) = (plan.re.dtype, plan.re.layout.strides[1]);
    for (line, to) in (first..).zip(to.chunks_mut(plan.direction.parts() * results)) {
        let indices = [line / inner, 0, line % inner];
        let start = plan.re.layout.position(&indices);
        if plan.direction == Direction::FromReal {
            reals[count..].fill(0.0);
            re.floats(dtype, start, step, reals[..count].iter_mut());
        } else {
            points.fill(Complex64::ZERO);
            re.floats(dtype, start, step, points[..count].iter_mut().map(|point| &mut point.re));
            if let Some((im, layout)) = &im {
                im.floats(
                    dtype,
                    layout.position(&indices),
                    step,
                    points[..count].iter_mut().map(|point| &mut point.im),
                );
            }
        }
        match method {
            Method::Complex(fft) => fft.process_with_scratch(&mut points, &mut spare),
            Method::FromReal(fft) => {
                fft.process_with_scratch(&mut reals, &mut points, &mut spare).expect("the sizes fit")
            }
            Method::ToReal(fft) => {
                (points[0].im, points[length / 2].im) = (0.0, 0.0);
                fft.process_with_scratch(&mut points, &mut reals, &mut spare).expect("the ends are real");
                to.iter_mut().zip(&reals).for_each(|(to, real)| *to = real * scale);
                continue;
            }
        }
        let (to_re, to_im) = to.split_at_mut(results);
        for ((re, im), point) in to_re.iter_mut().zip(to_im).zip(&points) {
            (*re, *im) = (point.re * scale, point.im * scale);
        }
    }
    Ok(())
}
