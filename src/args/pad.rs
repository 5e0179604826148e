//! What padding is filled with.

use crate::Scalar;

/// The padding modes of [`pad_with`](crate::Tensor::pad_with). The examples pad `[1, 2, 3]` by two at each end.
#[doc(alias = "padding_mode")]
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Edge {
    /// A value, converted to the tensor's dtype: `[0, 0, 1, 2, 3, 0, 0]`.
    Constant(Scalar),
    /// The mirror image, without the edge itself: `[3, 2, 1, 2, 3, 2, 1]`.
    Reflect,
    /// The element at the edge: `[1, 1, 1, 2, 3, 3, 3]`.
    Replicate,
    /// The elements from the other end: `[2, 3, 1, 2, 3, 1, 2]`.
    Circular,
}
