//! Reductions, softmax and the norms, scans and sorts.

use std::cmp::Ordering;

use super::array::{Array, Cell, Sum, about, broadcast, exactly, or_f32, or_i64, wrap};
use super::views::View;
use super::{Script, Value};
use cltensor::DType::{self, Bool, I64};
use cltensor::{Axes, Order, Result, Tensor, keep};

/// NaN is the largest.
pub fn compare(x: f64, y: f64) -> Ordering {
    x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
}

/// The position of the first NaN, or else of the first largest of `sign` times the values.
fn extreme(line: &[f64], sign: f64) -> usize {
    (0..line.len()).fold(0, |best, at| if compare(sign * line[at], sign * line[best]).is_gt() { at } else { best })
}

fn largest_size(line: &[f64]) -> f64 {
    line.iter().fold(0.0, |largest, x| x.abs().max(largest))
}

/// The empty product, and then each running one. Powers of 2^100 are set aside, so that none overflows.
fn running_products(line: &[f64], dtype: DType) -> Vec<Cell> {
    let mut integer = 1i128;
    let mut float = 1f64;
    let mut aside = 0;
    let step = 2f64.powi(100);
    let multiply = |(count, &factor): (u32, &f64)| {
        integer = integer.wrapping_mul(factor as i128);
        float *= factor;
        if float.is_normal() && !(1.0 / step..step).contains(&float.abs()) {
            let direction = if float.abs() < 1.0 { -1 } else { 1 };
            (float, aside) = (float / step.powi(direction), aside + direction);
        }
        let value = (0..aside.abs().min(20)).fold(float, |value, _| value * step.powi(aside.signum()));
        if dtype.is_float() { about(value, value * f64::from(count), dtype) } else { exactly(wrap(integer, I64)) }
    };
    (0..).zip([&1.0].into_iter().chain(line)).map(multiply).collect()
}

/// The result, and the scale of its error.
fn variance(line: &[f64], correction: usize) -> (f64, f64) {
    let mean = Sum::of(line.iter().copied()).floats / line.len() as f64;
    let squares = Sum::of(line.iter().map(|x| (x - mean).powi(2)));
    let divisor = line.len().saturating_sub(correction) as f64;
    (squares.floats / divisor, (8.0 * squares.error() + 1e-5 * largest_size(line).powi(2)) / divisor)
}

fn log_sum_exp(line: &[f64]) -> f64 {
    let peak = line.iter().copied().filter(|x| x.is_finite()).reduce(f64::max).unwrap_or(0.0);
    peak + Sum::of(line.iter().map(|x| (x - peak).exp())).floats.ln()
}

fn norm(line: &[f64], p: f64, dtype: DType) -> Cell {
    let sizes: Vec<f64> = line.iter().map(|x| x.abs()).collect();
    let norm = match p {
        0.0 => sizes.iter().filter(|&&size| size != 0.0).count() as f64,
        _ if p.is_infinite() => sizes[extreme(&sizes, p.signum())],
        _ => Sum::of(sizes.iter().map(|size| size.powf(p))).floats.powf(1.0 / p),
    };
    about(norm, 64.0 * norm, dtype)
}

const REDUCTIONS: [&str; 13] =
    ["sum", "prod", "mean", "max", "min", "all", "any", "logsumexp", "argmax", "argmin", "var", "std", "norm"];

