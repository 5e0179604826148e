//! Standard input, and the values that several commands take.

use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cltensor::DType;

/// In place of a prompt or a file, this means standard input.
pub const STDIN: &str = "-";

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == STDIN
}

pub fn read_stdin() -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    io::stdin().read_to_end(&mut bytes).context("cannot read standard input")?;
    Ok(bytes)
}

/// UTF-8 text, without a byte order mark or the line breaks at its end.
pub fn decode_text(bytes: &[u8]) -> Result<&str> {
    let text = str::from_utf8(bytes).ok().context("it is not UTF-8")?;
    ensure!(!text.contains('\0'), "it has NUL bytes, as UTF-16 does; save it as UTF-8");
    Ok(text.trim_start_matches('\u{FEFF}').trim_end_matches(['\r', '\n']))
}

pub fn parse_dtype(name: &str) -> Result<DType> {
    match name.parse() {
        Ok(dtype @ (DType::F32 | DType::F16 | DType::BF16)) => Ok(dtype),
        _ => bail!("it must be f32, f16 or bf16"),
    }
}
