//! What the families that take a fused expression share: its program key, its source text, and its launch.

pub(super) mod elementwise;
pub(super) mod space;

use smallvec::SmallVec;

use super::common::define;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, KernelStyle, PRELUDE, ProgramSource, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{Action, Expression, Fused};
use crate::{DType, Result};
use space::{Access, Space, Tiling, Totals, Words};

const SPACE: &str = include_str!("../../../../../kernels/fused/space.cl");
const EDGES: &str = include_str!("../../../../../kernels/fused/padding.cl");
const OPERANDS: &str = include_str!("../../../../../kernels/fused/operands.cl");

/// Below this many elements the arrangement that suits most shapes is kept, since another would cost a build.
pub(super) const WORTH_SPECIALISING: usize = 1 << 16;

/// The most vectors of an input that a work-item keeps.
pub(super) const KEPT_VECTORS: usize = 128;

/// Elements per vector: 16 bytes of the widest stored dtype on a GPU, and a whole register on a CPU.
pub(super) fn vector_width(runtime: &Runtime, stored: impl Iterator<Item = DType>) -> usize {
    match runtime.style() {
        KernelStyle::Gpu => 16 / stored.map(DType::size).max().unwrap_or(4),
        KernelStyle::Cpu => {
            if runtime.info().vector_widths.f32 >= 16 {
                16
            } else {
                8
            }
        }
    }
}

/// Everything that a fused program's text depends on: no size, stride or scalar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    expression: Expression,
    operands: usize,
    /// `None` for the CPU style, whose programs serve every class.
    class: Option<LayoutClass>,
    /// For inner axes.
    room: usize,
    width: usize,
    wide_index: bool,
    spilled: bool,
    kept: Kept,
}

/// What the CPU style of a map works out once for its scattered inputs, with a bit for each input.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Kept {
    pub values: u32,
    /// Only the pattern of their places.
    pub patterns: u32,
}

impl Kept {
    pub fn inputs(self) -> u32 {
        self.values | self.patterns
    }
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct LayoutClass {
    /// For the inputs, then the outputs.
    accesses: SmallVec<[Access; 16]>,
    inner_axes: (usize, usize),
}

impl Key {
    /// Besides the space and its operands' pointers, the kernel takes at most `other_words` of 8 bytes.
    pub fn new(runtime: &Runtime, fused: &Fused<'_>, space: &Space, other_words: usize) -> Key {
        let operands = space.operands();
        let access = |operand: usize| match fused.inputs.get(operand) {
            Some(input) if input.buffer.is_none() => Access::Gathered,
            _ => space.access(operand),
        };
        let inner_axes = space.inner_axes();
        let class = (runtime.style() == KernelStyle::Gpu)
            .then(|| LayoutClass { accesses: (0..operands).map(access).collect(), inner_axes });
        let room = (inner_axes.0 + inner_axes.1).max(1).next_multiple_of(if class.is_some() { 1 } else { 3 });
        let argument_bytes = space.packed_size(room, fused.scalars.len()) + 8 * (operands + other_words);
        Key {
            expression: fused.expression.clone(),
            operands,
            class,
            room,
            width: space.width,
            wide_index: space.wide_index,
            spilled: argument_bytes > runtime.info().max_parameter_size,
            kept: Kept::default(),
        }
    }

    pub fn keeping(self, kept: Kept) -> Key {
        Key { kept, ..self }
    }

