//! Padding, fused into a kernel as guarded loads.
//!
//! Each padded axis has a *guard*, whose step computes the *overhang*: how far to move a coordinate to bring it back
//! inside. With nearest-edge padding of an axis of size 5, the overhang is 2 at coordinate -2, zero from 0 to 4, and -1
//! at 5. A load under padding moves by the overhang times the axis's stride, so away from the edges it is an ordinary
//! load.

use smallvec::SmallVec;

use super::index_map::{Coordinate, IndexMap};
use super::trace::{KernelInput, Trace};
use crate::DType;
use crate::layout::{Layout, MAX_AXES};
use crate::ops::{Binary, Op};
use crate::plan::{Action, Fused, Wrap};

/// The most padded axes in one kernel.
const MAX_GUARDS: usize = MAX_AXES;

pub(super) struct Guard {
    coordinate: Coordinate,
    wrap: Wrap,
    /// The step that computes the overhang.
    overhang: u8,
}

impl Coordinate {
    /// A bound on the magnitude of its overhang.
    fn max_overhang(&self) -> usize {
        self.layout.last_position().max(self.size).saturating_mul(2)
    }
}

fn index_dtype(largest: usize) -> DType {
    if i32::try_from(largest).is_ok() { DType::I32 } else { DType::I64 }
}

impl Trace {
    /// Finds or adds the guard for a padded axis, and gives its place. It gives `None` if the kernel has no room.
    pub fn add_guard(&mut self, coordinate: Coordinate, wrap: Wrap) -> Option<u8> {
        if let Some(known) = self.guards.iter().position(|guard| guard.coordinate == coordinate && guard.wrap == wrap) {
            return Some(known as u8);
        }
        if self.guards.len() == MAX_GUARDS || self.expression.steps.len() >= Fused::MAX_STEPS {
            return None;
        }
        let action = Action::Overhang(self.inputs.len() as u8, self.scalars.len() as u8, wrap);
        self.inputs.push(KernelInput { loaded: None, layout: coordinate.layout.clone() });
        self.scalars.push(coordinate.size as u64);
        let overhang = self.expression.push(action, index_dtype(coordinate.max_overhang()));
        self.guards.push(Guard { coordinate, wrap, overhang });
        Some((self.guards.len() - 1) as u8)
    }

    /// Splits an index map into a plain layout, whose coordinates run on past the edges, and a correction.
    ///
    /// The correction is a step: the sum of each overhang times its stride. A map with no guards has none.
    pub fn lower_guards(&mut self, map: &IndexMap) -> (Layout, Option<u8>) {
        let kernel_axes = self.shape.len();
        let mut layout = map.layout.clone();
        layout.shape.truncate(kernel_axes);
        let strides: SmallVec<[isize; 2]> = layout.strides.drain(kernel_axes..).collect();
        let guards = map.guards.iter().map(|&guard| usize::from(guard)).zip(strides.iter().copied());

        let mut max_correction = 0usize;
        for (guard, stride) in guards.clone() {
            let max_term = self.guards[guard].coordinate.max_overhang().saturating_mul(stride.unsigned_abs().max(1));
            max_correction = max_correction.saturating_add(max_term);
        }
        let dtype = index_dtype(max_correction);

        let mut correction = None;
        for (guard, stride) in guards {
            let Guard { coordinate, overhang, .. } = &self.guards[guard];
            layout.offset = layout.offset.wrapping_add(coordinate.layout.offset.wrapping_mul(stride as usize));
            for (total, step) in layout.strides.iter_mut().zip(&coordinate.layout.strides) {
                *total = total.wrapping_add(step.wrapping_mul(stride));
            }
            let overhang = self.expression.cast(*overhang, dtype);
            let stride = self.add_scalar(stride as u64, dtype);
            let term = self.expression.apply(Op::Binary(Binary::Mul), &[overhang, stride], dtype);
            correction = Some(match correction {
                Some(sum) => self.expression.apply(Op::Binary(Binary::Add), &[sum, term], dtype),
                None => term,
            });
        }
        (layout, correction)
    }

    /// A step that is `fill` wherever one of these guards has an overhang, and `value` elsewhere.
    pub fn fill_outside(&mut self, value: u8, guards: &[u8], fill: u64, dtype: DType) -> u8 {
        let overhangs: SmallVec<[u8; 8]> =
            guards.iter().map(|&guard| self.guards[usize::from(guard)].overhang).collect();
        let dtypes = overhangs.iter().map(|&overhang| self.expression.steps[usize::from(overhang)].dtype);
        let widest = dtypes.max_by_key(|dtype| dtype.size()).unwrap_or(DType::I32);
        let any_overhang = overhangs.into_iter().reduce(|left, right| {
            let both = [left, right].map(|overhang| self.expression.cast(overhang, widest));
            self.expression.apply(Op::Binary(Binary::BitOr), &both, widest)
        });
        let Some(any_overhang) = any_overhang else { return value };
        let is_outside = self.expression.cast(any_overhang, DType::Bool);
        let fill = self.add_scalar(fill, dtype);
        self.expression.apply(Op::Select, &[is_outside, fill, value], dtype)
    }
}
