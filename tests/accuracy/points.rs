//! The operands to try, with mpmath's answers where there are any.

use std::collections::BTreeMap;
use std::f64::consts::FRAC_PI_2;

use cltensor::{DType, Device, bf16, f16};

use crate::accuracy::formats::{Exact, limits, round};
use crate::accuracy::rows::{OfFloats, Row, rows};
use crate::accuracy::special::next_after;
use crate::common::random::Random;

pub struct Points {
    pub dtype: DType,
    pub pairs: Vec<(f64, f64)>,
    answers: BTreeMap<String, Vec<Exact>>,
}

impl Points {
    /// Those that `answers.py` wrote, beside this file or where `ACCURACY_ANSWERS` says.
    pub fn of_f64() -> Points {
        let path = std::env::var_os("ACCURACY_ANSWERS").unwrap_or("tests/accuracy/answers.npz".into());
        let arrays = cltensor::io::read_npz(path, &Device::cpu()).unwrap();
        let column = |name: &str| arrays[name].to_vec::<f64>().unwrap().into_iter();
        let answers = arrays.iter().filter_map(|(name, rests)| {
            let name = name.strip_suffix(".rest")?;
            let exact = |(value, rest)| Exact { value, rest: f64::from(rest) / 128.0 };
            Some((name.into(), column(name).zip(rests.to_vec::<i8>().unwrap()).map(exact).collect()))
        });
        Points { dtype: DType::F64, pairs: column("x").zip(column("y")).collect(), answers: answers.collect() }
    }

    /// Every pair of special values, and `count` others from all over the range.
    pub fn of_f32(count: usize, random: &mut Random) -> Points {
        let others = (0..count).map(|_| with_partner(round(any_single(random), DType::F32), DType::F32, random));
        Points::with_special_pairs(DType::F32, others)
    }

    /// Every pair of special values, and every value with one partner.
    pub fn of_halves(dtype: DType, random: &mut Random) -> Points {
        let value = |bits| if dtype == DType::F16 { f16::from_bits(bits).into() } else { bf16::from_bits(bits).into() };
        Points::with_special_pairs(dtype, (0..=u16::MAX).map(|bits| with_partner(value(bits), dtype, random)))
    }

    fn with_special_pairs(dtype: DType, others: impl Iterator<Item = (f64, f64)>) -> Points {
        let specials = specials(dtype);
        let pairs = specials.iter().flat_map(|&x| specials.iter().map(move |&y| (x, y)));
        Points { dtype, pairs: pairs.chain(others).collect(), answers: BTreeMap::new() }
    }

    /// The true value at each pair.
    pub fn exact(&self, row: &Row, reference: OfFloats) -> Vec<Exact> {
        if row.name == "nextafter" {
            return self.pairs.iter().map(|&(x, y)| next_after(x, y, self.dtype).into()).collect();
        }
        let answers = self.answers.get(row.name);
        let needs_answers = self.dtype == DType::F64 && row.ulps > 0.0;
        assert!(answers.is_some() || !needs_answers, "add {} to tests/accuracy/answers.py, and run that", row.name);
        let answer = |index: usize| answers.map(|answers| answers[index]).filter(|answer| !answer.value.is_nan());
        self.pairs
            .iter()
            .enumerate()
            .map(|(index, &(x, y))| answer(index).unwrap_or_else(|| reference(x, y).into()))
            .collect()
    }
}

pub fn specials(dtype: DType) -> Vec<f64> {
    let [least, epsilon, greatest] = match dtype {
        DType::F16 => [f16::MIN_POSITIVE, f16::EPSILON, f16::MAX].map(f64::from),
        DType::BF16 => [bf16::MIN_POSITIVE, bf16::EPSILON, bf16::MAX].map(f64::from),
        _ => limits(dtype),
    };
    let sizes = [0.0, 0.5, 1.0 - epsilon / 2.0, 1.0, 2.5, 3.0, 4.0, least * epsilon, least, greatest, f64::INFINITY];
    sizes.into_iter().flat_map(|size| [size, -size]).chain([f64::NAN]).collect()
}

fn between(low: f64, high: f64, random: &mut Random) -> f64 {
    low + (high - low) * random.fraction()
}

fn sign(random: &mut Random) -> f64 {
    random.pick(&[-1.0, 1.0])
}

fn any_single(random: &mut Random) -> f64 {
    // Where erfc, the activations, exp, sinh and exp2 pass through the denormals or overflow.
    const ENDS: [(f64, f64); 7] =
        [(9.0, 10.2), (-14.5, -12.8), (-10.9, -9.9), (-110.0, -79.0), (88.0, 89.6), (-151.0, -125.0), (127.0, 128.5)];
    // The zeros of lgamma and digamma, and some of their poles.
    const CENTRES: [f64; 8] =
        [2.0, 1.4616321449683622, -0.5040830082644554, -2.4570247382208006, -3.955294284858598, -1.0, -8.0, 8.0];
    match random.below(11) {
        0 | 1 => f32::from_bits(random.bits() as u32).into(),
        2 => sign(random) * between(-30.0, 30.0, random).exp2(),
        3 => between(-1.0, 1.0, random),
        4 => between(-4.0, 4.0, random),
        5 => between(-20.0, 20.0, random),
        6 => between(-110.0, 110.0, random),
        7 => {
            let (low, high) = random.pick(&ENDS);
            between(low, high, random)
        }
        8 => sign(random) * (1.0 + sign(random) * between(-24.0, -1.0, random).exp2()),
        9 => random.pick(&CENTRES) + sign(random) * between(-24.0, -1.0, random).exp2(),
        _ => sign(random) * between(0.0, 24.0, random).exp2().round() * FRAC_PI_2,
    }
}

fn with_partner(x: f64, dtype: DType, random: &mut Random) -> (f64, f64) {
    let y = match random.below(5) {
        0 => random.between(-20, 20) as f64 / 2.0,
        1 => x / (sign(random) * between(0.0, 26.0, random).exp2().round()), // a quotient close to a whole number
        2 => between(-152.0, 130.0, random) / x.abs().log2(),                // a power that is within range, or nearly
        _ => any_single(random),
    };
    (x, round(y, dtype))
}

/// The references are judged only where f32 needs them: within its range, to a thousandth of its last place.
#[test]
fn the_references_agree_with_mpmath() {
    let points = Points::of_f64();
    let is_in_range = |x: f64| x == 0.0 || !x.is_finite() || (1e-45..3.5e38).contains(&x.abs());
    for (row, reference) in rows().iter().filter_map(|row| Some((row, row.floats?))) {
        for (&(x, y), exact) in points.pairs.iter().zip(points.exact(row, reference)) {
            let got = reference(x, y);
            let overflows = (got as f32).is_infinite() && got as f32 == exact.value as f32;
            let agrees = overflows || exact.admits_beside(got, DType::F32, 1e-3, row.least_size((x, y))).is_some();
            assert!(
                agrees || !is_in_range(x) || !is_in_range(y),
                "{}({x:e}, {y:e}) is {exact:?}, not {got:e}",
                row.name
            );
        }
    }
}
