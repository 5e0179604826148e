//! Warping, RoIAlign, deformable convolution and boxes, as values. The conformance cases have their other options.

use super::array::{Array, about};
use super::{Script, Value};
use cltensor::{Conv, DType, GridSample, Nms, Result, RoiAlign};

pub fn any_call(script: &mut Script<'_>) -> Result<Value> {
    let dtype = script.dtype(DType::is_float);
    let case = script.random.pick(&[grid_sample, affine_grid, roi_align, deform_conv2d, boxes]);
    case(script, dtype)
}

/// Quarters from `least` to `most`. With these, every position is exact in every dtype.
fn quarters(script: &mut Script<'_>, shape: &[usize], dtype: DType, [least, most]: [i8; 2]) -> Result<Value> {
    let count = 4 * (most - least) as usize + 1;
    script.arrange(shape, dtype, None, &|script| f64::from(least) + script.random.below(count) as f64 / 4.0)
}

/// One channel of one image between its pixels, as a sum of tents. Outside lie zeros.
fn bilinear(x: &Value, [image, channel]: [usize; 2], [y, x_position]: [f64; 2]) -> f64 {
    let tent = |pixel: usize, position: f64| (1.0 - (pixel as f64 - position).abs()).max(0.0);
    let pixels = (0..x.shape[2]).flat_map(|row| (0..x.shape[3]).map(move |column| (row, column)));
    pixels.map(|(row, column)| x.at(&[image, channel, row, column]) * tent(row, y) * tent(column, x_position)).sum()
}

fn grid_sample(script: &mut Script<'_>, dtype: DType) -> Result<Value> {
    let [batch, channels, height, width, rows] = [(); 5].map(|()| 1 + script.random.below(3));
    let x = quarters(script, &[batch, channels, height, width], dtype, [-2, 2])?;
    let grid = quarters(script, &[batch, rows, 2, 2], dtype, [-2, 2])?;
    let expected = Array::from_fn(&[batch, channels, rows, 2], dtype, |at| {
        let position = |part, size: usize| ((grid.at(&[at[0], at[2], at[3], part]) + 1.0) * size as f64 - 1.0) / 2.0;
        about(bilinear(&x, [at[0], at[1]], [position(1, height), position(0, width)]), 8.0, dtype)
    });
    script.call("grid_sample", &[&x, &grid], (), expected, || x.tensor.grid_sample(&grid.tensor, GridSample::default()))
}

fn affine_grid(script: &mut Script<'_>, dtype: DType) -> Result<Value> {
    let size = [(); 4].map(|()| 1 + script.random.below(3));
    let theta = quarters(script, &[size[0], 2, 3], dtype, [-2, 2])?;
    let expected = Array::from_fn(&[size[0], size[2], size[3], 2], dtype, |at| {
        let centre = |axis: usize| (2 * at[axis] + 1) as f64 / size[axis + 1] as f64 - 1.0;
        let terms = [centre(2), centre(1), 1.0].into_iter().enumerate();
        about(terms.map(|(column, factor)| factor * theta.at(&[at[0], at[3], column])).sum(), 8.0, dtype)
    });
    script.call("affine_grid", &[&theta], size, expected, || theta.tensor.affine_grid(size, false))
}

/// With one sample, in the middle of each box.
fn roi_align(script: &mut Script<'_>, dtype: DType) -> Result<Value> {
    let count = script.random.below(4);
    let x = quarters(script, &[2, 2, 5, 6], dtype, [-2, 2])?;
    let boxes = quarters(script, &[count, 4], dtype, [1, 4])?;
    let images = script.arrange(&[count], DType::I64, None, &|script| script.random.below(2) as f64)?;
    let expected = Array::from_fn(&[count, 2, 1, 1], dtype, |at| {
        let middle = |part: usize| (boxes.at(&[at[0], part]) + boxes.at(&[at[0], part + 2])) / 2.0 - 0.5;
        about(bilinear(&x, [images.at(&at[..1]) as usize, at[1]], [middle(1), middle(0)]), 8.0, dtype)
    });
    script.call("roi_align", &[&x, &boxes, &images], (), expected, || {
        x.tensor.roi_align(&boxes.tensor, &images.tensor, RoiAlign::new(1).sampling_ratio(1).aligned(true))
    })
}

