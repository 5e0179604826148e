//! The fused expression that may finish a product: its text, its arguments, and whether it is worth a program.

use std::sync::Mutex;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use super::super::fused::elementwise::{functions, statement};
use crate::backend::opencl::dtype_token;
use crate::plan::gemm::{Epilogue, MAX_EPILOGUE_INPUTS, MAX_EPILOGUE_SCALARS};
use crate::plan::{Action, Expression};
use crate::sync::lock;

/// Each expression costs a build of every kernel that it meets. A device fuses this many, and runs the rest apart.
pub(super) const MOST_EXPRESSIONS: usize = 64;

/// The expressions that a device has met, each with whether it is still fused.
#[derive(Default)]
pub(super) struct Expressions(Mutex<FxHashMap<Expression, bool>>);

impl Expressions {
    pub fn admit(&self, expression: &Expression) -> bool {
        let mut met = lock(&self.0);
        if !met.contains_key(expression) && met.len() < MOST_EXPRESSIONS {
            met.insert(expression.clone(), true);
        }
        met.get(expression) == Some(&true)
    }

    pub fn refuse(&self, expression: &Expression) {
        lock(&self.0).insert(expression.clone(), false);
    }
}

/// The end of `Product` in `product.cl`, where there is an expression.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub(super) struct Arguments {
    inputs: [[i64; 3]; MAX_EPILOGUE_INPUTS],
    scalars: [u64; MAX_EPILOGUE_SCALARS],
    applies: u64,
}

impl Arguments {
    pub fn new(epilogue: &Epilogue<'_>, transposed: bool, applies: bool) -> Arguments {
        let mut arguments = Arguments { applies: applies.into(), ..Zeroable::zeroed() };
        arguments.scalars[..epilogue.scalars.len()].copy_from_slice(epilogue.scalars);
        for (place, input) in epilogue.inputs.iter().enumerate() {
            let stride = |axis: bool| input.layout.strides[usize::from(axis)] as i64;
            arguments.inputs[place] = [input.layout.offset as i64, stride(transposed), stride(!transposed)];
        }
        arguments
    }
}

/// Defines the `evaluate` that `epilogue/finish.cl` declares.
pub(super) fn text(expression: &Expression) -> String {
    let mut readers = String::new();
    let mut loads = String::new();
    let mut body = String::new();
    for (index, step) in expression.steps.iter().enumerate() {
        let dtype = dtype_token(step.dtype);
        let declare = |value: &str| format!("    const WIDE(VALUE({dtype})) step{index} = {value};\n");
        match step.action {
            // These come first, so that they are in flight together.
            Action::Load(input) => {
                readers += &format!("DEFINE_READ(read{index}, STORED({dtype}))\n");
                loads += &format!(
                    "    const WIDE(STORED({dtype})) bits{index} = read{index}(\
                     (global const STORED({dtype})*)to->inputs[{input}], &to->in_inputs[{input}], row, column, count);\n"
                );
                body += &declare(&format!("UNPACK({dtype}, WIDTH, bits{index})"));
            }
            Action::Scalar(scalar) => {
                body += &declare(&format!("(WIDE(VALUE({dtype})))FROM_WORD({dtype}, to->scalars[{scalar}])"));
            }
            Action::Product => body += &declare("product"),
            Action::Apply(op, arguments) => body += &statement(&expression.steps, index, op, arguments),
            Action::Position(_) | Action::LoadMoved(..) | Action::Overhang(..) => {
                unreachable!("an epilogue reads no positions")
            }
        }
    }
    let heading = "INLINE Sums evaluate(const Target* to, int row, int column, int count, Sums product)";
    let functions = functions(&expression.steps);
    let result = expression.results[0];
    format!("{readers}{functions}\n{heading} {{\n{loads}{body}    return step{result};\n}}\n")
}
