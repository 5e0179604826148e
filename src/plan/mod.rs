//! Plans: the work that a backend runs, as plain data. Their arguments have been checked, and no operand is empty.
//!
//! | File | Plans |
//! |---|---|
//! | `fused` | The fused expression, which several plans take as their input, and [`Map`], which stores one. |
//! | `multi_tensor` | Small maps that share a launch. |
//! | `reduce`, `short_axis` | Reductions, and their rewrite as a map where the axis is short. |
//! | `normalize`, `scan`, `sort` | Work along one axis: softmax and the norms, scans, and sorting. |
//! | `gemm`, `attention` | Matrix products with their epilogues, and fused attention. |
//! | `window` | The sliding window of convolutions and pools, and max pooling. |
//! | `indexed` | Gather, scatter, scatter-add and stream compaction. |
//! | `recurrence`, `delta_rule` | The time steps of an LSTM or a GRU; the gated delta rule. |
//! | `quantized` | Dequantisation. |
//! | `fourier`, `linalg` | FFTs, and the kernels of matrix factorisations. |

mod attention;
mod delta_rule;
mod fourier;
mod fused;
pub(crate) mod gemm;
mod indexed;
mod linalg;
mod multi_tensor;
mod normalize;
mod quantized;
mod recurrence;
mod reduce;
mod scan;
mod short_axis;
mod sort;
mod window;

pub(crate) use attention::{Attend, AttendBackward, AttentionSizes, Band, Dropout};
pub(crate) use delta_rule::{DeltaRule, DeltaRuleSizes};
pub(crate) use fourier::{Direction, Fourier};
pub(crate) use fused::{Action, Expression, Fused, Input, Map, Step, Wrap};
pub(crate) use indexed::{Compact, Indexed, ScatterAdd, Sharing};
pub(crate) use linalg::{Factor, Stage};
pub(crate) use multi_tensor::{Maps, Reading};
pub(crate) use normalize::{Normalization, Normalize};
pub(crate) use quantized::{Expand, Packed, Rows};
pub(crate) use recurrence::{Cell, HiddenProduct, Pass, Recurrence};
pub(crate) use reduce::{Reduce, Reduction, SquaringRange};
pub(crate) use scan::{Running, Scan};
pub(crate) use sort::{Keys, Sort};
pub(crate) use window::{MOST_POSITIONS, MaxPool, Spot, Unpool, WINDOW_AXES, Window, WindowAxis};

use crate::DType;
use crate::buffer::Buffer;
use crate::layout::Layout;

pub(crate) enum Plan<'a> {
    Map(Map<'a>),
    Maps(Maps<'a>),
    Reduce(Reduce<'a>),
    Gemm(gemm::Gemm<'a>),
    Attention(Attend<'a>),
    AttentionBackward(&'a AttendBackward<'a>),
    Normalize(Normalize<'a>),
    /// Copies from the table to a list that is contiguous.
    Gather(Indexed<'a>),
    /// Copies from the list to the table.
    Scatter(Indexed<'a>),
    ScatterAdd(ScatterAdd<'a>),
    Compact(Compact<'a>),
    Scan(Scan<'a>),
    Sort(Sort<'a>),
    Fourier(Fourier<'a>),
    Factor(Factor<'a>),
    MaxPool(MaxPool<'a>),
    Unpool(Unpool<'a>),
    Expand(Expand<'a>),
    Recurrence(Recurrence<'a>),
    DeltaRule(&'a DeltaRule<'a>),
}

/// Elements of a buffer, as a layout picks them.
#[derive(Clone)]
pub(crate) struct Strided<'a> {
    pub buffer: &'a Buffer,
    pub dtype: DType,
    pub layout: Layout,
}

impl Strided<'_> {
    /// The bytes in its elements. A broadcast element counts each time.
    pub fn bytes(&self) -> usize {
        self.layout.numel() * self.dtype.size()
    }
}
