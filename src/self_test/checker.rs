//! Runs checks and keeps the score.

pub(super) use super::sample::sample;
use crate::backend::opencl::{gemm, specializing};
use crate::{DType, Device, Result, Scalar, Specialize, Tensor, bf16, f16};

/// How close a float must be. Integers and bools must be equal.
#[derive(Debug, Clone, Copy)]
pub(super) enum Tolerance {
    Exact,
    /// For whole numbers that matrix units have summed: within a quarter, and then rounded to the dtype.
    NearlyWhole,
    /// A few units in the last place of the dtype.
    Relative,
    /// As `Relative`, but of the result plus this magnitude. It is for results whose terms cancel.
    Beside(f64),
    /// This many units in the last place of the type computed in, then rounded to the dtype. Zeros keep their sign.
    Ulps(f64),
    /// As `Ulps`, but a result below the second number is allowed that number's error. It is for terms that cancel.
    UlpsBeside(f64, f64),
}

/// A result to compare, with its name for the report.
pub(super) type Named = (String, Tolerance, Tensor);

pub(super) struct Checker {
    pub device: Device,
    /// Whether `compare` also runs the general form of each kernel.
    pub compares_forms: bool,
    pub passed: usize,
    pub failures: Vec<String>,
}

impl Checker {
    pub fn new(device: &Device) -> Checker {
        Checker { device: device.clone(), compares_forms: false, passed: 0, failures: Vec::new() }
    }

    /// Those of `dtypes` that the device has.
    pub fn supported(&self, dtypes: &[DType]) -> Vec<DType> {
        dtypes.iter().copied().filter(|&dtype| self.device.supports(dtype)).collect()
    }

    /// `large`, or `small` on a simulator, which runs thousands of times slower than hardware.
    pub fn size(&self, large: usize, small: usize) -> usize {
        if self.device.info().is_simulator() { small } else { large }
    }

    /// Whether the device gets the kernels that are written for GPUs.
    pub fn is_gpu_style(&self) -> bool {
        self.device.backend().work_items_to_fill().is_some()
    }

    /// For a product of small whole numbers, which is exact unless the device has matrix units for the dtype.
    pub fn of_whole_product(&self, dtype: DType) -> Tolerance {
        let is_inexact = self.device.opencl().is_some_and(|runtime| gemm::has_inexact_sums(runtime, dtype));
        if is_inexact { Tolerance::NearlyWhole } else { Tolerance::Exact }
    }

    /// Runs `compute` on the device and on the plain-Rust backend, and compares each result. They are evaluated
    /// together, so pending results of one shape share kernels.
    pub fn compare(&mut self, name: &str, compute: impl Fn(&Device) -> Result<Vec<Named>>) {
        self.compare_dyn(name, &compute);
    }

    /// Not generic, so that it is compiled once.
    fn compare_dyn(&mut self, name: &str, compute: &dyn Fn(&Device) -> Result<Vec<Named>>) {
        let run = |device: &Device| {
            let results = compute(device)?;
            crate::eval(results.iter().map(|(_, _, tensor)| tensor)).map(|()| results)
        };
        let (got, expected) = match run(&self.device).and_then(|got| Ok((got, run(&Device::cpu())?))) {
            Ok(both) => both,
            Err(error) => return self.record(name, Err(error)),
        };
        for ((part, tolerance, got), (_, _, expected)) in got.iter().zip(expected) {
            self.record_pair(&format!("{name} {part}"), got, &expected, *tolerance);
        }
        if !self.compares_forms {
            return;
        }
        match specializing(Specialize::Never, || run(&self.device)) {
            Ok(general) => {
                for ((part, _, general), (_, _, own)) in general.iter().zip(&got) {
                    self.record_pair(
                        &format!("{name} {part}, in the general form"),
                        general,
                        own,
                        Tolerance::Ulps(0.0),
                    );
                }
            }
            Err(error) => self.record(&format!("{name}, in the general form"), Err(error)),
        }
    }

    fn record_pair(&mut self, name: &str, got: &Tensor, expected: &Tensor, tolerance: Tolerance) {
        self.record(name, expected.to_scalars().and_then(|expected| difference(got, &expected, tolerance)));
    }

    /// Compares a tensor from the device with a known answer.
    pub fn expect<S: Into<Scalar> + Copy>(
        &mut self,
        name: &str,
        got: Result<Tensor>,
        expected: &[S],
        tolerance: Tolerance,
    ) {
        let expected: Vec<Scalar> = expected.iter().map(|&value| value.into()).collect();
        self.record(name, got.and_then(|got| difference(&got, &expected, tolerance)));
    }

    fn record(&mut self, name: &str, outcome: Result<Option<String>>) {
        match outcome.unwrap_or_else(|error| Some(error.to_string())) {
            None => self.passed += 1,
            Some(problem) => self.failures.push(format!("{name}: {problem}")),
        }
    }
}

