//! What the families that take a fused expression share: its program key, its source text, and its launch.

pub(super) mod elementwise;
pub(super) mod pairs;
pub(super) mod space;

use smallvec::SmallVec;

use self::pairs::{PAIRS, Pairs};
use super::common::define;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, Cost, Grid, KernelStyle, PRELUDE, ProgramSource, Runtime, dtype_token};
use crate::buffer::Buffer;
use crate::plan::{Action, Expression, Fused, Step};
use crate::{DType, Result};
use space::{Access, Space, Tiling, Totals, Words};

pub(super) const SPACE: &str = include_str!("../../../../../kernels/fused/space.cl");
pub(super) const PADDING: &str = include_str!("../../../../../kernels/fused/padding.cl");
pub(super) const OPERANDS: &str = include_str!("../../../../../kernels/fused/operands.cl");

/// The fewest elements for which a family departs from its usual arrangement, since each other arrangement costs a
/// build.
pub(super) const WORTH_SPECIALISING: usize = 1 << 16;

/// The vectors in the cache of one input. `kernels/fused/operands.cl` explains those caches.
pub(super) const CACHED_VECTORS: usize = 128;

/// The CPU style rounds the number of inner axes up to a multiple of this, so that one program serves several ranks.
const CPU_AXIS_SLOTS: usize = 3;

/// Elements per vector: 16 bytes of the widest stored dtype on a GPU, and a whole register on a CPU.
pub(super) fn vector_width(runtime: &Runtime, stored: impl Iterator<Item = DType>) -> usize {
    match runtime.style() {
        KernelStyle::Gpu => 16 / stored.map(DType::size).max().unwrap_or(4),
        KernelStyle::Cpu if runtime.info().vector_widths.f32 >= 16 => 16,
        KernelStyle::Cpu => 8,
    }
}

/// Everything that a fused program's text depends on: no size, stride or scalar.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Key {
    expression: Expression,
    operands: usize,
    /// `None` for the CPU style, whose programs serve every class.
    class: Option<LayoutClass>,
    /// The length of the `Space` struct's arrays of inner axes.
    axis_slots: usize,
    width: usize,
    wide_index: bool,
    /// Whether the `Space` struct is too large for an argument.
    space_in_buffer: bool,
    cached: Cached,
    pairs: Option<Pairs>,
}

/// The gathered inputs that the CPU style of a map caches, with a bit for each input.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Cached {
    /// Those whose values repeat.
    pub values: u32,
    /// Those whose offsets repeat, each time from a later start.
    pub offsets: u32,
}

impl Cached {
    pub fn inputs(self) -> u32 {
        self.values | self.offsets
    }
}

