//! A handle's marks: what it says about its part in training, apart from its values.
//!
//! Marks stay through writes, and pass to a clone and to a copy in another dtype or on another device. The result of an
//! elementwise operation gets only the [`InheritedMarks`].

use super::Tensor;
use super::lineage::{Stamp, SteppedToken};
use super::running_state::StateLink;
use crate::ops::{Binary, Op, Unary};

#[derive(Clone, Default)]
pub(crate) struct Marks {
    pub role: Role,
    /// Which optimiser steps the values descend from.
    pub(super) stamp: Option<Stamp>,
    pub(super) stepped: SteppedToken,
    /// Set on a model's running state while its loss is computed.
    pub(super) state: Option<StateLink>,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Role {
    #[default]
    Ordinary,
    /// A parameter that `freeze_if` chose.
    Frozen,
    /// The zeros that are the gradient of a parameter which the loss did not use: PyTorch's `None`.
    UnusedGradient,
    /// The zeros that are the gradient of a frozen parameter.
    FrozenGradient,
}

impl Role {
    pub fn is_frozen(self) -> bool {
        matches!(self, Role::Frozen | Role::FrozenGradient)
    }

    pub fn is_unused(self) -> bool {
        matches!(self, Role::UnusedGradient | Role::FrozenGradient)
    }

    pub fn frozen_if(self, is_frozen: bool) -> Role {
        match (is_frozen, self.is_unused()) {
            (false, false) => Role::Ordinary,
            (true, false) => Role::Frozen,
            (false, true) => Role::UnusedGradient,
            (true, true) => Role::FrozenGradient,
        }
    }

    /// A frozen parameter stays frozen. An unused gradient that is given real values becomes an ordinary one.
    fn after_write(self, values_are_unused: bool) -> Role {
        match (self, values_are_unused) {
            (Role::Frozen, _) | (Role::FrozenGradient, true) => self,
            (_, true) => Role::UnusedGradient,
            (_, false) => Role::Ordinary,
        }
    }
}

/// The marks that an operand passes on to the result of an elementwise operation.
#[derive(Clone, Copy, Default)]
pub(crate) struct InheritedMarks {
    is_unused: bool,
    stamp: Option<Stamp>,
}

impl InheritedMarks {
    /// The result is an unused gradient if `op` only converts, scales or adds up unused gradients.
    pub fn of_result(op: Op, operands: &[InheritedMarks]) -> InheritedMarks {
        let is_unused = match op {
            Op::Cast | Op::Unary(Unary::Neg) | Op::Binary(Binary::Div) => operands[0].is_unused,
            Op::Binary(Binary::Mul) => operands.iter().any(|operand| operand.is_unused),
            Op::Binary(Binary::Add | Binary::Sub) => operands.iter().all(|operand| operand.is_unused),
            _ => false,
        };
        InheritedMarks { is_unused, stamp: operands.iter().find_map(|operand| operand.stamp) }
    }
}

impl Marks {
    pub fn inherited(&self) -> InheritedMarks {
        InheritedMarks { is_unused: self.role.is_unused(), stamp: self.stamp }
    }

    pub fn inherit(&mut self, marks: InheritedMarks) {
        self.role = if marks.is_unused { Role::UnusedGradient } else { Role::Ordinary };
        self.stamp = marks.stamp;
    }
}

impl Tensor {
    /// The gradient of this tensor, for a loss that does not use it: lazy zeros.
    pub(crate) fn unused_gradient(&self) -> Tensor {
        let mut zeros = Tensor::zeros_unchecked(self.shape(), self.dtype(), self.device());
        zeros.marks.role = Role::UnusedGradient.frozen_if(self.marks.role.is_frozen());
        zeros
    }

    /// Whether an optimiser has stepped this tensor, or one that it was computed from.
    pub(in crate::primitives) fn was_stepped(&self) -> bool {
        self.marks.stamp.is_some()
    }

    pub(crate) fn unmarked(self) -> Tensor {
        Tensor { marks: Marks::default(), ..self }
    }

    /// The result of an operation that has nothing to do, such as a cast to the same dtype.
    ///
    /// It has the marks that a real operation would give. A clone would keep them all, and so stay frozen.
    #[inline(never)]
    pub(crate) fn unchanged(&self) -> Tensor {
        let mut result = Tensor { track: self.track.clone(), ..self.detach() };
        result.marks.inherit(self.marks.inherited());
        result
    }

    /// Gives this tensor's marks to `copy`, which has its values in another dtype or on another device.
    pub(crate) fn marked_copy(&self, copy: Tensor) -> Tensor {
        let mut marks = self.marks.clone();
        marks.state = marks.state.map(StateLink::into_stand_in);
        Tensor { marks, ..copy }
    }

    /// Takes the node and layout of `same`, and keeps the marks. It does not count as a write.
    pub(crate) fn rearrange(&mut self, same: Tensor) {
        self.view = same.view;
        self.pinned = same.pinned;
        self.track = same.track;
    }

    /// A write that replaces all the values.
    pub(crate) fn set_values(&mut self, values: Tensor) {
        let role = self.marks.role.after_write(values.marks.role.is_unused());
        self.note_write();
        let marks = Marks { role, ..std::mem::take(&mut self.marks) };
        *self = Tensor { marks, ..values };
    }

    pub(in crate::primitives) fn note_write(&mut self) {
        self.marks.role = self.marks.role.after_write(false);
        if let Some(link) = &self.marks.state {
            link.note_write();
        }
    }
}
