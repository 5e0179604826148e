//! Every configuration, forced, around every edge of its tiles and at one large oblong size.

use super::super::config::*;
use super::super::defaults::{candidates, vector_bytes};
use super::super::workspace::Workspace;
use super::cases::Case;
use super::cases::Lay::{self, *};
use super::{Choice, Variant, check, check_with, force, launch, open, open_with};
use crate::backend::opencl::KernelStyle;
use crate::testing::{ran_apart, ran_apart_or_skipped};
use crate::{DType, Device};

pub(super) const ALIGNED: [[Lay; 2]; 4] = [[Rows, Rows], [Rows, Columns], [Columns, Rows], [Columns, Columns]];
pub(super) const ODD: [[Lay; 2]; 4] =
    [[OddRows, OddRows], [OddRows, OddColumns], [OddColumns, OddRows], [OddColumns, OddColumns]];
pub(super) const OBLONG: [usize; 3] = [1100, 392, 300];

/// Sizes a step below, at and a step above one tile, each way, and the least and several tiles.
pub(super) fn around(Tile { m, n, k }: Tile, step: usize) -> Vec<[usize; 3]> {
    let near = |size: usize| [size - step, size, size + step];
    let ms = near(m);
    let ns = near(n);
    let ks = near(k);
    let mixed = (0..9).map(|i| [ms[i / 3], ns[i % 3], ks[(i / 3 + i) % 3]]);
    mixed.chain([[step; 3], [2 * m + step, step, 5 * k + step], [step, 2 * n + step, 2 * k]]).collect()
}

/// Sizes in multiples of `step` keep an aligned layout on its program for wide loads.
pub(super) fn force_edges(device: &Device, config: Config, dtype: DType, lays: [Lay; 2], tile: Tile, step: usize) {
    for sizes in around(tile, step) {
        force(device, config, 1, &Case::new(dtype, sizes, lays));
    }
    let case = Case::new(dtype, [tile.m + step, tile.n + step, 132], lays);
    force(device, config, 1, &case.clone().adding(Rows).batched(&[2, 2]));
    force(device, config, 1, &case.clone().adding(OddColumns));
    force(device, config, 3, &case.adding(Repeated).batched(&[2]));
}

#[test]
fn every_tiled_configuration_is_right() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = open(KernelStyle::Gpu) else { return };
    let configs = GPU_CONFIGS.into_iter().filter(|config| matches!(config, Config::Tiled { .. }));
    // A program takes PoCL seconds, so the configurations share the layouts out. Each reads both ways, both pieces.
    for (i, config) in configs.enumerate() {
        force_edges(&device, config, DType::F32, ALIGNED[i % 4], config.tile().unwrap(), 4);
        force_edges(&device, config, DType::F32, ODD[3 - i % 4], config.tile().unwrap(), 1);
        force(&device, config, 1, &Case::new(DType::F32, OBLONG, ALIGNED[i % 4]));
        force(&device, config, 2, &Case::new(DType::F32, [45, 70, 131], [Reversed, Reversed]));
    }
}

#[test]
fn the_tiled_kernel_takes_every_width_of_element() {
    if ran_apart() {
        return;
    }
    let Some(device) = open(KernelStyle::Gpu) else { return };
    for (dtype, lays) in [(DType::F16, [Rows, OddRows]), (DType::F64, [Columns, Columns]), (DType::I8, [OddRows, Rows])]
    {
        force_edges(&device, TILED_SMALL, dtype, lays, TILED_SMALL.tile().unwrap(), 4);
    }
}

#[test]
fn the_tiled_kernel_is_right_with_long_offsets() {
    let Some(device) = open(KernelStyle::Gpu) else { return };
    let suits = TILED_SMALL.suits(device.info(), DType::F32);
    check_with(&device, &Case::new(DType::F32, [45, 70, 131], [Reversed, Rows]), |gemm| {
        let variant = Variant::new(if suits { TILED_SMALL } else { Config::Direct }, [DType::F32; 2], &gemm.product);
        let choice = Choice { variant: Variant { long_offsets: true, ..variant }, transposed: false, splits: 1 };
        launch::run(device.opencl().unwrap(), gemm, choice)
    });
}

#[test]
fn the_direct_kernel_is_right() {
    if ran_apart() {
        return;
    }
    let Some(device) = open(KernelStyle::Gpu) else { return };
    for lays in ALIGNED.into_iter().chain(ODD).chain([[Reversed, Repeated], [Repeated, Reversed]]) {
        force_edges(&device, Config::Direct, DType::F32, lays, Tile { m: 4, n: 4, k: 4 }, 1);
    }
    force(&device, Config::Direct, 1, &Case::new(DType::F32, OBLONG, [Rows, Rows]).adding(Rows));
    for dtype in [DType::BF16, DType::I64] {
        force_edges(&device, Config::Direct, dtype, [Rows, Columns], Tile { m: 8, n: 8, k: 8 }, 4);
    }
}