/// What the GPU style builds into a program about the operands' layouts.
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
        let slots_at_a_time = if class.is_some() { 1 } else { CPU_AXIS_SLOTS };
        let axis_slots = (inner_axes.0 + inner_axes.1).max(1).next_multiple_of(slots_at_a_time);
        let argument_bytes = space.packed_size(axis_slots, fused.scalars.len()) + 8 * (operands + other_words);
        Key {
            expression: fused.expression.clone(),
            operands,
            class,
            axis_slots,
            width: space.width,
            wide_index: space.wide_index,
            space_in_buffer: argument_bytes > runtime.info().max_parameter_size,
            cached: Cached::default(),
            pairs: Pairs::of(space),
        }
    }

    /// For a kernel that stores its results itself, so that the output's layout changes nothing in `evaluate`.
    pub fn returning(mut self) -> Key {
        if let Some(class) = &mut self.class {
            class.accesses[self.operands - 1] = Access::Gathered;
        }
        self
    }

    /// Whether it only loads one input, in the way that a dense matrix is loaded.
    pub fn is_plain_load(&self) -> bool {
        let is_as_a_matrix = match &self.class {
            Some(class) => class.accesses[0] == Access::Dense && class.inner_axes == (0, 0),
            None => self.axis_slots == CPU_AXIS_SLOTS,
        };
        matches!(self.expression.steps[..], [Step { action: Action::Load(_), .. }]) && is_as_a_matrix
    }

    /// Elements per vector.
    pub fn width(&self) -> usize {
        self.width
    }

    pub fn caching(self, cached: Cached) -> Key {
        Key { cached, ..self }
    }

    /// The text that comes before a family's own files. It ends in the function `evaluate`, which `stores` the
    /// expression's results, or else returns its one result.
    pub fn source(&self, family: &str, stores: bool) -> ProgramSource {
        let steps = &self.expression.steps;
        let outputs = if stores { self.outputs() } else { Vec::new() };
        let mut text = String::from(PRELUDE);
        self.define_space(&mut text);
        self.define_buffers(&mut text, &outputs);
        text.extend([&elementwise::functions(steps), SPACE, OPERANDS]);
        if steps.iter().any(|step| matches!(step.action, Action::Overhang(..))) {
            text += PADDING;
        }
        if self.pairs.is_some() {
            text += PAIRS;
        }
        self.write_evaluate(&mut text, &outputs);
        ProgramSource::new(self.expression.name(family, stores), text)
    }

    /// An output for each result. They follow the inputs among the operands.
    fn outputs(&self) -> Vec<Output> {
        let Expression { steps, results } = &self.expression;
        let inputs = steps.iter().filter_map(|step| step.action.input()).count();
        let output = |(number, &step): (usize, &u8)| Output {
            operand: inputs + number,
            dtype: self.expression.result_dtype(number),
            step: step.into(),
        };
        results.iter().enumerate().map(output).collect()
    }

    /// The parameters of `space.cl` and `map.cl`.
    fn define_space(&self, text: &mut String) {
        define(text, "GPU_STYLE", u8::from(self.class.is_some()));
        define(text, "WIDTH", self.width);
        define(text, "INDEX_BITS", if self.wide_index { 64 } else { 32 });
        define(text, "INNER_AXES", self.axis_slots);
        if let Some(class) = &self.class {
            define(text, "INNER_COLUMN_AXES", class.inner_axes.0);
            define(text, "INNER_ROW_AXES", class.inner_axes.1);
        } else {
            define(text, "INNER_COLUMN_AXES", "space->inner_column_axes");
            define(text, "INNER_ROW_AXES", "space->inner_row_axes");
        }
        let scalars = self.expression.steps.iter().filter_map(|step| match step.action {
            Action::Scalar(scalar) | Action::Overhang(_, scalar, _) => Some(usize::from(scalar) + 1),
            _ => None,
        });
        define(text, "OPERANDS", self.operands);
        define(text, "SCALARS", scalars.max().unwrap_or(1));
        define(text, "CACHED", self.cached.inputs().count_ones());
        define(text, "CACHED_VALUES", self.cached.values);
        define(text, "CACHED_VECTORS", CACHED_VECTORS);
        define(text, "SPACE_IN_BUFFER", u8::from(self.space_in_buffer));
    }

    /// The operands' pointers, as parameters and as arguments.
    fn define_buffers(&self, text: &mut String, outputs: &[Output]) {
        let inputs = self.expression.steps.iter().filter_map(|step| match step.action {
            Action::Load(input) | Action::LoadMoved(input, _) => Some(("const ", step.dtype, usize::from(input))),
            _ => None,
        });
        let mut buffers = Vec::from_iter(inputs.chain(outputs.iter().map(|output| ("", output.dtype, output.operand))));
        if buffers.is_empty() {
            buffers.push(("const ", DType::U8, 0)); // never read; C has no empty place in a parameter list
        }
        let mut parameters = Vec::new();
        let mut arguments = Vec::new();
        for (qualifier, dtype, operand) in buffers {
            parameters.push(format!("{qualifier}global STORED({})* buffer{operand}", dtype_token(dtype)));
            arguments.push(format!("buffer{operand}"));
        }
        define(text, "OPERAND_BUFFERS", parameters.join(", "));
        define(text, "PASS_OPERANDS", arguments.join(", "));
    }

    /// Writes a statement for each step. With no outputs, the function returns the one result.
    fn write_evaluate(&self, text: &mut String, outputs: &[Output]) {
        const PARAMETERS: &str = "SPACE space, OPERAND_BUFFERS, const Row* row, INDEX column, INDEX count, bool whole";
        let Expression { steps, results } = &self.expression;
        let returns = match outputs {
            [] => format!("WIDE(VALUE({}))", dtype_token(self.expression.result_dtype(0))),
            _ => "void".into(),
        };
        *text += &format!("\nINLINE {returns} evaluate({PARAMETERS}) {{\n");
        // Loads come first: they overlap that way, and an output may be an input.
        let is_load = |&step: &usize| matches!(steps[step].action, Action::Load(_));
        text.extend((0..steps.len()).filter(is_load).map(|step| self.statement(step)));
        for step in 0..steps.len() {
            if !is_load(&step) {
                *text += &self.statement(step);
            }
            // Each result is stored as soon as it is made, which frees its registers.
            for &Output { operand, dtype, .. } in outputs.iter().filter(|output| output.step == step) {
                let access = self.access(operand);
                *text += &format!("    STORE({access}, {operand}, {}, step{step})\n", dtype_token(dtype));
            }
        }
        if outputs.is_empty() {
            *text += &format!("    return step{};\n", results[0]);
        }
        *text += "}\n\n";
    }

    fn access(&self, operand: usize) -> String {
        match &self.class {
            Some(class) => format!("{:?}", class.accesses[operand]).to_uppercase(),
            None => format!("space->operands[{operand}].access"),
        }
    }

    fn statement(&self, index: usize) -> String {
        let step = self.expression.steps[index];
        if let Some(statement) = self.pairs.and_then(|pairs| pairs.statement(step, index)) {
            return statement;
        }
        let dtype = dtype_token(step.dtype);
        match step.action {
            Action::Load(input) if self.cached.inputs() >> input & 1 == 1 => {
                let has_values = self.cached.values >> input & 1 == 1;
                let load = if has_values { "LOAD_CACHED_VALUES" } else { "LOAD_CACHED_OFFSETS" };
                let cache = (self.cached.inputs() % (1 << input)).count_ones();
                format!("    {load}({cache}, {input}, {dtype}, step{index})\n")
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
        // Only operands that move in vectors must be aligned. A reduction stores its results one at a time.
        let has_buffer = |&operand: &usize| fused.inputs.get(operand).is_none_or(|input| input.buffer.is_some());
        let mut in_vectors = (0..self.operands - usize::from(totals.is_some())).filter(has_buffer);
        // The CPU style casts no pointer to a vector type.
        let aligned = self.class.is_some() && in_vectors.all(|operand| space.is_aligned(operand));
        let words = space.pack(tiling, self.axis_slots, aligned, fused.scalars, totals.unwrap_or_default());
        let buffer = if self.space_in_buffer { Some(runtime.upload(bytemuck::cast_slice(&words))?) } else { None };
        Ok(SpaceArgument { words, buffer })
    }
}

/// An operand that `evaluate` stores, and the step that gives its values.
struct Output {
    operand: usize,
    dtype: DType,
    step: usize,
}

/// The packed `Space` struct, and its buffer if it is too large for an argument.
pub(super) struct SpaceArgument {
    words: Words,
    buffer: Option<Buffer>,
}

impl SpaceArgument {
    pub fn arg(&self) -> Arg<'_> {
        self.buffer.as_ref().map_or(Arg::Value(bytemuck::cast_slice(&self.words)), Arg::Buffer)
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

/// The cost of a launch that computes `fused`. `additions` is its other work on each element, counted in additions.
pub(super) fn cost(fused: &Fused<'_>, bytes_written: usize, additions: u64) -> Cost {
    /// What finding an element takes, and reading it again where it is broadcast, in additions.
    const FINDING: u64 = 8;
    let each = FINDING + additions + fused.expression.operations().map(|op| 2 * u64::from(op.cost())).sum::<u64>();
    let has_f64 = fused.expression.steps.iter().any(|step| step.dtype == DType::F64);
    Cost::new(fused.bytes_read().saturating_add(bytes_written) as u64, fused.flops())
        .as_slow_as((fused.numel() as u64).saturating_mul(each))
        .computed_in(if has_f64 { DType::F64 } else { DType::F32 })
}
