//! The source of each variant: a kernel of `kernels/attention`, on the GEMM's loaders and multiplies.

use super::super::gemm::parts::{Common, Config, Operand, OperandKind, Text, Workspace, acc_bytes};
use super::variant::{SPLIT_KEYS, Variant};
use crate::backend::opencl::ProgramSource;
use crate::{DType, DeviceInfo};

/// The text of a file of `kernels/attention`.
macro_rules! part {
    ($name:literal) => {
        include_str!(concat!("../../../../../kernels/attention/", $name, ".cl"))
    };
}

pub(super) fn source(variant: Variant, dtype: DType, info: &DeviceInfo) -> ProgramSource {
    let width = match variant {
        Variant::FlashCpu { config: Config::Panels { vector_bytes, .. }, .. } => vector_bytes / acc_bytes(dtype),
        _ => 4,
    };
    let mut text = Text::new(Common::new(dtype, width, variant.group_size() > 1));
    text.define("ITEMS", variant.group_size());
    text.add(part!("common"));

    let a = Operand {
        prefix: "a",
        is_a: true,
        kind: OperandKind::Strided,
        dtype,
        along_k: true,
        piece: 1,
        in_pairs: false,
    };
    match variant {
        Variant::Decoding { rows, piece, max_head_dim, .. } => {
            text.define("ROWS", rows);
            text.define("SPLIT_KEYS", SPLIT_KEYS);
            text.define("PIECE", piece);
            text.define("MAX_HEAD_DIM", max_head_dim);
            text.add(part!("flash_decoding"));
        }
        Variant::FlashGpu { config, piece, value_tiles, has_dropout } => {
            text.define("VALUE_TILES", value_tiles);
            add_gpu_multiply(&mut text, config, Operand { piece, ..a }, info);
            add_dropout(&mut text, has_dropout, 1);
            text.add(part!("flash_gpu"));
        }
        Variant::FlashCpu { config, max_head_dim, tile_queries, tile_keys, has_dropout } => {
            text.define("MAX_HEAD_DIM", max_head_dim);
            text.define("TILE_QUERIES", tile_queries);
            text.define("TILE_KEYS", tile_keys);
            text.add_workspace(Workspace::of(info, dtype));
            text.add_loaders_and_multiply(config, &[a, Operand { prefix: "b", is_a: false, ..a }], info);
            add_dropout(&mut text, has_dropout, width);
            text.add(part!("flash_cpu"));
        }
    }
    ProgramSource::new(format!("attention {dtype} ({variant})"), text.into_string())
}

/// A work-item draws the masks of `queries` queries at once.
fn add_dropout(text: &mut Text, has_dropout: bool, queries: usize) {
    text.define_flag("DROPOUT", has_dropout);
    if has_dropout {
        text.define("PHILOX_WIDTH", queries);
        text.add(part!("../common/philox"));
    }
    text.add(part!("dropout"));
}

/// Adds a loader each for queries, keys and values, a multiply, and the file that fits those to `flash_gpu.cl`.
fn add_gpu_multiply(text: &mut Text, config: Config, queries: Operand, info: &DeviceInfo) {
    // The multiply reads its right operand through `b`, so the keys must lie in local memory as the values do.
    let keys = Operand { prefix: "k", is_a: false, in_pairs: true, ..queries };
    let values = Operand { prefix: "b", along_k: false, ..keys };
    text.define_tile(config);
    if let Config::Mma { .. } = config {
        text.define("STAGES", 2);
        text.define_flag("A_ALONG_K", true);
        text.define_flag("B_ALONG_K", true);
    }
    text.add_loaders_and_multiply(config, &[queries, keys, values], info);
    text.add(match config {
        Config::Tiled { .. } => part!("multiply/fma"),
        Config::Mma { .. } => part!("multiply/mma"),
        Config::Waves { .. } => part!("multiply/waves"),
        _ => unreachable!("attention has no kernel on {config}"),
    });
}
