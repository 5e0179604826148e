//! Running extremes, ranks, counts, sets and covariance.

use super::array::{Array, Cell, Sum, about, exactly, or_f32, or_i64, round, wrap};
use super::rows::compare;
use super::{Script, Value};
use cltensor::DType::{self, Bool, F32, I64};
use cltensor::{Quantile, Result, Side, Tensor, keep};

/// The positions of a line's elements in a stable sort.
fn order(line: &[f64]) -> Vec<usize> {
    let mut positions: Vec<usize> = (0..line.len()).collect();
    positions.sort_by(|&a, &b| compare(line[a], line[b]));
    positions
}

fn numbers(shape: &[usize], values: impl IntoIterator<Item = usize>) -> Array {
    Array::of(shape, I64, values.into_iter().map(|value| value as f64))
}

impl Script<'_> {
    /// Checks one more result of a call.
    fn also(&mut self, method: &str, x: &Value, expected: Array, result: Tensor) -> Result<()> {
        let result = self.call(method, &[x], "a further result", expected, || Ok(result))?;
        self.check(&result).map(drop)
    }
}

pub fn running(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(3);
    let x = script.input(which / 2, |_| true)?;
    let (axis, size) = script.axis_of(&x);
    let dtype = x.dtype;
    if which == 2 {
        // The model cannot hold a u64 that has wrapped, to subtract it again.
        let n = script.random.below(if dtype == DType::U64 { 2 } else { 4 });
        let minus = |pair: &[f64]| match dtype.is_float() {
            true => round(pair[1] - pair[0], dtype),
            false => wrap(pair[1] as i128 - pair[0] as i128, dtype),
        };
        let expected = x.map_lines(axis, size.saturating_sub(n), dtype, |line| {
            let last = (0..n).fold(line.to_vec(), |line, _| line.windows(2).map(minus).collect());
            last.into_iter().map(exactly).collect()
        });
        return script.call("diff", &[&x], (n, axis), expected, || x.tensor.diff(n, axis));
    }
    let (name, sign) = [("cummax", 1.0), ("cummin", -1.0)][which];
    let holders = |line: &[f64]| {
        let challenge = |best: &mut usize, at: usize| {
            *best = if compare(sign * line[at], sign * line[*best]).is_ge() { at } else { *best };
            Some(*best)
        };
        (0..line.len()).scan(0, challenge).collect::<Vec<_>>().into_iter()
    };
    let (values, indices) = if which == 0 { x.tensor.cummax(axis) } else { x.tensor.cummin(axis) }?;
    let positions = x.map_lines(axis, size, I64, |line| holders(line).map(|at| exactly(at as f64)).collect());
    script.also(name, &x, positions, indices)?;
    let expected = x.map_lines(axis, size, dtype, |line| holders(line).map(|at| exactly(line[at])).collect());
    script.call(name, &[&x], axis, expected, || Ok(values))
}

pub fn rank(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let is_whole = script.random.one_in(3);
    let axis = script.axis_of(&x).0;
    let (lines, axis, axes) =
        if is_whole { (x.reshaped(&[x.cells.len()]), 0, keep(..)) } else { (x.array.clone(), axis, keep(axis)) };
    let each = |dtype, cell: &dyn Fn(&[f64]) -> Cell| {
        let results = lines.map_lines(axis, 1, dtype, |line| vec![cell(line)]);
        if is_whole { results.reshaped(&vec![1; x.shape.len()]) } else { results }
    };
    if lines.shape.get(axis) == Some(&0) {
        assert!(x.tensor.median_with_indices(axes.clone()).is_err(), "the median of nothing was not refused");
        assert!(x.tensor.quantile(0.5, axes, Quantile::Lower).is_err(), "a quantile of nothing was not refused");
        return Ok(x);
    }
    let middle = |line: &[f64]| line.iter().position(|x| x.is_nan()).unwrap_or(order(line)[(line.len() - 1) / 2]);
    let medians = each(x.dtype, &|line| exactly(line[middle(line)]));
    match script.random.below(4) {
        0 => return script.call("median", &[&x], &axes, medians, || x.tensor.median(axes.clone())),
        1 => {
            let (values, indices) = x.tensor.median_with_indices(axes.clone())?;
            script.also("median_with_indices", &x, each(I64, &|line| exactly(middle(line) as f64)), indices)?;
            return script.call("median_with_indices", &[&x], axes, medians, || Ok(values));
        }
        _ => {}
    }
    use Quantile::*;
    let q = script.random.below(9) as f64 / 8.0;
    let between = script.random.pick(&[Linear, Lower, Higher, Midpoint, Nearest]);
    let float = or_f32(x.dtype);
    let expected = each(float, &|line| {
        let order = order(line);
        let rank = q * (line.len() - 1) as f64;
        let at = |rank: f64| round(line[order[rank as usize]], float);
        let low = at(rank.floor());
        let high = at(rank.ceil());
        let share = if between == Linear { rank.fract() } else { 0.5 };
        match between {
            _ if line.iter().any(|x| x.is_nan()) => exactly(f64::NAN),
            Lower => exactly(low),
            Higher => exactly(high),
            Nearest => exactly(at(rank.round_ties_even())),
            _ if (high - low).is_finite() => about(low + share * (high - low), 4.0 * (low.abs() + high.abs()), float),
            _ if low.is_infinite() || high.is_infinite() => exactly(low + high),
            _ => about(low * (1.0 - share) + high * share, 4.0 * low.abs().max(high.abs()), float),
        }
    });
    script.call("quantile", &[&x], (q, &axes, between), expected, || x.tensor.quantile(q, axes.clone(), between))
}

