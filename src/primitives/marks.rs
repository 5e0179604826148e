//! What a handle says about its part in training, apart from its values.
//!
//! Marks belong to the handle. They stay through writes, and pass to a clone and to a copy in another dtype or on
//! another device. The result of an elementwise operation inherits only a [`Legacy`].

use super::Tensor;
use super::elementwise::Input;
use super::lineage::{Holding, Stamp};
use super::running::StateLink;
use crate::ops::{Binary, Op, Unary};

#[derive(Clone, Default)]
pub(crate) struct Marks {
    pub role: Role,
    pub(super) stamp: Option<Stamp>,
    pub(super) holding: Holding,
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
    /// The same, for a frozen parameter.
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

    /// A frozen parameter stays frozen. A gradient that is given values counts from then on.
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
pub(super) struct Legacy {
    is_unused: bool,
    stamp: Option<Stamp>,
}

impl Legacy {
    /// The result is an unused gradient if `op` only converts, scales or adds up such gradients.
    pub fn through(op: Op, inputs: &[Input]) -> Legacy {
        let is_unused = |input: &Input| input.legacy.is_unused;
        Legacy {
            is_unused: match op {
                Op::Cast | Op::Unary(Unary::Neg) | Op::Binary(Binary::Div) => is_unused(&inputs[0]),
                Op::Binary(Binary::Mul) => inputs.iter().any(is_unused),
                Op::Binary(Binary::Add | Binary::Sub) => inputs.iter().all(is_unused),
                _ => false,
            },
            stamp: inputs.iter().find_map(|input| input.legacy.stamp),
        }
    }

    pub fn leave_to(self, result: &mut Tensor) {
        result.marks.role = Role::Ordinary.after_write(self.is_unused);
        result.marks.stamp = self.stamp;
    }
}

impl Marks {
    pub(super) fn legacy(&self) -> Legacy {
        Legacy { is_unused: self.role.is_unused(), stamp: self.stamp }
    }
}

impl Tensor {
    /// The gradient of this tensor, for a loss that does not use it: lazy zeros.
    pub(crate) fn unused_gradient(&self) -> Tensor {
        let mut zeros = Tensor::constant(self.shape(), 0.into(), self.dtype(), self.device());
        zeros.marks.role = Role::UnusedGradient.frozen_if(self.marks.role.is_frozen());
        zeros
    }

    pub(crate) fn unmarked(self) -> Tensor {
        Tensor { marks: Marks::default(), ..self }
    }

    /// The result of an operation that has nothing to do. Unlike a clone, it is not frozen, just as if there had been work.
    #[inline(never)]
    pub(crate) fn unchanged(&self) -> Tensor {
        let mut result = Tensor { track: self.track.clone(), ..self.detach() };
        self.marks.legacy().leave_to(&mut result);
        result
    }

    /// Gives `copy`, which has this tensor's values in another dtype or place, this tensor's marks.
    pub(crate) fn marked_copy(&self, copy: Tensor) -> Tensor {
        let mut marks = self.marks.clone();
        marks.state = marks.state.map(StateLink::forwarding);
        Tensor { marks, ..copy }
    }

    /// Takes the same elements in another form, and keeps the marks.
    pub(crate) fn rearrange(&mut self, same: Tensor) {
        self.view = same.view;
        self.track = same.track;
    }

    /// A write that replaces all the values.
    pub(crate) fn set_values(&mut self, values: Tensor) {
        let role = self.marks.role.after_write(values.marks.role.is_unused());
        self.note_write();
        *self = Tensor { marks: Marks { role, ..std::mem::take(&mut self.marks) }, ..values };
    }

    pub(super) fn note_write(&mut self) {
        self.marks.role = self.marks.role.after_write(false);
        self.marks.state.iter().for_each(StateLink::note_write);
    }
}
