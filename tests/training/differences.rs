//! First and second derivatives of random programs in f64, beside finite differences.

use std::ops::Range;

use cltensor::{Attention, Conv, GridSample, INFER, Interpolation, Pairs, Pool, Resize, Routing};
use cltensor::{DType, Device, Edge, Loss, Order, Result, Rng, Slice, Tensor, checkpoint, keep, value_and_grad};

use crate::common::random::Random;
use crate::training::numbers;

const STEP: f64 = 1e-5;

/// Works on the latest value, or another, which has at least two axes. It never looks at the elements.
type Call = fn(&mut Program, Tensor) -> Result<Tensor>;

struct Program {
    random: Random,
    values: Vec<Tensor>,
    log: String,
}

impl Program {
    fn axis(&mut self, x: &Tensor) -> usize {
        self.random.below(x.ndim())
    }

    /// Some earlier value's elements, repeated to fill a shape.
    fn other(&mut self, shape: &[usize]) -> Result<Tensor> {
        let source = self.random.pick(&self.values);
        let count = shape.iter().product::<usize>();
        if source.shape() == shape {
            return Ok(source);
        }
        source.flatten().repeat([count.div_ceil(source.numel())])?.narrow(0, 0, count)?.reshape(shape)
    }

    fn broadcasting(&mut self, shape: &[usize]) -> Result<Tensor> {
        let sizes = shape.iter().skip(self.random.below(2)).map(|&size| if self.random.one_in(3) { 1 } else { size });
        let sizes: Vec<_> = sizes.collect();
        self.other(&sizes)
    }

    fn indices(&mut self, shape: &[usize], below: usize) -> Result<Tensor> {
        let indices = (0..shape.iter().product()).map(|_| self.random.below(below) as i64).collect();
        Tensor::from_vec::<i64>(indices, shape, self.values[0].device())
    }

    fn slice(&mut self, x: &Tensor) -> Vec<Slice> {
        let entry = |&size: &usize| {
            let start = self.random.below(size);
            Slice::from(start..start + 1 + self.random.below(size - start)).step(1 + self.random.below(2))
        };
        x.shape().iter().map(entry).collect()
    }

    /// A constant with no two elements alike, which keeps values apart from the ties that views make.
    fn noise(&mut self, shape: &[usize]) -> Result<Tensor> {
        let values = (0..shape.iter().product()).map(|_| self.random.fraction() * 2.0 - 1.0).collect();
        Tensor::from_vec::<f64>(values, shape, self.values[0].device())
    }
}

fn resized(x: &Tensor, axis: usize, size: usize) -> Vec<usize> {
    let mut shape = x.shape().to_vec();
    shape[axis] = size;
    shape
}

const SMOOTH: &[fn(&Tensor) -> Tensor] = &[
    Tensor::sin,
    Tensor::cos,
    Tensor::tanh,
    Tensor::atan,
    Tensor::asinh,
    Tensor::erf,
    Tensor::erfc,
    Tensor::ndtr,
    Tensor::sigmoid,
    Tensor::gelu,
    Tensor::gelu_tanh,
    Tensor::silu,
    Tensor::softplus,
    Tensor::mish,
    Tensor::square,
    Tensor::contiguous,
    Tensor::copy,
    Tensor::t,
];
/// For operands between 0.2 and 0.8.
const NARROW: &[fn(&Tensor) -> Tensor] = &[
    Tensor::sqrt,
    Tensor::rsqrt,
    Tensor::reciprocal,
    Tensor::exp,
    Tensor::exp2,
    Tensor::expm1,
    Tensor::log,
    Tensor::log2,
    Tensor::log10,
    Tensor::log1p,
    Tensor::tan,
    Tensor::asin,
    Tensor::acos,
    Tensor::sinh,
    Tensor::cosh,
    Tensor::atanh,
    |x| (x + 1).acosh(),
    Tensor::erfinv,
    |x| (x * 0.5 - 2.7).lgamma() + (x + 1).lgamma(),
    |x| (x * 0.5 - 1.7).digamma() + (x + 1).digamma(),
];
const KINKED: &[fn(&Tensor) -> Tensor] =
    &[Tensor::abs, Tensor::relu, Tensor::hardswish, Tensor::hardsigmoid, |x| x.elu(0.7), |x| x.leaky_relu(0.2)];

