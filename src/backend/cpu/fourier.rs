//! Fourier transforms, a line at a time. They are computed in f64, which is compiled once.

use super::memory::{read, scratch, write};
use super::tasks::{threads, try_for_each_chunk};
use crate::Result;
use crate::backend::host_fft::{Direct, Point, chirp, quick_length, roots};
use crate::plan::{Direction, Fourier};

/// The points that are worth a task, and the tasks whose results wait together to be stored.
const TASK: usize = 1 << 14;
const TASKS_EACH: usize = 8;

/// A complex transform of any length.
struct Method {
    direct: Direct,
    /// Bluestein's chirp and filter, if `direct` is that of a longer convolution.
    convolution: Option<[Vec<Point>; 2]>,
    /// For a real transform, its roots up to the middle one.
    folds: Vec<Point>,
}

impl Method {
    fn new(plan: &Fourier<'_>) -> Result<Method> {
        let (length, points, results, folds) = match plan.direction {
            Direction::Complex => (plan.length, plan.shape()[1], plan.results, Vec::new()),
            _ => (plan.length / 2, plan.length / 2, plan.length / 2, roots(plan.length / 2 + 1, plan.length)?),
        };
        if let Some(direct) = Direct::new(length)? {
            return Ok(Method { direct, convolution: None, folds });
        }
        let direct = Direct::new(quick_length(points + results - 1))?.expect("its factors are small");
        let chirp = chirp(length)?;
        let filter = direct.filter(&chirp, points, results)?;
        Ok(Method { convolution: Some([chirp, filter]), direct, folds })
    }

    /// The line ends in zeros up to the length of `direct`.
    fn run(&self, line: &mut Vec<Point>, spare: &mut Vec<Point>) {
        let Some([chirp, filter]) = &self.convolution else { return self.direct.run(line, spare) };
        line.iter_mut().zip(chirp).for_each(|(point, &chirp)| *point = *point * chirp);
        self.direct.run(line, spare);
        line.iter_mut().zip(filter).for_each(|(point, &filter)| *point = (*point * filter).conjugate());
        self.direct.run(line, spare);
        line.iter_mut().zip(chirp).for_each(|(point, &chirp)| *point = point.conjugate() * chirp);
    }

    /// Between a real transform and the complex one of its pairs, as `fold` in `kernels/fourier/butterflies.cl`.
    fn fold(&self, k: usize, point: Point, mirror: Point) -> Point {
        point + mirror.conjugate() + ((point - mirror.conjugate()) * self.folds[k]).turned()
    }
}

pub(super) fn run(plan: &Fourier<'_>) -> Result<()> {
    let (&Fourier { direction, length, results, .. }, method) = (plan, Method::new(plan)?);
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

/// Fills `to` with the parts of each line from the `first`.
fn transform(plan: &Fourier<'_>, method: &Method, first: usize, to: &mut [f64]) -> Result<()> {
    let (&Fourier { direction, results, scale, .. }, [_, count, inner], half) = (plan, plan.shape(), plan.length / 2);
    let (mut line, mut spare) = (scratch::<Point>(method.direct.len())?, scratch(method.direct.len())?);
    let mut spectrum = scratch::<Point>(if direction == Direction::ToReal { half + 1 } else { 0 })?;
    let (re, im) = (read(plan.re.buffer), plan.im.as_ref().map(|im| (read(im.buffer), &im.layout)));
    let (dtype, step) = (plan.re.dtype, plan.re.layout.strides[1]);
    for (number, to) in (first..).zip(to.chunks_mut(direction.parts() * results)) {
        let indices = [number / inner, 0, number % inner];
        let start = plan.re.layout.position(&indices);
        line.fill(Point::default());
        if direction == Direction::FromReal {
            re.floats(dtype, start, step, bytemuck::cast_slice_mut(&mut line)[..count].iter_mut());
        } else {
            let points = &mut if direction == Direction::ToReal { &mut spectrum } else { &mut line }[..count];
            re.floats(dtype, start, step, points.iter_mut().map(|point| &mut point.re));
            if let Some((im, layout)) = &im {
                im.floats(dtype, layout.position(&indices), step, points.iter_mut().map(|point| &mut point.im));
            }
        }
        if direction == Direction::ToReal {
            (spectrum[0].im, spectrum[half].im) = (0.0, 0.0);
            (0..half).for_each(|k| line[k] = method.fold(k, spectrum[half - k], spectrum[k]));
        }
        method.run(&mut line, &mut spare);
        if direction == Direction::ToReal {
            to.iter_mut().zip(bytemuck::cast_slice::<_, f64>(&line)).for_each(|(to, real)| *to = real * scale);
            continue;
        }
        let (to_re, to_im) = to.split_at_mut(results);
        for (k, (re, im)) in to_re.iter_mut().zip(to_im).enumerate() {
            let wrapped = |k: usize| line[if k == half { 0 } else { k }];
            let point = if direction == Direction::Complex {
                line[k]
            } else {
                method.fold(k, wrapped(k), wrapped(half - k)) * 0.5
            };
            (*re, *im) = (point.re * scale, point.im * scale);
        }
    }
    Ok(())
}
