//! `Tensor::from_expr`. The text is parsed here and becomes ordinary tensor operations, so no compiler ever sees it.

mod constants;
mod functions;
mod parse;
mod tokens;

use crate::args::Value;
use crate::error::{Error, Result, bail};
use crate::{DType, Tensor};
use functions::ScalarContext;
use parse::Step;

const OP: &str = "from_expr";

/// # Expressions from text
impl Tensor {
    /// Applies an expression to each element of the named inputs: cltorch's `apply`, `map` and `map2`.
    ///
    /// The text is parsed into the elementwise methods, so it broadcasts, promotes and fuses as they do, runs on every
    /// device, and never reaches the OpenCL compiler.
    ///
    /// ```
    /// # use cltensor::{Device, Tensor};
    /// let a = Tensor::from_vec(vec![0.0f32, 1.0, -1.0], [3], &Device::cpu())?;
    /// let b = Tensor::from_vec(vec![24.0f32], [1], &Device::cpu())?;
    /// let c = Tensor::from_expr("x > 0 ? sqrt(1000 * x + y) : x / 2", &[("x", &a), ("y", &b)])?;
    /// assert_eq!(c.to_vec::<f32>()?, [0.0, 32.0, -0.5]);
    ///
    /// let error = Tensor::from_expr("x + z", &[("x", &a)]).unwrap_err();
    /// assert_eq!(error.to_string(), r#"from_expr: column 5, at "z": `z` is unknown: the inputs are x"#);
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    ///
    /// # The language
    ///
    /// It is one expression, with C's operators and precedence. From the tightest to the loosest:
    ///
    /// | Form | Meaning |
    /// |---|---|
    /// | `x`, `2`, `0xff`, `1e-3`, `0.5f` | An input or a scalar. |
    /// | `pi`, `inf`, `nan`, `true`, `false` | A scalar, unless an input has that name. |
    /// | `exp(x)`, `pow(x, 2)`, `clamp(x, 0, 1)` | Any elementwise method but `to_dtype`, with `self` first. |
    /// | `-x`, `+x`, `!x`, `~x` | `!` is [`logical_not`](Self::logical_not), and `~` inverts bits. |
    /// | `*`, `/`, `%` | Unlike in C, `/` is true division. Unlike on tensors, `%` is [`fmod`](Self::fmod). |
    /// | `+`, `-` | |
    /// | `<`, `<=`, `>`, `>=`, then `==`, `!=` | These give bools. `a < b < c` is refused. |
    /// | `&`, then `^`, then `\|` | For integers and bools. |
    /// | `&&`, then `\|\|`, then `c ? a : b` | Anything but zero is true. Both sides are always computed. |
    ///
    /// A subexpression with no input is folded to a scalar, in f64 or i64. Inputs that the text
    /// does not name do not affect the result; if it names none, the result has no axes. A choice between two
    /// scalars, one a float, gives f32, or f64 if the text names an f64 input.
    ///
    /// # Errors
    ///
    /// A mistake is reported with its column, counted in characters from 1. Text of more than 10,000 bytes, or nested
    /// more than 64 levels deep, is refused before any work is done.
    #[doc(alias("apply", "map", "map2"))]
    pub fn from_expr(expression: &str, inputs: &[(&str, &Tensor)]) -> Result<Tensor> {
        let Some((_, first)) = inputs.first() else {
            bail!(InvalidArgument, OP, "there are no inputs, and one is needed to say which device to use");
        };
        let names: Vec<&str> = inputs.iter().map(|input| input.0).collect();
        for (index, (name, tensor)) in inputs.iter().enumerate() {
            first.same_device(OP, tensor)?;
            if names[..index].contains(name) {
                bail!(InvalidArgument, OP, "two inputs have the name `{name}`; rename one");
            }
        }
        let steps = match parse::parse(expression, &names) {
            Ok(steps) => steps,
            Err(ParseError { at, problem }) => bail!(InvalidArgument, OP, "{}: {problem}", location(expression, at)),
        };
        let names_f64 =
            steps.iter().any(|step| matches!(*step, Step::Input(index) if inputs[index].1.dtype() == DType::F64));
        let context = ScalarContext { device: first.device(), float: if names_f64 { DType::F64 } else { DType::F32 } };
        let mut stack = Vec::new();
        for step in steps {
            let value = match step {
                Step::Input(index) => Value::Tensor(inputs[index].1.clone()),
                Step::Constant(scalar) => Value::Scalar(scalar),
                Step::Apply { function, at } => function
                    .apply(&mut stack, context)
                    .map_err(|error| with_location(error, &location(expression, at)))?,
            };
            stack.push(value);
        }
        context.tensor(stack.pop().expect("the steps leave one value"))
    }
}

/// What is wrong with the text, and at which byte.
struct ParseError {
    at: usize,
    problem: String,
}

impl ParseError {
    fn new(at: usize, problem: String) -> ParseError {
        ParseError { at, problem }
    }
}

/// Describes where a byte is: its column, its line if there are several, and the text that starts there.
fn location(expression: &str, at: usize) -> String {
    let (before, after) = expression.split_at(at);
    let column = before.chars().rev().take_while(|&character| character != '\n').count() + 1;
    let line = if expression.contains('\n') { format!("line {}, ", before.split('\n').count()) } else { String::new() };
    let excerpt: String = after.chars().take_while(|&character| character != '\n').take(16).collect();
    format!("{line}column {column}, at {}", if after.is_empty() { "the end".into() } else { format!("{excerpt:?}") })
}

/// Turns an operation's error into an error of `from_expr` at `location`. The variant stays.
fn with_location(mut error: Error, location: &str) -> Error {
    if let Error::Shape { op, detail } | Error::DType { op, detail } | Error::InvalidArgument { op, detail } =
        &mut error
    {
        *detail = format!("{location}: {op}: {detail}");
        *op = OP;
    }
    error
}
