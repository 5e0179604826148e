//! Puts the programs for attention together, from `kernels/attention` and the parts of a matrix product.

use super::super::gemm::method::{Method, Unit, Workspace, sum_bytes};
use super::super::gemm::source::{Reading, Text, instruction_of, stand_in};
use super::form::{Form, PART_KEYS};
use crate::backend::opencl::ProgramSource;
use crate::{DType, DeviceInfo};

macro_rules! parts {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../../kernels/gemm/", $name, ".cl"))),*)
    };
}

pub(in super::super) fn source(form: Form, dtype: DType, info: &DeviceInfo) -> ProgramSource {
    let left = Reading {
        prefix: "a",
        is_a: true,
        is_window: false,
        is_blocks: false,
        dtype,
        along_k: true,
        piece: 1,
        by_position: false,
        in_pairs: false,
    };
    let start = |width: usize| {
        let mut text = Text::new(dtype, width, form.items() > 1, None);
        text.define(&[("ITEMS", form.items())]);
        text.add(parts!("../attention/job"));
        text
    };
    let text = match form {
        Form::FewQueries { rows, piece, most_width, .. } => {
            let mut text = start(4);
            text.define(&[("ROWS", rows), ("PART_KEYS", PART_KEYS), ("PIECE", piece), ("MOST_WIDTH", most_width)]);
            text.add(parts!("../attention/few_queries"));
            text
        }
        Form::Panels { method, most_width, queries, keys } => {
            let Method::Panels { rows, vectors, vector_bytes } = method else { unreachable!("it multiplies panels") };
            let mut text = start(vector_bytes / sum_bytes(dtype));
            text.define(&[("WORKSPACE", if Workspace::of(info, dtype).is_local { "local" } else { "private" })]);
            text.define(&[("TILE_ROWS", rows), ("TILE_VECTORS", vectors), ("MOST_WIDTH", most_width)]);
            text.define(&[("BLOCK_QUERIES", queries), ("BLOCK_KEYS", keys)]);
            text.add(parts!("workspace"));
            text.read(left, parts!("load/panels"));
            text.read(Reading { prefix: "b", is_a: false, ..left }, parts!("load/panels"));
            text.add(parts!("multiply/panel", "../attention/panels"));
            text
        }
        Form::Tiled { method, piece, slices } => {
            let mut text = start(4);
            text.define(&[("SLICES", slices)]);
            add_products(&mut text, method, Reading { piece, ..left }, info);
            text.add(parts!("../attention/tiled"));
            text
        }
    };
    ProgramSource::new(format!("attention {dtype} ({form})"), text.0)
}

/// Adds what `tiled.cl` needs: a loader each for queries, keys and values, a multiply, and the file that joins them.
fn add_products(text: &mut Text, method: Method, queries: Reading, info: &DeviceInfo) {
    let tile = method.tile().expect("the method has tiles");
    text.define(&[("TILE_M", tile.m), ("TILE_N", tile.n), ("TILE_K", tile.k)]);
    let by_position = matches!(method, Method::Waves { unit: Unit::Xmx { .. }, .. });
    let keys = Reading { prefix: "k", is_a: false, in_pairs: true, ..queries };
    let readings = [
        Reading { by_position, in_pairs: by_position, ..queries },
        keys,
        Reading { prefix: "b", along_k: false, ..keys },
    ];
    let load = |text: &mut Text, loader| readings.into_iter().for_each(|reading| text.read(reading, loader));
    match method {
        Method::Tiled { own, .. } => {
            text.define(&[("REG_M", own[0]), ("REG_N", own[1])]);
            load(text, parts!("load/tile"));
            text.add(parts!("multiply/fma", "../attention/fma"));
        }
        Method::Mma { own, .. } => {
            text.define(&[("WARP_M", own[0]), ("WARP_N", own[1]), ("STAGES", 2), ("A_ALONG_K", 1), ("B_ALONG_K", 1)]);
            text.add(stand_in(method, info).unwrap_or(parts!("ptx")));
            text.add(parts!("multiply/mma"));
            load(text, parts!("load/async"));
            text.add(parts!("../attention/mma"));
        }
        Method::Waves { unit, own, .. } => {
            let (rdna, instruction) = instruction_of(unit);
            text.define(&[("WAVE_M", own[0]), ("WAVE_N", own[1]), ("RDNA", rdna), ("LANES", unit.lanes())]);
            text.add(stand_in(method, info).unwrap_or_default());
            load(text, parts!("load/halves"));
            text.add(instruction);
            text.add(parts!("multiply/wave", "../attention/waves"));
        }
        _ => unreachable!("{method} has no attention"),
    }
}
