//! Tells a file's format from its first bytes, so that one given to the wrong reader is named.

use crate::error::quote;

/// How much of the start of a file `recognise` needs.
pub(super) const START_BYTES: usize = 512;
pub(super) const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Format {
    Npy,
    Zip,
    Safetensors,
    Gguf,
    Json,
    Text,
    /// One that nothing here reads: what it is, and the way out.
    Foreign(&'static str),
}

pub(super) const TORCH: &str = "a pickle from torch.save; write it with safetensors.torch.save_file";
/// `torch.save` writes a zip archive with a member whose path ends in this.
pub(super) const TORCH_MEMBER: &str = "/data.pkl";
const GGML: &str = "a GGML model; get the model as GGUF or safetensors";

/// Each signature's offset, its bytes, and what it means.
const SIGNATURES: &[(usize, &[u8], &str)] = &[
    (0, b"version https://git-lfs", "a Git LFS pointer; run git lfs pull"),
    (0, b"lmgg", GGML),
    (0, b"fmgg", GGML),
    (0, b"tjgg", GGML),
    (0, b"\x80\x02\x8A\x0A\x6C\xFC\x9C\x46", TORCH),
    (0, b"\x89HDF\r\n", "an HDF5 file; read it with h5py, and write it with numpy.savez"),
    (0, b"MATLAB ", "a MATLAB file; read it with scipy.io or h5py, and write it with numpy.savez"),
    (4, b"TFL3", "a TensorFlow Lite model; write its weights with numpy.savez"),
    (0, b"PAR1", "a Parquet table; write its columns with numpy.savez"),
    (0, b"ARROW1", "an Arrow table; write its columns with numpy.savez"),
    (0, b"\x1F\x8B\x08", "compressed with gzip; unpack it"),
    (0, b"BZh", "compressed with bzip2; unpack it"),
    (0, b"\xFD7zXZ\0", "compressed with xz; unpack it"),
    (0, b"\x28\xB5\x2F\xFD", "compressed with zstd; unpack it"),
    (0, b"7z\xBC\xAF", "a 7z archive; unpack it"),
    (257, b"ustar", "a tar archive; unpack it"),
    (0, b"\xFF\xFE", "UTF-16 text; an index must be UTF-8, and a binary file must not pass through a text tool"),
    (0, &[0; 64], "zeros where its header should be; the download or the copy is unfinished"),
];

pub(super) fn recognise(start: &[u8]) -> Option<Format> {
    Some(match start {
        [] => Format::Foreign("empty"),
        // It starts with a 64-bit length, whose low bytes could match any signature. The high zeros tell it apart.
        [_, _, _, _, 0, 0, 0, 0, b'{' | b' ' | b'\t' | b'\r' | b'\n', ..] => Format::Safetensors,
        [b'G', b'G', b'U', b'F', ..] => Format::Gguf,
        [0x93, b'N', b'U', b'M', ..] => Format::Npy,
        [b'P', b'K', 3, 4, ..] if is_torch_archive(start) => Format::Foreign(TORCH),
        [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Format::Zip,
        // A pickle's protocol and first opcode. The third byte of a safetensors length would be smaller.
        [0x80, 2..=5, b'('..=0xFF, ..] if by_signature(start).is_none() => {
            Format::Foreign("a Python pickle; load it in Python, and write it with numpy.savez or safetensors")
        }
        // Protocol buffers have no signature. This is the model's version, and the tag of a field that may follow.
        [0x08, 1..=20, 0x12 | 0x1A | 0x22 | 0x28 | 0x32 | 0x3A, ..] => {
            Format::Foreign("an ONNX model; write its initializers with numpy.savez or safetensors")
        }
        _ => return by_signature(start).or_else(|| as_text(start)),
    })
}

fn by_signature(start: &[u8]) -> Option<Format> {
    SIGNATURES.iter().find_map(|&(offset, signature, meaning)| {
        start.get(offset..)?.starts_with(signature).then_some(Format::Foreign(meaning))
    })
}

fn is_torch_archive(start: &[u8]) -> bool {
    first_member(start).is_some_and(|name| name.ends_with(TORCH_MEMBER.as_bytes()))
}

/// The name of the first member of a zip archive.
fn first_member(start: &[u8]) -> Option<&[u8]> {
    // A local header has the length of its name at byte 26, and the name at byte 30.
    let length = u16::from_le_bytes(*start.get(26..)?.first_chunk()?);
    start.get(30..)?.get(..length.into())
}

fn as_text(start: &[u8]) -> Option<Format> {
    // Fewer bytes could be the start of a binary file that is cut off.
    if start.len() < 4 || start.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace()) {
        return None;
    }
    Some(match start.strip_prefix(BYTE_ORDER_MARK).unwrap_or(start).trim_ascii_start() {
        [b'{', ..] => Format::Json,
        [b'<', ..] => Format::Foreign("an HTML or XML page; the download gave that in place of the file"),
        _ => Format::Text,
    })
}

impl Format {
    /// Completes "it is", for a reader that does not take this format. Text is quoted, as it is often a server's error.
    pub fn describe(self, start: &[u8]) -> String {
        let beginning = quote(&String::from_utf8_lossy(start));
        match self {
            Format::Npy => "a .npy file; use read_npy".into(),
            Format::Zip => "a zip archive; use read_npz".into(),
            Format::Safetensors => "a safetensors file; use read_safetensors".into(),
            Format::Gguf => "a GGUF file; use Gguf::open".into(),
            Format::Json => format!("JSON, not tensors: {beginning}"),
            Format::Text => format!("text, not tensors: {beginning}"),
            Format::Foreign(what) => what.into(),
        }
    }
}
