//! The text of a general program.

use super::super::common::{define, is_gpu};
use super::super::fused::{self, elementwise};
use super::code::{MAX_REGISTERS, Opcode};
use super::operations::OperationSet;
use crate::backend::Backend;
use crate::backend::opencl::{PRELUDE, ProgramSource, Runtime};
use crate::layout::MAX_AXES;
use crate::plan::Fused;

const GENERAL: &str = include_str!("../../../../../kernels/map/general.cl");

/// Enough for any space.
pub(super) const AXIS_SLOTS: usize = MAX_AXES - 1;

pub(super) fn source(runtime: &Runtime, operations: OperationSet) -> ProgramSource {
    let mut text = String::from(PRELUDE);
    let numbers = [
        ("GPU_STYLE", usize::from(is_gpu(runtime))),
        ("WIDTH", super::width(runtime)),
        ("INDEX_BITS", 32),
        ("INNER_AXES", AXIS_SLOTS),
        // The operands are the last field of the Space, so the host can leave off those that it does not have.
        ("OPERANDS", Fused::MAX_STEPS + Fused::MAX_BUFFERS),
        ("SCALARS", 1),
        ("CACHED", 0),
        ("SPACE_IN_BUFFER", 1),
        ("MAX_REGISTERS", MAX_REGISTERS),
    ];
    for (name, number) in numbers {
        define(&mut text, name, number);
    }
    for (opcode, name) in Opcode::ALL {
        define(&mut text, name, opcode as u16);
    }
    define(&mut text, "INNER_COLUMN_AXES", "space->inner_column_axes");
    define(&mut text, "INNER_ROW_AXES", "space->inner_row_axes");
    text += &elementwise::functions_with(operations > OperationSet::Common);
    text.extend([fused::SPACE, fused::OPERANDS, fused::PADDING, GENERAL]);
    text += &operations.operate_function(Opcode::OfFirstOperation as u16, runtime.info().fp64, is_gpu(runtime));
    ProgramSource::new(operations.name(), text)
}
