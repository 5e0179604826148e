//! The float dtypes as the host sees them, and the measure of an error.

use cltensor::{DType, Device, Element, Tensor, bf16, f16};

/// The nearest value of `dtype`, reached as the crate reaches it: by way of f32.
pub fn round(value: f64, dtype: DType) -> f64 {
    match dtype {
        DType::F16 => f16::from_f32(value as f32).into(),
        DType::BF16 => bf16::from_f32(value as f32).into(),
        DType::F32 => (value as f32).into(),
        _ => value,
    }
}

/// Converts on the host, so that the device builds nothing for it.
pub fn upload(values: impl Iterator<Item = f64>, dtype: DType, device: &Device) -> Tensor {
    fn of<T: Element>(values: Vec<T>, device: &Device) -> Tensor {
        Tensor::from_slice(&values, [values.len()], device).unwrap()
    }
    match dtype {
        DType::F16 => of(values.map(|value| f16::from_f32(value as f32)).collect(), device),
        DType::BF16 => of(values.map(|value| bf16::from_f32(value as f32)).collect(), device),
        DType::F32 => of(values.map(|value| value as f32).collect(), device),
        _ => of(values.collect(), device),
    }
}

pub fn download(tensor: &Tensor) -> Vec<f64> {
    fn of<T: Element + Into<f64>>(tensor: &Tensor) -> Vec<f64> {
        tensor.to_vec::<T>().unwrap().into_iter().map(Into::into).collect()
    }
    match tensor.dtype() {
        DType::Bool => of::<bool>(tensor),
        DType::F16 => of::<f16>(tensor),
        DType::BF16 => of::<bf16>(tensor),
        DType::F32 => of::<f32>(tensor),
        _ => of::<f64>(tensor),
    }
}

/// A true value: the nearest f64, and what that drops, in units of its last place.
#[derive(Debug, Clone, Copy)]
pub struct Exact {
    pub value: f64,
    pub rest: f64,
}

impl From<f64> for Exact {
    fn from(value: f64) -> Exact {
        Exact { value, rest: 0.0 }
    }
}

/// The least normal number, the epsilon and the greatest number of the type that `dtype` is computed in.
pub fn limits(dtype: DType) -> [f64; 3] {
    if dtype == DType::F64 {
        [f64::MIN_POSITIVE, f64::EPSILON, f64::MAX]
    } else {
        [f32::MIN_POSITIVE, f32::EPSILON, f32::MAX].map(f64::from)
    }
}

impl Exact {
    /// In the type that `dtype` is computed in.
    pub fn last_place(self, dtype: DType) -> f64 {
        let [least, epsilon, greatest] = limits(dtype);
        epsilon * f64::from_bits(self.value.abs().clamp(least, greatest).to_bits() & f64::INFINITY.to_bits())
    }

    /// The error of `got` in last places, if it is within `ulps`. Only f32 and f64 have errors to count: a narrower
    /// result must be the rounding of an f32 within the bound. A zero must have the right sign.
    pub fn admits(self, got: f64, dtype: DType, ulps: f64) -> Option<f64> {
        self.admits_beside(got, dtype, ulps, 0.0)
    }

    /// The same, where a value below `least_size` has the last place of that, and may come out with either sign.
    pub fn admits_beside(self, got: f64, dtype: DType, ulps: f64, least_size: f64) -> Option<f64> {
        let Exact { value, rest } = self;
        let nearest = round(value, dtype);
        let place = Exact::from(value.abs().max(least_size)).last_place(dtype);
        if got.is_nan() || value.is_nan() {
            return (got.is_nan() && value.is_nan()).then_some(0.0);
        }
        if got.is_sign_negative() != value.is_sign_negative() && value.abs() >= least_size {
            return None;
        }
        if ulps == 0.0 || value.is_infinite() || (got.is_infinite() && got == nearest) {
            return (got == nearest).then_some(0.0);
        }
        if dtype.size() == 2 {
            return (round(value - ulps * place, dtype)..=round(value + ulps * place, dtype))
                .contains(&got)
                .then_some(0.0);
        }
        let greatest = limits(dtype)[2];
        let overflow = if got.is_infinite() { got.signum() } else { 0.0 };
        let rest = if dtype == DType::F64 { rest * (self.last_place(dtype) / place) } else { 0.0 };
        Some(((got.clamp(-greatest, greatest) - value) / place + overflow - rest).abs()).filter(|&error| error <= ulps)
    }
}

#[test]
fn the_measure_refuses_what_is_out_of_bounds() {
    let admits = |got: f64, exact: f64, dtype: DType| Exact::from(exact).admits(got, dtype, 2.0);
    for x in [1e-42, 1e-20, -1.5, 3e38f32] {
        let after = |steps: u32| f32::from_bits(x.to_bits() + steps).into();
        assert_eq!([2, 3].map(|steps| admits(after(steps), x.into(), DType::F32)), [Some(2.0), None]);
    }
    assert_eq!(Exact { value: 1.0, rest: -0.25 }.admits(1.0 + f64::EPSILON, DType::F64, 2.0), Some(1.25));
    let wrong =
        [(-0.0, 0.0), (f64::NAN, 1.0), (1.0, f64::NAN), (f64::INFINITY, 1.0), (65504.0, f64::INFINITY), (1.01, 1.0)];
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        assert!(wrong.iter().all(|&(got, exact)| admits(round(got, dtype), exact, dtype).is_none()), "{dtype}");
    }
}
