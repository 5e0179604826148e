//! Joining, tiling, rotating, padding and assigning.

use super::array::{Array, broadcast, exactly, resized};
use super::operands::scalar;
use super::views::{View, entries, spell};
use super::{Script, Value};
use cltensor::{Edge, Result, Tensor};

pub fn join(script: &mut Script<'_>) -> Result<Value> {
    let stacks = script.random.one_in(2);
    let mut parts = vec![script.input(usize::from(!stacks), |_| true)?];
    let first = parts[0].shape.clone();
    let dtype = parts[0].dtype;
    let axis = script.random.below(first.len() + usize::from(stacks));
    for _ in 0..script.random.below(3) {
        let shape = if stacks { first.clone() } else { resized(&first, axis, script.random.below(4)) };
        parts.push(script.partner(&parts[0], &shape, dtype)?);
    }
    let arrays: Vec<Array> = parts
        .iter()
        .map(|part| if stacks { View::Unsqueeze(axis).of_array(part) } else { part.array.clone() })
        .collect();
    let sources: Vec<(&Array, usize)> = arrays.iter().flat_map(|x| (0..x.shape[axis]).map(move |at| (x, at))).collect();
    let expected = Array::from_fn(&resized(&arrays[0].shape, axis, sources.len()), dtype, |index| {
        let (part, at) = sources[index[axis]];
        part.cell(&resized(index, axis, at))
    });
    let (inputs, tensors): (Vec<&Value>, Vec<&Tensor>) = parts.iter().map(|part| (part, &part.tensor)).unzip();
    if stacks {
        script.call("stack", &inputs, axis, expected, || Tensor::stack(&tensors, axis))
    } else {
        script.call("cat", &inputs, axis, expected, || Tensor::cat(&tensors, axis))
    }
}

pub fn rearrangement(script: &mut Script<'_>) -> Result<Value> {
    let which = script.random.below(4);
    let x = script.unread_input(which.min(2), |_| true)?;
    let axes = x.shape.len();
    let shift = script.random.between(-4, 4);
    let tensor = &x.tensor;
    let triangle = |keeps: fn(&isize, &isize) -> bool| {
        let kept = |index: &[usize]| keeps(&(index[axes - 1] as isize - index[axes - 2] as isize), &shift);
        Array::from_fn(&x.shape, x.dtype, |index| if kept(index) { x.cell(index) } else { exactly(0.0) })
    };
    match which {
        0 => {
            let sizes = [&vec![1; script.random.below(2)], &x.shape[..]].concat();
            let times: Vec<usize> =
                sizes.iter().map(|_| script.random.pick(&[0, 1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 3])).collect();
            let shape: Vec<usize> = sizes.iter().zip(&times).map(|(size, times)| size * times).collect();
            let expected = x.moved(&shape, |index| index.iter_mut().zip(&sizes).for_each(|(at, size)| *at %= size));
            script.call("repeat", &[&x], &times, expected, || tensor.repeat(&times))
        }
        1 => {
            let axis = script.random.below(axes);
            let from = |at: usize| (at as isize - shift).rem_euclid(x.shape[axis] as isize) as usize;
            let expected = x.moved(&x.shape, |index| index[axis] = from(index[axis]));
            script.call("roll", &[&x], (shift, axis), expected, || tensor.roll(shift, axis))
        }
        2 => script.call("tril", &[&x], shift, triangle(isize::le), || tensor.tril(shift)),
        _ => script.call("triu", &[&x], shift, triangle(isize::ge), || tensor.triu(shift)),
    }
}

/// Grows or crops an axis. `outside` is given a position beyond its ends and its size, and says where to read.
fn padded(
    x: &Array,
    axis: usize,
    [before, after]: [isize; 2],
    value: f64,
    outside: fn(isize, isize) -> Option<isize>,
) -> Array {
    let size = x.shape[axis] as isize;
    Array::from_fn(&resized(&x.shape, axis, (before + size + after) as usize), x.dtype, |index| {
        let at = index[axis] as isize - before;
        let from = if (0..size).contains(&at) { Some(at) } else { outside(at, size) };
        from.map_or(exactly(value), |from| x.cell(&resized(index, axis, from as usize)))
    })
}

