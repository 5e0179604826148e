//! The source of each variant: a kernel of `kernels/attention`, after the GEMM's parts that it uses.

use super::super::gemm::parts::{Common, Config, MatrixUnit, Operand, OperandKind, Text, Workspace, acc_bytes};
use super::flash::{Flash, Multiply, Pass};
use super::variant::{SPLIT_KEYS, Variant};
use crate::backend::opencl::{ProgramSource, dtype_token};
use crate::plan::Band;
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
        Variant::FlashGpu(_) => 1,
        _ => 4,
    };
    let mut text = Text::new(Common::new(dtype, width, variant.group_size() > 1));
    text.define("ITEMS", variant.group_size());
    text.define("KV_DTYPE", dtype_token(variant.kv_dtype(dtype)));
    text.define_flag("SOFTCAP", variant.has_softcap());
    text.add(part!("common"));
    match variant {
        Variant::Decoding { rows, piece, max_head_dim, .. } => {
            text.define("ROWS", rows);
            text.define("SPLIT_KEYS", SPLIT_KEYS);
            text.define("PIECE", piece);
            text.define("MAX_HEAD_DIM", max_head_dim);
            text.add(part!("flash_decoding"));
        }
        Variant::FlashGpu(flash) => add_flash_gpu(&mut text, flash, info),
        Variant::FlashCpu { config, max_head_dim, tile_queries, tile_keys, has_dropout, .. } => {
            text.define("MAX_HEAD_DIM", max_head_dim);
            text.define("TILE_QUERIES", tile_queries);
            text.define("TILE_KEYS", tile_keys);
            let a = Operand { prefix: "a", is_a: true, kind: OperandKind::Strided, dtype, along_k: true, piece: 1 };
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

fn add_flash_gpu(text: &mut Text, flash: Flash, info: &DeviceInfo) {
    let Flash { multiply, pass, .. } = flash;
    text.define("LANES", multiply.lanes());
    text.define("HELD", multiply.held());
    text.define("TILE", flash.tile);
    text.define("DIM", flash.dim);
    text.define("COLUMNS", flash.columns);
    text.define("PIECE", flash.piece);
    text.define("KEPT", flash.kept);
    text.define_flag("HOLDS_KEYS", pass.holds_keys());
    text.add(part!("flash_gpu/lines"));
    match multiply.matrix_config() {
        None => text.add(part!("multiply/fma")),
        Some(config) => {
            text.add_instructions(config, info);
            text.add(part!("multiply/halves"));
            text.add(match multiply {
                Multiply::Mma => part!("multiply/mma"),
                Multiply::Waves(MatrixUnit::Xmx { .. }) => part!("multiply/intel"),
                _ => part!("multiply/amd"),
            });
            text.add(part!("multiply/fragments"));
        }
    }
    add_dropout(text, flash.has_dropout, 1);
    text.add(part!("flash_gpu/scores"));
    if pass == Pass::Forward {
        return text.add(part!("flash_gpu/forward"));
    }
    text.define_flag("OF_SCORES", pass.is_of_scores());
    text.define_flag("OF_VALUES", matches!(pass, Pass::OfValues | Pass::OfKeysAndValues));
    text.define("MOST_POSITIONS", Band::LONGEST);
    text.add(part!("flash_gpu/backward"));
}
