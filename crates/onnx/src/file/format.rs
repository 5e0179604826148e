//! Names the files that people mistake for a model.

pub(super) const LFS_POINTER: &str = "a Git LFS pointer, and not the file that it stands for: run `git lfs pull`";

/// What a file that is not ONNX is instead, from its first bytes.
pub(super) fn other_format(start: &[u8]) -> Option<&'static str> {
    let text = start.strip_prefix(b"\xef\xbb\xbf").unwrap_or(start).trim_ascii_start();
    let is_printable = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    Some(match start {
        [] => "empty",
        _ if text.starts_with(b"version https://git-lfs") => LFS_POINTER,
        _ if text.starts_with(b"<") => "a web page, and not the model: download the file itself",
        [b'P', b'K', 3, 4, ..] => "a zip archive or a PyTorch checkpoint: unpack it, or export it to ONNX",
        [0x1f, 0x8b, ..] => "compressed with gzip: unpack it",
        [0xfd, b'7', b'z', b'X', b'Z', ..] | [0x28, 0xb5, 0x2f, 0xfd, ..] | [b'B', b'Z', b'h', ..] => {
            "compressed with xz, zstd or bzip2: unpack it"
        }
        [0x80, 2..=5, ..] => "a Python pickle or an old PyTorch checkpoint: export it to ONNX",
        [0x89, b'H', b'D', b'F', ..] => "an HDF5 or Keras file: export it to ONNX",
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => "a NumPy array, and not a model",
        [b'G', b'G', b'U', b'F', ..] => "a GGUF file, and not ONNX",
        [_, _, _, _, b'O', b'R', b'T', b'M', ..] => {
            "in ONNX Runtime's own format: use the .onnx file that it came from"
        }
        [_, _, _, _, b'T', b'F', b'L', b'3', ..] => "a TensorFlow Lite file, and not ONNX",
        [_, _, _, _, 0, 0, 0, 0, b'{', ..] => "a safetensors file, which has weights and no graph",
        _ if text.starts_with(b"{") => "JSON, and not the model",
        _ if text.iter().all(is_printable) => {
            "text, where a model is binary: it may be ONNX's text form, or a failed download's message"
        }
        _ => return None,
    })
}
