//! Plans: the few primitives that a backend runs, as data. Their arguments have been checked.

mod fused;

pub(crate) use fused::{Action, Expression, Fused, Input, Map, Reduce, Reduction, Step};
pub(crate) mod gemm;

use crate::DType;
use crate::backend::Buffer;
use crate::layout::Layout;

pub(crate) enum Plan<'a> {
    Map(Map<'a>),
    Reduce(Reduce<'a>),
    Gemm(gemm::Gemm<'a>),
}

/// Elements of a buffer, as a layout picks them.
#[derive(Clone)]
pub(crate) struct Strided<'a> {
    pub buffer: &'a Buffer,
    pub dtype: DType,
    pub layout: Layout,
}
