//! Plans: the few primitives that a backend runs, as data. Their arguments have been checked.

use crate::DType;
use crate::backend::Buffer;
use crate::layout::Layout;

pub(crate) enum Plan<'a> {
    Unused(Strided<'a>),
}

/// Elements of a buffer, as a layout picks them.
#[derive(Clone)]
pub(crate) struct Strided<'a> {
    pub buffer: &'a Buffer,
    pub dtype: DType,
    pub layout: Layout,
}
