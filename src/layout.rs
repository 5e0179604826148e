//! Where a tensor's elements lie in its storage: a shape, signed strides and an offset, all in elements.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, bail};

/// The most axes that a tensor may have.
pub(crate) const MAX_AXES: usize = 16;

/// The most elements that a tensor may have, so that its size in bytes fits an `isize` whatever the dtype.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

pub(crate) type Shape = SmallVec<[usize; 4]>;
pub(crate) type Strides = SmallVec<[isize; 4]>;

/// Refuses a shape with too many axes or elements, and gives its element count.
///
/// Empty axes count as 1 towards the limit, so that no stride and no reduction's result can overflow either.
pub(crate) fn check_shape(op: &'static str, shape: &[usize]) -> Result<usize> {
    if shape.len() > MAX_AXES {
        bail!(Shape, op, "the shape {shape:?} has {} axes, and the limit is {MAX_AXES}", shape.len());
    }
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(..=MAX_ELEMENTS) => Ok(shape.iter().product()),
        _ => bail!(Shape, op, "the shape {shape:?} is too large: the limit is {MAX_ELEMENTS} elements"),
    }
}

/// The shape that two shapes broadcast to, if there is one.
pub(crate) fn broadcast_shapes(left: &[usize], right: &[usize]) -> Option<Shape> {
    let (long, short) = if left.len() >= right.len() { (left, right) } else { (right, left) };
    let mut shape = Shape::from_slice(long);
    for (size, &other) in shape.iter_mut().rev().zip(short.iter().rev()) {
        if *size == 1 {
            *size = other;
        } else if other != 1 && other != *size {
            return None;
        }
    }
    Some(shape)
}

/// The number of elements before an axis, along it and after it. A shape with no axes passes as a vector of one.
pub(crate) fn around_axis(shape: &[usize], axis: usize) -> [usize; 3] {
    let Some(&size) = shape.get(axis) else { return [1; 3] };
    [shape[..axis].iter().product(), size, shape[axis + 1..].iter().product()]
}

/// The methods here trust their arguments: `tensor/` has checked them.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Layout {
    pub shape: Shape,
    pub strides: Strides,
    /// The position of the element whose indices are all zero.
    pub offset: usize,
}

/// Every clone of a tensor comes here. A derived one would copy the numbers one by one, in code repeated at each call.
impl Clone for Layout {
    #[inline(never)]
    fn clone(&self) -> Layout {
        Layout {
            shape: Shape::from_slice(&self.shape),
            strides: Strides::from_slice(&self.strides),
            offset: self.offset,
        }
    }
}