fn narrowed(x: &Tensor) -> Tensor {
    x.tanh() * 0.3 + 0.5
}

#[rustfmt::skip]
const CALLS: &[(&str, Call)] = &[
    ("smooth", |p, x| Ok(p.random.pick(SMOOTH)(&x))),
    ("narrow", |p, x| Ok(p.random.pick(NARROW)(&narrowed(&x)))),
    ("kinked", |p, x| Ok(p.random.pick(KINKED)(&(&x + p.noise(x.shape())?)))),
    ("add", |p, x| Ok(p.broadcasting(x.shape())? + x)),
    ("sub", |p, x| Ok(&x - p.broadcasting(x.shape())?)),
    ("mul", |p, x| Ok(&x * p.broadcasting(x.shape())?)),
    ("div", |p, x| Ok(&x / narrowed(&p.broadcasting(x.shape())?))),
    ("pow", |p, x| narrowed(&x).pow(p.broadcasting(x.shape())?.tanh())),
    ("scalar pow", |p, x| narrowed(&x).pow(p.random.pick(&[0.0, 1.0, 3.0, 1.5, -1.0, 0.7]))),
    ("atan2 and hypot", |p, x| x.atan2(narrowed(&p.broadcasting(x.shape())?))?.hypot(narrowed(&x))),
    ("maximum", |p, x| (&x + p.noise(x.shape())?).maximum(p.broadcasting(x.shape())?)),
    ("clamp", |p, x| (&x + p.noise(x.shape())?).clamp(p.broadcasting(x.shape())?.tanh() - 1, 0.5)),
    ("from_expr", |p, x| Tensor::from_expr("n > 0 ? x * sin(y) : pow(x, 3) / 9", &[("x", &x), ("y", &p.broadcasting(x.shape())?), ("n", &p.noise(x.shape())?)])),
    ("+= and *=", |p, mut x| { x += p.broadcasting(x.shape())?; x *= x.cos(); Ok(x) }),
    ("permute", |p, x| x.permute(p.random.permutation(x.ndim()))),
    ("flip", |p, x| x.flip(p.axis(&x))),
    ("slice", |p, x| x.slice(p.slice(&x))),
    ("two slices", |p, x| Ok(x.slice(p.slice(&x))?.sum(..)? * x.slice(p.slice(&x))?)),
    ("select", |p, x| { let axis = p.axis(&x); x.select(axis, p.random.below(x.shape()[axis])) }),
    ("expand", |p, x| { let x = x.unsqueeze(p.random.below(x.ndim() + 1))?; x.expand(Vec::from_iter(x.shape().iter().map(|&size| size.max(2)))) }),
    ("reshape", |_, x| x.reshape(Vec::from_iter(x.shape().iter().rev().copied()))),
    ("unfold", |p, x| { let axis = p.axis(&x); x.unfold(axis, 1 + p.random.below(x.shape()[axis]), 1 + p.random.below(2)) }),
    ("diagonal", |_, x| x.diagonal(0)),
    ("tril and roll", |p, x| x.tril(0)?.roll(1, p.axis(&x))),
    ("cat", |p, x| { let axis = p.axis(&x); Tensor::cat(&[&x, &p.other(&resized(&x, axis, 2))?, &x], axis) }),
    ("stack", |p, x| Tensor::stack(&[&p.other(x.shape())?, &x], p.axis(&x))),
    ("pad", |p, x| {
        let amounts = Vec::from_iter(x.shape()[x.ndim() - 2..].iter().map(|&size| [0; 2].map(|_| p.random.below(size) as isize)));
        x.pad_with(&amounts, p.random.pick(&[Edge::Constant(1.into()), Edge::Reflect, Edge::Replicate, Edge::Circular]))
    }),
    ("sum", |p, x| x.sum(p.axis(&x))),
    ("mean", |p, x| x.mean(keep(p.axis(&x)))),
    ("prod", |p, x| (x.tanh() * p.noise(x.shape())?.gt(-0.5)?).prod(p.axis(&x))),
    ("max", |p, x| (&x + p.noise(x.shape())?).max(p.axis(&x))),
    ("logsumexp", |p, x| x.logsumexp(p.axis(&x))),
    ("var and std", |p, x| Ok(x.var(keep(p.axis(&x)), 0)? + (&x + p.noise(x.shape())?).pad(0, 1, 0, 9)?.std(.., 1)?)),
    ("norm", |p, x| narrowed(&x).norm(p.axis(&x), p.random.pick(&[1.0, 2.0, 3.0, 0.5]))),
    ("normalize", |p, x| narrowed(&x).normalize(p.axis(&x), p.random.pick(&[1.0, 2.0, 3.0]), 1e-12)),
    ("cosine_similarity", |p, x| narrowed(&x).cosine_similarity(&narrowed(&p.broadcasting(x.shape())?), p.axis(&x), 1e-8)),
    ("cumsum", |p, x| x.cumsum(p.axis(&x))),
    ("softmax", |p, x| x.softmax(p.axis(&x))),
    ("log_softmax", |p, x| x.log_softmax(p.axis(&x))),
    ("layer_norm", |p, x| { let row = &x.shape()[x.ndim() - 1..]; x.layer_norm(Some(&p.other(row)?), Some(&p.other(row)?), 0.1) }),
    ("rms_norm", |p, x| x.rms_norm(Some(&p.other(&x.shape()[x.ndim() - 1..])?), 0.1)),
    ("sort", |p, x| Ok((&x + p.noise(x.shape())?).sort(p.axis(&x), Order::Descending)?.0)),
    ("matmul", |p, x| { let k = x.size(-1)?; let shape = p.random.pick(&[vec![k], vec![k, 2], resized(&x.t(), x.ndim() - 1, 3)]); x.matmul(&p.other(&shape)?) }),
    ("addmm", |p, x| p.other(&[2, 1])?.addmm(&p.other(&[x.size(-2)?, 2])?.t(), &x, 0.5, -1.5)),
    ("linear", |p, x| x.linear(p.other(&[3, x.size(-1)?])?, Some(&p.other(&[3])?))),
    ("index_select", |p, x| { let axis = p.axis(&x); x.index_select(axis, &p.indices(&[3], x.shape()[axis])?) }),
    ("gather", |p, x| { let axis = p.axis(&x); x.gather(axis, &p.indices(&resized(&x, axis, 2), x.shape()[axis])?) }),
    ("assign", |p, mut x| { let part = p.slice(&x); let value = p.broadcasting(x.slice(&part)?.shape())?; x.assign(part, value).map(|()| x) }),
    ("assign to a constant", |p, x| { let mut y = p.noise(x.shape())?;
                                      let part = p.slice(&x); y.assign(&part, x.slice(&part)?).map(|()| y) }),
    ("scatter_", |p, mut x| { let axis = p.axis(&x); let shape = resized(&x, axis, 1); x.scatter_(axis, &p.indices(&shape, x.shape()[axis])?, p.other(&shape)?).map(|()| x) }),
    ("index_add_", |p, mut x| { let axis = p.axis(&x); x.index_add_(axis, &p.indices(&[3], x.shape()[axis])?, p.other(&resized(&x, axis, 3))?).map(|()| x) }),
    ("masks", |p, mut x| { let mask = p.noise(x.shape())?.gt(0)?; x.masked_scatter_(&mask, &p.other(x.shape())?.masked_select(&mask)?.sin()).map(|()| x) }),
    ("cross_entropy", |p, x| {
        let labels = p.indices(x.select(1, 0)?.shape(), x.size(1)?)?;
        let target = if p.random.one_in(3) { p.other(x.shape())?.softmax(1)? } else { labels };
        let options = Loss::default().unreduced().weight(&narrowed(&p.other(&[x.size(1)?])?));
        x.cross_entropy(&target, options.label_smoothing(p.random.pick(&[0.0, 0.2])))
    }),
    ("convolutions", |p, x| {
        let x = x.reshape([1, x.size(0)?, x.size(1)?, INFER])?;
        let taps = [1 + p.random.below(3), 1 + p.random.below(2)];
        let channels = x.size(1)?;
        let stride = 1 + p.random.below(3);
        let groups = p.random.pick(&[1, channels]);
        let dilation = 1 + p.random.below(2);
        let options = Conv::default().stride(stride).dilation(dilation).groups(groups);
        let bias = p.other(&[2 * groups])?;
        match p.random.one_in(2) {
            true => x.conv2d(&p.other(&[2 * groups, channels / groups, taps[0], taps[1]])?, Some(&bias), options.padding(2)),
            false => x.conv_transpose2d(&p.other(&[channels, 2, taps[0], taps[1]])?, Some(&bias), options),
        }.map(|y| y.tanh())
    }),
    ("averages", |_, x| x.reshape([x.size(0)?, INFER])?.avg_pool1d(Pool::new(3).stride(2).padding(1).count_include_pad(false))?.adaptive_avg_pool1d(3)),
    ("interpolate", |_, x| x.reshape([1, 1, x.size(0)?, INFER])?.interpolate(Resize::to([3, 4]).mode(Interpolation::Bicubic).antialias(true))),
    ("warping", |p, x| {
        let grid = p.other(&[1, 2, 3])?.affine_grid([1, 1, 2, 3], false)? + p.noise(&[1, 2, 3, 2])?;
        let mode = p.random.pick(&[Interpolation::Bilinear, Interpolation::Bicubic]);
        x.reshape([1, 1, x.size(0)?, INFER])?.grid_sample(&grid, GridSample::default().mode(mode))
    }),
    ("norms of channels", |p, x| {
        let weight = p.other(&[x.size(1)?])?;
        let bias = p.other(&[x.size(1)?])?;
        match x.numel() > x.size(1)? && p.random.one_in(2) {
            true => x.batch_norm_training(None, Some(&weight), Some(&bias), 0.1, 0.3),
            false => x.group_norm(1, Some(&weight), Some(&bias), 0.3),
        }
    }),
    ("attention", |p, x| {
        let keys = p.other(&[3, x.size(-1)?])?;
        let values = p.other(&[3, 2])?;
        let mask = p.other(&[x.size(-2)?, 3])?;
        let options = if p.random.one_in(2) { Attention::default().mask(&mask) } else { Attention::default().causal(1).window(2) };
        let options = if p.random.one_in(3) { options.softcap(0.7) } else { options };
        x.scaled_dot_product_attention(&keys, &values, options.dropout(p.random.pick(&[0.0, 0.3]), &mut Rng::new(1)))
    }),
    ("rope", |p, x| p.other(&[x.size(0)?, 4])?.rope(&p.other(&[2])?, &p.other(&[x.size(0)?, 1])?, p.random.pick(&[Pairs::Halves, Pairs::Neighbours]))),
    ("recurrent layers", |p, x| {
        let x = x.reshape([x.size(0)?, 1, INFER])?;
        let rows = p.random.pick(&[6, 8]);
        let weights = [&p.other(&[rows, x.size(2)?])?.tanh(), &p.other(&[rows, 2])?.tanh()];
        let biases = [None, Some(&p.other(&[rows])?)];
        let state = &p.other(&[1, 2])?;
        match rows {
            6 => x.gru(weights, biases, Some(state)).map(|(outputs, last)| outputs * last),
            _ => x.lstm(weights, biases, Some((state, &state.sin()))).map(|(outputs, last)| outputs * last.1),
        }
    }),
    ("experts", |p, x| {
        let x = x.reshape([x.size(0)?, INFER])?;
        let experts = p.random.pick(&[2, 30]);
        let routing = Routing::new(&p.indices(&[x.size(0)?, 2], experts)?, experts)?;
        let rows = routing.dispatch(&x)?.expert_linear(&p.other(&[experts, 3, x.size(1)?])?, &routing)?;
        routing.combine(&rows, &p.other(&[x.size(0)?, 2])?)
    }),
    ("the delta rule", |p, x| {
        let positions = x.size(0)?;
        let values = x.reshape([1, positions, INFER])?.repeat([2, 1, 1])?;
        let [queries, keys] = [p.other(&[1, positions, 3])?, p.other(&[1, positions, 3])?.sin() * 0.5];
        let [log_decays, betas] = [p.other(&[2, positions])?.cos() - 1.0, p.other(&[positions])?.sigmoid()];
        let state = p.other(&[2, 3, values.size(2)?])?;
        let state = p.random.one_in(2).then_some(&state);
        let (results, last) = queries.gated_delta_rule(&keys, &values, &log_decays, &betas, state)?;
        Ok(results.sum(0)? + last.sum([0, 1])?)
    }),
    ("checkpoint", |p, x| checkpoint(&(p.broadcasting(x.shape())?, x), |(a, b)| (a * b).atan().cumsum(0))),
];

