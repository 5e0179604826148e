//! Compiles a fused expression into instructions for the register machine of `kernels/map/general.cl`.

use bytemuck::{Pod, Zeroable};
use smallvec::SmallVec;

use super::operations::{self, Operation, OperationSet};
use crate::DType;
use crate::ops::Op;
use crate::plan::{Action, Fused, Step};

/// Each step holds at most one register, and a store needs one more.
pub(super) const MAX_REGISTERS: usize = Fused::MAX_STEPS + 1;

/// The instructions that are not operations. The opcodes of those follow.
#[derive(Debug, Clone, Copy)]
pub(super) enum Opcode {
    NarrowScalar,
    WideScalar,
    Position,
    Overhang,
    Load,
    LoadMoved,
    Store,
    OfFirstOperation,
}

impl Opcode {
    /// With their names in the kernel.
    pub const ALL: [(Opcode, &str); 8] = [
        (Opcode::NarrowScalar, "OPCODE_NARROW_SCALAR"),
        (Opcode::WideScalar, "OPCODE_WIDE_SCALAR"),
        (Opcode::Position, "OPCODE_POSITION"),
        (Opcode::Overhang, "OPCODE_OVERHANG"),
        (Opcode::Load, "OPCODE_LOAD"),
        (Opcode::LoadMoved, "OPCODE_LOAD_MOVED"),
        (Opcode::Store, "OPCODE_STORE"),
        (Opcode::OfFirstOperation, "OPCODE_OF_FIRST_OPERATION"),
    ];
}

/// The kernel's struct of that name.
#[repr(C)]
#[derive(Clone, Copy, Default, Pod, Zeroable)]
pub(super) struct Instruction {
    word: u64,
    opcode: u16,
    result: u8,
    arguments: [u8; 3],
    operand: u16,
    buffer: u16,
    bytes: u16,
    wrap: u32,
}

impl Instruction {
    fn new(opcode: Opcode) -> Instruction {
        Instruction { opcode: opcode as u16, ..Instruction::default() }
    }
}

#[derive(Default)]
pub(super) struct Code {
    pub instructions: SmallVec<[Instruction; 32]>,
    pub registers: usize,
    /// What the program must have to run it.
    pub operations: OperationSet,
    /// Registers whose values are no longer needed.
    free: SmallVec<[u8; 16]>,
}

impl Code {
    /// The operands are the inputs and then an output for each result, and so are the buffers. Positions are computed
    /// in 32 bits.
    pub fn of(fused: &Fused<'_>) -> Code {
        let steps = &fused.expression.steps;
        let last_uses = last_uses(fused);
        let mut code = Code::default();
        let mut registers = SmallVec::<[u8; 32]>::new();
        for index in 0..steps.len() {
            let register = code.take_register();
            code.compute(fused, steps[index], &registers, register);
            registers.push(register);
            let dead = (0..=index).filter(|&step| last_uses[step] == index);
            code.free.extend(dead.map(|step| registers[step]));
        }

        // The stores come last, since an output may be an input.
        let packed = code.take_register();
        for (number, &step) in fused.expression.results.iter().enumerate() {
            let dtype = steps[usize::from(step)].dtype;
            let mut register = registers[usize::from(step)];
            if is_narrow(dtype) {
                code.operate(Operation::Pack(dtype), [register; 3], packed);
                register = packed;
            }
            let store = access(Opcode::Store, fused, fused.inputs.len() + number, dtype);
            code.instructions.push(Instruction { arguments: [register; 3], ..store });
        }
        code
    }

    fn take_register(&mut self) -> u8 {
        self.free.pop().unwrap_or_else(|| {
            self.registers += 1;
            (self.registers - 1) as u8
        })
    }

