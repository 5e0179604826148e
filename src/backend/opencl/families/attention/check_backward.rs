//! The checks on first use of the backward passes, and of what the forward pass saves for them, against plain loops in
//! f64.

use super::super::checks::{decode, encode, judge, small_numbers};
use super::check::DROPOUT;
use super::flash::Flash;
use super::launch::{launch, launch_backward};
use super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::buffer::Buffer;
use crate::layout::Layout;
use crate::plan::{Attend, AttendBackward, Band, Dropout, Strided};
use crate::{DType, Result};

/// They share one KV head.
const HEADS: usize = 2;
const SCALE: f64 = 1.0 / 64.0;

/// Each operand is `[positions, heads, length]` in memory, as the gradients are.
struct Problem {
    queries: usize,
    keys: usize,
    length: usize,
    band: Band,
    /// Added to the scores.
    mask: Option<Vec<f32>>,
    dropout: Option<Dropout>,
    /// The queries, the keys, the values and the gradient of the result.
    operands: [Vec<f32>; 4],
}

/// What the forward pass saves, and the three gradients.
struct Answer {
    output: Vec<f32>,
    statistics: Vec<f32>,
    gradients: [Vec<f64>; 3],
}

impl Problem {
    fn new(flash: Flash, [queries, keys]: [usize; 2], band: Band, mask: Option<Vec<f32>>) -> Problem {
        let length = flash.dim - 8;
        let lines = [HEADS * queries, keys, keys, HEADS * queries];
        let operands = std::array::from_fn(|operand| small_numbers(lines[operand] * length, operand as u64));
        Problem { queries, keys, length, band, mask, dropout: flash.has_dropout.then_some(DROPOUT), operands }
    }

    /// Uploads the operands. `run` gets the forward pass, and the gradient of its result.
    fn on_device(
        &self,
        runtime: &Runtime,
        dtype: DType,
        [output, statistics]: [&Buffer; 2],
        run: impl for<'a> FnOnce(Attend<'a>, Strided<'a>) -> Result<()>,
    ) -> Result<()> {
        let &Problem { queries, keys, length, band, dropout, .. } = self;
        let upload = |values: &[f32]| runtime.upload(&encode(values, dtype));
        let operands = self.operands.iter().map(|values| upload(values)).collect::<Result<Vec<Buffer>>>()?;
        let mask = self.mask.as_deref().map(upload).transpose()?;
        let lines = |operand: usize, positions, heads| {
            let layout = Layout::contiguous(&[1, positions, heads, length]).transpose(1, 2);
            Strided { buffer: &operands[operand], dtype, layout }
        };
        let mask_layout = Layout::contiguous(&[queries, keys]).broadcast_to(&[1, HEADS, queries, keys]);
        let forward = Attend {
            queries: lines(0, queries, HEADS),
            keys: lines(1, keys, 1),
            values: lines(2, keys, 1),
            mask: mask.as_ref().map(|buffer| Strided { buffer, dtype, layout: mask_layout }),
            band,
            scale: SCALE,
            softcap: None,
            dropout,
            output,
            statistics: Some(statistics),
        };
        run(forward, lines(3, queries, HEADS))
    }
}

fn download(runtime: &Runtime, buffer: &Buffer, count: usize, dtype: DType) -> Result<Vec<f64>> {
    let mut bytes = vec![0; count * dtype.size()];
    runtime.download(buffer, 0, &mut bytes)?;
    Ok(decode(&bytes, dtype))
}

/// Each query's statistics must give its log-sum-exp, whichever shift they have.
pub(super) fn check_statistics(runtime: &Runtime, flash: Flash, dtype: DType) -> Result<()> {
    let problem = Problem::new(flash, [flash.multiply.held() + 5, flash.tile + 5], Band::ALL, None);
    let answer = solve(&problem);
    let count = answer.statistics.len();
    let output = runtime.allocate(answer.output.len() * dtype.size())?;
    let statistics = runtime.upload(&encode(&vec![f32::NAN; count], dtype.computed_in()))?;
    problem.on_device(runtime, dtype, [&output, &statistics], |plan, _| {
        launch(runtime, &plan, Variant::FlashGpu(flash))
    })?;
    let saved = download(runtime, &statistics, count, dtype.computed_in())?;
    let is_right = |(saved, expected): (&[f64], &[f32])| {
        (saved[0] - saved[1].ln() - f64::from(expected[0] - expected[1].ln())).abs() <= 1e-3
    };
    judge(runtime, "attention", saved.chunks(2).zip(answer.statistics.chunks(2)).map(is_right))
}

