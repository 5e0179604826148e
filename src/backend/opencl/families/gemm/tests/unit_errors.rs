//! The errors of real matrix units, played by their stand-ins: RDNA3's inexact sums, and MI200's flushed subnormals.

use super::super::config::*;
use super::super::instructions::MatrixUnit;
use super::super::stand_ins::FLUSHING;
use super::super::tune::tune_these;
use super::cards::amd;
use super::matrix_units::play;
use super::selection::{failed, passes_over, set_rates};
use super::{launching, open_with, whole};
use crate::DType::{BF16, F16, F64};
use crate::backend::opencl::KernelStyle;
use crate::testing::child::in_shares;
use crate::{Attention, Conv, Device, Result, Tensor, self_test_group};

fn playing(chip: &str, wavefront: usize) -> Device {
    open_with(KernelStyle::Gpu, |info| play(info, amd(chip, 48, wavefront))).unwrap()
}

#[test]
#[ignore = "builds several stand-ins; .ci/matrix-units runs it"]
fn rdna3s_error_is_allowed_for_and_a_wrong_layout_is_not() {
    let wmma = MatrixUnit::Rdna3.small_config();
    in_shares(2, |share| {
        let device = playing("gfx1100", 32);
        let runtime = device.opencl().unwrap();
        if share == 0 {
            [F16, BF16].into_iter().for_each(|dtype| set_rates(runtime, dtype, &[(wmma, 1.0)]));
            for (group, kernel) in [("matrix products", "matmul bf16"), ("convolutions and pools", "conv f16")] {
                let report = launching(&device, &[kernel, "wmma"], || self_test_group(&device, group));
                assert_eq!(report.failures, [""; 0]);
            }
            return assert_eq!(failed(runtime), []);
        }

        let report = tune_these(runtime, &[(F16, wmma)], &[64], &mut |_| ()).unwrap();
        assert!(report.trials[0].gflops.is_ok(), "{report}");
        // Each row of ones and minus ones sums to zero, and the stand-in does not give that.
        let signs = Tensor::from_vec([1.0f32, -1.0].repeat(32 * 64), [64, 64], &Device::cpu()).unwrap();
        let [signs, ones] = [&signs, &signs.abs()].map(|x| x.to_dtype(F16).unwrap().to_device(&device).unwrap());
        let sums = launching(&device, &["wmma"], || signs.matmul(&ones)?.to_device(&Device::cpu())?.to_dtype(F64));
        assert!(sums.to_vec::<f64>().unwrap().iter().all(|sum| *sum != 0.0 && sum.abs() < 1e-4));

        // RDNA4's order of the rows; and one pair of positions of k, of one lane, taken twice.
        let faults = [
            ("return 2 * e + lane / 16;", "return lane / 16 * 8 + e;"),
            (
                "b_chunk(tile, column, lane % 16, k + 8));",
                "(lane == 5 ? b_chunk(tile, column, 5, k + 8).xyzz : b_chunk(tile, column, lane % 16, k + 8)));",
            ),
        ];
        for ((from, to), dtype) in faults.into_iter().zip([F16, BF16]) {
            passes_over(&playing("gfx1100", 32), dtype, [wmma, Config::Direct], from, to);
        }
    });
}

/// The size of a small gradient: twice this is still subnormal in f16.
const SMALL: f64 = 1.0 / (1 << 20) as f64;

/// A product, a convolution, the gradient of its weights and attention, each with one operand that is subnormal.
fn of_small_gradients(device: &Device) -> Result<Vec<Tensor>> {
    let upload = |host: Tensor| host.to_dtype(F16)?.to_device(device);
    let ordinary = |shape: &[usize]| upload(whole(shape, 1));
    let small = |shape: &[usize]| upload(whole(shape, 2) * SMALL);
    let channels_last = |x: Tensor| x.permute([0, 3, 1, 2]);
    let mut weight = channels_last(ordinary(&[64, 1, 3, 32])?)?;
    let convolved = channels_last(small(&[1, 1, 66, 32])?)?.conv2d(&weight, None, Conv::default())?;
    let tape = crate::primitives::Tape::watching(&mut [&mut weight]);
    let forwards = channels_last(ordinary(&[1, 1, 66, 32])?)?.conv2d(&weight, None, Conv::default())?;
    let of_weight = tape.backward(forwards.track(), channels_last(small(&[1, 1, 64, 64])?)?)?.remove(0).unwrap();
    let heads = ordinary(&[1, 1, 9, 64])?;
    let results = [
        small(&[64, 64])?.matmul(&ordinary(&[64, 64])?)?,
        convolved.permute([0, 2, 3, 1])?,
        of_weight.permute([0, 2, 3, 1])?,
        heads.scaled_dot_product_attention(&heads, &small(&[1, 1, 9, 64])?, Attention::default())?,
    ];
    results.iter().map(|result| result.to_device(&Device::cpu())?.to_dtype(F64)).collect()
}

/// MI200 is known, and never tries its units. A chip that is not known to flush must fail its check.
#[test]
#[ignore = "builds several stand-ins; .ci/matrix-units runs it"]
fn small_f16_gradients_survive_units_that_flush_them() {
    in_shares(2, |share| {
        let device = playing(&["gfx90a".into(), format!("gfx942 {FLUSHING}")][share], 64);
        let runtime = device.opencl().unwrap();
        if share == 1 {
            set_rates(runtime, F16, &[(MatrixUnit::Cdna.small_config(), 1e6), (Config::Direct, 1.0)]);
        }
        let expected = of_small_gradients(&Device::cpu()).unwrap();
        for (number, (got, expected)) in of_small_gradients(&device).unwrap().iter().zip(expected).enumerate() {
            let largest = |x: Tensor| x.abs().max(..).unwrap().item::<f64>().unwrap();
            // The least f16 is a sixteenth of SMALL.
            assert!(largest(got - &expected) <= SMALL / 16.0 && largest(expected) >= SMALL, "result {number}");
        }
        assert_eq!(failed(runtime).len(), [0, 3][share]);
    });
}