/// With a kernel of one row and two columns.
fn deform_conv2d(script: &mut Script<'_>, dtype: DType) -> Result<Value> {
    let [batch, channels, outputs] = [(); 3].map(|()| 1 + script.random.below(2));
    let x = quarters(script, &[batch, channels, 2, 3], dtype, [-2, 2])?;
    let offset = quarters(script, &[batch, 4, 2, 2], dtype, [-1, 1])?;
    let weight = quarters(script, &[outputs, channels, 1, 2], dtype, [-2, 2])?;
    let expected = Array::from_fn(&[batch, outputs, 2, 2], dtype, |at| {
        let term = |channel: usize, tap: usize| {
            let moved = |part: usize, pixel: usize| pixel as f64 + offset.at(&[at[0], 2 * tap + part, at[2], at[3]]);
            weight.at(&[at[1], channel, 0, tap])
                * bilinear(&x, [at[0], channel], [moved(0, at[2]), moved(1, at[3] + tap)])
        };
        about((0..channels).map(|channel| term(channel, 0) + term(channel, 1)).sum(), 32.0, dtype)
    });
    script.call("deform_conv2d", &[&x, &offset, &weight], (), expected, || {
        x.tensor.deform_conv2d(&offset.tensor, &weight.tensor, None, None, Conv::default())
    })
}

/// Some of the boxes are inside out. They overlap nothing.
fn boxes(script: &mut Script<'_>, dtype: DType) -> Result<Value> {
    let count = script.random.below(24);
    let boxes = quarters(script, &[count, 4], dtype, [0, 2])?;
    let scores = quarters(script, &[count], dtype, [-1, 1])?;
    let iou = |first: usize, second: usize| {
        let [a, b] = [first, second].map(|number| [0, 1, 2, 3].map(|part| boxes.at(&[number, part])));
        let shared = (a[2].min(b[2]) - a[0].max(b[0])).max(0.0) * (a[3].min(b[3]) - a[1].max(b[1])).max(0.0);
        shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)
    };
    let mut ranked = Vec::from_iter(0..count);
    ranked.sort_by(|&a, &b| scores.at(&[b]).partial_cmp(&scores.at(&[a])).unwrap());
    let mut kept = Vec::new();
    for candidate in ranked {
        if !kept.iter().any(|&better| iou(better, candidate) > 0.125) {
            kept.push(candidate);
        }
    }
    match script.random.below(3) {
        0 => {
            let wide = if dtype == DType::F64 { dtype } else { DType::F32 };
            let expected = Array::from_fn(&[count, count], wide, |at| about(iou(at[0], at[1]), 4.0, wide));
            script.call("box_iou", &[&boxes], (), expected, || boxes.tensor.box_iou(&boxes.tensor))
        }
        1 => {
            let expected = Array::of(&[kept.len()], DType::I64, kept.iter().map(|&number| number as f64));
            script.call("nms", &[&boxes, &scores], (), expected, || boxes.tensor.nms(&scores.tensor, 0.125))
        }
        _ => {
            kept.truncate(3);
            let rows = kept.iter().flat_map(|&number| [0.0, 0.0, number as f64]);
            script.call("multiclass_nms", &[&boxes, &scores], (), Array::of(&[kept.len(), 3], DType::I64, rows), || {
                let scores = scores.tensor.reshape([1, 1, count])?;
                boxes.tensor.unsqueeze(0)?.multiclass_nms(&scores, Nms::new(0.125).max_per_class(3))
            })
        }
    }
}
