//! Moving, repeating and broadcasting axes, and reading and writing parts.

use super::array::{Array, broadcast, exactly, for_each_index, is_signed, resized, round, wrap};
use super::operands::scalar;
use super::views::{View, entries, spell};
use super::{Script, Value};
use cltensor::DType::{self, I64};
use cltensor::{Indexing, Result, Tensor};

pub fn arrangement(script: &mut Script<'_>) -> Result<Value> {
    let x = script.unread_input(1, |_| true)?;
    let (axis, size) = script.axis_of(&x);
    let axes = x.shape.len();
    let tensor = &x.tensor;
    match script.random.below(5) {
        0 => {
            let count = script.random.below(axes + 1);
            let [from, to] = [(); 2].map(|()| script.random.permutation(axes).split_off(count));
            let mut rest = (0..axes).filter(|axis| !from.contains(axis));
            let source =
                |place| to.iter().position(|&to| to == place).map_or_else(|| rest.next().unwrap(), |at| from[at]);
            let expected = View::Permute((0..axes).map(source).collect()).of_array(&x);
            script.call("movedim", &[&x], (&from, &to), expected, || tensor.movedim(&from[..], &to[..]))
        }
        1 if size > 0 => {
            let mut parts = tensor.unbind(axis)?;
            let at = script.random.below(size);
            assert_eq!(parts.len(), size);
            script.call("unbind", &[&x], (axis, at), View::Select(axis, at).of_array(&x), || Ok(parts.swap_remove(at)))
        }
        2 => {
            let other = script.beside(&x.shape);
            let y = script.fresh(&other, x.dtype)?;
            let shape = broadcast(&x.shape, &other).unwrap();
            script.note("broadcast_shapes", &[&x, &y], ());
            assert_eq!(Tensor::broadcast_shapes(&[&x.shape, &other])?, shape);
            let kept = script.random.below(2);
            let both = || Ok(Tensor::broadcast_tensors(&[tensor, &y.tensor])?.swap_remove(kept));
            script.call("broadcast_tensors", &[&x, &y], kept, [&x, &y][kept].moved(&shape, |_| ()), both)
        }
        3 => {
            let mut sizes: Vec<usize> = (0..1 + script.random.below(3)).map(|_| script.random.below(5)).collect();
            let vectors = sizes.iter().map(|&size| script.fresh(&[size], x.dtype)).collect::<Result<Vec<_>>>()?;
            let kept = script.random.below(sizes.len());
            let indexing = script.random.pick(&[Indexing::Ij, Indexing::Xy]);
            let mut expected = Array::from_fn(&sizes, x.dtype, |index| vectors[kept].cell(&[index[kept]]));
            if indexing == Indexing::Xy && sizes.len() > 1 {
                sizes.swap(0, 1);
                expected = expected.moved(&sizes, |index| index.swap(0, 1));
            }
            let tensors: Vec<&Tensor> = vectors.iter().map(|vector| &vector.tensor).collect();
            let grid = || Ok(Tensor::meshgrid(&tensors, indexing)?.swap_remove(kept));
            script.call("meshgrid", &Vec::from_iter(&vectors), (kept, indexing), expected, grid)
        }
        _ => {
            let value = script.number(x.dtype);
            let expected = x.map(x.dtype, |_| exactly(value));
            script.call("full_like", &[&x], value, expected, || tensor.full_like(scalar(value, x.dtype)))
        }
    }
}

/// The row-major positions of the elements in the rows that a mask of the first axes picks.
fn under(mask: &Array, x: &Array) -> Array {
    let row = &x.shape[mask.shape.len()..];
    let width: usize = row.iter().product();
    let rows: Vec<usize> = (0..mask.cells.len()).filter(|&row| mask.cells[row].value != 0.0).collect();
    let positions = rows.iter().flat_map(|row| row * width..(row + 1) * width);
    Array::of(&[&[rows.len()], row].concat(), I64, positions.map(|position| position as f64))
}

