//! `Tensor::from_expr`: its meaning, its messages, its limits, and that no text makes it panic.

use cltensor::{DType, Device, Error, Result, Tensor};

use crate::common::{self, random::Random};

/// `x` and `y` are f32, `n` is i32, `b` is bool, and `wide` broadcasts with none of them.
fn run(expression: &str) -> Result<Tensor> {
    let device = Device::cpu();
    let x = Tensor::from_vec(vec![-1.5f32, 0.0, 2.0], [3], &device)?;
    let y = Tensor::from_vec(vec![4.0f32, 1.0, 2.0], [3], &device)?;
    let n = Tensor::from_vec(vec![-7, 0, 6], [3], &device)?;
    let b = Tensor::from_vec(vec![true, false, true], [3], &device)?;
    let wide = Tensor::zeros([4], DType::U8, &device)?;
    Tensor::from_expr(expression, &[("x", &x), ("y", &y), ("n", &n), ("b", &b), ("wide", &wide), ("α_1", &y)])
}

fn values(tensor: &Tensor) -> Vec<f64> {
    tensor.to_dtype(DType::F64).and_then(|tensor| tensor.to_vec()).unwrap()
}

#[test]
fn a_choice_between_constants_keeps_the_precision_of_f64() -> Result<()> {
    let x = Tensor::from_vec(vec![1.0f64, 2.0], [2], &Device::cpu())?;
    for (text, expected) in [("x * (x > 1 ? 0.1 : 0.2)", [0.2, 0.2]), ("x > 1 ? 1 : 0.1", [0.1, 1.0])] {
        assert_eq!(Tensor::from_expr(text, &[("x", &x)])?.to_vec::<f64>()?, expected);
    }
    assert_eq!(run("x > 1 ? 1 : 0.1")?.dtype(), DType::F32);
    Ok(())
}

#[test]
fn operators_have_the_precedence_of_c_and_the_meaning_of_the_methods() -> Result<()> {
    use DType::{Bool, F32, I32, I64};
    let cases = [
        ("1 + x * y - 2 - 1", F32, [-8.0, -2.0, 2.0]),
        ("(1 + α_1) / 2 / 0.5f", F32, [5.0, 2.0, 3.0]),
        ("-x * -+-2", F32, [3.0, 0.0, -4.0]),
        ("\t.5e1 - 1.E+0 *\n y", F32, [1.0, 4.0, 3.0]),
        ("n / 2", F32, [-3.5, 0.0, 3.0]),
        ("n % 4", I32, [-3.0, 0.0, 2.0]),
        ("remainder(n, 4)", I32, [1.0, 0.0, 2.0]),
        ("n & 0xe+1 | 16 ^ 48 & 63", I32, [41.0, 32.0, 38.0]),
        ("~n + ~0", I32, [5.0, -2.0, -8.0]),
        ("x < y == b", Bool, [1.0, 0.0, 0.0]),
        ("x >= 2 || n && x <= 0 && y != 1", Bool, [1.0, 0.0, 1.0]),
        ("!x | ~b | ~true", Bool, [0.0, 1.0, 0.0]),
        ("x ? y : n", F32, [4.0, 0.0, 2.0]),
        ("x < 0 ? 1 : x > 0 ? 2 : 3", I64, [1.0, 3.0, 2.0]),
        ("b ? x > 0 ? 1 : 2 : 3", I64, [2.0, 3.0, 1.0]),
        ("1 ? n : y", F32, [-7.0, 0.0, 6.0]),
        ("n * (0 ? 0.5 : 2)", F32, [-14.0, 0.0, 12.0]),
        ("pow(n, 2) + pow(2, n > 0)", I64, [50.0, 1.0, 38.0]),
        ("clamp(x, -1, 1) + clamp(3, x, y)", F32, [2.0, 1.0, 3.0]),
        ("where_cond(b, x, 9) + masked_fill(y, b, 0)", F32, [-1.5, 10.0, 2.0]),
        ("isnan(x * inf) + isnan(nan) * floor(pi)", F32, [3.0, 4.0, 3.0]),
    ];
    for (expression, dtype, expected) in cases {
        let result = run(expression)?;
        assert_eq!((result.dtype(), values(&result)), (dtype, expected.to_vec()), "{expression}");
    }
    Ok(())
}

