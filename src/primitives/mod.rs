//! The [`Tensor`] handle, and the few operations that all others are composed from.
//!
//! A primitive trusts its arguments, which `tensor` has checked. It works out its result's shape, and then makes a
//! pending node or runs a plan. Its VJP stands in the same file. It may call other primitives, and nothing above them.
//!
//! An operation has one name in every layer. A public method that cannot fail, such as `t`, `contiguous` or `exp`, is
//! defined here if primitives need it. For one that checks its arguments, they call a twin that ends in `_unchecked`,
//! such as `narrow_unchecked`.
//!
//! | Files | Subject |
//! |---|---|
//! | `handle/` | `Tensor`, and the marks that it carries for training. |
//! | `storage`, `transfer` | Evaluation and buffers; copies to and from the host. |
//! | `vjp` | How a primitive attaches its VJP, for the engine in `src/autograd`. |
//! | `view`, `write` | Views; writes in place, with copy-on-write. |
//! | `elementwise`, `elementwise_vjp`, `pad` | Lazy operations, which fuse into the kernel that reads them. |
//! | `reduce`, `scan`, `sort` | Reductions; `cumsum`, `cumprod` and `cummax`; `sort` and `topk`. |
//! | `normalize`, `channel_norms` | Softmax, layer norm and RMS norm; batch norm and group norm. |
//! | `matmul`, `linear`, `quantized`, `experts`, `attention/` | Matrix products. |
//! | `convolve/`, `max_pool`, `nhwc` | Convolutions and pooling, and the layout of their images. |
//! | `recurrence/`, `delta_rule` | LSTM and GRU; the gated delta rule. |
//! | `weight_order` | Weights in the order that a convolution's or a recurrence's kernel reads. |
//! | `indices`, `gather`, `scatter`, `scatter_add`, `nonzero`, `bounds` | Indexing. |
//! | `cat` | `cat`, `stack` and `repeat`. |
//! | `fourier`, `linalg/` | FFTs; matrix factorisations. |
//! | `stability` | Shifts and scales that keep a formula accurate and in range. |

// First, so that rustdoc opens the methods of `Tensor` with its accessors.
mod handle;

mod attention;
mod bounds;
mod cat;
mod channel_norms;
mod convolve;
mod delta_rule;
mod elementwise;
mod elementwise_vjp;
mod experts;
mod fourier;
mod gather;
mod indices;
pub(crate) mod linalg;
mod linear;
mod matmul;
mod max_pool;
mod nhwc;
mod nonzero;
mod normalize;
mod pad;
mod quantized;
mod recurrence;
mod reduce;
mod scan;
mod scatter;
mod scatter_add;
mod sort;
mod stability;
mod storage;
mod transfer;
mod view;
mod vjp;
mod weight_order;
mod write;

pub(crate) use crate::graph::Bounds;
pub(crate) use attention::{AttentionOperands, attend};
pub(crate) use cat::{cat, cat_columns, repeat, stack};
pub(crate) use channel_norms::{ChannelNorm, channel_norm};
pub(crate) use convolve::{ConvGeometry, conv_transpose, convolve};
pub(crate) use delta_rule::DeltaRuleOperands;
pub(crate) use elementwise::{Input, apply};
pub(crate) use experts::{Experts, RowExperts};
pub(crate) use fourier::Transform;
pub(crate) use gather::gather;
pub use handle::Tensor;
pub(crate) use handle::{Lineage, Role, StateUpdate, WatchedState};
pub(crate) use indices::Indices;
pub(crate) use linear::linear;
pub(crate) use matmul::Factors;
pub(crate) use max_pool::max_pool;
pub(crate) use nhwc::{Slide, Slides};
pub(crate) use nonzero::flat_nonzero;
pub(crate) use normalize::normalize;
pub(crate) use pad::pad;
pub(crate) use quantized::Quantized;
pub(crate) use recurrence::{Projection, RecurrentLayer};
pub(crate) use reduce::{ReducedAxes, reduce};
pub(crate) use scan::{cummax, cumprod, cumsum};
pub(crate) use scatter::{scatter, scatter_to_positions};
pub(crate) use sort::topk;
pub(crate) use stability::{finite_or_nan, power_of_two, power_of_two_scale};
pub use storage::eval;
pub(crate) use storage::eval_each;
pub(crate) use transfer::{download, transfer, upload};
pub(crate) use vjp::{InputGradients, Tape};
pub(crate) use weight_order::Reuse;
pub(crate) use write::{assign, assign_both};
