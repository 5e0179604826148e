//! Holds the functions of floats to their bounds.

use std::collections::BTreeMap;

use cltensor::{DType, Device, Tensor};

use crate::accuracy::formats::{Exact, download, limits, round, upload};
use crate::accuracy::points::{Points, specials};
use crate::accuracy::rows::{Row, rows};
use crate::common::random::Random;

/// What the checks on one device have found.
pub struct Findings<'a> {
    device: &'a Device,
    failures: Vec<String>,
    /// The largest error of each function, in f32 and in f64.
    largest: BTreeMap<&'static str, [f64; 2]>,
}

impl Findings<'_> {
    pub fn on(device: &Device) -> Findings<'_> {
        Findings { device, failures: Vec::new(), largest: BTreeMap::new() }
    }

    /// Runs every row on the points in two shuffled orders. The results must be within bounds, and the same in both.
    pub fn check_rows(&mut self, points: &Points, random: &mut Random) {
        let dtype = points.dtype;
        let rows = rows();
        let rows: Vec<&Row> = rows.iter().filter(|row| row.floats.is_some()).collect();
        let [first, second] = [(); 2].map(|()| {
            let order = random.permutation(points.pairs.len());
            let x = upload(order.iter().map(|&point| points.pairs[point].0), dtype, self.device);
            let y = upload(order.iter().map(|&point| points.pairs[point].1), dtype, self.device);
            let results: Vec<Tensor> = rows.iter().map(|row| row.call(&x, &y).unwrap()).collect();
            cltensor::eval(&results).unwrap();
            move |row: usize| {
                let mut values = vec![0.0; order.len()];
                order.iter().zip(download(&results[row])).for_each(|(&point, value)| values[point] = value);
                values
            }
        });
        for (index, row) in rows.iter().enumerate() {
            let got = first(index);
            let again = second(index);
            let differ = |&point: &usize| Exact::from(got[point]).admits(again[point], dtype, 0.0).is_none();
            if let Some(point) = (0..got.len()).find(differ) {
                let name = row.name;
                let pair = points.pairs[point];
                let got = got[point];
                let again = again[point];
                self.failures.push(format!("{dtype} {name}{pair:?} is {got:e} or {again:e}, by its neighbours"));
            }
            self.judge(row, dtype, &points.pairs, &got, &points.exact(row, row.floats.unwrap()));
        }
    }

    /// Scalar exponents take another path than `pow` of two tensors, but have the same bound.
    pub fn check_scalar_powers(&mut self, dtype: DType, count: usize, random: &mut Random) {
        let row = rows().into_iter().find(|row| row.name == "pow").unwrap();
        let exponents: Vec<f64> =
            (-20..=20).map(|halves| f64::from(halves) / 2.0).chain([0.25, 1.0 / 3.0, 17.0]).collect();
        let [least, epsilon, greatest] = if dtype == DType::F16 { [6.1e-5, 1e-3, 65504.0] } else { limits(dtype) };
        let ends = [least * epsilon, least / 1024.0, least, greatest.recip(), greatest].map(f64::log2);
        let mut bases = specials(dtype);
        for _ in 0..count {
            // A base of any size, an ordinary one, or one of which some power is about to overflow or vanish.
            let logarithm = match random.below(4) {
                0 => ends[0] + (ends[4] - ends[0]) * random.fraction(),
                1 => 8.0 * random.fraction() - 4.0,
                _ => (random.pick(&ends) + 3.0 * random.fraction() - 1.5) / random.pick(&exponents),
            };
            bases.push(round(logarithm.exp2(), dtype) * random.pick(&[1.0, 1.0, -1.0]));
        }
        let bases: Vec<f64> = random.permutation(bases.len()).into_iter().map(|index| bases[index]).collect();
        let x = upload(bases.iter().copied(), dtype, self.device);
        let results: Vec<Tensor> = exponents.iter().map(|&exponent| x.pow(exponent).unwrap()).collect();
        cltensor::eval(&results).unwrap();
        for (&exponent, result) in exponents.iter().zip(&results) {
            // As in PyTorch, two exponents are square roots, which differ from `pow` at -0 and at -inf.
            let power = |&(x, exponent): &(f64, f64)| match exponent {
                0.5 => x.sqrt(),
                -0.5 => x.sqrt().recip(),
                _ => x.powf(exponent),
            };
            let exponent = if dtype == DType::F64 { exponent } else { round(exponent, DType::F32) };
            let pairs: Vec<_> = bases.iter().map(|&x| (x, exponent)).collect();
            let exact: Vec<Exact> = pairs.iter().map(|pair| power(pair).into()).collect();
            self.judge(&Row { name: "pow by a scalar", ..row }, dtype, &pairs, &download(result), &exact);
        }
    }

    fn judge(&mut self, row: &Row, dtype: DType, pairs: &[(f64, f64)], got: &[f64], exact: &[Exact]) {
        let info = self.device.info();
        let is_exact = row.is_division && (info.exact_division || dtype == DType::F64);
        let ulps = if is_exact { 0.0 } else { row.ulps };
        // A device without denormals may take one for zero: as an operand, as the result, or as a remainder on the way.
        let flushes = !info.denormals && dtype != DType::F64;
        let [least, epsilon, _] = limits(dtype);
        let is_below = |value: f64, size: f64| flushes && value != 0.0 && value.abs() < size;
        let mut largest = 0.0f64;
        let mut wrong = Vec::new();
        for ((&(x, y), &got), exact) in pairs.iter().zip(got).zip(exact) {
            match exact.admits_beside(got, dtype, ulps, row.least_size((x, y))) {
                Some(error) => largest = largest.max(error),
                None if is_below(x, least) || (row.is_binary && is_below(y, least)) => {}
                None if got == 0.0 && is_below(exact.value, least * (1.0 + ulps * epsilon)) => {}
                None if is_below(x % y, least) && matches!(row.name, "remainder" | "floor_divide") => {}
                None => wrong.push((x, y, got, exact.value)),
            }
        }
        if let Some(&(x, y, got, exact)) = wrong.first() {
            let operands = if row.is_binary { format!("{x:e}, {y:e}") } else { format!("{x:e}") };
            let name = row.name;
            let count = wrong.len();
            self.failures.push(format!("{dtype} {name}({operands}) is {got:e}, not {exact:e} ({count} are wrong)"));
        }
        if ulps > 0.0 {
            let known = &mut self.largest.entry(row.name).or_default()[usize::from(dtype == DType::F64)];
            *known = known.max(largest);
        }
    }

    pub fn conclude(self) {
        println!("largest errors on {}, in f32 and in f64:", self.device);
        self.largest.iter().for_each(|(name, [single, double])| println!("  {name:<16} {single:5.2} {double:5.2}"));
        assert!(self.failures.is_empty(), "on {}:\n{}", self.device, self.failures.join("\n"));
    }
}
