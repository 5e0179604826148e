//! The check of a general program on first use: its loads, stores and registers. The self-test covers each operation.

use super::super::checks::{Tolerance, compare};
use super::super::fused::space::{Space, Tiling};
use super::code::Code;
use super::operations::OperationSet;
use super::{Interpreter, source};
use crate::backend::opencl::Runtime;
use crate::ops::{Binary, Op};
use crate::plan::{Action, Expression, Fused, Input, Map, Plan};
use crate::{DType, Result, Scalar};

const SHAPE: [usize; 2] = [7, 71];

pub(super) fn build_and_check(runtime: &Runtime, operations: OperationSet) -> Result<()> {
    runtime.program(&operations, || source(runtime, operations))?;
    if !runtime.checks_every_kernel() {
        return Ok(());
    }
    compare(runtime, "map", Tolerance::EXACT, |side| {
        let arrays = [
            side.numbers(&SHAPE, DType::Bool, 0)?,
            side.numbers(&[SHAPE[1], SHAPE[0]], DType::F16, 1)?.transposed(),
            side.numbers(&SHAPE, DType::I64, 2)?,
            side.numbers(&SHAPE, DType::F32, 3)?,
        ];
        let arrays = arrays.each_ref().map(|array| array.strided());
        let inputs = arrays.each_ref().map(|array| Input {
            buffer: Some(array.buffer),
            dtype: array.dtype,
            layout: &array.layout,
        });
        let scalars = &[Scalar::from(3.0).to_word(DType::F32)];
        let fused = Fused { expression: &expression(), shape: &SHAPE, inputs: &inputs, scalars };
        let results = side.blank(&SHAPE, DType::BF16)?;
        let plan = Map { fused, outputs: &[results.strided()] };
        if side.is_device {
            let interpreter = Interpreter::new(runtime, Code::of(&plan.fused), operations)?;
            let across = interpreter.group_size;
            let tiling = Tiling { rows: 1, vectors: across, across, group_size: across };
            interpreter.launch(runtime, &plan, &Space::along_last_axis(&plan.fused, super::width(runtime)), tiling)?;
        } else {
            side.run(Plan::Map(plan))?;
        }
        side.read(&[&results])
    })
}

/// `where(mask, halves * 3, longs) + floats`, as bf16.
fn expression() -> Expression {
    let mut expression = Expression::default();
    let mask = expression.push(Action::Load(0), DType::Bool);
    let halves = expression.push(Action::Load(1), DType::F16);
    let longs = expression.push(Action::Load(2), DType::I64);
    let floats = expression.push(Action::Load(3), DType::F32);
    let three = expression.push(Action::Scalar(0), DType::F32);
    let halves = expression.cast(halves, DType::F32);
    let longs = expression.cast(longs, DType::F32);
    let tripled = expression.apply(Op::Binary(Binary::Mul), &[halves, three], DType::F32);
    let picked = expression.apply(Op::Select, &[mask, tripled, longs], DType::F32);
    let sum = expression.apply(Op::Binary(Binary::Add), &[picked, floats], DType::F32);
    let result = expression.cast(sum, DType::BF16);
    expression.results.push(result);
    expression
}