    /// The text up to the family's own: `evaluate` either stores its results, or returns its one result.
    pub fn source(&self, family: &str, stores: bool) -> ProgramSource {
        let Expression { steps, results } = &self.expression;
        let inputs = steps.iter().filter_map(|step| step.action.input()).count();
        let loads = steps.iter().filter_map(|step| match step.action {
            Action::Load(input) | Action::LoadMoved(input, _) => Some(("const ", step.dtype, usize::from(input))),
            _ => None,
        });
        let outputs = (0..results.len())
            .filter(|_| stores)
            .map(|result| ("", self.expression.result_dtype(result), inputs + result));
        let mut buffers: Vec<_> = loads.chain(outputs.clone()).collect();
        if buffers.is_empty() {
            buffers.push(("const ", DType::U8, 0)); // never read; C has no empty place in a parameter list
        }
        let declare = |&(qualifier, dtype, operand): &(&str, DType, usize)| {
            format!("{qualifier}global STORED({})* buffer{operand}", dtype_token(dtype))
        };

        let mut text = String::from(PRELUDE);
        let scalars = steps.iter().filter_map(|step| match step.action {
            Action::Scalar(scalar) | Action::Overhang(_, scalar, _) => Some(usize::from(scalar) + 1),
            _ => None,
        });
        define(&mut text, "GPU_STYLE", u8::from(self.class.is_some()));
        define(&mut text, "WIDTH", self.width);
        define(&mut text, "INDEX_BITS", if self.wide_index { 64 } else { 32 });
        define(&mut text, "INNER_AXES", self.room);
        let fixed = self.class.as_ref().map(|class| (class.inner_axes.0.to_string(), class.inner_axes.1.to_string()));
        let (columns, rows) = fixed.unwrap_or(("space->inner_column_axes".into(), "space->inner_row_axes".into()));
        define(&mut text, "INNER_COLUMN_AXES", columns);
        define(&mut text, "INNER_ROW_AXES", rows);
        define(&mut text, "OPERANDS", self.operands);
        define(&mut text, "SCALARS", scalars.max().unwrap_or(1));
        define(&mut text, "KEPT", self.kept.inputs().count_ones());
        define(&mut text, "KEPT_INPUTS", self.kept.values);
        define(&mut text, "KEPT_VECTORS", KEPT_VECTORS);
        define(&mut text, "SPILLED", u8::from(self.spilled));
        define(&mut text, "OPERAND_BUFFERS", buffers.iter().map(declare).collect::<Vec<_>>().join(", "));
        define(
            &mut text,
            "PASS_OPERANDS",
            buffers.iter().map(|buffer| format!("buffer{}", buffer.2)).collect::<Vec<_>>().join(", "),
        );
        text.extend([&elementwise::functions(steps), SPACE, OPERANDS]);
        if steps.iter().any(|step| matches!(step.action, Action::Overhang(..))) {
            text += EDGES;
        }

        let returns = if stores {
            "void".into()
        } else {
            format!("WIDE(VALUE({}))", dtype_token(self.expression.result_dtype(0)))
        };
        text += &format!(
            "\nINLINE {returns} evaluate(SPACE space, OPERAND_BUFFERS, const Row* row, INDEX column, INDEX count, bool whole) {{\n"
        );
        // Loads come first: they overlap that way, and an output may be an input.
        let is_load = |&step: &usize| matches!(steps[step].action, Action::Load(_));
        text.extend((0..steps.len()).filter(is_load).map(|step| self.statement(step)));
        for step in 0..steps.len() {
            if !is_load(&step) {
                text += &self.statement(step);
            }
            // Each result leaves as soon as it is made, which frees its registers.
            for ((_, dtype, operand), _) in
                outputs.clone().zip(results).filter(|(_, result)| usize::from(**result) == step)
            {
                text +=
                    &format!("    STORE({}, {operand}, {}, step{step})\n", self.access(operand), dtype_token(dtype));
            }
        }
        text += &if stores { "}\n\n".into() } else { format!("    return step{};\n}}\n\n", results[0]) };

        ProgramSource::new(self.expression.name(family, stores), text)
    }

    fn access(&self, operand: usize) -> String {
        match &self.class {
            Some(class) => format!("{:?}", class.accesses[operand]).to_uppercase(),
            None => format!("space->operands[{operand}].access"),
        }
    }

