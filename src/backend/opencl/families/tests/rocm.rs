//! The special values of every float function, as AMD's driver computes them.
//!
//! clang links the table's OpenCL expressions with ROCm's device library, and optimises them for a card. That code is
//! then compiled for the host and called. Folding constants would not do: it stops at the card's own instructions, and
//! clang answers some calls from tables of its own, without the library.

use std::path::Path;
use std::process::Command;

use libloading::Library;

use super::super::fused::elementwise::{functions, statement};
use crate::backend::opencl::PRELUDE;
use crate::ops::{Binary, Bound, Op, Row, Unary};
use crate::plan::{Action, Step};
use crate::{DType, Device, Tensor};

/// The library picks some of its code by the chip.
const CHIPS: [&str; 2] = ["gfx90a", "gfx1100"];

/// The card's instructions that the library names. The last gives the digits of 2 / pi for a huge angle in f64.
const INSTRUCTIONS: &str = "
double card_rsq_f64(double x) { return 1 / __builtin_sqrt(x); }
double card_rcp_f64(double x) { return 1 / x; }
float card_rcp_f32(float x) { return 1 / x; }
float card_sqrt_f32(float x) { return __builtin_sqrtf(x); }
double card_trig_preop_f64(double x, int part) { return 0; }
";
const HUGE_ANGLE: f64 = (1 << 30) as f64;

fn operations() -> Vec<(Op, &'static Row)> {
    let unary = Unary::ALL.iter().map(|&op| (Op::Unary(op), op.row()));
    let binary = Binary::ALL.iter().map(|&op| (Op::Binary(op), op.row()));
    unary.chain(binary).filter(|(_, row)| row.rule.check("", DType::F32).is_ok()).collect()
}

/// The least normal number, the last place of 1, and the largest number.
fn limits(dtype: DType) -> [f64; 3] {
    match dtype {
        DType::F32 => [f32::MIN_POSITIVE, f32::EPSILON, f32::MAX].map(f64::from),
        _ => [f64::MIN_POSITIVE, f64::EPSILON, f64::MAX],
    }
}

/// Zeros, infinities, NaN, the ends of the denormals, and the edges of domains and of overflow with their neighbours.
fn special_values(dtype: DType) -> Vec<f64> {
    let [least_normal, epsilon, largest] = limits(dtype);
    let least = least_normal * epsilon;
    let mut sizes = vec![0.0, least, least_normal - least, least_normal, epsilon, 0.5, 1.5, 2.0, 2.5, 3.0];
    sizes.extend([std::f64::consts::FRAC_PI_2, 1.0 / epsilon + 1.0, 2.0 / epsilon, largest, f64::INFINITY]);
    let edges = [1.0, largest.ln(), largest.ln() + 2f64.ln(), largest.log2(), -least.ln(), -least.log2()];
    sizes.extend(edges.iter().flat_map(|edge| [edge * (1.0 - epsilon / 2.0), *edge, edge * (1.0 + epsilon)]));
    sizes.iter().flat_map(|&size| [size, -size]).chain([f64::NAN]).collect()
}

/// A function `double NAME_DTYPE(double, double)` for each operation, with the text that a kernel has for it.
fn source() -> String {
    let applied = |op, dtype| Step { action: Action::Apply(op, [0, 1, 0]), dtype };
    let all_steps = Vec::from_iter(operations().into_iter().map(|(op, _)| applied(op, DType::F32)));
    let mut text = format!("{PRELUDE}#define WIDTH 1\n#define GPU_STYLE 1\n{}", functions(&all_steps));
    for (op, row) in operations() {
        for dtype in [DType::F32, DType::F64] {
            let operand = Step { action: Action::Load(0), dtype };
            let steps = [operand, operand, applied(op, row.rule.dtypes(dtype).1)];
            text += &format!(
                "double {}_{dtype}(double first, double second) {{\n\
                 const VALUE({dtype}) step0 = first, step1 = second;\n{}return step2;\n}}\n",
                row.name(),
                statement(&steps, 2, op, [0, 1, 0])
            );
        }
    }
    text
}

fn clang(folder: &Path, arguments: &str) {
    let output = Command::new("clang-19").current_dir(folder).args(arguments.split(' ')).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}