pub fn sum_with_gaps(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let axis = script.axis_of(&x).0;
    let tensor = &x.tensor;
    let float = or_f32(x.dtype);
    let wide = or_i64(x.dtype);
    let each = |dtype, cell: &dyn Fn(Vec<f64>) -> Cell| {
        x.map_lines(axis, 1, dtype, |line| vec![cell(line.iter().copied().filter(|x| !x.is_nan()).collect())])
    };
    match script.random.below(3) {
        0 => script
            .call("nansum", &[&x], axis, each(wide, &|line| Sum::of(line).cell(wide)), || tensor.nansum(keep(axis))),
        1 => {
            let mean = |line: Vec<f64>| {
                let count = line.len() as f64;
                let sum = Sum::of(line);
                about(sum.floats / count, 2.0 * sum.error() / count, float)
            };
            script.call("nanmean", &[&x], axis, each(float, &mean), || tensor.nanmean(keep(axis)))
        }
        _ => {
            let count = |line: &[f64]| vec![exactly(line.iter().filter(|&&x| x != 0.0).count() as f64)];
            script.call("count_nonzero", &[&x], axis, x.map_lines(axis, 1, I64, count), || {
                tensor.count_nonzero(keep(axis))
            })
        }
    }
}

pub fn count(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(4);
    if which == 0 {
        let size = script.shape(1)[0];
        let dtype = script.dtype(DType::is_integer);
        let least = script.random.below(12);
        let x = script.arrange(&[size], dtype, None, &|script| script.random.below(9) as f64)?;
        let weights = script.random.one_in(2).then(|| script.fresh(&[size], F32)).transpose()?;
        let length = x.values().map(|value| value as usize + 1).fold(least, usize::max);
        let dtype = if weights.is_some() && size > 0 { F32 } else { I64 };
        let expected = Array::from_fn(&[length], dtype, |bin| {
            let members = (0..size).filter(|&at| x.at(&[at]) == bin[0] as f64);
            Sum::of(members.map(|at| weights.as_ref().map_or(1.0, |weights| weights.at(&[at])))).cell(dtype)
        });
        let given = weights.as_ref().map(|weights| &weights.tensor);
        return script.call("bincount", &[&x], (given, least), expected, || x.tensor.bincount(given, least));
    }
    if which == 1 {
        let shape = script.shape(0);
        let dtype = script.dtype(|_| true);
        let bins = 1 + script.random.below(12);
        let x = script.fresh(&shape, dtype)?;
        let counts = or_i64(dtype);
        // The range is 8 wide, so that no rounding moves an element.
        let bin_of = |value: f64| (((value + 3.0) / 8.0 * bins as f64) as usize).min(bins - 1);
        let expected = Array::from_fn(&[bins], counts, |bin| {
            let members = x.values().filter(|&value| (-3.0..=5.0).contains(&value) && bin_of(value) == bin[0]);
            exactly(round(members.count() as f64, counts))
        });
        return script.call("histc", &[&x], bins, expected, || x.tensor.histc(bins, -3.0, 5.0));
    }
    let x = script.input(0, |_| true)?;
    let all: Vec<f64> = x.values().collect();
    let order = order(&all);
    let runs: Vec<&[usize]> = order.chunk_by(|&a, &b| all[a] == all[b]).collect();
    let values = Array::of(&[runs.len()], x.dtype, runs.iter().map(|run| all[run[0]]));
    if which == 2 {
        return script.call("unique", &[&x], (), values, || x.tensor.unique());
    }
    let unique = x.tensor.unique_all()?;
    let mut inverse = vec![0; all.len()];
    runs.iter().enumerate().for_each(|(number, run)| run.iter().for_each(|&at| inverse[at] = number));
    script.also("unique_all", &x, numbers(&[runs.len()], runs.iter().map(|run| run[0])), unique.indices)?;
    script.also("unique_all", &x, numbers(&[runs.len()], runs.iter().map(|run| run.len())), unique.counts)?;
    script.also("unique_all", &x, numbers(&x.shape, inverse), unique.inverse)?;
    script.call("unique_all", &[&x], (), values, || Ok(unique.values))
}

