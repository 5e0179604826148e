//! Test data. `tests/model` includes this file too, so it uses public names alone.

use crate::{DType, Device, Result, Rng, Tensor};

/// Seeded data that is made on the host, so that it costs no build: normal floats, or integers from -100 to 99.
pub(super) fn sample(shape: &[usize], dtype: DType, seed: u64, device: &Device) -> Result<Tensor> {
    let mut rng = Rng::new(seed);
    let host = Device::cpu();
    let data = match dtype {
        DType::Bool => rng.bernoulli(shape, 0.5, &host)?,
        _ if dtype.is_float() => rng.normal(shape, dtype, &host)?,
        _ => rng.randint(shape, -100..100, &host)?.to_dtype(dtype)?,
    };
    data.to_device(device)
}