#[test]
fn the_gpu_kernel_for_few_rows_is_right() {
    if ran_apart_or_skipped() {
        return;
    }
    // One size of work-group, since PoCL compiles again for each.
    let Some(device) = open_with(KernelStyle::Gpu, |info| info.max_group_size = info.max_group_size.min(32)) else {
        return;
    };
    let programs = [
        (DType::F32, [1, 1], [Rows, Rows], 4),
        (DType::F32, [1, 1], [Rows, Columns], 1),
        (DType::F16, [2, 4], [OddRows, Rows], 8),
        (DType::BF16, [5, 8], [Rows, Columns], 1),
        (DType::F64, [9, 16], [Reversed, OddColumns], 1),
        (DType::I32, [9, 16], [Rows, OddRows], 1),
    ];
    for (dtype, rows, lays, step) in programs {
        for (m, n, k) in rows.into_iter().flat_map(|m| [(m, 256 - step, 255), (m, 256, 256), (m, 256 + step, 257)]) {
            force(&device, Config::GemvGpu, 1, &Case::new(dtype, [m, n, k], lays));
        }
        force(&device, Config::GemvGpu, 1, &Case::new(dtype, [rows[1], 520, 3], lays).adding(OddRows).batched(&[2, 2]));
        force(&device, Config::GemvGpu, 5, &Case::new(dtype, [rows[0], 8, 3001], lays).adding(Rows).batched(&[2]));
        force(&device, Config::GemvGpu, 1, &Case::new(dtype, [rows[1], 2008, 700], lays));
    }
}

#[test]
fn every_register_tile_of_the_cpu_style_is_right() {
    if ran_apart_or_skipped() {
        return;
    }
    let Some(device) = open(KernelStyle::Cpu) else { return };
    let mut configs = candidates(device.info(), KernelStyle::Cpu, DType::F32);
    configs.push(Config::Panels { rows: 6, vectors: 4, vector_bytes: 16 });
    let workspace = Workspace::of(device.info(), DType::F32);
    for config in configs {
        let Config::Panels { rows, vectors, vector_bytes } = config else { unreachable!() };
        let tile = Tile { m: rows, n: vectors * vector_bytes / 4, k: vector_bytes / 4 };
        for lays in ODD.into_iter().chain([[Reversed, Repeated], [Repeated, Reversed]]) {
            force_edges(&device, config, DType::F32, lays, tile, 1);
        }
        for (sizes, lays) in around(Tile { m: workspace.rows, n: workspace.columns, k: workspace.depth }, 1)
            .into_iter()
            .step_by(4)
            .zip(ODD)
        {
            force(&device, config, 1, &Case::new(DType::F32, sizes, lays));
        }
        // The last few rows take a shorter micro-kernel.
        for m in rows + 1..2 * rows {
            force(&device, config, 1, &Case::new(DType::F32, [m, tile.n + 1, workspace.depth + 5], [Rows, Columns]));
        }
        force(&device, config, 1, &Case::new(DType::F32, OBLONG, [Rows, Rows]));
    }
}

#[test]
fn the_cpu_kernels_for_few_rows_are_right() {
    if ran_apart() {
        return;
    }
    let Some(device) = open(KernelStyle::Cpu) else { return };
    let config = Config::GemvCpu { vector_bytes: vector_bytes(device.info()) };
    for lays in [[OddRows, OddRows], [Reversed, OddColumns], [Rows, Columns]] {
        for m in 1..=GEMV_MAX_ROWS {
            for (n, k) in [(2, 2), (15, 17), (16, 16), (17, 7), (33, 9), (8192 / m + 17, 23), (6, 8192 / m + 17)] {
                force(&device, config, 1, &Case::new(DType::F32, [m, n, k], lays));
            }
        }
        force(&device, config, 3, &Case::new(DType::F32, [5, 700, 900], lays).adding(Rows).batched(&[2]));
    }
}

#[test]
fn the_cpu_style_is_right_in_every_size_of_workspace() {
    if ran_apart() {
        return;
    }
    for local_memory in [512 << 10, 32 << 10] {
        let shrink = |info: &mut crate::DeviceInfo| info.local_memory = info.local_memory.min(local_memory);
        let Some(device) = open_with(KernelStyle::Cpu, shrink) else { return };
        check(&device, &Case::new(DType::F64, [205, 210, 215], [Rows, Columns]).adding(Rows));
    }
}
