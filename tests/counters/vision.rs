//! The memory of NMS and RoIAlign, which must not grow with the pairs of boxes or with all their samples.

use cltensor::{DType, Device, Result, RoiAlign, Tensor};

use crate::common;

#[test]
fn nms_stores_no_matrix_of_all_pairs() -> Result<()> {
    let device = common::own(&Device::cpu());
    let count = 4000;
    // Each box is the twin of one that is half of the list away, and overlaps no other.
    let corners = (0..count).map(|number| (number % (count / 2)) as f32).flat_map(|x| [x, 0.0, x + 1.0, 1.0]);
    let boxes = Tensor::from_vec(corners.collect(), [count, 4], &device)?;
    let kept = boxes.nms(&Tensor::zeros([count], DType::F32, &device)?, 0.5)?;
    assert_eq!(kept.to_vec::<i64>()?, Vec::from_iter(0..count as i64 / 2));
    let peak = device.stats().peak_bytes;
    assert!(peak < 1 << 20, "{peak} bytes");
    Ok(())
}

#[test]
fn roi_align_pools_large_boxes_apart_from_small_ones() -> Result<()> {
    let device = common::own(&Device::cpu());
    let size = 256;
    let columns = Tensor::arange(0, size, 1, DType::F32, &device)?.expand([1, 1, size, size])?;
    // Sampled as densely as the first box, the others would take 300 MB.
    let small = (0..300).flat_map(|number| [0.0, 0.0, 2.0, 2.0].map(|corner| corner + (number / 2) as f32));
    let corners = Vec::from_iter([0.0, 0.0, 255.0, 255.0].into_iter().chain(small));
    let middles = Vec::from_iter(corners.chunks(4).map(|corners| (corners[0] + corners[2]) / 2.0));
    let boxes = Tensor::from_vec(corners, [301, 4], &device)?;
    let pooled = columns.roi_align(&boxes, &Tensor::zeros([301], DType::I64, &device)?, RoiAlign::new(1))?;
    assert!(pooled.flatten().allclose(&Tensor::from_vec(middles, [301], &device)?, 1e-5, 0.0)?);
    let peak = device.stats().peak_bytes;
    assert!(peak < 32 << 20, "{peak} bytes");
    Ok(())
}