pub fn pick(script: &mut Script<'_>) -> Result<Value> {
    let x = script.unread_input(1, |_| true)?;
    let (axis, size) = script.axis_of(&x);
    let tensor = &x.tensor;
    let dtype = script.dtype(DType::is_integer);
    match script.random.below(4) {
        0 => {
            let count = script.random.below(4);
            let expected = x.moved(&resized(&x.shape, axis, size * count), |index| index[axis] /= count);
            script.call("repeat_interleave", &[&x], (count, axis), expected, || tensor.repeat_interleave(count, axis))
        }
        1 => {
            let shape = script.random.pick(&[vec![], vec![1], vec![size], vec![size]]);
            let counts = script.arrange(&shape, dtype, None, &|script| script.random.below(4) as f64)?;
            let sources: Vec<usize> = (0..size).flat_map(|at| vec![at; counts.at(&[at]) as usize]).collect();
            let expected = x.moved(&resized(&x.shape, axis, sources.len()), |index| index[axis] = sources[index[axis]]);
            let repeat = || tensor.repeat_interleave(&counts.tensor, axis);
            script.call("repeat_interleave", &[&x, &counts], axis, expected, repeat)
        }
        2 if size > 0 => {
            let any = |&size: &usize| if size == 1 { 2 } else { script.random.pick(&[1, size]) };
            let shape = resized(&x.shape.iter().map(any).collect::<Vec<_>>(), axis, script.random.below(5));
            let reach = size.min(100) as isize;
            let draw = |script: &mut Script<'_>| {
                script.random.between(if is_signed(dtype) { -reach } else { 0 }, reach - 1) as f64
            };
            let indices = script.arrange(&shape, dtype, None, &draw)?;
            let both = broadcast(&resized(&x.shape, axis, 1), &shape).unwrap();
            let expected = x.moved(&both, |index| index[axis] = indices.at(index).rem_euclid(size as f64) as usize);
            script.call("take_along_dim", &[&x, &indices], axis, expected, || {
                tensor.take_along_dim(&indices.tensor, axis)
            })
        }
        _ => {
            let axes = script.random.below(x.shape.len() + 1);
            let mask = script.mask(&x.shape[..axes])?;
            let expected = under(&mask, &x).map(x.dtype, |position| x.cells[position as usize]);
            script.call("masked_rows", &[&x, &mask], (), expected, || tensor.masked_rows(&mask.tensor))
        }
    }
}

pub fn write_to_part(script: &mut Script<'_>) -> Result<Value> {
    let x = script.input(0, |_| true)?;
    let axes = script.random.below(x.shape.len() + 1);
    let entries = entries(&x.shape, &mut script.random);
    let dtype = x.dtype;
    let mask = script.random.one_in(2).then(|| script.mask(&x.shape[..axes])).transpose()?;
    let everywhere = Array::of(&x.shape, I64, (0..x.cells.len()).map(|position| position as f64));
    let part = mask.as_ref().map_or_else(|| View::Slice(entries.clone()).of_array(&everywhere), |mask| under(mask, &x));
    let shape = script.within(&part.shape);
    let (y, operand) = script.partner_or_scalar(&x, &shape, dtype)?;
    let mut expected = x.array.clone();
    for_each_index(&part.shape, |index| {
        let cell = &mut expected.cells[part.at(index) as usize];
        let value = y.at(index);
        *cell = exactly(match mask {
            Some(_) => value,
            None if dtype.is_float() => round(cell.value + value, dtype),
            None => wrap(cell.value as i128 + value as i128, dtype),
        });
    });
    let Some(mask) = mask else {
        let slice = spell(&entries, &x.shape);
        return script.write("assign_add", (x, vec![y]), entries, Some(expected), |x| x.assign_add(slice, operand));
    };
    let rows = mask.tensor.clone();
    script.write("assign_masked_rows", (x, vec![mask, y]), (), Some(expected), |x| x.assign_masked_rows(&rows, operand))
}