fn difference(got: &Tensor, expected: &[Scalar], tolerance: Tolerance) -> Result<Option<String>> {
    let values = got.to_scalars()?;
    if values.len() != expected.len() {
        return Ok(Some(format!("{} elements, not {}", values.len(), expected.len())));
    }
    let relative = match got.dtype() {
        DType::BF16 => 1.6e-2,
        DType::F16 => 2e-3,
        DType::F32 => 1e-5,
        _ => 1e-12,
    };
    // Denormals are optional, apart from those of f16, which are converted and never computed in.
    let tiny = if got.dtype() == DType::F16 { 1e-7 } else { f64::from(f32::MIN_POSITIVE) };
    let flushes = matches!(got.dtype(), DType::F32 | DType::BF16) && !got.device().info().denormals;
    let agrees = |value: Scalar, exact: Scalar| {
        if !got.dtype().is_float() {
            return value.to_i128() == exact.to_i128();
        }
        let value = value.to_f64();
        let exact = exact.to_f64();
        let in_ulps = |ulps: f64, least: f64| {
            let size = value.abs().max(exact.abs());
            (ulps * last_place(size.max(least), got.dtype().computed_in())).max(last_place(size, got.dtype()))
        };
        let allowed = match tolerance {
            Tolerance::Exact => 0.0,
            Tolerance::NearlyWhole => 0.25 + last_place(exact.abs(), got.dtype()),
            Tolerance::Relative => relative * exact.abs() + tiny,
            Tolerance::Beside(magnitude) => relative * (exact.abs() + magnitude),
            Tolerance::Ulps(_) if flushes && value == 0.0 => tiny,
            Tolerance::Ulps(_) if value == 0.0 && exact == 0.0 => return value.to_bits() == exact.to_bits(),
            Tolerance::Ulps(0.0) => 0.0,
            Tolerance::Ulps(ulps) => in_ulps(ulps, 0.0),
            Tolerance::UlpsBeside(ulps, terms) => in_ulps(ulps, terms),
        };
        let finite = value.is_finite() && exact.is_finite();
        value == exact || (value.is_nan() && exact.is_nan()) || (finite && (value - exact).abs() <= allowed)
    };
    let mut wrong = (0..values.len()).filter(|&index| !agrees(values[index], expected[index]));
    Ok(wrong.next().map(|first| {
        let value = values[first];
        let exact = expected[first];
        let count = wrong.count() + 1;
        format!("element {first} is {value}, not {exact} ({count} of {} differ)", values.len())
    }))
}

/// The distance between neighbouring values of a float dtype, at this size.
fn last_place(size: f64, dtype: DType) -> f64 {
    let (epsilon, least_normal) = match dtype {
        DType::BF16 => (bf16::EPSILON.into(), bf16::MIN_POSITIVE.into()),
        DType::F16 => (f16::EPSILON.into(), f16::MIN_POSITIVE.into()),
        DType::F32 => (f32::EPSILON.into(), f32::MIN_POSITIVE.into()),
        _ => (f64::EPSILON, f64::MIN_POSITIVE),
    };
    epsilon * f64::from_bits(size.max(least_normal).to_bits() & f64::INFINITY.to_bits())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wrong_value_a_wrong_length_and_an_error_all_fail() {
        let mut checker = Checker::new(&Device::cpu());
        let one = || Tensor::ones([1], DType::F32, &Device::cpu());
        checker.expect("close", one(), &[1.000_001], Tolerance::Relative);
        checker.expect("far", one(), &[1.001], Tolerance::Relative);
        checker.expect("nan", one(), &[f64::NAN], Tolerance::Beside(1e9));
        checker.expect("long", one(), &[1.0, 1.0], Tolerance::Exact);
        checker.expect("error", one().and_then(|x| x.reshape([2])), &[1.0], Tolerance::Exact);
        assert_eq!((checker.passed, checker.failures.len()), (1, 4));
    }

    #[test]
    fn matrix_units_may_miss_a_whole_sum_by_a_rounding_but_not_by_a_term() {
        let passes = |got: f32, expected: f32| {
            let got = Tensor::from_vec(vec![bf16::from_f32(got)], [1], &Device::cpu()).unwrap();
            difference(&got, &[expected.into()], Tolerance::NearlyWhole).unwrap().is_none()
        };
        assert!(passes(-1e-3, 0.0) && passes(258.0, 256.0));
        assert!(!passes(1.0, 0.0) && !passes(51.0, 50.0) && !passes(260.0, 256.0) && !passes(f32::NAN, 0.0));
        assert!(matches!(Checker::new(&Device::cpu()).of_whole_product(DType::F16), Tolerance::Exact));
    }

    #[test]
    fn a_bound_in_ulps_holds_at_every_size() {
        let passes = |got: f32, expected: f32, ulps: f64| {
            let got = Tensor::from_vec(vec![got], [1], &Device::cpu()).unwrap();
            difference(&got, &[expected.into()], Tolerance::Ulps(ulps)).unwrap().is_none()
        };
        for x in [1e-42f32, 1e-20, -1.5, 3e38] {
            let after = |steps: u32| f32::from_bits(x.to_bits() + steps);
            assert!(passes(after(4), x, 4.0) && !passes(after(5), x, 4.0) && !passes(after(1), x, 0.0));
        }
        assert!(!passes(-0.0, 0.0, 4.0) && !passes(f32::INFINITY, 1.0, 4.0) && !passes(1.0, f32::NAN, 4.0));
    }
}