pub fn padding(script: &mut Script<'_>) -> Result<Value> {
    let x = script.unread_input(1, |_| true)?;
    let value = script.number(x.dtype);
    if !script.random.one_in(4) {
        return pad_several_axes(script, &x, value);
    }
    let axis = script.random.below(x.shape.len());
    let before = script.random.below(4);
    let after = script.random.below(4);
    let expected = padded(&x, axis, [before as isize, after as isize], value, |_, _| None);
    let pad = || x.tensor.pad(axis, before, after, scalar(value, x.dtype));
    script.call("pad", &[&x], (axis, before, after, value), expected, pad)
}

fn pad_several_axes(script: &mut Script<'_>, x: &Value, value: f64) -> Result<Value> {
    let edge =
        script.random.pick(&[Edge::Constant(scalar(value, x.dtype)), Edge::Reflect, Edge::Replicate, Edge::Circular]);
    let mut expected = x.array.clone();
    let mut amounts = Vec::new();
    for axis in script.random.below(x.shape.len()).max(x.shape.len().saturating_sub(3))..x.shape.len() {
        let size = x.shape[axis] as isize;
        let mut cut = || if size > 2 && script.random.one_in(5) { -1 } else { 0 };
        let cuts = [cut(), cut()];
        let most = match edge {
            Edge::Reflect => (size - 1).max(0),
            Edge::Replicate => 3 * size,
            Edge::Circular => size + cuts[0] + cuts[1],
            _ => 3,
        };
        let pair = cuts.map(|cut| if cut < 0 { cut } else { script.random.between(0, most.min(3)) });
        expected = match edge {
            Edge::Reflect => {
                padded(&expected, axis, pair, value, |at, size| Some(size - 1 - (size - 1 - at.abs()).abs()))
            }
            Edge::Replicate => padded(&expected, axis, pair, value, |at, size| Some(at.clamp(0, size - 1))),
            Edge::Circular => {
                let kept = padded(&expected, axis, cuts, value, |_, _| None);
                padded(&kept, axis, pair.map(|amount| amount.max(0)), value, |at, size| Some(at.rem_euclid(size)))
            }
            _ => padded(&expected, axis, pair, value, |_, _| None),
        };
        amounts.push(pair);
    }
    script.call("pad_with", &[x], (&amounts, edge), expected, || x.tensor.pad_with(&amounts, edge))
}

pub fn assignment(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let entries = entries(&x.shape, &mut script.random);
    let positions = Array::of(&x.shape, x.dtype, (0..x.cells.len()).map(|position| position as f64));
    let part = View::Slice(entries.clone()).of_array(&positions);
    let mut shape =
        if script.random.one_in(10) && !script.scope.large { script.shape(0) } else { script.within(&part.shape) };
    shape.splice(..0, script.random.one_in(10).then_some(1));
    let dtype = if x.dtype.is_float() && script.random.one_in(6) { script.dtype(|_| true) } else { x.dtype };
    let (source, operand) = script.partner_or_scalar(&x, &shape, dtype)?;

    let mut values = source.cast(x.dtype);
    while values.shape.len() > part.shape.len() && values.shape[0] == 1 {
        values.shape.remove(0);
    }
    let expected = broadcast(&part.shape, &values.shape).filter(|both| *both == part.shape).map(|shape| {
        let mut written = x.array.clone();
        part.values().zip(values.moved(&shape, |_| ()).cells).for_each(|(at, cell)| written.cells[at as usize] = cell);
        written
    });
    let slice = spell(&entries, &x.shape);
    script.write("assign", (x, vec![source]), entries, expected, |x| x.assign(slice, operand))
}