pub fn reduction(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let name = if script.random.one_in(4) { "sum" } else { script.random.pick(&REDUCTIONS) };
    let mut order = script.random.permutation(x.shape.len());
    let count = match script.random.below(4) {
        0 => order.len(),
        1 if !name.starts_with("arg") => order.len().min(2),
        _ => order.len().min(1),
    };
    let reduced = order.split_off(order.len() - count);
    let kept = script.random.one_in(2);
    let axes = if count == x.shape.len() { Axes::from(..) } else { reduced.clone().into() };
    let axes = if kept { keep(axes) } else { axes };
    let tensor = &x.tensor;

    // A matrix, with a row for each result.
    let mut all: Vec<usize> = (0..x.shape.len()).collect();
    let size = |axis: &usize| if reduced.contains(axis) { kept.then_some(1) } else { Some(x.shape[*axis]) };
    let shape: Vec<usize> = all.iter().filter_map(size).collect();
    let length: usize = reduced.iter().map(|&axis| x.shape[axis]).product();
    all.sort_by_key(|axis| reduced.contains(axis));
    let rows = View::Permute(all).of_array(&x).reshaped(&[shape.iter().product(), length]);

    let same = x.dtype;
    let float = or_f32(x.dtype);
    let wide = or_i64(x.dtype);
    let correction = script.random.below(2);
    let p = script.random.pick(&[0.0, 1.0, 2.0, 2.0, 3.0, 0.5, -1.0, f64::INFINITY, f64::NEG_INFINITY]);
    let p = if length == 0 { 2.0 } else { p };
    let sign = if name.ends_with("max") { 1.0 } else { -1.0 };
    type Model<'a> = &'a dyn Fn(&[f64]) -> Cell;
    type Method<'a> = &'a dyn Fn(Axes) -> Result<Tensor>;
    let (dtype, model, method): (DType, Model<'_>, Method<'_>) = match name {
        "sum" => (wide, &|line| Sum::of(line.iter().copied()).cell(wide), &|axes| tensor.sum(axes)),
        "prod" => (wide, &|line| running_products(line, wide)[length], &|axes| tensor.prod(axes)),
        "max" => (same, &|line| exactly(line[extreme(line, sign)]), &|axes| tensor.max(axes)),
        "min" => (same, &|line| exactly(line[extreme(line, sign)]), &|axes| tensor.min(axes)),
        "argmax" => (I64, &|line| exactly(extreme(line, sign) as f64), &|axes| tensor.argmax(axes)),
        "argmin" => (I64, &|line| exactly(extreme(line, sign) as f64), &|axes| tensor.argmin(axes)),
        "all" => (Bool, &|line| exactly(line.iter().all(|&x| x != 0.0).into()), &|axes| tensor.all(axes)),
        "any" => (Bool, &|line| exactly(line.iter().any(|&x| x != 0.0).into()), &|axes| tensor.any(axes)),
        "norm" => (float, &|line| norm(line, p, float), &|axes| tensor.norm(axes, p)),
        "mean" => {
            let sum = |line: &[f64]| Sum::of(line.iter().map(|x| x / length as f64));
            (
                float,
                &move |line| about(if length == 0 { f64::NAN } else { sum(line).floats }, sum(line).error(), float),
                &|axes| tensor.mean(axes),
            )
        }
        "logsumexp" => {
            (float, &|line| about(log_sum_exp(line), 32.0 + 2.0 * log_sum_exp(line).abs(), float), &|axes| {
                tensor.logsumexp(axes)
            })
        }
        "var" => {
            let cell = |(variance, error)| about(variance, error, float);
            (float, &move |line| cell(variance(line, correction)), &|axes| tensor.var(axes, correction))
        }
        _ => {
            let cell =
                |line: &[f64], deviation: f64| about(deviation, 64.0 * deviation + 4.0 * largest_size(line), float);
            (float, &move |line| cell(line, variance(line, correction).0.sqrt()), &|axes| tensor.std(axes, correction))
        }
    };
    if length == 0 && (name.ends_with("max") || name.ends_with("min")) {
        assert!(method(axes).is_err(), "{name} of nothing was not refused");
        return Ok(x.clone());
    }
    let rows = if dtype == float { rows.cast(float) } else { rows };
    let expected = rows.map_lines(1, 1, dtype, |line| vec![model(line)]).reshaped(&shape);
    script.call(name, &[&x], (&reduced, kept, correction, p), expected, || method(axes))
}

impl Script<'_> {
    /// An axis, most often the last, and its size. A tensor with no axes passes as a vector of one.
    pub fn axis_of(&mut self, x: &Array) -> (usize, usize) {
        let last = x.shape.len().saturating_sub(1);
        let axis = if self.random.one_in(2) { last } else { self.random.below(last + 1) };
        (axis, x.shape.get(axis).copied().unwrap_or(1))
    }
}

pub fn normalisation(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(4);
    let x = script.input(which / 2, |_| true)?;
    let dtype = or_f32(x.dtype);
    let tensor = &x.tensor;
    if which < 2 {
        let (axis, size) = script.axis_of(&x);
        let expected = x.cast(dtype).map_lines(axis, size, dtype, |line| {
            let peak = line.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            let shift = Sum::of(line.iter().map(|x| (x - peak).exp())).floats.ln();
            let cell = |log: f64| match which {
                0 => about(log.exp(), log.exp() * (32.0 + 2.0 * log.abs().min(1e3)), dtype),
                _ => about(log, 32.0 + 2.0 * log.abs(), dtype),
            };
            line.iter().map(|x| cell(x - peak - shift)).collect()
        });
        return match which {
            0 => script.call("softmax", &[&x], axis, expected, || tensor.softmax(axis)),
            _ => script.call("log_softmax", &[&x], axis, expected, || tensor.log_softmax(axis)),
        };
    }
    const EPS: f64 = 0.25;
    let axis = x.shape.len() - 1;
    let size = x.shape[x.shape.len() - 1];
    let centres = which == 2;
    let mut vector =
        |wanted: bool| (wanted && !script.random.one_in(3)).then(|| script.partner(&x, &[size], dtype)).transpose();
    let weight = vector(true)?;
    let bias = vector(centres)?;
    let expected = x.cast(dtype).map_lines(axis, size, dtype, |line| {
        let mean = if centres { Sum::of(line.iter().copied()).floats / size as f64 } else { 0.0 };
        let deviation = (Sum::of(line.iter().map(|x| (x - mean).powi(2))).floats / size as f64 + EPS).sqrt();
        let reach = if centres { largest_size(line) } else { 0.0 };
        let cell = |(at, x): (usize, &f64)| {
            let [weight, bias] = [(&weight, 1.0), (&bias, 0.0)].map(|(x, or)| x.as_ref().map_or(or, |x| x.at(&[at])));
            let scale = 32.0 * ((x.abs() + reach) / deviation * weight.abs() + bias.abs());
            // An infinite weight turns the sign of a rounding error into the answer.
            let doubtful = weight.is_infinite() && centres && (x - mean).abs() <= 1e-5 * reach;
            if doubtful { Cell::ANYTHING } else { about((x - mean) / deviation * weight + bias, scale, dtype) }
        };
        line.iter().enumerate().map(cell).collect()
    });
    let inputs: Vec<&Value> = [&x].into_iter().chain(&weight).chain(&bias).collect();
    let [weight, bias] = [&weight, &bias].map(|vector| vector.as_ref().map(|vector| &vector.tensor));
    if centres {
        script.call("layer_norm", &inputs, (weight, bias), expected, || tensor.layer_norm(weight, bias, EPS))
    } else {
        script.call("rms_norm", &inputs, (), expected, || tensor.rms_norm(weight, EPS))
    }
}