/// The card's code, with nothing left in it that only the card's back end understands.
fn for_the_host(ir: &str) -> String {
    let portable = |line: &str| match line.split_once("@llvm.amdgcn.") {
        _ if line.starts_with("target ") || line.starts_with("attributes ") => String::new(),
        Some((before, after)) => {
            let (name, rest) = after.split_once('(').unwrap();
            format!("{before}@card_{}({rest}", name.replace('.', "_"))
        }
        None => line.replace("define hidden ", "define "),
    };
    ir.lines().map(|line| portable(line) + "\n").collect()
}

fn build(chip: &str, folder: &Path) -> Library {
    std::os::unix::fs::symlink(std::env::var_os("ROCM_LIBRARIES").unwrap(), folder.join("rocm")).unwrap();
    std::fs::write(folder.join("functions.cl"), source()).unwrap();
    std::fs::write(folder.join("instructions.c"), INSTRUCTIONS).unwrap();
    let options = "-cl-std=CL1.2 -w -cl-fp32-correctly-rounded-divide-sqrt -O3 -target amdgcn-amd-amdhsa";
    clang(folder, &format!("{options} -mcpu={chip} --rocm-device-lib-path=rocm -S -emit-llvm functions.cl"));
    let ir = std::fs::read_to_string(folder.join("functions.ll")).unwrap();
    std::fs::write(folder.join("host.ll"), for_the_host(&ir)).unwrap();
    clang(folder, "-w -shared -fPIC -Wl,--no-undefined -o host.so host.ll instructions.c -lm");
    // SAFETY: the library has no initialiser.
    unsafe { Library::new(folder.join("host.so")) }.unwrap()
}

/// Zeros, infinities and NaN must be the same. Otherwise each side may be off by the row's bound, which is taken beside
/// 1 where terms cancel. A zero is then no special value.
fn agrees(got: f64, expected: f64, row: &Row, dtype: DType, are_negative: bool) -> bool {
    let [least_normal, epsilon, _] = limits(dtype);
    let cancels = are_negative && matches!(row.bound, Bound::Cancelling(_));
    if !expected.is_finite() || (expected == 0.0 && got == 0.0 && !cancels) {
        return got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan());
    }
    let size = expected.abs().max(if cancels { 1.0 } else { least_normal });
    (got - expected).abs() <= 2.0 * row.bound.ulps(true) * epsilon * size
}

/// A line for each point at which one function differs from plain Rust.
fn differences(library: &Library, op: Op, row: &Row, dtype: DType) -> Vec<String> {
    let mut values = special_values(dtype);
    if dtype == DType::F64 && matches!(op, Op::Unary(Unary::Sin | Unary::Cos | Unary::Tan)) {
        values.retain(|value| !(HUGE_ANGLE..f64::INFINITY).contains(&value.abs()));
    }
    let values = Tensor::from_slice(&values, [values.len()], &Device::cpu()).unwrap().cast(dtype);
    let (expected, seconds) = match op {
        // The second operand is unused.
        Op::Unary(op) => (values.unary(op), vec![-1.0]),
        Op::Binary(op) => {
            let results = Tensor::binary(op, values.unsqueeze(1).unwrap().into(), (&values).into()).unwrap();
            (results, values.cast(DType::F64).to_vec().unwrap())
        }
        _ => unreachable!("{op:?} has no row"),
    };
    let name = format!("{}_{dtype}", row.name());
    // SAFETY: `source` gives the function this signature.
    let function = unsafe { library.get::<extern "C" fn(f64, f64) -> f64>(name.as_str()) }.unwrap();
    let firsts = values.cast(DType::F64).to_vec::<f64>().unwrap();
    let points = firsts.iter().flat_map(|&x| seconds.iter().map(move |&y| (x, y)));
    let difference = |((x, y), expected): ((f64, f64), f64)| {
        let got = function(x, y);
        let is_right = agrees(got, expected, row, dtype, x < 0.0 && y < 0.0);
        (!is_right).then(|| format!("{name}({x:e}, {y:e}) is {got:e}, not {expected:e}"))
    };
    points.zip(expected.cast(DType::F64).to_vec::<f64>().unwrap()).filter_map(difference).collect()
}

#[test]
#[ignore = "needs clang-19 and ROCm's device library; .ci/special-values installs them and runs this"]
fn special_values_are_right_with_rocms_library() {
    let mut wrong = 0;
    for chip in CHIPS {
        let folder = tempfile::tempdir().unwrap();
        let library = build(chip, folder.path());
        for (op, row) in operations() {
            for line in [DType::F32, DType::F64].into_iter().flat_map(|dtype| differences(&library, op, row, dtype)) {
                println!("{chip}: {line}");
                wrong += 1;
            }
        }
    }
    assert_eq!(wrong, 0);
}