#[test]
fn functions_are_the_methods_for_tensors_and_for_constants() -> Result<()> {
    let x = Tensor::full([], 0.75, DType::F64, &Device::cpu())?;
    let check = |name: &str, rest: &str, expected: Tensor| {
        let expected = values(&expected)[0];
        for first in ["x", "0.75"] {
            // Adding to an f64 keeps all the digits of a constant.
            let expression = format!("0 * x + {name}({first}{rest})");
            let got = values(&Tensor::from_expr(&expression, &[("x", &x)]).unwrap())[0];
            assert!(got == expected || (got.is_nan() && expected.is_nan()), "{expression} is {got}, not {expected}");
        }
    };
    macro_rules! each {
        ($($unary:ident)*; $($binary:ident)*) => {
            $(check(stringify!($unary), "", x.$unary());)*
            $(check(stringify!($binary).trim_start_matches("try_"), ", -0.4", x.$binary(-0.4)?);)*
        };
    }
    each!(abs sign square reciprocal sqrt rsqrt exp exp2 expm1 log log2 log10 log1p sin cos tan asin acos atan sinh cosh
        tanh asinh acosh atanh erf erfc floor ceil round trunc frac sigmoid relu gelu gelu_tanh silu softplus isnan
        isinf isfinite logical_not ndtr hardsigmoid hardswish mish;
        try_add try_sub try_mul try_div pow remainder fmod floor_divide atan2 hypot maximum minimum eq ne lt le gt ge);
    check("leaky_relu", ", 0.2", x.leaky_relu(0.2));
    check("elu", ", 2", x.elu(2.0));
    Ok(())
}

#[test]
fn constants_are_scalars_that_raise_no_width() -> Result<()> {
    let ones = |dtype| Tensor::ones([2], dtype, &Device::cpu());
    let of = |expression, dtype| Tensor::from_expr(expression, &[("x", &ones(dtype)?)]);
    assert_eq!(of("x * sqrt(1 / 3)", DType::F16)?.dtype(), DType::F16);
    assert_eq!(of("x * (1 / 3)", DType::F64)?.to_vec::<f64>()?, [1.0 / 3.0; 2]);
    assert_eq!(of("x + pow(2, 7)", DType::U8)?.to_vec::<u8>()?, [129; 2]);
    assert_eq!(of("x * -9223372036854775808", DType::I64)?.to_vec::<i64>()?, [i64::MIN; 2]);
    assert_eq!(of("x * 18446744073709551615", DType::U64)?.to_vec::<u64>()?, [u64::MAX; 2]);
    let constant = of("2 + 3", DType::F32)?;
    assert_eq!((constant.ndim(), constant.to_vec::<i64>()?), (0, vec![5]));
    assert_eq!(Tensor::from_expr("pi", &[("pi", &ones(DType::U8)?)])?.to_vec::<u8>()?, [1; 2]);
    Ok(())
}

#[test]
fn it_broadcasts_on_every_device() -> Result<()> {
    for device in common::devices() {
        let x = Tensor::from_vec(vec![0.0f32, 1.0], [2, 1], &device)?;
        let y = Tensor::from_vec(vec![24.0f32, 225.0], [2], &device)?;
        let z = Tensor::from_expr("x ? sqrt(1000 * x + y) : -y", &[("x", &x), ("y", &y)])?;
        assert_eq!((z.device(), z.to_vec::<f32>()?), (&device, vec![-24.0, -225.0, 32.0, 35.0]));
        if device != Device::cpu() {
            let mixed = Tensor::from_expr("x + y", &[("x", &x), ("y", &y.to_device(&Device::cpu())?)]);
            assert!(matches!(mixed, Err(Error::DeviceMismatch { op: "from_expr", .. })));
        }
    }
    Ok(())
}

#[test]
fn mistakes_give_their_column_and_the_way_out() {
    let cases = [
        ("", "column 1, at the end: expected a name, a number or `(`"),
        ("x + * y", "column 5, at \"* y\": expected a name"),
        ("(x + y", "column 7, at the end: expected an operator or `)`"),
        ("x y", "column 3, at \"y\": expected an operator or the end"),
        ("b ? x", "column 6, at the end: expected an operator or the `:`"),
        ("exp(x,)", "column 7, at \")\": expected a name"),
        ("α_1 + z", "column 7, at \"z\": `z` is unknown: the inputs are x, y, n"),
        ("x +\n  y + $\n1", "line 2, column 7, at \"$\": unexpected character '$'"),
        ("1 + max(x, y)", "column 5, at \"max(x, y)\": there is no function `max`: use maximum"),
        ("mul_high(n, n)", "column 1, at \"mul_high(n, n)\": there is no function"),
        ("negate(n)", "column 1, at \"negate(n)\": there is no function"),
        ("exp(x, y)", "column 1, at \"exp(x, y)\": exp takes one argument, not 2"),
        ("clamp()", "column 1, at \"clamp()\": clamp takes three arguments, not 0"),
        ("2x", "column 1, at \"2x\": `2x` is not a number"),
        ("1e999", "column 1, at \"1e999\": the number does not fit f64"),
        ("99999999999999999999", "column 1, at \"9999999999999999\": the integer does not fit 64 bits"),
        ("x ** 2", "column 3, at \"** 2\": `**` is not an operator here: write a power as pow(x, y)"),
        ("x = x + 1", "column 3, at \"= x + 1\": unexpected character '=': write `==` to compare"),
        ("x; } kernel", "column 2, at \"; } kernel\": `;` is not an operator here"),
        ("0 < x < 1", "column 7, at \"< 1\": comparisons do not chain"),
        ("x ^ 2", "column 3, at \"^ 2\": bitxor: needs integers or bools, not f32"),
        ("1 + -b", "column 5, at \"-b\": neg: is not defined for bool"),
        ("wide + 256", "column 6, at \"+ 256\": add: the scalar 256 does not fit u8"),
        ("x * wide", "column 3, at \"* wide\": mul: cannot broadcast [3] with [4]"),
        ("pow(n, -1)", "column 1, at \"pow(n, -1)\": pow: i32 cannot be raised to the power -1"),
        ("pow(2, -1)", "column 1, at \"pow(2, -1)\": pow: an integer cannot be raised"),
    ];
    for (expression, expected) in cases {
        let message = run(expression).unwrap_err().to_string();
        assert!(message.starts_with(&format!("from_expr: {expected}")), "{message}");
    }
    assert!(matches!(run("x * wide"), Err(Error::Shape { op: "from_expr", .. })));
    assert!(matches!(run("~x"), Err(Error::DType { op: "from_expr", .. })));

    let x = run("x").unwrap();
    assert!(Tensor::from_expr("1", &[]).unwrap_err().to_string().contains("there are no inputs"));
    assert!(Tensor::from_expr("x", &[("x", &x), ("x", &x)]).unwrap_err().to_string().contains("two inputs"));
}

