//! Reading and writing part of a tensor: by slices, by tensors of indices, or by masks.
//! `where_cond` and `masked_fill` are in `pointwise`, and `embedding` is in `functional`.

/// `slice`, `narrow`, `select`, `unfold`.
mod slice;

/// `assign`, `assign_add`.
mod assign;

/// `diagonal`, `tril`, `triu`.
mod diagonal;

/// `index_select`, `gather`, `take_along_dim`.
mod gather;

/// `scatter_`, `scatter_add_`, `index_copy_`, `index_add_`.
mod scatter;

/// `masked_select`, `nonzero`, `masked_scatter_`, `masked_rows`, `assign_masked_rows`.
mod mask;

/// The checks of a tensor of indices.
pub(super) mod check;
