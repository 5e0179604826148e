//! The register-tiled kernel of Mali and Adreno, its copy of b, and half arithmetic.

use super::super::check::check;
use super::super::choose::Choice;
use super::super::config::*;
use super::super::defaults::{half_arithmetic_rate, rates};
use super::super::variant::Variant;
use super::cards::{amd, gpu, intel, variant};
use super::cases::{Case, Lay::*};
use super::kernels::force_edges;
use super::{force, launching, open};
use crate::DType::{BF16, F16, F32, F64, I8};
use crate::backend::opencl::KernelStyle;
use crate::testing::{ran_apart_or_skipped, skip};
use crate::{Device, DeviceInfo, DeviceOptions, Result, Rng, Tensor};

#[test]
fn the_packed_kernel_is_right_whether_or_not_it_copies_b() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = open(KernelStyle::Gpu) else { return };
    // The tile's depth is one step of the loop, so the edges are taken around four.
    let edges = |config: Config| Tile { k: 16, ..config.tile().unwrap() };
    for (lays, step) in [([Rows, Rows], 4), ([Rows, Columns], 1), ([OddColumns, OddRows], 1), ([Reversed, Repeated], 1)]
    {
        force_edges(&device, PACKED_LARGE, F32, lays, edges(PACKED_LARGE), step);
    }
    force(&device, PACKED_LARGE, 1, &Case::new(F32, [70, 130, 90], [Reversed, Shared]).batched(&[2, 3]));
    force(&device, PACKED_SMALL, 2, &Case::new(F32, [21, 67, 50], [Rows, Columns]).with_b(BF16));
    force_edges(&device, PACKED_SMALL, I8, [OddRows, OddColumns], edges(PACKED_SMALL), 1);
    let variant = Variant { long_offsets: true, ..variant(PACKED_SMALL, [F16; 2], [512; 3], [false, true]) };
    check(device.opencl().unwrap(), Choice { variant, transposed: false, splits: 2 }, None).unwrap();
}

pub(super) fn small_ones() {
    let device = Device::for_tests(KernelStyle::Gpu).unwrap();
    force(&device, PACKED_LARGE, 1, &Case::new(F32, [9, 68, 6], [Rows, Rows]).adding(Rows));
    force(&device, PACKED_SMALL, 2, &Case::new(F32, [7, 9, 19], [OddColumns, Reversed]).adding(OddRows));
}

#[test]
fn half_arithmetic_is_offered_only_where_nothing_multiplies_halves_into_f32() {
    let is_offered = |card: DeviceInfo, fp16, dtype| {
        let card = DeviceInfo { fp16, ..card };
        half_arithmetic_rate(&card, &rates(&card, KernelStyle::Gpu, dtype), dtype).is_some()
    };
    let mali = || gpu("ARM", "Mali-G610", 4);
    assert!(is_offered(mali(), true, F16) && is_offered(intel(96, &[8, 16], false), true, F16));
    assert!(!is_offered(mali(), false, F16) && !is_offered(mali(), true, BF16) && !is_offered(mali(), true, F32));
    assert!(!is_offered(intel(512, &[8, 16], true), true, F16) && !is_offered(amd("gfx1030", 40, 32), true, F16));
}

/// Positive terms make the error as large as it gets.
#[test]
fn half_arithmetic_runs_on_request_and_keeps_its_error_bound() -> Result<()> {
    let Some(usual) = open(KernelStyle::Gpu) else { return Ok(()) };
    if half_arithmetic_rate(usual.info(), &rates(usual.info(), KernelStyle::Gpu, F16), F16).is_none() {
        skip(&format!("{usual} has no use for half arithmetic"));
        return Ok(());
    }
    force_edges(&usual, PACKED_HALVES, F16, [Rows, Columns], Tile { m: 64, n: 64, k: 32 }, 1);

    let options = DeviceOptions::default().kernels(KernelStyle::Gpu).half_arithmetic(true);
    let asked = Device::open_with(&usual.info().selector, &options)?;
    let mut rng = Rng::new(1);
    let a = rng.uniform([256, 1000], F16, &Device::cpu())?;
    let b = rng.uniform([1000, 256], F16, &Device::cpu())?;
    let exact = a.to_dtype(F64)?.matmul(&b.to_dtype(F64)?)?;
    let multiply = |device| a.to_device(device)?.matmul(&b.to_device(device)?)?.to_device(&Device::cpu());
    let error = |result: Tensor| (result.to_dtype(F64)? / &exact - 1.0).abs().max(..)?.item::<f64>();
    assert!(error(launching(&asked, &["half arithmetic"], || multiply(&asked)))? < 1.0 / 60.0);
    let (result, profile) = usual.profile(|| multiply(&usual))?;
    assert!(profile.rows().iter().all(|row| !row.name.contains("half arithmetic")));
    assert!(error(result?)? < 1.0 / 2000.0);
    Ok(())
}