#[test]
fn the_limits_are_as_stated() -> Result<()> {
    // The last form also climbs every precedence at each level, which takes the most stack.
    for (open, close) in [("(", ")"), ("abs(", ")"), ("-", ""), ("b ? ", " : n"), ("b||b&&n|n^n&n==n<n+n*(", ")")] {
        let nested = |depth| format!("{}n{}", open.repeat(depth), close.repeat(depth));
        run(&nested(64))?.eval()?;
        assert!(run(&nested(65)).unwrap_err().to_string().contains("the limit of 64 levels"), "{open}");
    }
    let longest = format!("{}n ", "n+".repeat(4999));
    assert_eq!(run(&longest)?.to_vec::<i32>()?, [-35_000, 0, 30_000]);
    assert!(run(&format!("{longest} ")).unwrap_err().to_string().contains("10001 bytes, and the limit is 10000"));
    assert!(run(&format!("x{}", "é".repeat(1 << 20))).unwrap_err().to_string().contains("the limit is 10000"));

    let pieces: String = (0..500).map(|piece| format!("n=={piece}?{}:", 2 * piece)).collect();
    assert_eq!(run(&(pieces + "-1"))?.to_vec::<i64>()?, [-1, 0, 12]);
    Ok(())
}

fn one_of(random: &mut Random, words: &'static str) -> &'static str {
    random.pick(&words.split(' ').collect::<Vec<_>>())
}

/// Text that parses, whatever it then means.
fn grammatical(random: &mut Random, depth: usize) -> String {
    if depth == 0 || random.one_in(3) {
        return one_of(random, "x y n b wide 0 1 2 0.5 1e300 nan inf true 9223372036854775807 18446744073709551615")
            .into();
    }
    let form = random.below(5);
    let [a, b, c] = [(); 3].map(|()| grammatical(random, depth - 1));
    match form {
        0 => format!("({a} {} {b})", one_of(random, "+ - * / % & | ^ && || == != < <= > >=")),
        1 => format!("{}({a})", one_of(random, "- + ! ~ abs sign square sqrt log round frac relu gelu isnan")),
        2 => format!("{}({a}, {b})", one_of(random, "pow remainder fmod floor_divide atan2 maximum")),
        3 => format!("{}({a}, {b}, {c})", one_of(random, "clamp where_cond masked_fill")),
        _ => format!("({a} ? {b} : {c})"),
    }
}

fn piece(random: &mut Random) -> String {
    if random.one_in(2) {
        return one_of(random, "( ) , ? : - ! = < & . e 1 1e+ 0x f x exp( é \n \0 ").into();
    }
    let end = random.pick(&[0x80, 0x800, 0x11_0000]);
    char::from_u32(random.below(end) as u32).unwrap_or_default().into()
}

/// Grammatical text with some characters replaced, or text that never was.
fn damaged(random: &mut Random) -> String {
    if random.one_in(4) {
        return (0..random.below(12)).map(|_| piece(random)).collect();
    }
    let depth = random.below(6);
    let mut characters: Vec<String> = grammatical(random, depth).chars().map(String::from).collect();
    for _ in 0..random.below(3) {
        let at = random.below(characters.len());
        characters[at] = piece(random);
    }
    characters.concat()
}

#[test]
fn any_text_gives_a_tensor_or_an_error_of_its_own() {
    for text in (0..10_000).map(|seed| damaged(&mut Random(seed))) {
        match std::panic::catch_unwind(|| run(&text)).unwrap_or_else(|_| panic!("{text:?} panics")) {
            Ok(tensor) => tensor.eval().unwrap_or_else(|error| panic!("{text:?}: {error}")),
            Err(error) => assert!(error.to_string().starts_with("from_expr: "), "{text:?}: {error}"),
        }
    }
}
