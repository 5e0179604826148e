//! A driver that flushes subnormal halves to zero as it converts them, as the embedded profile allows.

use cltensor::{DType, Device, Quantization, Result, Rng, Tensor, Weight, f16};

use crate::drivers::harness::*;

const FLUSHING: &str = r"1i #define FLUSHED(x) (fabs(x) < 0x1p-14f ? 0.0f * (x) : (x))
    s/VECTOR(vload_half, width)(.*)$/FLUSHED(&)/
    s/\(vstore_half, width), _rte)(\)value/\1FLUSHED(value)/";

/// Rows of one Q6_K block, whose scale is the subnormal half in its last two bytes.
fn weight(device: &Device) -> Result<Weight> {
    const ROWS: usize = 19;
    let mut bytes = Vec::from_iter((0..ROWS * 210).map(|place| (place * place / 7) as u8));
    bytes.chunks_mut(210).for_each(|block| block[209] &= 0x83);
    Weight::from_blocks(&bytes, [ROWS, 256], Quantization::Q6_K, device)
}

/// Each decoder: that of an expansion, of one row in registers, and of a loader's tiles.
fn assert_decodes(device: &Device) {
    let results = |device: &Device| -> Result<Vec<Vec<f32>>> {
        let weight = weight(device)?;
        // Signs are not changed by rounding to 8 bits.
        let signs = |rows| Rng::new(1).normal([rows, 256], DType::F32, &Device::cpu())?.sign().to_device(device);
        let tensors =
            [weight.to_tensor(DType::F32)?, signs(1)?.linear(&weight, None)?, signs(17)?.linear(&weight, None)?];
        tensors.iter().map(Tensor::to_vec).collect()
    };
    for (got, expected) in results(device).unwrap().iter().zip(results(&Device::cpu()).unwrap()) {
        assert!(expected.iter().any(|value| value.abs() > 0.01));
        assert!(got.iter().zip(&expected).all(|(got, expected)| (got - expected).abs() < 1e-4), "{got:?}");
    }
}

/// Every half widens exactly, and the floats at and between the small ones round to the nearest.
fn assert_converts(device: &Device) {
    let halves = Vec::from_iter((0..=u16::MAX).map(f16::from_bits).filter(|half| !half.is_nan()));
    let widened = Tensor::from_slice(&halves, [halves.len()], device).unwrap().to_dtype(DType::F32).unwrap();
    let widened = widened.to_vec::<f32>().unwrap();
    assert!(widened.iter().zip(&halves).all(|(float, half)| float.to_bits() == half.to_f32().to_bits()));

    let quarters = (-4200..=4200).map(|quarters| quarters as f32 / (1 << 26) as f32);
    let floats = Vec::from_iter(quarters.chain([-0.0, 1.0, 7e4, f32::NEG_INFINITY]));
    let narrowed = Tensor::from_slice(&floats, [floats.len()], device).unwrap().to_dtype(DType::F16).unwrap();
    let narrowed = narrowed.to_vec::<f16>().unwrap();
    assert!(narrowed.iter().zip(&floats).all(|(half, &float)| half.to_bits() == f16::from_f32(float).to_bits()));
}

#[test]
fn subnormal_halves_survive_in_tensors_and_in_the_scales_of_blocks() {
    if is_too_slow() {
        return;
    }
    if role().is_some() {
        let device = Device::best().unwrap();
        assert_decodes(&device);
        assert_converts(&device);
    } else if has_pocl() {
        // A GPU is asked whatever its profile. A CPU gets the other shape of every kernel.
        let gpu = Child::on_shim(&[("gpu", 1), ("kernel_limit", 64)]).env("CLTENSOR_INTEGER_DOTS", "1");
        let cpu = Child::on_shim(&[("embedded", 1)]).env("SHIM_EXTENSIONS", "cles_khr_int64");
        [gpu, cpu].map(|child| child.editing(FLUSHING).start()).into_iter().for_each(|wait| drop(wait()));
    }
}

#[test]
fn the_check_on_first_use_sees_flushed_scales() {
    let without_the_cure = format!("{FLUSHING}\n/^#define FLUSHES_HALVES/d");
    in_child(
        || Child::on_shim(&[("gpu", 1)]).editing(&without_the_cure),
        || {
            let weights = weight(&Device::best().unwrap()).and_then(|weight| weight.to_tensor(DType::F32)?.eval());
            assert_mentions(weights.unwrap_err(), &["quantised weights", "results of its check wrong"]);
        },
    );
}
