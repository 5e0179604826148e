//! Brings a weight into the order that a kernel reads. `graph/rearrange.rs` keeps it so, if it will be read again.

use std::slice;

use super::{Tensor, eval, pad};
use crate::Result;
use crate::graph::{Portion, View};
use crate::layout::{Layout, Shape};
use crate::plan::Wrap;

/// Whether the same kernel is likely to read the same weight again.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reuse {
    /// As in inference. The first copy is kept.
    Likely,
    /// The weight is in training, but not in this call: it may serve a whole validation, or one step of a GAN. The
    /// second copy is kept.
    Possible,
    /// The weight is about to change, or this is the backward pass. No copy is kept.
    Unlikely,
}

impl Reuse {
    /// For a weight as the caller gave it.
    pub fn of(weight: &Tensor) -> Reuse {
        match (weight.is_tracked(), weight.was_stepped()) {
            (true, _) => Reuse::Unlikely,
            (false, true) => Reuse::Possible,
            (false, false) => Reuse::Likely,
        }
    }
}

/// A weight, contiguous and with `zeros` more elements on its last axis. It may be pending.
pub(super) fn contiguous_weight(weight: &Tensor, zeros: usize, reuse: Reuse) -> Result<Tensor> {
    Ok(contiguous_parts(slice::from_ref(weight), zeros, reuse)?.remove(0))
}

/// [`contiguous_weight`], for several views of one weight that share no element.
pub(super) fn contiguous_parts(parts: &[Tensor], zeros: usize, reuse: Reuse) -> Result<Vec<Tensor>> {
    if zeros == 0 && parts.iter().all(|part| part.layout().is_contiguous()) {
        return Ok(parts.to_vec());
    }
    let node = &parts[0].view.node;
    let portions = node.portions();
    if let Some(copies) = portions.as_ref().and_then(|portions| kept_copies(portions, parts, zeros)) {
        node.note_use_of_portions();
        return Ok(copies);
    }

    let copy = |part: &Tensor| match zeros {
        0 => Ok(part.pending_copy(part.dtype())),
        _ => pad(part, &vec![0; part.ndim()], &padded_shape(part, zeros), Wrap::Nearest, Some(0.into())),
    };
    let copies = parts.iter().map(copy).collect::<Result<Vec<_>>>()?;
    // A copy of less than the whole node could not take its place, and would only add to the memory.
    let is_whole_node = parts.iter().map(Tensor::numel).sum::<usize>() == node.numel()
        && !parts.iter().any(|part| part.layout().may_overlap());
    // Another order may still be in use, as when an autoencoder's convolution and its transpose share a weight.
    let dropped = u32::from(reuse == Reuse::Possible || portions.is_some());
    if reuse != Reuse::Unlikely && is_whole_node && node.wants_to_keep_copy(dropped) {
        eval(&copies)?;
        node.rearrange(parts.iter().zip(&copies).map(|(part, copy)| portion(part, copy)).collect());
    }
    Ok(copies)
}

fn padded_shape(part: &Tensor, zeros: usize) -> Shape {
    let mut shape = Shape::from_slice(part.shape());
    shape[part.ndim() - 1] += zeros;
    shape
}

fn portion(part: &Tensor, copy: &Tensor) -> Portion {
    let without_zeros = copy.narrow_unchecked(part.ndim() - 1, 0, part.channels());
    Portion { place: part.layout().clone(), copy: without_zeros.view }
}

/// The copies in a node's portions, if they are those of these parts.
fn kept_copies(portions: &[Portion], parts: &[Tensor], zeros: usize) -> Option<Vec<Tensor>> {
    let kept_copy = |part: &Tensor| {
        let shape = padded_shape(part, zeros);
        let portion =
            portions.iter().find(|portion| portion.place == *part.layout() && portion.copy.node.shape == shape)?;
        let whole = View { node: portion.copy.node.clone(), layout: Layout::contiguous(&shape) };
        Some(Tensor::from_view(whole, part.device()))
    };
    parts.iter().map(kept_copy).collect()
}