    fn statement(&self, index: usize) -> String {
        let step = self.expression.steps[index];
        let dtype = dtype_token(step.dtype);
        match step.action {
            Action::Load(input) if self.kept.inputs() >> input & 1 == 1 => {
                let load = if self.kept.values >> input & 1 == 1 { "LOAD_KEPT" } else { "LOAD_BY_PATTERN" };
                format!(
                    "    {load}({}, {input}, {dtype}, step{index})\n",
                    (self.kept.inputs() % (1 << input)).count_ones()
                )
            }
            Action::LoadMoved(input, by) => {
                format!("    LOAD_MOVED({}, {input}, {dtype}, step{by}, step{index})\n", self.access(input.into()))
            }
            Action::Overhang(input, size, wrap) => {
                format!("    OVERHANG({input}, {size}, {}, {dtype}, step{index})\n", format!("{wrap:?}").to_uppercase())
            }
            Action::Load(input) => format!("    LOAD({}, {input}, {dtype}, step{index})\n", self.access(input.into())),
            Action::Position(input) => format!("    POSITION({input}, step{index})\n"),
            Action::Scalar(scalar) => format!("    SCALAR({scalar}, {dtype}, step{index})\n"),
            Action::Product => unreachable!("only an epilogue reads a product"),
            Action::Apply(op, arguments) => elementwise::statement(&self.expression.steps, index, op, arguments),
        }
    }

    /// The first argument of each of the program's kernels.
    pub fn space_argument(
        &self,
        runtime: &Runtime,
        fused: &Fused<'_>,
        space: &Space,
        tiling: Tiling,
        totals: Option<Totals>,
    ) -> Result<SpaceArgument> {
        // A reduction stores its results one at a time, and the CPU style casts no pointer.
        let mut moved = (0..self.operands - usize::from(totals.is_some()))
            .filter(|&operand| fused.inputs.get(operand).is_none_or(|input| input.buffer.is_some()));
        let aligned = self.class.is_some() && moved.all(|operand| space.is_aligned(operand));
        let words = space.pack(tiling, self.room, aligned, fused.scalars, totals.unwrap_or_default());
        let spilled = if self.spilled { Some(runtime.upload(bytemuck::cast_slice(&words))?) } else { None };
        Ok(SpaceArgument { words, spilled })
    }
}

pub(super) struct SpaceArgument {
    words: Words,
    spilled: Option<Buffer>,
}

impl SpaceArgument {
    pub fn arg(&self) -> Arg<'_> {
        self.spilled.as_ref().map_or(Arg::Value(bytemuck::cast_slice(&self.words)), Arg::Buffer)
    }
}

pub(super) fn input_args<'a>(fused: &Fused<'a>) -> impl Iterator<Item = Arg<'a>> {
    fused.inputs.iter().filter_map(|input| input.buffer.map(Arg::Buffer))
}

/// The first arguments of a kernel whose `evaluate` returns its result. `spare` stands in if it loads nothing.
pub(super) fn reading_args<'a>(
    packed: &'a SpaceArgument,
    fused: &Fused<'a>,
    spare: &'a Buffer,
) -> SmallVec<[Arg<'a>; 8]> {
    let mut args: SmallVec<_> = std::iter::once(packed.arg()).chain(input_args(fused)).collect();
    if args.len() == 1 {
        args.push(Arg::Buffer(spare));
    }
    args
}

pub(super) fn grid(space: &Space, tiling: Tiling) -> Grid {
    let (down, across) = space.tiles(tiling);
    Grid { groups: down * across, group_size: tiling.group_size }
}

/// Besides the expression, each element takes as long as `additions`.
pub(super) fn cost(fused: &Fused<'_>, bytes_written: usize, additions: u64) -> Cost {
    /// What finding an element takes, and reading it again where it is broadcast, in additions.
    const FINDING: u64 = 8;
    let each = FINDING + additions + fused.expression.operations().map(|op| 2 * u64::from(op.cost())).sum::<u64>();
    let has_f64 = fused.expression.steps.iter().any(|step| step.dtype == DType::F64);
    Cost::new(fused.bytes_read().saturating_add(bytes_written) as u64, fused.flops())
        .as_slow_as((fused.numel() as u64).saturating_mul(each))
        .computed_in(if has_f64 { DType::F64 } else { DType::F32 })
}