/// The same seed runs the same calls, whatever the inputs hold.
fn run(seed: u64, inputs: &[Tensor], log: &mut String) -> Result<Tensor> {
    let mut program = Program { random: Random(seed), values: inputs.to_vec(), log: String::new() };
    let mut loss = inputs[0].sum(..)? * 0.1;
    for _ in 0..8 {
        let x = match program.random.one_in(4) {
            true => program.random.pick(&program.values),
            // Now and then given up, so that a write can be in place.
            false if program.values.len() > 2 && program.random.one_in(2) => program.values.pop().unwrap(),
            false => program.values.last().unwrap().clone(),
        };
        let (name, call) = program.random.pick(CALLS);
        program.log += &format!("{name} of {:?}; ", x.shape());
        let mut y = call(&mut program, x)?;
        if y.ndim() < 2 || y.ndim() > 4 || y.numel() > 100 {
            y = y.flatten().narrow(0, 0, y.numel().min(12))?.unsqueeze(0)?;
        }
        if program.random.one_in(3) {
            loss += (&y * program.noise(y.shape())?).atan().sum(..)?;
        }
        program.values.push(if program.random.one_in(3) { y.tanh() } else { y });
    }
    let last = program.values.pop().unwrap();
    *log = program.log.clone();
    Ok(loss + (&last * program.noise(last.shape())?).atan().sum(..)?)
}

