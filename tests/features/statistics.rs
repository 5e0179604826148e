//! Statistics at lengths that take several passes, at the ends of each dtype, and what they cost.

use cltensor::{DType, Device, Error, Side, Tensor, s};

use crate::common::devices_that_build_quickly;
use crate::common::random::Random;

#[test]
fn a_running_maximum_crosses_tiles_along_lines_and_across_them() {
    let length = 40_003;
    let mut random = Random(1);
    let mut line: Vec<f32> = (0..length).map(|at| (at / 500 + random.below(40)) as f32 - 100.0).collect();
    line[39_000] = f32::NAN;
    let challenge = |best: &mut usize, at: usize| {
        *best = if line[at].is_nan() || line[at] >= line[*best] { at } else { *best };
        Some(*best as i64)
    };
    let holders: Vec<i64> = (0..length).scan(0, challenge).collect();
    for device in devices_that_build_quickly() {
        let x = Tensor::from_slice(&line, [length], &device).unwrap();
        assert!(x.cummax(0).unwrap().1.to_vec::<i64>().unwrap() == holders, "on {device}");
        let columns = Tensor::from_vec(line.iter().flat_map(|&x| [-x; 3]).collect(), [length, 3], &device).unwrap();
        let expected: Vec<i64> = holders.iter().flat_map(|&at| [at; 3]).collect();
        assert!(columns.cummin(0).unwrap().1.to_vec::<i64>().unwrap() == expected, "on {device}");
    }
}

#[test]
fn the_ends_of_a_dtype_keep_their_order() -> cltensor::Result<()> {
    let device = Device::cpu();
    let x = Tensor::from_vec(vec![1 << 63, 5, u64::MAX - 1, u64::MAX, 0], [5], &device)?;
    assert_eq!(x.cummax(0)?.1.to_vec::<i64>()?, [0, 0, 2, 3, 3]);
    assert_eq!(x.cummin(0)?.1.to_vec::<i64>()?, [0, 1, 1, 1, 4]);
    assert_eq!(x.median(..)?.item::<u64>()?, 1 << 63);
    assert_eq!(x.unique()?.searchsorted(u64::MAX, Side::Left)?.item::<i64>()?, 4);
    let widest = Tensor::from_vec(vec![f32::MIN, -1e38, 1e38, 2e38, f32::MAX], [5], &device)?;
    assert_eq!(widest.histc(4, 0.0, 0.0)?.to_vec::<f32>()?, [1.0, 1.0, 1.0, 2.0]);
    Ok(())
}

#[test]
fn results_that_no_tensor_can_hold_are_refused() {
    let x = Tensor::from_vec(vec![i64::MAX, 1], [2], &Device::cpu()).unwrap();
    let refusals = [
        ("bincount", x.bincount(None, 0)),
        ("histc", x.histc(usize::MAX, 0.0, 1.0)),
        ("repeat_interleave", x.repeat_interleave(&x, 0)),
        ("repeat_interleave", x.repeat_interleave(usize::MAX, 0)),
    ];
    for (name, result) in refusals {
        let error = result.unwrap_err();
        assert!(matches!(error, Error::Shape { op, .. } | Error::InvalidArgument { op, .. } if op == name), "{error}");
    }
}

#[test]
fn writes_to_slices_and_rows_are_in_place_and_searches_take_few_launches() {
    let device = crate::common::own(&Device::cpu());
    let mut x = Tensor::from_vec(vec![1.0f32; 1 << 18], [64, 64, 64], &device).unwrap();
    let before = device.stats();
    x.assign_add(s![3, ..;-2], 2).unwrap();
    let planes = x.slice(s![.., 1, 0]).unwrap().gt(2).unwrap();
    x.assign_masked_rows(&planes, 7).unwrap();
    let rows = x.select(2, 0).unwrap().gt(2).unwrap();
    x.assign_masked_rows(&rows, 5).unwrap();
    assert_eq!(device.stats().copies_on_write, before.copies_on_write);
    assert_eq!(x.sum(..).unwrap().item::<f32>().unwrap(), (64 * 64 * (63 + 5)) as f32);

    let sorted = Tensor::arange(0, 1 << 18, 1, DType::F32, &device).unwrap().copy();
    let before = device.stats().launches;
    assert_eq!(sorted.searchsorted(1000.5, Side::Left).unwrap().item::<i64>().unwrap(), 1001);
    let launches = device.stats().launches - before;
    assert!(launches <= 2 * 18 + 5, "{launches} launches");
}