    /// Leaves a step's value in `result`. `registers` hold those of the steps before it.
    fn compute(&mut self, fused: &Fused<'_>, Step { action, dtype }: Step, registers: &[u8], result: u8) {
        let dtype_of = |step: u8| fused.expression.steps[usize::from(step)].dtype;
        let register_of = |step: u8| registers[usize::from(step)];
        let in_place = [result; 3];
        match action {
            Action::Load(input) => {
                self.instructions.push(Instruction { result, ..access(Opcode::Load, fused, input.into(), dtype) });
                self.unpack(dtype, result);
            }
            Action::LoadMoved(input, by) => {
                self.operate(Operation::of(Op::Cast, dtype_of(by), DType::I32), [register_of(by); 3], result);
                let load = access(Opcode::LoadMoved, fused, input.into(), dtype);
                self.instructions.push(Instruction { result, arguments: in_place, ..load });
                self.unpack(dtype, result);
            }
            Action::Position(input) => {
                self.instructions.push(Instruction {
                    result,
                    operand: input.into(),
                    ..Instruction::new(Opcode::Position)
                });
                self.operate(Operation::of(Op::Cast, DType::I32, dtype), in_place, result);
            }
            Action::Overhang(input, size, wrap) => {
                let word = fused.scalars[usize::from(size)];
                let overhang = Instruction { word, wrap: wrap as u32, ..Instruction::new(Opcode::Overhang) };
                self.instructions.push(Instruction { result, operand: input.into(), ..overhang });
                self.operate(Operation::of(Op::Cast, DType::I32, dtype), in_place, result);
            }
            Action::Scalar(scalar) => {
                let opcode = if dtype.size() == 8 { Opcode::WideScalar } else { Opcode::NarrowScalar };
                let word = fused.scalars[usize::from(scalar)];
                self.instructions.push(Instruction { word, result, ..Instruction::new(opcode) });
            }
            Action::Apply(op, arguments) => {
                self.operate(Operation::of(op, dtype_of(arguments[0]), dtype), arguments.map(register_of), result);
                if is_narrow(dtype) {
                    self.operate(Operation::Pack(dtype), in_place, result);
                    self.unpack(dtype, result);
                }
            }
            Action::Product => unreachable!("only an epilogue reads a product"),
        }
    }

    fn unpack(&mut self, dtype: DType, register: u8) {
        if is_narrow(dtype) {
            self.operate(Operation::Unpack(dtype), [register; 3], register);
        }
    }

    fn operate(&mut self, operation: Operation, arguments: [u8; 3], result: u8) {
        let (number, set) = operations::look_up(operation);
        self.operations = self.operations.max(set);
        let opcode = Opcode::OfFirstOperation as u16 + number;
        self.instructions.push(Instruction { opcode, result, arguments, ..Instruction::default() });
    }
}

fn is_narrow(dtype: DType) -> bool {
    dtype != dtype.computed_in()
}

/// A load or a store of this operand.
fn access(opcode: Opcode, fused: &Fused<'_>, operand: usize, dtype: DType) -> Instruction {
    let without_buffers = fused.inputs.iter().take(operand).filter(|input| input.buffer.is_none()).count();
    let buffer = (operand - without_buffers) as u16;
    Instruction { operand: operand as u16, buffer, bytes: dtype.size() as u16, ..Instruction::new(opcode) }
}

/// For each step, the last step that needs its value. A result is needed after them all.
fn last_uses(fused: &Fused<'_>) -> SmallVec<[usize; 32]> {
    let steps = &fused.expression.steps;
    let mut last_uses = SmallVec::from_iter(0..steps.len());
    for (index, step) in steps.iter().enumerate() {
        let arguments = match &step.action {
            Action::Apply(_, arguments) => &arguments[..],
            Action::LoadMoved(_, by) => std::slice::from_ref(by),
            _ => &[],
        };
        arguments.iter().for_each(|&argument| last_uses[usize::from(argument)] = index);
    }
    fused.expression.results.iter().for_each(|&result| last_uses[usize::from(result)] = steps.len());
    last_uses
}
