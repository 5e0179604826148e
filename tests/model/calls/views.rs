//! Views: of any tensor, and leading to any shape.

use super::array::{Array, resized};
use super::{Random, Script, Value};
use cltensor::{INFER, Result, Slice, Tensor};

#[derive(Debug, Clone)]
pub enum View {
    T,
    Transpose(usize, usize),
    Permute(Vec<usize>),
    Flip(usize),
    /// The axis, the start and the length.
    Narrow(usize, usize, usize),
    Select(usize, usize),
    Slice(Vec<Entry>),
    Expand(Vec<usize>),
    /// The axis, the size and the step.
    Unfold(usize, usize, usize),
    Diagonal(isize),
    Reshape(Vec<usize>),
    Flatten,
    Squeeze(usize),
    Unsqueeze(usize),
    /// The sizes, the axis, and which part is kept.
    Split(Vec<usize>, usize, usize),
    /// The count, the axis, and which part is kept.
    Chunk(usize, usize, usize),
    Contiguous,
    Copy,
}

#[derive(Debug, Clone, Copy)]
pub enum Entry {
    At(usize),
    /// The start, the end and the step.
    Between(usize, usize, usize),
    /// The same range, from its end.
    Back(usize, usize, usize),
}

/// The ways to come by an operand of a given shape.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Whole,
    Transposed,
    Permuted,
    Flipped,
    Stepped,
    Narrowed,
    Selected,
    Diagonal,
    Reshaped,
    Expanded,
    Unfolded,
}

impl Kind {
    pub const ALL: [Kind; 11] = {
        use Kind::*;
        [Whole, Transposed, Permuted, Flipped, Stepped, Narrowed, Selected, Diagonal, Reshaped, Expanded, Unfolded]
    };

    /// Whether it may show an element twice.
    pub fn overlaps(self) -> bool {
        matches!(self, Kind::Expanded | Kind::Unfolded)
    }

    /// A shape, and a view of this kind that turns it into `shape`. `None` if that has too few axes.
    pub fn leading_to(self, shape: &[usize], random: &mut Random) -> Option<(Vec<usize>, View)> {
        let axes = shape.len();
        let mut before = shape.to_vec();
        let axis = random.below(axes.max(1));
        let extra = random.below(3);
        let start = random.below(3);
        let view = match self {
            Kind::Whole => return None,
            Kind::Selected => {
                let axis = random.below(axes + 1);
                before.insert(axis, start + 1 + extra / 2);
                View::Select(axis, start)
            }
            Kind::Reshaped => {
                before = factors(shape.iter().product(), random);
                View::Reshape(shape.into())
            }
            _ if axes == 0 => return None,
            Kind::Transposed => {
                let other = (axis + 1 + random.below(axes.max(2) - 1)) % axes;
                before.swap(axis, other);
                View::Transpose(axis, other)
            }
            Kind::Permuted => {
                let order = random.permutation(axes);
                order.iter().zip(shape).for_each(|(&from, &size)| before[from] = size);
                View::Permute(order)
            }
            Kind::Flipped => View::Flip(axis),
            Kind::Stepped => {
                before[axis] = start + shape[axis] * (2 + extra / 2);
                let whole = shape[..axis].iter().map(|&size| Entry::Between(0, size, 1));
                View::Slice(whole.chain([Entry::Between(start, before[axis], 2 + extra / 2)]).collect())
            }
            Kind::Narrowed => {
                before[axis] += start + extra.max(usize::from(start == 0));
                View::Narrow(axis, start, shape[axis])
            }
            Kind::Diagonal if shape[axes - 1] > 100 => return None,
            Kind::Diagonal => {
                let len = before.pop()?;
                let offset = random.between(-2, 2);
                before.extend([len + offset.min(0).unsigned_abs(), len + offset.max(0).unsigned_abs() + extra]);
                View::Diagonal(offset)
            }
            Kind::Expanded => {
                before[axis] = 1;
                before.drain(..usize::from(random.one_in(3)));
                View::Expand(shape.into())
            }
            Kind::Unfolded => {
                let size = before.pop()?;
                let axis = random.below(axes.max(2) - 1);
                let windows = before.get_mut(axis).filter(|windows| **windows > 0)?;
                *windows = (*windows - 1) * (1 + extra) + size + random.below(1 + extra);
                View::Unfold(axis, size, 1 + extra)
            }
        };
        Some((before, view))
    }
}

