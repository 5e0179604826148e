//! What a handle says about its part in training, apart from its values.
//!
//! Marks belong to the handle. They stay through writes, and pass to a clone and to a copy in another dtype or on
//! another device. The result of any other operation has none, except that an unused gradient stays unused.

use std::sync::{Arc, Weak};

use super::Tensor;
use super::elementwise::Input;
use super::running::StateLink;
use crate::ops::{Binary, Op, Unary};

#[derive(Clone, Default)]
pub(crate) struct Marks {
    /// `freeze_if` chose this parameter, or the parameter whose gradient this is.
    pub is_frozen: bool,
    /// These zeros are the gradient of a parameter that the loss did not use: PyTorch's `None`.
    pub is_unused: bool,
    lineage: Lineage,
    pub(super) state: Option<StateLink>,
}

/// How a handle is related to an optimiser's update.
#[derive(Default)]
enum Lineage {
    #[default]
    Unrelated,
    /// The update was written to this very handle.
    Updated(Arc<()>),
    /// This is a copy of the handle that the update was written to.
    Copied(Weak<()>),
}

impl Clone for Lineage {
    fn clone(&self) -> Lineage {
        match self {
            Lineage::Unrelated => Lineage::Unrelated,
            Lineage::Updated(update) => Lineage::Copied(Arc::downgrade(update)),
            Lineage::Copied(update) => Lineage::Copied(update.clone()),
        }
    }
}

/// An optimiser's record of the handle that it updated last. By that it tells two models with the same names apart.
#[derive(Debug, Default)]
pub(crate) struct Receipt(Weak<()>);

/// A clone of an optimiser may go on with a model of its own.
impl Clone for Receipt {
    fn clone(&self) -> Receipt {
        Receipt::default()
    }
}

impl Receipt {
    /// Notes that an update was written to `parameter`.
    pub fn issue(parameter: &mut Tensor) -> Receipt {
        let update = Arc::new(());
        let receipt = Receipt(Arc::downgrade(&update));
        parameter.marks.lineage = Lineage::Updated(update);
        receipt
    }

    /// Whether the updated handle lives on, and `parameter` is neither that nor a copy of it. Once the handle is gone,
    /// any tensor may have replaced it, as in `x = x.clamp(-1, 1)?`.
    pub fn is_for_another(&self, parameter: &Tensor) -> bool {
        let is_related = match &parameter.marks.lineage {
            Lineage::Unrelated => false,
            Lineage::Updated(update) => Arc::as_ptr(update) == self.0.as_ptr(),
            Lineage::Copied(update) => update.ptr_eq(&self.0),
        };
        self.0.strong_count() > 0 && !is_related
    }
}

/// Whether `op` only converts, scales or adds up unused gradients, so that its result is one too.
pub(super) fn stays_unused(op: Op, inputs: &[Input]) -> bool {
    match op {
        Op::Cast | Op::Unary(Unary::Neg) | Op::Binary(Binary::Div) => inputs[0].is_unused,
        Op::Binary(Binary::Mul) => inputs.iter().any(|input| input.is_unused),
        Op::Binary(Binary::Add | Binary::Sub) => inputs.iter().all(|input| input.is_unused),
        _ => false,
    }
}

impl Tensor {
    /// The gradient of this tensor, for a loss that does not use it: lazy zeros.
    pub(crate) fn unused_gradient(&self) -> Tensor {
        let mut zeros = Tensor::constant(self.shape(), 0.into(), self.dtype(), self.device());
        zeros.marks.is_unused = true;
        zeros.marks.is_frozen = self.marks.is_frozen;
        zeros
    }

    pub(crate) fn unmarked(self) -> Tensor {
        Tensor { marks: Marks::default(), ..self }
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

    /// A write that replaces all the values. It keeps the marks, as every write does.
    pub(crate) fn set_values(&mut self, values: Tensor) {
        self.note_write();
        self.marks.is_unused = values.marks.is_unused;
        *self = Tensor { marks: std::mem::take(&mut self.marks), ..values };
    }

    pub(super) fn note_write(&mut self) {
        self.marks.is_unused = false;
        self.marks.state.iter().for_each(StateLink::note_write);
    }
}
