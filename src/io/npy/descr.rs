//! NumPy's ways to spell a dtype. It writes only codes such as `<f4`, but reads the others, so other tools use them.

use std::ffi::c_long;

use crate::DType;
use crate::dtype::Kind;
use crate::error::quote;
use crate::io::entry::Encoding;
use crate::io::float8::Float8;

/// As in NumPy, C's `long` and a pointer have their sizes on the system that reads the file.
const LONG: usize = size_of::<c_long>();
const POINTER: usize = size_of::<usize>();

/// NumPy's code for a dtype, without the byte order.
pub fn code(dtype: DType) -> String {
    format!("{}{}", letter(dtype), dtype.size())
}

/// bf16 is two raw bytes, as `ml_dtypes` has it.
fn letter(dtype: DType) -> char {
    match dtype.kind() {
        Kind::Bool => 'b',
        Kind::Unsigned => 'u',
        Kind::Signed => 'i',
        Kind::Float if dtype == DType::BF16 => 'V',
        Kind::Float => 'f',
    }
}

/// The letter and the size in bytes that a spelling stands for: `float32`, `single` and `f4` all give `('f', 4)`.
fn letter_and_size(spelling: &str) -> Option<(char, usize)> {
    Some(match spelling {
        "?" | "bool" | "bool_" | "bool8" => ('b', 1),
        "b" | "byte" => ('i', 1),
        "B" | "ubyte" => ('u', 1),
        "h" | "short" => ('i', 2),
        "H" | "ushort" => ('u', 2),
        "i" | "intc" => ('i', 4),
        "I" | "uintc" => ('u', 4),
        "l" | "long" => ('i', LONG),
        "L" | "ulong" => ('u', LONG),
        "q" | "longlong" => ('i', 8),
        "Q" | "ulonglong" => ('u', 8),
        "n" | "p" | "int" | "int_" | "intp" => ('i', POINTER),
        "N" | "P" | "uint" | "uintp" => ('u', POINTER),
        "e" | "half" => ('f', 2),
        "f" | "single" => ('f', 4),
        "d" | "double" | "float" | "float_" => ('f', 8),
        "bfloat16" => ('V', 2),
        "F" | "csingle" | "complex64" => ('c', 8),
        "D" | "cdouble" | "cfloat" | "complex" | "complex_" | "complex128" => ('c', 16),
        "G" | "clongdouble" => ('c', 0),
        "c" | "str" | "str_" | "bytes" | "bytes_" | "unicode" => ('S', 0),
        "object" | "object_" => ('O', 0),
        _ if spelling.starts_with("datetime") => ('M', 0),
        _ if spelling.starts_with("timedelta") => ('m', 0),
        _ => return parse_sized_name(spelling).or_else(|| parse_code(spelling)),
    })
}

/// A name that ends in a number of bits, such as `uint16`.
fn parse_sized_name(spelling: &str) -> Option<(char, usize)> {
    [("int", 'i'), ("uint", 'u'), ("float", 'f')].into_iter().find_map(|(name, letter)| {
        let bits: usize = spelling.strip_prefix(name)?.parse().ok()?;
        bits.is_multiple_of(8).then_some((letter, bits / 8))
    })
}

/// A letter and a number of bytes, such as `u2`. With no number, the size is 0.
fn parse_code(spelling: &str) -> Option<(char, usize)> {
    let mut letters = spelling.chars();
    let letter = letters.next()?;
    Some((letter, letters.as_str().parse().unwrap_or(0)))
}

fn without_order(descr: &str) -> &str {
    descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr)
}

/// The dtype of the parts, if these are complex numbers that can be read.
pub fn complex_dtype(descr: &str) -> Option<DType> {
    let code = letter_and_size(without_order(descr));
    [DType::F32, DType::F64].into_iter().find(|dtype| code == Some(('c', 2 * dtype.size())))
}

/// How the elements are held, or why they cannot be read.
pub fn encoding(descr: &str) -> Result<Encoding, String> {
    if complex_dtype(descr).is_some() {
        return Err(format!("complex arrays ({}) are no tensors; use read_npy_complex or Npz::complex", quote(descr)));
    }
    let spelling = without_order(descr);
    let float8 = match spelling {
        // `ml_dtypes` saves this one as `f1`, and the others all as `V1`.
        "float8_e5m2" | "f1" => Some(Float8::E5M2),
        "float8_e4m3fn" => Some(Float8::E4M3),
        "float8_e4m3fnuz" => Some(Float8::E4M3Fnuz),
        "float8_e5m2fnuz" => Some(Float8::E5M2Fnuz),
        "float8_e8m0fnu" => Some(Float8::E8M0),
        _ => None,
    };
    if let Some(kind) = float8 {
        return Ok(Encoding::Float8(kind));
    }
    let code = letter_and_size(spelling);
    if let Some(&dtype) = DType::ALL.iter().find(|&&dtype| code == Some((letter(dtype), dtype.size()))) {
        return Ok(Encoding::Plain(dtype));
    }
    let (kind, advice) = match code.unwrap_or_default() {
        ('O', _) => ("object", "they hold pickled Python, so convert with astype"),
        ('S' | 'U' | 'a', _) => ("string", "save numbers only"),
        ('c', _) => ("such complex", "convert with astype('complex128')"),
        ('M', _) => ("datetime", "convert with astype('int64')"),
        ('m', _) => ("timedelta", "convert with astype('int64')"),
        ('[' | '(', _) => ("structured", "save each field as an array"),
        ('V', 1) => ("untyped", "the file does not say which 8-bit float this is, so save with safetensors"),
        _ => ("these", "convert with astype('float32')"),
    };
    Err(format!("{kind} arrays ({}) are not supported; {advice}", quote(descr)))
}
