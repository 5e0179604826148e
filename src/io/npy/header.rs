//! The header of a `.npy` file.
//!
//! The crates that parse it need a C compiler, and allocate what a header claims before they check it.

use std::io::Read;

use super::{Arrangement, descr};
use crate::error::quote;
use crate::io::entry::{Entry, MAX_LISTED_AXES};
use crate::io::job::Job;
use crate::{Result, Tensor};

const SIGNATURE: &[u8] = b"\x93NUMPY";
/// What version 1 can hold. Only structured arrays have ever needed more.
const MAX_HEADER: usize = u16::MAX as usize;
/// NumPy starts the elements at a multiple of this.
const ALIGNMENT: usize = 64;

/// All that comes before a tensor's elements.
pub fn header_of(tensor: &Tensor) -> Vec<u8> {
    let dtype = tensor.dtype();
    let order = if dtype.size() == 1 { '|' } else { '<' };
    let code = descr::code(dtype);
    header_for(&format!("{order}{code}"), tensor.shape())
}

pub fn header_for(descr: &str, shape: &[usize]) -> Vec<u8> {
    let sizes: String = shape.iter().map(|size| format!("{size},")).collect();
    let dict = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': ({sizes}), }}");
    // The signature is followed by two bytes of version and two of length. Spaces and a newline pad the dict.
    let dict_start = SIGNATURE.len() + 4;
    let data_start = (dict_start + dict.len() + 1).next_multiple_of(ALIGNMENT);
    let width = data_start - dict_start - 1;
    let text = format!("{dict:width$}\n");
    [SIGNATURE, &[1, 0], &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// Reads up to the elements, and checks that a file of `length` bytes has room for them.
pub fn read_header(job: Job<'_>, name: &str, reader: &mut impl Read, length: u64) -> Result<(Entry, Arrangement)> {
    // A file that ends inside the signature passes here, so that the next read reports it as cut off.
    let signature = job.read(reader, length.min(SIGNATURE.len() as u64) as usize)?;
    if !SIGNATURE.starts_with(&signature) {
        return Err(job.error("it is not in the .npy format"));
    }
    let version = job.read(reader, 2)?;
    let size_field_bytes = match (version[0], version[1]) {
        (1, 0) => 2,
        (2 | 3, 0) => 4,
        (major, minor) => return Err(job.error(format!("its version is {major}.{minor}, not 1.0 to 3.0"))),
    };
    let mut size_field = [0; 4];
    size_field[..size_field_bytes].copy_from_slice(&job.read(reader, size_field_bytes)?);
    let size = u32::from_le_bytes(size_field) as usize;
    let dict_start = SIGNATURE.len() + version.len() + size_field_bytes;
    job.check_holds("the header", size as u64, length.saturating_sub(dict_start as u64))?;
    if size > MAX_HEADER {
        return Err(job.error(format!("the header has {size} bytes, and the limit is {MAX_HEADER}")));
    }

    let text = job.read(reader, size)?;
    let text = String::from_utf8_lossy(&text);
    let malformed = || job.error(format!("the header is malformed: {}", quote(text.trim())));
    let (descr, fortran_order, shape) = parse(text.trim()).ok_or_else(malformed)?;
    if shape.len() > MAX_LISTED_AXES {
        return Err(job.error(format!("its shape has more than {MAX_LISTED_AXES} axes")));
    }
    let entry = Entry::new(name.into(), shape, descr, descr::encoding(descr));
    let entry = entry.with_complex_dtype(descr::complex_dtype(descr));

    let data_start = dict_start + size;
    let room = length.saturating_sub(data_start as u64);
    if let (Some(bytes), Some(dtype)) = (entry.bytes(), entry.dtype()) {
        job.check_holds(format_args!("the shape {:?} of {dtype}", entry.shape()), bytes as u64, room)?;
    }
    if let Some(part_bytes) = entry.complex_part().and_then(|part| part.bytes()) {
        let bytes = (part_bytes as u64).saturating_mul(2);
        job.check_holds(format_args!("the shape {:?} of complex numbers", entry.shape()), bytes, room)?;
    }
    Ok((entry, Arrangement { start: data_start, big_endian: descr.starts_with('>'), fortran_order }))
}

/// The `descr`, `fortran_order` and `shape` of a Python dict. At most `MAX_LISTED_AXES + 1` sizes are read.
fn parse(dict: &str) -> Option<(&str, bool, Vec<usize>)> {
    let mut descr = None;
    let mut fortran_order = None;
    let mut shape = None;
    for item in items(dict, '{', '}')? {
        let (key, value) = item.split_once(':')?;
        let field = match string(key.trim_end())? {
            "descr" => &mut descr,
            "fortran_order" => &mut fortran_order,
            "shape" => &mut shape,
            _ => continue,
        };
        if field.replace(value.trim_start()).is_some() {
            return None;
        }
    }
    let descr = descr?;
    let shape = shape?;
    // A list or a tuple describes a structured array, and stays as it is written.
    let descr = if descr.starts_with(['[', '(']) { descr } else { string(descr)? };
    let fortran_order = match fortran_order? {
        "True" => true,
        "False" => false,
        _ => return None,
    };
    // Python 2 wrote sizes as `3L`.
    let sizes = items(shape, '(', ')')?.map(|size| size.strip_suffix('L').unwrap_or(size).parse().ok());
    let sizes: Vec<usize> = sizes.take(MAX_LISTED_AXES + 1).collect::<Option<_>>()?;
    // `(3)` is a number, not a tuple.
    (sizes.len() != 1 || shape.contains(',')).then_some((descr, fortran_order, sizes))
}

/// The items of a Python dict or tuple: what lies between the commas that are outside strings and inner brackets.
fn items(text: &str, open: char, close: char) -> Option<impl Iterator<Item = &str>> {
    let mut depth = 0;
    let mut in_string = None;
    let mut escaped = false;
    let separates = move |letter| {
        match (in_string, letter) {
            _ if escaped => escaped = false,
            (Some(_), '\\') => escaped = true,
            (Some(mark), _) if letter == mark => in_string = None,
            (None, '\'' | '"') => in_string = Some(letter),
            (None, '(' | '[' | '{') => depth += 1,
            (None, ')' | ']' | '}') => depth -= 1,
            (None, ',') => return depth == 0,
            _ => {}
        }
        false
    };
    let inside = text.strip_prefix(open)?.strip_suffix(close)?.trim();
    Some(inside.split_terminator(separates).map(str::trim))
}

/// What is inside the quotes of a Python string. Python 2 wrote some as `u'<f4'`.
fn string(literal: &str) -> Option<&str> {
    let literal = literal.strip_prefix(['u', 'U', 'r', 'R']).unwrap_or(literal);
    ['\'', '"'].into_iter().find_map(|mark| literal.strip_prefix(mark)?.strip_suffix(mark))
}
