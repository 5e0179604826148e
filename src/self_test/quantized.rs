//! Quantised weights of every format.

use super::checker::{Checker, Tolerance};
use crate::quantization::SLICE;
use crate::{Affine, DType, Device, Quantization, Result, Tensor, Weight};

pub(super) fn blocks(shape: [usize; 2], format: Quantization, device: &Device) -> Result<Weight> {
    Weight::from_blocks(&format.sample(shape[0] * shape[1] / format.block_len()), shape, format, device)
}

/// Every value is a multiple of 1/64, and the largest in each block is 127/64. So rounding to 8 bits changes nothing.
pub(super) fn input(count: usize, columns: usize, device: &Device) -> Result<Tensor> {
    let steps = |place: usize| if place % SLICE == 5 { 127.0 } else { (place * 89 % 251) as f32 - 125.0 };
    Tensor::from_vec(Vec::from_iter((0..count * columns).map(|place| steps(place) / 64.0)), [count, columns], device)
}

pub(super) fn all(checker: &mut Checker) {
    let shape @ [rows, columns] = [checker.size(37, 18), checker.size(768, 256)];
    for &format in Quantization::ALL {
        checker.compare(&format!("{format}:"), |device| {
            let weight = blocks(shape, format, device)?;
            let product = |count: usize| input(count, columns, device)?.linear(&weight, None);
            let mut results = vec![("one row".into(), Tolerance::Beside(10.0), product(1)?)];
            // The kernels share their decoder, so the others are built for one format.
            if format == Quantization::Q5_K {
                let picked = Tensor::from_vec(vec![rows as i64 - 1, 0, 3], [3], device)?.embedding(&weight)?;
                results.push(("five rows".into(), Tolerance::Beside(10.0), product(5)?));
                results.push(("many rows".into(), Tolerance::Beside(10.0), product(17)?));
                results.push(("embedding".into(), Tolerance::Exact, picked));
            }
            Ok(results)
        });
    }
    checker.compare("affine levels:", |device| {
        let levels = Vec::from_iter((0..rows * columns).map(|place| (place * 89 % 251) as u8));
        let levels = Tensor::from_vec(levels, shape, &Device::cpu())?;
        let zero_points = levels.narrow(1, 1, 1)?;
        // With these scales f32 holds every sum, so the order of the additions does not matter.
        let scales = Vec::from_iter((0..rows).map(|row| [0.5f32, -2.0, 1.0][row % 3]));
        let scales = Tensor::from_vec(scales, [rows, 1], &Device::cpu())?;
        let weight = Weight::from_levels(&levels, &scales, Some(&zero_points), Affine::new(8), device)?;
        let integers = (input(17, columns, device)? * 64.0).to_dtype(DType::I16)?;
        Ok(vec![
            ("one row".into(), Tolerance::Exact, input(1, columns, device)?.linear(&weight, None)?),
            ("many rows of i16".into(), Tolerance::Exact, integers.linear(&weight, None)?),
        ])
    });
}

#[test]
fn every_sample_has_the_values_that_a_backend_gives_it() {
    for &format in Quantization::ALL {
        let blocks = format.sample(40);
        let shape = [20, 2 * format.block_len()];
        let weight = Weight::from_blocks(&blocks, shape, format, &Device::cpu()).unwrap();
        let values = weight.to_tensor(DType::F32).unwrap().to_vec::<f32>().unwrap();
        assert!(values == format.weights(&blocks) && values.iter().any(|value| value.abs() > 1e-3), "{format}");
    }
}