/// A shape with `count` elements.
fn factors(mut count: usize, random: &mut Random) -> Vec<usize> {
    let mut shape = Vec::new();
    for _ in 0..random.below(3) {
        shape.push(random.pick(&(1..=8).filter(|size| count.is_multiple_of(*size)).collect::<Vec<_>>()));
        count /= shape[shape.len() - 1];
    }
    if count != 1 {
        shape.insert(random.below(shape.len() + 1), count);
    }
    shape
}

/// Entries for the first few axes of a shape.
pub fn entries(shape: &[usize], random: &mut Random) -> Vec<Entry> {
    let count = random.below(shape.len() + 1).max(random.below(shape.len() + 1));
    let entry = |&size: &usize| match random.below(4) {
        0 if size > 0 => Entry::At(random.below(size)),
        1 => Entry::Between(0, size, 1),
        2 if random.one_in(2) => {
            Entry::Back(random.below(size + 1) / 2, random.below(size + 1), random.pick(&[1, 2, 3]))
        }
        _ => Entry::Between(random.below(size / 2 + 1), size - random.below(size / 2 + 1), random.pick(&[1, 1, 2, 3])),
    };
    shape[..count].iter().map(entry).collect()
}

/// Odd positions are spelt from the end.
pub fn spell(entries: &[Entry], shape: &[usize]) -> Vec<Slice> {
    let entry = |(entry, &size): (&Entry, &usize)| {
        let place = |at: usize| at as isize - if at % 2 == 1 && at < size { size as isize } else { 0 };
        match *entry {
            Entry::At(at) => Slice::from(place(at)),
            Entry::Between(start, end, step) => Slice::from(place(start)..place(end)).step(step),
            Entry::Back(start, end, step) => Slice::from(place(start)..place(end)).step(-(step as isize)),
        }
    };
    entries.iter().zip(shape).map(entry).collect()
}

impl View {
    /// Any view that a tensor of this shape allows.
    pub fn random(shape: &[usize], random: &mut Random) -> View {
        let axes = shape.len();
        let count = shape.iter().product();
        let axis = random.below(axes.max(1));
        let size = shape.get(axis).copied().unwrap_or(0);
        let cut = random.below(size / 2 + 1);
        let few = 1 + random.below(3);
        match random.below(19) {
            0 => View::T,
            1 => View::Permute(random.permutation(axes)),
            2 => View::Slice(entries(shape, random)),
            3 if axes < 5 => {
                let grown = shape.iter().map(|&size| if size == 1 { few } else { size });
                View::Expand(random.one_in(2).then_some(few).into_iter().chain(grown).collect())
            }
            4 => View::Reshape(factors(count, random)),
            5 => View::Flatten,
            6 if axes < 5 => View::Unsqueeze(random.below(axes + 1)),
            7 => View::Contiguous,
            8 => View::Copy,
            _ if axes == 0 => View::Unsqueeze(0),
            9 => View::Transpose(axis, random.below(axes)),
            10 => View::Narrow(axis, cut, size - cut - random.below(size / 2 + 1)),
            11 if size > 0 => View::Select(axis, random.below(size)),
            12 if axes < 5 => View::Unfold(axis, size.min(1 + random.below(4)), few),
            13 | 14 if axes > 1 => View::Diagonal(random.between(-2, 2)),
            15 => View::Squeeze(shape.iter().position(|&size| size == 1).unwrap_or(axis)),
            16 => View::Split(vec![cut, 0, size - cut], axis, random.pick(&[0, 2, 2])),
            17 if size > 0 => View::Chunk(few, axis, random.below(size.div_ceil(size.div_ceil(few)))),
            _ => View::Flip(axis),
        }
    }

    fn of_tensor(&self, x: &Tensor) -> Result<Tensor> {
        match self.clone() {
            View::T => Ok(x.t()),
            View::Transpose(a, b) => x.transpose(a, b),
            View::Permute(order) => x.permute(order),
            View::Flip(axis) => x.flip(axis),
            View::Narrow(axis, start, len) => x.narrow(axis, start, len),
            View::Select(axis, at) => x.select(axis, at),
            View::Slice(entries) => x.slice(spell(&entries, x.shape())),
            View::Expand(shape) => x.expand(shape),
            View::Unfold(axis, size, step) => x.unfold(axis, size, step),
            View::Diagonal(offset) => x.diagonal(offset),
            View::Reshape(shape) if shape.len() == 2 && x.numel() > 0 => x.reshape([shape[0], INFER]),
            View::Reshape(shape) => x.reshape(shape),
            View::Flatten => Ok(x.flatten()),
            View::Squeeze(axis) => x.squeeze(axis),
            View::Unsqueeze(axis) => x.unsqueeze(axis),
            View::Split(sizes, axis, part) => Ok(x.split(sizes, axis)?.swap_remove(part)),
            View::Chunk(count, axis, part) => Ok(x.chunk(count, axis)?.swap_remove(part)),
            View::Contiguous => Ok(x.contiguous()),
            View::Copy => Ok(x.copy()),
        }
    }

