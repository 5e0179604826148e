//! The operations that take or give indices.

pub(super) mod compact;
pub(super) mod gather_scatter;
pub(super) mod scatter_add;