pub fn search(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let length = script.random.pick(&[0, 1, 2, 3, 7, 8, 9, 70]);
    let dtype = x.dtype;
    if script.random.one_in(2) {
        let shape = script.random.pick(&[vec![], vec![length], vec![2, length]]);
        let (set, operand) = script.partner_or_scalar(&x, &shape, dtype)?;
        let expected = x.map(Bool, |value| exactly(set.values().any(|member| member == value).into()));
        return script.call("isin", &[&x, &set], (), expected, || x.tensor.isin(operand));
    }
    let lines = if script.random.one_in(2) { x.shape.len().saturating_sub(1) } else { 0 };
    let shape = [&x.shape[..lines], &[length]].concat();
    let unsorted = script.fresh(&shape, dtype)?;
    let ascending =
        unsorted.map_lines(lines, length, dtype, |line| order(line).iter().map(|&at| exactly(line[at])).collect());
    let sorted = script.arrange(&shape, dtype, Some(&ascending), &|script| script.number(dtype))?;
    let side = script.random.pick(&[Side::Left, Side::Right]);
    let expected = Array::from_fn(&x.shape, I64, |index| {
        let places = (0..length).map(|at| compare(sorted.at(&[&index[..lines], &[at]].concat()), x.at(index)));
        exactly(places.filter(|place| place.is_lt() || (place.is_eq() && side == Side::Right)).count() as f64)
    });
    script.call("searchsorted", &[&sorted, &x], side, expected, || sorted.tensor.searchsorted(&x.tensor, side))
}

pub fn covariance(script: &mut Script<'_>) -> Result<Value> {
    let variables = 1 + script.random.below(4);
    let count = script.random.pick(&[3, 4, 9, 33]);
    let dtype = script.dtype(|dtype| dtype != Bool);
    let x = script.arrange(&[variables, count], dtype, None, &|script| script.number(dtype))?;
    let correlates = script.random.one_in(3);
    let correction = script.random.below(3);
    let often =
        |script: &mut Script<'_>| script.arrange(&[count], I64, None, &|script| 1.0 + script.random.below(3) as f64);
    let often = (!correlates && script.random.one_in(2)).then(|| often(script)).transpose()?;
    // Each variable, with every observation as often as it was made, and centred.
    let centred = |variable: usize| {
        let times = |at: usize| often.as_ref().map_or(1, |often| often.at(&[at]) as usize);
        let line: Vec<f64> = (0..count).flat_map(|at| vec![x.at(&[variable, at]); times(at)]).collect();
        let mean = line.iter().sum::<f64>() / line.len() as f64;
        line.into_iter().map(move |value| value - mean)
    };
    let product = |a: usize, b: usize| centred(a).zip(centred(b)).map(|(a, b)| a * b).sum::<f64>();
    let float = or_f32(dtype);
    let total = centred(0).len() as f64;
    let reach = x.values().fold(0.0, |reach: f64, value| reach.max(value * value));
    let expected = Array::from_fn(&[variables; 2], float, |index| {
        let (a, b) = (index[0], index[1]);
        let divisor = if correlates { (product(a, a) * product(b, b)).sqrt() } else { total - correction as f64 };
        if divisor == 0.0 {
            Cell::ANYTHING
        } else {
            about(product(a, b) / divisor, 64.0 * total * reach / divisor, float)
        }
    });
    let expected = if variables == 1 { expected.reshaped(&[]) } else { expected };
    if correlates {
        return script.call("corrcoef", &[&x], (), expected, || x.tensor.corrcoef());
    }
    let often = often.as_ref().map(|often| &often.tensor);
    script.call("cov", &[&x], (correction, often), expected, || x.tensor.cov(correction, often, None))
}
