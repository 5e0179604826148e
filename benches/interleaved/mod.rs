//! What `compare` and `yardsticks` share. Both time two sides in turn, round after round, so that a change in the
//! machine's load meets both. Criterion cannot do that, since it finishes one benchmark before it starts the next.

mod options;
mod table;
#[path = "../../examples/gpuinfo/timing.rs"]
pub mod timing;

use cltensor::{DType, Device, Tensor};
pub use options::Options;
pub use table::Table;

pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub fn describe(device: &Device) -> String {
    format!("{device}, driver {}, {} compute units", device.info().driver_version, device.info().compute_units)
}

/// A target for a table's last column, marked if it was missed.
pub fn verdict(target: String, is_met: bool) -> String {
    if is_met { target } else { format!("**{target}, behind**") }
}

/// Refuses a result whose distance from the reference is more than rounding to `dtype` explains.
pub fn check(result: &Tensor, reference: &Tensor, dtype: DType) -> Outcome<()> {
    let allowed = match dtype {
        DType::BF16 => 1e-2,
        DType::F16 => 2e-3,
        DType::F32 => 2e-4,
        _ => 1e-12,
    };
    check_within(result, reference, allowed)
}

/// Refuses a result whose distance from the reference is more than `allowed` times the reference's norm.
pub fn check_within(result: &Tensor, reference: &Tensor, allowed: f64) -> Outcome<()> {
    let flat_on_host = |x: &Tensor| x.to_device(&Device::cpu())?.flatten().to_dtype(DType::F64);
    let norm = |x: Tensor| x.norm(.., 2.0)?.item::<f64>();
    let reference = flat_on_host(reference)?;
    let difference = flat_on_host(result)?.try_sub(&reference)?;
    let error = norm(difference)? / norm(reference)?;
    if error <= allowed { Ok(()) } else { Err(format!("WRONG, by {error:.1e} of the norm").into()) }
}
