//! Softmax and the norms, a row at a time in the type that they are computed in.

use std::ops::{Add, Div, Mul, Sub};

use multiversion::multiversion;

use super::fused::{self, Interpreter, TASK};
use super::lanes::{Convert, Lane, with_float};
use super::memory::{read, scratch, write};
use super::tasks::try_for_each_chunk;
use super::walk::Walk;
use crate::ops::math::VectorMath;
use crate::plan::{Normalization, Normalize, Strided};
use crate::{Error, Result, Scalar};

/// The running totals that are kept side by side.
const LANES: usize = 16;
/// A sum of more elements than this is taken pairwise, in halves.
const BLOCK: usize = 64 * LANES;

/// f32 or f64.
pub(super) trait Real:
    Lane
    + VectorMath
    + From<f32>
    + Into<f64>
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
{
    fn rounded(value: f64) -> Self;

    fn through_f64(self, function: fn(f64) -> f64) -> Self {
        Self::rounded(function(self.into()))
    }
}

impl Real for f32 {
    #[inline(always)]
    fn rounded(value: f64) -> f32 {
        value as f32
    }
}

impl Real for f64 {
    #[inline(always)]
    fn rounded(value: f64) -> f64 {
        value
    }
}

pub(super) fn run(plan: &Normalize<'_>) -> Result<()> {
    with_float!(plan.input.dtype(), E => rows::<E>(plan))
}

fn rows<E: Convert<Lane: Real>>(plan: &Normalize<'_>) -> Result<()> {
    let [_, length] = plan.input.rows_and_length();
    let eps = E::Lane::from_word(Scalar::from(plan.eps).to_word(E::STORED_AS.computed_in()));
    let widened = |vector: &Strided<'_>| {
        let memory = read(vector.buffer);
        let mut lanes = scratch::<E::Lane>(length)?;
        if vector.dtype == E::STORED_AS {
            E::widen_all(&memory.elements()[vector.layout.offset..][..length], &mut lanes);
        } else {
            lanes.copy_from_slice(&memory.elements()[vector.layout.offset..][..length]);
        }
        Ok::<_, Error>(lanes)
    };
    let weight = plan.weight.as_ref().map(widened).transpose()?;
    let bias = plan.bias.as_ref().map(widened).transpose()?;
    let interpreter = Interpreter::new(&plan.input, Walk::new);
    let mut output = write(plan.output);
    // A batch of rows fills a block, and a task is some batches.
    let batch = (fused::BLOCK / length).max(1) * length;
    let each = TASK.next_multiple_of(batch);
    try_for_each_chunk(&mut output.elements()[..plan.input.numel()], each, |task, output| {
        let mut values = scratch::<E::Lane>(batch)?;
        let mut registers = interpreter.registers();
        for (first, output) in (task * each..).step_by(batch).zip(output.chunks_mut(batch)) {
            let values = &mut values[..output.len()];
            for (start, block) in (first..).step_by(fused::BLOCK).zip(values.chunks_mut(fused::BLOCK)) {
                interpreter.evaluate(start..start + block.len(), &mut registers);
                block.copy_from_slice(interpreter.result(&registers, 0, block.len()));
            }
            values
                .chunks_mut(length)
                .for_each(|row| normalize(plan.kind, row, eps, weight.as_deref(), bias.as_deref()));
            E::narrow_all(values, output);
        }
        Ok(())
    })
}

#[multiversion(targets("x86_64+avx2"))]
fn normalize<T: Real>(kind: Normalization, row: &mut [T], eps: T, weight: Option<&[T]>, bias: Option<&[T]>) {
    let count = T::from(row.len() as f32);
    let one = T::from(1.0);
    let centre = match kind {
        Normalization::Softmax | Normalization::LogSoftmax => largest(row, f32::NEG_INFINITY.into()),
        // The mean is rounded, and the scale would magnify that in a nearly constant row. So it is taken off twice.
        Normalization::LayerNorm => {
            let mean = sum(row, |x| x) / count;
            row.iter_mut().for_each(|x| *x = *x - mean);
            sum(row, |x| x) / count
        }
        Normalization::RmsNorm => 0.0.into(),
    };
    if kind != Normalization::Softmax {
        row.iter_mut().for_each(|x| *x = *x - centre);
    }
    let scale = match kind {
        Normalization::Softmax => one / exponentiate(row, centre),
        Normalization::LogSoftmax => {
            let shift = sum(row, T::vector_exp).through_f64(f64::ln);
            return row.iter_mut().for_each(|x| *x = *x - shift);
        }
        _ => match sum(row, |x| x * x) {
            // Squares that have overflowed would give a scale of zero, which could pass for a result.
            squares if kind == Normalization::LayerNorm && squares == f32::INFINITY.into() => f32::NAN.into(),
            squares => one / (squares / count + eps).through_f64(f64::sqrt),
        },
    };
    match weight {
        Some(weight) => row.iter_mut().zip(weight).for_each(|(x, &weight)| *x = *x * scale * weight),
        None => row.iter_mut().for_each(|x| *x = *x * scale),
    }
    row.iter_mut().zip(bias.unwrap_or_default()).for_each(|(x, &bias)| *x = *x + bias);
}

/// The maximum, skipping NaN. A NaN still reaches every result of a softmax, through its sum.
pub(super) fn largest<T: Real>(values: &[T], at_least: T) -> T {
    fold(values, at_least, |x| x, |x, y| if y > x { y } else { x })
}

/// Makes each value `exp(value - shift)`, and gives their sum.
#[multiversion(targets("x86_64+avx2"))]
pub(super) fn exponentiate<T: Real>(values: &mut [T], shift: T) -> T {
    values.iter_mut().for_each(|x| *x = (*x - shift).vector_exp());
    sum(values, |x| x)
}

fn sum<T: Real>(values: &[T], term: impl Fn(T) -> T + Copy) -> T {
    if values.len() <= BLOCK {
        return fold(values, 0.0.into(), term, T::add);
    }
    let (front, back) = values.split_at((values.len() / 2).next_multiple_of(LANES));
    sum(front, term) + sum(back, term)
}

#[multiversion(targets("x86_64+avx2"))]
fn fold<T: Real, F: Fn(T) -> T, J: Fn(T, T) -> T>(values: &[T], identity: T, term: F, combine: J) -> T {
    let mut totals = [identity; LANES];
    let (vectors, rest) = values.as_chunks::<LANES>();
    for vector in vectors {
        totals = std::array::from_fn(|lane| combine(totals[lane], term(vector[lane])));
    }
    rest.iter().map(|&x| term(x)).chain(totals).fold(identity, combine)
}
