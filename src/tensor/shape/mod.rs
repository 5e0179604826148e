//! Operations that change a shape, or move elements without looking at them. Slicing is in `index`.

/// `dims`, `size`.
mod size;

/// `reshape`, `flatten`, `squeeze`, `unsqueeze`. `contiguous` and `copy` are in `src/primitives/view.rs`.
mod reshape;

/// `transpose`, `permute`, `movedim`. `t` is in `src/primitives/view.rs`.
mod transpose;

/// `expand`, `broadcast_shapes`, `broadcast_tensors`.
mod broadcast;

/// `cat`, `stack`.
mod join;

/// `split`, `chunk`, `unbind`.
mod split;

/// `repeat`, `repeat_interleave`.
mod repeat;

/// `flip`, `roll`.
mod flip_roll;

/// `pad`, `pad_with`.
mod pad;