pub fn unit_vectors(script: &mut Script<'_>) -> Result<Value> {
    const EPS: f64 = 0.5;
    let over_norm = |line: &[f64], p: f64| {
        let length = if line.is_empty() { 0.0 } else { norm(line, p, DType::F64).value };
        Vec::from_iter(line.iter().map(|x| x / if length < EPS { EPS } else { length }))
    };
    let x = script.input(0, |_| true)?;
    let dtype = or_f32(x.dtype);
    let (axis, size) = script.axis_of(&x);
    if x.shape.is_empty() || script.random.one_in(2) {
        let p = script.random.pick(&[1.0, 2.0, 2.0, 3.0, f64::INFINITY]);
        let cells = |line: &[f64]| over_norm(line, p).iter().map(|&x| about(x, 64.0 * x, dtype)).collect();
        let expected = x.cast(dtype).map_lines(axis, size, dtype, cells);
        return script.call("normalize", &[&x], (axis, p), expected, || x.tensor.normalize(axis, p, EPS));
    }

    let smaller = script.within(&x.shape);
    let other = script.partner(&x, &smaller, x.dtype)?;
    let mut shape = broadcast(&x.shape, &other.shape).unwrap();
    shape.remove(axis);
    let sides = [&x, &other].map(|side| side.cast(dtype));
    let cell = |index: &[usize]| {
        let line = |side: &Array| {
            Vec::from_iter((0..size).map(|at| side.at(&[&index[..axis], &[at], &index[axis..]].concat())))
        };
        let [left, right] = sides.each_ref().map(|side| over_norm(&line(side), 2.0));
        let products = Sum::of(left.iter().zip(right).map(|(left, right)| left * right));
        about(products.floats, 64.0 + products.error(), dtype)
    };
    let expected = Array::from_fn(&shape, dtype, cell);
    let [left, right] = if script.random.one_in(2) { [&x, &other] } else { [&other, &x] };
    script.call("cosine_similarity", &[left, right], axis, expected, || {
        left.tensor.cosine_similarity(&right.tensor, axis, EPS)
    })
}

pub fn scan(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let (axis, size) = script.axis_of(&x);
    let dtype = or_i64(x.dtype);
    if script.random.one_in(2) {
        let expected = x.map_lines(axis, size, dtype, |line| running_products(line, dtype).split_off(1));
        return script.call("cumprod", &[&x], axis, expected, || x.tensor.cumprod(axis));
    }
    let add = |sum: &mut Sum, &term: &f64| {
        *sum = sum.plus(term, 1.0);
        Some(sum.cell(dtype))
    };
    let expected = x.map_lines(axis, size, dtype, |line| line.iter().scan(Sum::default(), add).collect());
    script.call("cumsum", &[&x], axis, expected, || x.tensor.cumsum(axis))
}

pub fn sort(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let (axis, size) = script.axis_of(&x);
    let order = script.random.pick(&[Order::Ascending, Order::Descending]);
    let sorts = script.random.one_in(3);
    let most = script.random.pick(&[size, size.min(3)]);
    let k = if sorts || x.shape.is_empty() {
        size
    } else {
        script.random.below(most + 1).max(script.random.below(most + 1))
    };
    let first = |line: &[f64]| {
        let mut positions: Vec<usize> = (0..size).collect();
        let sign = order == Order::Ascending;
        positions.sort_by(|&a, &b| if sign { compare(line[a], line[b]) } else { compare(line[b], line[a]) });
        positions.into_iter().take(k)
    };
    let values = x.map_lines(axis, k, x.dtype, |line| first(line).map(|at| exactly(line[at])).collect());
    let positions = x.map_lines(axis, k, I64, |line| first(line).map(|at| exactly(at as f64)).collect());
    let name = if sorts { "sort" } else { "topk" };
    let mut second = None;
    let values = script.call(name, &[&x], (k, axis, order), values, || {
        let pair = if sorts { x.tensor.sort(axis, order) } else { x.tensor.topk(k, axis, order) }?;
        second = Some(pair.1);
        Ok(pair.0)
    })?;
    let positions = script.call(name, &[&x], "the positions", positions, || Ok(second.unwrap()))?;
    script.check(&positions)?;
    Ok(values)
}