fn check(seeds: Range<u64>, device: &Device) -> Result<()> {
    for seed in seeds {
        let mut random = Random(!seed);
        let mut log = String::new();
        let mut draw = |shape: &[usize]| {
            let values = (0..shape.iter().product()).map(|_| random.fraction() * 2.0 - 1.0).collect();
            Tensor::from_vec::<f64>(values, shape, device)
        };
        let [at, direction] = [vec![draw(&[3, 4])?, draw(&[2, 3, 2])?], vec![draw(&[3, 4])?, draw(&[2, 3, 2])?]];
        let along =
            |gradient: &[Tensor]| Ok((&gradient[0] * &direction[0]).sum(..)? + (&gradient[1] * &direction[1]).sum(..)?);
        let mut first = |at: &Vec<Tensor>| value_and_grad(at, |at| run(seed, at, &mut log));
        let moved = |by: f64| Vec::from_iter(at.iter().zip(&direction).map(|(x, direction)| x + direction * by));
        let [ahead, behind] = [first(&moved(STEP))?, first(&moved(-STEP))?];
        let (slope, curvature) = value_and_grad(&at, |at| along(&first(at)?.1))?;
        let compare = |what: &str, got: &Tensor, ahead: &Tensor, behind: &Tensor| {
            let got = numbers(got);
            let expected = numbers(&((ahead - behind) / (2.0 * STEP)));
            let allowed = 1e-5 * expected.iter().fold(1.0, |most: f64, x| most.max(x.abs()));
            let is_close = got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < allowed);
            assert!(is_close, "seed {seed} on {device}: {log}\nthe {what} is {got:?}, not {expected:?}");
        };
        compare("slope", &slope, &ahead.0, &behind.0);
        (0..2).for_each(|input| compare("curvature", &curvature[input], &ahead.1[input], &behind.1[input]));
    }
    Ok(())
}

#[test]
fn random_programs_have_the_derivatives_that_differences_show() -> Result<()> {
    check(0..600, &Device::cpu())?;
    for device in
        crate::training::devices().iter().filter(|&device| *device != Device::cpu() && device.supports(DType::F64))
    {
        check(0..2, device)?;
    }
    Ok(())
}
