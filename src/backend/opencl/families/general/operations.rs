//! The operations that a general program has, and their OpenCL C.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::super::fused::elementwise;
use crate::DType;
use crate::backend::opencl::dtype_token;
use crate::ops::{Binary, DTypeRule, Op, Unary};
use crate::plan::{Action, Step};

/// The types that kernels compute in.
const VALUE_TYPES: [DType; 6] = [DType::I32, DType::U32, DType::I64, DType::U64, DType::F32, DType::F64];

/// What one opcode of the interpreter computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operation {
    /// From operands of a value type to a result that is not yet rounded to its dtype.
    Apply {
        op: Op,
        from: DType,
        to: DType,
    },
    /// From the values of a narrow dtype to its bits, with rounding.
    Pack(DType),
    Unpack(DType),
}

impl Operation {
    /// The operation of a step with the dtype `to`, whose first argument has the dtype `from`.
    pub fn of(op: Op, from: DType, to: DType) -> Operation {
        let to = match op {
            // These conversions depend on the very dtype.
            Op::Cast if to == DType::Bool || (from.is_float() && to.is_integer()) => to,
            Op::Select if to.size() == 8 => DType::U64,
            Op::Select => DType::U32,
            _ => to.computed_in(),
        };
        Operation::Apply { op, from: from.computed_in(), to }
    }

    /// Every operation that a step can have.
    fn all() -> Vec<Operation> {
        let mut all = Vec::new();
        for &dtype in DType::ALL.iter().filter(|&&dtype| dtype != dtype.computed_in()) {
            all.extend([Operation::Pack(dtype), Operation::Unpack(dtype)]);
        }
        let unary = Unary::ALL.iter().map(|&op| (Op::Unary(op), op.row()));
        let binary = Binary::ALL.iter().map(|&op| (Op::Binary(op), op.row()));
        for (op, row) in unary.chain(binary) {
            for from in VALUE_TYPES.into_iter().filter(|&from| row.is_defined_for(from)) {
                all.push(Operation::of(op, from, if row.rule == DTypeRule::Test { DType::Bool } else { from }));
            }
        }
        for &to in DType::ALL {
            all.extend(VALUE_TYPES.map(|from| Operation::of(Op::Cast, from, to)));
            all.push(Operation::of(Op::Select, DType::Bool, to));
        }
        all.extend([false, true].map(|second| Operation::of(Op::Random { second }, DType::U64, DType::U64)));
        all
    }

    /// The smallest set that has it.
    pub fn set(self) -> OperationSet {
        let Operation::Apply { op, from, .. } = self else { return OperationSet::Common };
        let is_common = match (op, from) {
            (Op::Cast | Op::Select | Op::Random { .. }, _) => true,
            (_, DType::F32) => is_simple(op) || NETWORK_FUNCTIONS.contains(&op),
            (Op::Binary(Binary::Remainder | Binary::FloorDivide), DType::I64) => true,
            (_, DType::I32 | DType::I64 | DType::F64) => is_simple(op),
            _ => matches!(op, Op::Binary(op) if UNSIGNED_OPERATIONS.contains(&op)),
        };
        match from {
            _ if is_common => OperationSet::Common,
            DType::F64 => OperationSet::All,
            _ => OperationSet::Rare,
        }
    }

    fn uses_f64(self) -> bool {
        matches!(self, Operation::Apply { from: DType::F64, .. } | Operation::Apply { to: DType::F64, .. })
    }

    /// Statements that read the registers `first`, `second` and `third`, and write `result`.
    fn statements(self) -> String {
        let (op, from, to) = match self {
            Operation::Pack(dtype) => return format!("    PACK_REGISTER({});\n", dtype_token(dtype)),
            Operation::Unpack(dtype) => return format!("    UNPACK_REGISTER({});\n", dtype_token(dtype)),
            Operation::Apply { op, from, to } => (op, from, to),
        };
        let arguments: &[DType] = match op {
            Op::Cast | Op::Unary(_) => &[from],
            Op::Binary(_) => &[from, from],
            Op::Select => &[from, to, to],
            Op::Random { .. } => &[from, from, from],
        };
        let mut text = String::new();
        for (step, (&dtype, register)) in arguments.iter().zip(["first", "second", "third"]).enumerate() {
            let value = format!("VALUE({})", dtype_token(dtype));
            text += &format!("    const WIDE({value}) step{step} = GET({value}, {register});\n");
        }
        let steps = [from, from, from, to].map(|dtype| Step { action: Action::Scalar(0), dtype });
        text += &elementwise::statement(&steps, 3, op, [0, 1, 2]);
        text + &format!("    PUT(VALUE({}), result, step3);\n", dtype_token(to))
    }
}

