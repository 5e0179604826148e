//! Pointwise (elementwise) operations. All are lazy: each makes a pending node, which fuses with its neighbours.

/// `exp`, `sin`, `relu`, `try_add`, `maximum`, `lt` and every other row of `src/ops/table.rs`.
mod generated;

/// Rust's operators, and the `try_` twins that are not rows of the table.
pub(super) mod operators;

/// `pow`.
mod pow;

/// `clamp`.
mod clamp;

/// `where_cond`, `masked_fill`.
mod where_cond;

/// `nan_to_num`.
mod nan_to_num;

/// `nextafter`.
mod nextafter;

/// Broadcasting and type promotion.
mod operands;