/// Once past a work-group's lines under a sliding window, and once with a mask.
pub(super) fn check_backward(runtime: &Runtime, passes: &[Flash], dtype: DType) -> Result<()> {
    let flash = passes[0];
    let held = flash.multiply.held();
    let window = Band { lower: -9, upper: 2 * flash.tile as isize + 3 };
    compare(runtime, passes, dtype, &Problem::new(flash, [held + 5, held + 9], window, None))?;
    compare(runtime, passes, dtype, &Problem::new(flash, [7, 37], Band::ALL, Some(small_numbers(7 * 37, 4))))
}

fn compare(runtime: &Runtime, passes: &[Flash], dtype: DType, problem: &Problem) -> Result<()> {
    let answer = solve(problem);
    let blank = |gradient: &Vec<f64>| runtime.upload(&encode(&vec![f32::NAN; gradient.len()], dtype));
    let gradients = answer.gradients.iter().map(blank).collect::<Result<Vec<Buffer>>>()?;
    let output = runtime.upload(&encode(&answer.output, dtype))?;
    let statistics = runtime.upload(&encode(&answer.statistics, dtype.computed_in()))?;
    problem.on_device(runtime, dtype, [&output, &statistics], |forward, d_output| {
        let gradients = [0, 1, 2].map(|at| &gradients[at]);
        launch_backward(runtime, &AttendBackward { forward, d_output, gradients }, passes)
    })?;

    // Halves round the result, the weights, their gradient, and these.
    let share = match dtype {
        DType::BF16 => 1.0 / 32.0,
        DType::F16 => 1.0 / 256.0,
        _ => 1e-4,
    };
    for (buffer, expected) in gradients.iter().zip(&answer.gradients) {
        let results = download(runtime, buffer, expected.len(), dtype)?;
        let allowed = share * expected.iter().fold(0.0, |largest: f64, value| largest.max(value.abs()));
        let is_right = |(result, expected): (f64, &f64)| (result - expected).abs() <= allowed;
        judge(runtime, "attention", results.into_iter().zip(expected).map(is_right))?;
    }
    Ok(())
}

fn solve(problem: &Problem) -> Answer {
    let &Problem { queries, keys, length, band, dropout, .. } = problem;
    let line = |operand: usize, line: usize| &problem.operands[operand][line * length..][..length];
    let dot = |left: &[f32], right: &[f32]| f64::from(left.iter().zip(right).map(|(x, y)| x * y).sum::<f32>());
    let add = |sums: &mut [f64], line: usize, factor: f64, terms: &[f32]| {
        sums[line * length..].iter_mut().zip(terms).for_each(|(sum, &term)| *sum += factor * f64::from(term));
    };
    let mut output = vec![0.0; HEADS * queries * length];
    let mut statistics = Vec::new();
    let mut gradients = [HEADS * queries, keys, keys].map(|lines| vec![0.0; lines * length]);
    for row in 0..HEADS * queries {
        let query = row % queries;
        let own = query * HEADS + row / queries;
        let seen = band.keys_of(query..query + 1, keys);

        // The softmax. The scores are too small to need a shift, so any will do.
        let shift = (row % 3) as f64;
        let bias = |key: usize| problem.mask.as_ref().map_or(0.0, |mask| f64::from(mask[query * keys + key]));
        let exponential = |key| (SCALE * dot(line(0, own), line(1, key)) + bias(key) - shift).exp();
        let sum: f64 = seen.clone().map(exponential).sum();
        statistics.extend([shift as f32, sum.recip() as f32]);

        // For each key: its weight, dropout's factor, and the gradient of the weight.
        let factor = |key: usize| match dropout {
            Some(dropout) if dropout.drops((row * keys.div_ceil(4) + key / 4) as u64)[key % 4] => 0.0,
            Some(dropout) => dropout.keep_probability().recip(),
            None => 1.0,
        };
        let of_key = |key| [exponential(key) / sum, factor(key), factor(key) * dot(line(3, own), line(2, key))];
        let terms = Vec::from_iter(seen.clone().map(of_key));
        let delta: f64 = terms.iter().map(|[weight, _, d_weight]| weight * d_weight).sum();
        for (key, [weight, factor, d_weight]) in seen.zip(terms) {
            let d_score = SCALE * weight * (d_weight - delta);
            add(&mut output, own, weight * factor, line(2, key));
            add(&mut gradients[0], own, d_score, line(1, key));
            add(&mut gradients[1], key, d_score, line(0, own));
            add(&mut gradients[2], key, weight * factor, line(3, own));
        }
    }
    Answer { output: output.into_iter().map(|value| value as f32).collect(), statistics, gradients }
}
