//! Writes the OpenCL C of an epilogue's fused expression.

use super::super::fused::elementwise::{functions, statements};
use crate::backend::opencl::dtype_token;
use crate::plan::{Action, Expression};

/// Defines the `evaluate` and the `prefetch_inputs` that `epilogue/store.cl` declares.
pub(super) fn evaluate_function(expression: &Expression) -> String {
    let mut readers = String::new();
    // All loads come before the arithmetic, so that they are in flight together.
    let mut loads = String::new();
    let mut prefetches = String::new();
    for (index, step) in expression.steps.iter().enumerate() {
        let Action::Load(input) = step.action else { continue };
        let dtype = dtype_token(step.dtype);
        let matrix = format!("(global const STORED({dtype})*)epilogue->inputs[{input}]");
        let read = format!("read{index}({matrix}, &epilogue->in_inputs[{input}], row, column, count)");
        readers += &format!("DEFINE_READ(read{index}, STORED({dtype}))\n");
        loads += &format!("    const WIDE(STORED({dtype})) bits{index} = {read};\n");
        prefetches += &format!("    PREFETCH({matrix} + position_in(&epilogue->in_inputs[{input}], row, column));\n");
    }
    let mut body = statements(&expression.steps, "epilogue->scalars");
    // The choice is made at run time, so that one program serves whichever value the caller holds.
    body += "    *second = product;\n";
    for step in expression.steps_from_product().skip(1) {
        body += &format!("    if (epilogue->second_step == {step}) *second = step{step};\n");
    }
    let heading = "INLINE AccVec evaluate(EVALUATE_PARAMETERS)";
    let functions = functions(&expression.steps);
    let result = expression.results[0];
    let prefetcher =
        format!("INLINE void prefetch_inputs(const Epilogue* epilogue, int row, int column) {{\n{prefetches}}}");
    format!("{readers}{functions}\n{prefetcher}\n{heading} {{\n{loads}{body}    return step{result};\n}}\n")
}
