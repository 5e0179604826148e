//! Padding as a guarded read.
//!
//! Each padded axis has a guard: a step that says how far to move a coordinate that lies beyond an edge, and that is zero
//! everywhere else. A load under padding moves by its guards' distances, so away from the edges it is an ordinary load.

use smallvec::SmallVec;

use super::node::Padding;
use super::reading::{Coordinate, Reading};
use super::trace::{KernelInput, Trace};
use crate::DType;
use crate::layout::Layout;
use crate::ops::{Binary, Op};
use crate::plan::{Action, Fused, Wrap};

/// The most padded axes in one kernel.
const MAX_GUARDS: usize = crate::layout::MAX_AXES;

pub(super) struct Guard {
    coordinate: Coordinate,
    wrap: Wrap,
    /// The step that brings the coordinate inside.
    overhang: u8,
}

impl Guard {
    /// A bound on the size of its overhang.
    fn span(&self) -> usize {
        self.coordinate.layout.last_position().max(self.coordinate.size).saturating_mul(2)
    }
}

fn index_dtype(largest: usize) -> DType {
    if i32::try_from(largest).is_ok() { DType::I32 } else { DType::I64 }
}

impl Trace {
    /// Where a reading would lead if its coordinates ran on past the edges, and the step that corrects that.
    pub fn unguarded(&mut self, reading: &Reading) -> (Layout, Option<u8>) {
        let mut layout = reading.layout.clone();
        layout.shape.truncate(self.shape.len());
        let strides: SmallVec<[isize; 2]> = layout.strides.drain(self.shape.len()..).collect();
        let guards = || reading.guards.iter().map(|&guard| usize::from(guard)).zip(&strides);
        let farthest =
            guards().map(|(guard, stride)| self.guards[guard].span().saturating_mul(stride.unsigned_abs().max(1)));
        let dtype = index_dtype(farthest.fold(0, usize::saturating_add));
        let mut distance = None;
        for (guard, &stride) in guards() {
            let Guard { coordinate: Coordinate { layout: along, .. }, overhang, .. } = &self.guards[guard];
            layout.offset = layout.offset.wrapping_add(along.offset.wrapping_mul(stride as usize));
            for (sum, step) in layout.strides.iter_mut().zip(&along.strides) {
                *sum = sum.wrapping_add(step.wrapping_mul(stride));
            }
            let factors = [self.expression.cast(*overhang, dtype), self.scalar(stride as u64, dtype)];
            let term = self.expression.apply(Op::Binary(Binary::Mul), &factors, dtype);
            distance =
                Some(distance.map_or(term, |sum| self.expression.apply(Op::Binary(Binary::Add), &[sum, term], dtype)));
        }
        (layout, distance)
    }

    /// The place of the guard for a padded axis, unless the kernel has too many.
    pub fn guard(&mut self, coordinate: Coordinate, wrap: Wrap) -> Option<u8> {
        if let Some(known) = self.guards.iter().position(|guard| guard.coordinate == coordinate && guard.wrap == wrap) {
            return Some(known as u8);
        }
        if self.guards.len() == MAX_GUARDS || self.expression.steps.len() >= Fused::MAX_STEPS {
            return None;
        }
        let action = Action::Overhang(self.sources.len() as u8, self.scalars.len() as u8, wrap);
        self.sources.push(KernelInput { loaded: None, layout: coordinate.layout.clone() });
        self.scalars.push(coordinate.size as u64);
        let mut guard = Guard { coordinate, wrap, overhang: 0 };
        guard.overhang = self.expression.push(action, index_dtype(guard.span()));
        self.guards.push(guard);
        Some((self.guards.len() - 1) as u8)
    }

    /// A step's values, with the padding's fill wherever one of its guards is outside.
    pub fn filled(&mut self, step: u8, guards: &[u8], padding: &Padding, dtype: DType) -> u8 {
        let Some(fill) = padding.fill else { return step };
        let overhangs: SmallVec<[u8; 8]> =
            guards.iter().map(|&guard| self.guards[usize::from(guard)].overhang).collect();
        let dtypes = overhangs.iter().map(|&overhang| self.expression.steps[usize::from(overhang)].dtype);
        let common = dtypes.max_by_key(|dtype| dtype.size()).unwrap_or(DType::I32);
        let either = overhangs.into_iter().reduce(|left, right| {
            let both = [left, right].map(|overhang| self.expression.cast(overhang, common));
            self.expression.apply(Op::Binary(Binary::BitOr), &both, common)
        });
        let Some(either) = either else { return step };
        let choice = [self.expression.cast(either, DType::Bool), self.scalar(fill, dtype), step];
        self.expression.apply(Op::Select, &choice, dtype)
    }
}
