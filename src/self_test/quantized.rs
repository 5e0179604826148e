//! Quantised weights of every format.

use super::checker::{Checker, Tolerance};
use super::products::whole;
use crate::{DType, Device, Quantization, Result, Rng, Tensor, Weight};

/// Random blocks. Their 16-bit floats are made small and finite, wherever a format has them.
pub(super) fn blocks(shape: [usize; 2], format: Quantization, device: &Device) -> Result<Weight> {
    let count = shape[0] * format.row_bytes(shape[1]);
    let mut bytes = Rng::new(1).randint([count], 0..256, &Device::cpu())?.to_dtype(DType::U8)?.to_vec::<u8>()?;
    for block in bytes.chunks_exact_mut(format.block_bytes()) {
        let tops: &[usize] = match format {
            Quantization::MXFP4 => &[0],
            Quantization::Q2_K => &[81, 83],
            Quantization::Q3_K | Quantization::Q6_K => &[block.len() - 1],
            _ => &[1, 3][..format.packing().floats_per_block()],
        };
        let small = |byte: u8| if format == Quantization::MXFP4 { 120 + byte % 4 } else { (byte & 0x87) | 0x10 };
        tops.iter().for_each(|&top| block[top] = small(block[top]));
    }
    Weight::from_blocks(&bytes, shape, format, device)
}

pub(super) fn all(checker: &mut Checker) {
    let shape @ [rows, columns] = [checker.size(37, 18), checker.size(768, 256)];
    for &format in Quantization::ALL {
        checker.compare(&format!("{format}:"), |device| {
            let weight = blocks(shape, format, device)?;
            let product = |count: usize| whole(&[count, columns], DType::F32, 2, device)?.linear(&weight, None);
            let mut results = vec![("one row".into(), Tolerance::Beside(10.0), product(1)?)];
            // The kernels share their decoder, so the others are built for one format.
            if format == Quantization::Q5_K {
                let picked = Tensor::from_vec(vec![rows as i64 - 1, 0, 3], [3], device)?.embedding(&weight)?;
                results.push(("five rows".into(), Tolerance::Beside(10.0), product(5)?));
                results.push(("embedding".into(), Tolerance::Exact, picked));
            }
            Ok(results)
        });
    }
}