impl Layout {
    /// Row-major, from the start of the storage.
    pub fn contiguous(shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![1; shape.len()];
        for axis in (1..shape.len()).rev() {
            strides[axis - 1] = strides[axis] * shape[axis].max(1) as isize;
        }
        Layout { shape: Shape::from_slice(shape), strides, offset: 0 }
    }

    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    /// Each axis as (size, stride), outermost first.
    pub fn axes(&self) -> impl DoubleEndedIterator<Item = (usize, isize)> + Clone + '_ {
        self.shape.iter().copied().zip(self.strides.iter().copied())
    }

    /// Whether the elements are neighbours in row-major order, at any offset.
    pub fn is_contiguous(&self) -> bool {
        let mut expected = 1;
        let has_row_major_strides = self.axes().rev().filter(|&(size, _)| size != 1).all(|(size, stride)| {
            let matches = stride == expected;
            expected *= size as isize;
            matches
        });
        has_row_major_strides || self.numel() == 0
    }

    /// Whether two indices may name one element. It errs towards `true`.
    pub fn may_overlap(&self) -> bool {
        let mut axes: SmallVec<[(usize, usize); 4]> =
            self.axes().filter(|&(size, _)| size > 1).map(|(size, stride)| (stride.unsigned_abs(), size)).collect();
        axes.sort_unstable();
        // No two indices meet if each stride steps over all that the smaller strides reach.
        let mut reach = 0;
        axes.into_iter().any(|(stride, size)| {
            let overlaps = stride <= reach;
            reach += stride * (size - 1);
            overlaps
        })
    }

    /// The position of the element at `indices`.
    pub fn position(&self, indices: &[usize]) -> usize {
        let distances = indices.iter().zip(&self.strides).map(|(&index, stride)| index as isize * stride);
        self.offset.wrapping_add_signed(distances.sum())
    }

    /// The largest magnitude of any element's position. A position is negative only in a layout that describes padding.
    pub fn last_position(&self) -> usize {
        let spans = self.axes().map(|(size, stride)| size.saturating_sub(1) as i128 * stride as i128);
        let start = self.offset as isize as i128;
        let lowest = start + spans.clone().map(|span| span.min(0)).sum::<i128>();
        let highest = start + spans.map(|span| span.max(0)).sum::<i128>();
        usize::try_from(highest.max(-lowest)).unwrap_or(usize::MAX)
    }

    /// The axes from the longest stride to the shortest, whatever their signs.
    pub fn memory_order(&self) -> Shape {
        let mut order: Shape = (0..self.shape.len()).collect();
        order.sort_by_key(|&axis| std::cmp::Reverse(self.strides[axis].unsigned_abs()));
        order
    }

    pub fn in_memory_order(&self) -> Layout {
        self.permute(&self.memory_order())
    }

    /// The axes of more than one element, innermost first, merged where they continue each other.
    pub fn merged_axes(&self) -> SmallVec<[(usize, isize); 4]> {
        let mut axes = SmallVec::<[(usize, isize); 4]>::new();
        for (size, stride) in self.axes().rev().filter(|&(size, _)| size > 1) {
            match axes.last_mut() {
                Some((inner_size, inner_stride)) if (*inner_size as isize).wrapping_mul(*inner_stride) == stride => {
                    *inner_size *= size;
                }
                _ => axes.push((size, stride)),
            }
        }
        axes
    }

    /// The composition of two layouts: what `view` would pick from a contiguous copy of this layout's elements, as a
    /// layout over the original storage.
    ///
    /// There is one if each step along an axis of `view` always changes this layout's indices by the same amounts, with
    /// no carry from one axis to the next. That holds for slices and transposes, but not for flattening a transposed
    /// matrix.
    pub fn compose(&self, view: &Layout) -> Option<Layout> {
        let axes = self.merged_axes();
        let indices_of = |mut position: usize| -> Strides {
            let mut next = |size: usize| {
                let index = position % size;
                position /= size;
                index as isize
            };
            axes.iter().map(|&(size, _)| next(size)).collect()
        };
        let distance_to =
            |indices: &Strides| -> isize { indices.iter().zip(&axes).map(|(index, (_, stride))| index * stride).sum() };
        let first = indices_of(view.offset);
        // The range of indices that the view reaches on each axis. To leave the axis would be a carry.
        let mut lowest = first.clone();
        let mut highest = first.clone();
        let mut strides = Strides::new();
        for (size, stride) in view.axes() {
            let second = indices_of(if size > 1 { view.offset.wrapping_add_signed(stride) } else { view.offset });
            for (axis, &(own_size, _)) in axes.iter().enumerate() {
                let span = (second[axis] - first[axis]).checked_mul(size as isize - 1)?;
                lowest[axis] = lowest[axis].checked_add(span.min(0))?;
                highest[axis] = highest[axis].checked_add(span.max(0))?;
                if lowest[axis] < 0 || highest[axis] >= own_size as isize {
                    return None;
                }
            }
            strides.push(distance_to(&second) - distance_to(&first));
        }
        let offset = self.offset.wrapping_add_signed(distance_to(&first));
        Some(Layout { shape: view.shape.clone(), strides, offset })
    }

    /// Repeats axes of size 1, and adds leading axes, to reach `shape`.
    pub fn broadcast_to(&self, shape: &[usize]) -> Layout {
        let mut strides: Strides = smallvec![0; shape.len()];
        for (target, (size, stride)) in strides.iter_mut().rev().zip(self.axes().rev()) {
            *target = if size == 1 { 0 } else { stride };
        }
        Layout { shape: Shape::from_slice(shape), strides, offset: self.offset }
    }

    pub fn permute(&self, order: &[usize]) -> Layout {
        let (shape, strides) = order.iter().map(|&axis| (self.shape[axis], self.strides[axis])).unzip();
        Layout { shape, strides, offset: self.offset }
    }

    pub fn transpose(mut self, a: usize, b: usize) -> Layout {
        self.shape.swap(a, b);
        self.strides.swap(a, b);
        self
    }

    pub fn move_axis(mut self, from: usize, to: usize) -> Layout {
        let size = self.shape.remove(from);
        let stride = self.strides.remove(from);
        self.insert_axis(to, size, stride)
    }

    /// Keeps `len` positions of an axis: `start`, `start + step` and so on.
    pub fn narrow(mut self, axis: usize, start: usize, len: usize, step: isize) -> Layout {
        if len > 0 && self.numel() > 0 {
            self.offset = self.offset.wrapping_add_signed(start as isize * self.strides[axis]);
        }
        if len > 1 {
            self.strides[axis] *= step;
        }
        self.shape[axis] = len;
        self
    }

    /// Drops an axis, keeping one position of it.
    pub fn select(self, axis: usize, position: usize) -> Layout {
        let mut layout = self.narrow(axis, position, 1, 1);
        layout.shape.remove(axis);
        layout.strides.remove(axis);
        layout
    }

    pub fn insert_axis(mut self, axis: usize, size: usize, stride: isize) -> Layout {
        self.shape.insert(axis, size);
        self.strides.insert(axis, stride);
        self
    }

    /// The same elements in the same order under a shape of the same count, if strides can express that.
    pub fn reshape(&self, shape: &[usize]) -> Option<Layout> {
        let mut layout = Layout { offset: self.offset, ..Layout::contiguous(shape) };
        if self.is_contiguous() {
            return Some(layout);
        }
        // From the innermost axis outwards, each new axis takes its elements from one run of evenly spaced ones.
        let mut old = self.axes().rev().filter(|&(size, _)| size != 1);
        let mut run = 1;
        let mut stride = 1;
        for (axis, &size) in shape.iter().enumerate().rev() {
            while run % size != 0 {
                let (next_size, next_stride) = old.next()?;
                if run == 1 {
                    stride = next_stride;
                } else if next_stride != stride * run as isize {
                    return None;
                }
                run *= next_size;
            }
            layout.strides[axis] = stride;
            stride *= size as isize;
            run /= size;
        }
        Some(layout)
    }
}
