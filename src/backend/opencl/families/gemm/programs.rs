//! The GEMM's programs: what tells them apart, and building them.

use std::sync::Arc;

use super::config::{Config, PACKED_LARGE};
use super::source;
use super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::{Program, ProgramSource, Runtime};
use crate::error::bail;
use crate::plan::Expression;
use crate::plan::gemm::B;
use crate::{DType, DeviceInfo, Result};

/// What a program's text depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Key {
    Gemm(Variant, Option<Expression>),
    SplitK(DType, Option<Expression>),
    Align(DType),
    /// The copy of b for this variant of `packed.cl`.
    Pack(Variant),
}

impl Key {
    /// The program that applies an epilogue: the one that has the whole sums.
    pub fn with_expression(variant: Variant, is_split: bool, expression: &Expression) -> Key {
        let expression = Some(expression.clone());
        if is_split { Key::SplitK(variant.dtype, expression) } else { Key::Gemm(variant, expression) }
    }

    /// The program that copies an operand for a variant, where it needs a copy.
    pub fn of_copy(variant: Variant) -> Key {
        let Config::Packed { .. } = variant.config else { return Key::Align(variant.dtype) };
        let pieces = [1, variant.pieces[B]];
        Key::Pack(Variant { config: PACKED_LARGE, pieces, ..variant })
    }

    pub fn source(&self, info: &DeviceInfo) -> ProgramSource {
        match self {
            Key::Gemm(variant, expression) => source::gemm(*variant, expression.as_ref(), info),
            Key::SplitK(dtype, expression) => source::split_k(*dtype, expression.as_ref()),
            Key::Align(dtype) => source::align(*dtype),
            Key::Pack(variant) => source::pack(*variant, info),
        }
    }

    pub fn program(&self, runtime: &Runtime) -> Result<Arc<Program>> {
        runtime.program(self, || self.source(runtime.info()))
    }
}

/// Builds a variant, and refuses it if the driver will not run a whole work-group of it.
pub(super) fn prepare(runtime: &Runtime, variant: Variant, expression: Option<&Expression>) -> Result<Arc<Program>> {
    let program = Key::Gemm(variant, expression.cloned()).program(runtime)?;
    let allowed = program.kernel("gemm")?.max_group_size();
    if let Some(items) = variant.config.group_size().filter(|&items| items > allowed) {
        bail!(Unsupported, "matmul", "it needs {items} work-items in a group, and the driver allows {allowed}");
    }
    Ok(program)
}