/// Whether it is a few instructions.
fn is_simple(op: Op) -> bool {
    op.cost() < 16 && op != Op::Binary(Binary::NextAfter)
}

/// The other functions that networks, their losses and their gradients use.
const NETWORK_FUNCTIONS: [Op; 15] = [
    Op::Unary(Unary::Rsqrt),
    Op::Unary(Unary::Exp),
    Op::Unary(Unary::Log),
    Op::Unary(Unary::Log1p),
    Op::Unary(Unary::Sin),
    Op::Unary(Unary::Cos),
    Op::Unary(Unary::Tanh),
    Op::Unary(Unary::Erf),
    Op::Unary(Unary::Ndtr),
    Op::Unary(Unary::Sigmoid),
    Op::Unary(Unary::Gelu),
    Op::Unary(Unary::GeluTanh),
    Op::Unary(Unary::Silu),
    Op::Unary(Unary::Softplus),
    Op::Binary(Binary::Pow),
];

/// What random numbers, counts and checks of indices need of u32 and u64.
const UNSIGNED_OPERATIONS: [Binary; 8] =
    [Binary::Add, Binary::Mul, Binary::MulHigh, Binary::Shr, Binary::Eq, Binary::Ne, Binary::Lt, Binary::Ge];

/// Which operations a general program has. Each set includes those before it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum OperationSet {
    /// Arithmetic, comparisons and conversions in every type, and the functions of f32 that networks use.
    #[default]
    Common,
    /// The other functions of f32 and of integers.
    Rare,
    /// The functions of f64.
    All,
}

impl OperationSet {
    pub fn name(self) -> &'static str {
        match self {
            OperationSet::Common => "general map",
            OperationSet::Rare => "general map with rare functions",
            OperationSet::All => "general map with f64 functions",
        }
    }

    /// About how many maps' own programs PoCL builds in the time that this set's takes.
    pub fn build_in_maps(self) -> u32 {
        match self {
            OperationSet::Common => 3,
            OperationSet::Rare => 8,
            OperationSet::All => 16,
        }
    }

    /// Defines the function `operate`. An operation's opcode is its number plus `first_opcode`.
    pub fn operate_function(self, first_opcode: u16, has_f64: bool, is_gpu: bool) -> String {
        let has = |operation: Operation, set: OperationSet| set <= self && (has_f64 || !operation.uses_f64());
        let numbered = NUMBERS.iter().filter(|&(&operation, &(_, set))| has(operation, set));
        let mut cases = Vec::from_iter(numbered.map(|(&operation, &(number, _))| (first_opcode + number, operation)));
        cases.sort_by_key(|&(opcode, _)| opcode);
        let parameters = "uint opcode, REGISTERS result, REGISTERS first, REGISTERS second, REGISTERS third";
        let body = if is_gpu { binary_search(&cases) } else { switch(&cases) };
        format!("\nINLINE void operate({parameters}) {{\n{body}}}\n")
    }
}

fn switch(cases: &[(u16, Operation)]) -> String {
    let case =
        |&(opcode, operation): &(u16, Operation)| format!("case {opcode}: {{\n{}}} break;\n", operation.statements());
    format!("switch (opcode) {{\n{}}}\n", String::from_iter(cases.iter().map(case)))
}

/// Mesa turns a `switch` into a chain of nested conditions, which is slow, and deep enough to crash llvmpipe.
fn binary_search(cases: &[(u16, Operation)]) -> String {
    if let [(_, operation)] = cases {
        return operation.statements();
    }
    let (low, high) = cases.split_at(cases.len() / 2);
    format!("if (opcode < {}) {{\n{}}} else {{\n{}}}\n", high[0].0, binary_search(low), binary_search(high))
}

static NUMBERS: LazyLock<FxHashMap<Operation, (u16, OperationSet)>> = LazyLock::new(|| {
    let mut numbers = FxHashMap::default();
    for operation in Operation::all() {
        let next = numbers.len() as u16;
        numbers.entry(operation).or_insert((next, operation.set()));
    }
    numbers
});

/// An operation's number, which is the same in every program, and the smallest set that has it.
pub(super) fn look_up(operation: Operation) -> (u16, OperationSet) {
    NUMBERS[&operation]
}