    pub fn of_array(&self, x: &Array) -> Array {
        let mut shape = x.shape.clone();
        let axes = x.shape.len();
        match self.clone() {
            View::T if axes > 1 => View::Transpose(axes - 2, axes - 1).of_array(x),
            View::Transpose(a, b) => {
                shape.swap(a, b);
                x.moved(&shape, |index| index.swap(a, b))
            }
            View::Permute(order) => x.moved(&order.iter().map(|&axis| shape[axis]).collect::<Vec<_>>(), |index| {
                order.iter().zip(index.clone()).for_each(|(&axis, at)| index[axis] = at);
            }),
            View::Flip(axis) => x.moved(&shape, |index| index[axis] = shape[axis] - 1 - index[axis]),
            View::Narrow(axis, start, len) => x.moved(&resized(&shape, axis, len), |index| index[axis] += start),
            View::Select(axis, at) => {
                shape.remove(axis);
                x.moved(&shape, |index| index.insert(axis, at))
            }
            View::Slice(entries) => entries.iter().enumerate().rev().fold(x.clone(), |x, (axis, entry)| match *entry {
                Entry::At(at) => View::Select(axis, at).of_array(&x),
                Entry::Back(start, end, step) => {
                    let places: Vec<usize> = (start..end).rev().step_by(step).collect();
                    x.moved(&resized(&x.shape, axis, places.len()), |index| index[axis] = places[index[axis]])
                }
                Entry::Between(start, end, step) => {
                    let shape = resized(&x.shape, axis, (start..end).step_by(step).len());
                    x.moved(&shape, |index| index[axis] = start + index[axis] * step)
                }
            }),
            View::Expand(shape) => x.moved(&shape, |_| ()),
            View::Unfold(axis, size, step) => {
                shape[axis] = (0..=shape[axis] - size).step_by(step).count();
                shape.push(size);
                x.moved(&shape, |index| index[axis] = index[axis] * step + index.pop().unwrap())
            }
            View::Diagonal(offset) => {
                let top = offset.min(0).unsigned_abs();
                let left = offset.max(0).unsigned_abs();
                let width = shape[axes - 1];
                shape.pop();
                shape[axes - 2] = (top..shape[axes - 2]).zip(left..width).len();
                x.moved(&shape, |index| {
                    index.push(left + index[axes - 2]);
                    index[axes - 2] += top;
                })
            }
            View::Reshape(shape) => x.reshaped(&shape),
            View::Flatten => x.reshaped(&[x.cells.len()]),
            View::Squeeze(axis) if shape[axis] == 1 => View::Select(axis, 0).of_array(x),
            View::Unsqueeze(axis) => x.reshaped(&[&shape[..axis], &[1], &shape[axis..]].concat()),
            View::Split(sizes, axis, part) => View::Narrow(axis, sizes[..part].iter().sum(), sizes[part]).of_array(x),
            View::Chunk(count, axis, part) => {
                let len = shape[axis].div_ceil(count);
                View::Narrow(axis, part * len, len.min(shape[axis] - part * len)).of_array(x)
            }
            View::T | View::Squeeze(_) | View::Contiguous | View::Copy => x.clone(),
        }
    }
}

impl Script<'_> {
    pub fn view(&mut self, x: &Value, view: &View) -> Result<Value> {
        let text = format!("{view:?}").to_lowercase();
        let (method, arguments) = text.split_at(text.find('(').unwrap_or(text.len()));
        self.call(method, &[x], format_args!("{arguments}"), view.of_array(x), || view.of_tensor(&x.tensor))
    }
}

pub fn any_view(script: &mut Script<'_>) -> Result<Value> {
    let x = script.unread_input(0, |_| true)?;
    let view = View::random(&x.shape, &mut script.random);
    script.view(&x, &view)
}
