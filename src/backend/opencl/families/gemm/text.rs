//! Builds a program's text from the parts in `kernels/gemm`. Attention builds its programs from the same parts.
//!
//! Each `.cl` file opens with the definitions and the other files that must come before it.

use std::fmt::Display;

use super::super::common::define;
use super::super::common::window::WINDOW;
use super::config::{Config, acc_bytes};
use super::instructions::MatrixUnit;
#[cfg(test)]
pub(super) use super::stand_ins::stand_in;
use super::workspace::Workspace;
use crate::backend::opencl::{PRELUDE, dtype_token};
use crate::{DType, DeviceInfo};

/// The text of these files of `kernels/gemm`, one after another.
macro_rules! parts {
    ($($name:literal),*) => {
        concat!($(include_str!(concat!("../../../../../kernels/gemm/", $name, ".cl"))),*)
    };
}
pub(super) use parts;

/// Only tests have stand-ins for the instructions of matrix units.
#[cfg(not(test))]
pub(super) fn stand_in(_: Config, _: &DeviceInfo) -> Option<&'static str> {
    None
}

/// The definitions that `common.cl` takes, which it explains.
#[derive(Clone, Copy)]
pub(crate) struct Common {
    pub dtype: DType,
    pub width: usize,
    pub is_gpu_style: bool,
    pub has_expression: bool,
    pub long_offsets: bool,
    pub window_axes: usize,
    pub has_arguments_in_buffer: bool,
}

impl Common {
    /// For a kernel with no fused expression and no window, which handles `width` accumulators at a time.
    pub fn new(dtype: DType, width: usize, is_gpu_style: bool) -> Common {
        Common {
            dtype,
            width,
            is_gpu_style,
            has_expression: false,
            long_offsets: false,
            window_axes: 0,
            has_arguments_in_buffer: false,
        }
    }
}

/// Each has a file in `kernels/gemm/operand`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OperandKind {
    Strided,
    Window,
    Quantized,
}

/// How a program reads one operand. `operand/strided.cl` and `load/word_tile.cl` explain the definitions.
#[derive(Clone, Copy)]
pub(crate) struct Operand {
    /// What the names of its types and functions start with.
    pub prefix: &'static str,
    /// Whether it is on the left of its product.
    pub is_a: bool,
    pub kind: OperandKind,
    pub dtype: DType,
    pub along_k: bool,
    pub piece: usize,
}

/// A program's text as it grows.
pub(crate) struct Text(String);

impl Text {
    /// Starts with the prelude and `common.cl`.
    pub fn new(common: Common) -> Text {
        let acc = match (common.dtype.is_float(), acc_bytes(common.dtype)) {
            (true, 4) => "float",
            (true, _) => "double",
            (false, 4) => "uint",
            (false, _) => "ulong",
        };
        let mut text = Text(PRELUDE.into());
        text.define("OFFSET", if common.long_offsets { "long" } else { "int" });
        text.define("AXES", common.window_axes);
        text.define_flag("ARGUMENTS_IN_BUFFER", common.has_arguments_in_buffer);
        text.add(parts!("inline"));
        if common.window_axes > 0 {
            text.add(WINDOW);
        }
        text.define("DTYPE", dtype_token(common.dtype));
        text.define("ACC", acc);
        text.define("ACC_BYTES", acc_bytes(common.dtype));
        text.define("WIDTH", common.width);
        text.define_flag("GPU_STYLE", common.is_gpu_style);
        text.define_flag("EXPRESSION", common.has_expression);
        text.add(parts!("common"));
        text
    }

    pub fn into_string(self) -> String {
        self.0
    }

    pub fn define(&mut self, name: &str, value: impl Display) {
        define(&mut self.0, name, &value);
    }

    pub fn define_flag(&mut self, name: &str, flag: bool) {
        self.define(name, u8::from(flag));
    }

    pub fn add(&mut self, source: &str) {
        self.0 += source;
    }

    /// Adds an operand's file and then `loader`, which may be empty, between definitions that hold for those two alone.
    pub(super) fn add_operand(&mut self, operand: Operand, loader: &str, config: Config) {
        // Each lane of Intel's units holds other positions of k of a.
        let by_position = operand.is_a && matches!(config, Config::Waves { unit: MatrixUnit::Xmx { .. }, .. });
        let flag = |flag: bool| if flag { "1" } else { "0" };
        let definitions = [
            ("IS_A", flag(operand.is_a)),
            ("IS_WINDOW", flag(operand.kind == OperandKind::Window)),
            ("IS_QUANTIZED", flag(operand.kind == OperandKind::Quantized)),
            ("OPERAND_DTYPE", dtype_token(operand.dtype)),
            ("ALONG_K", flag(operand.along_k)),
            ("PIECE", &operand.piece.to_string()),
            ("ACROSS", if operand.is_a { "TILE_M" } else { "TILE_N" }),
            ("BY_POSITION", flag(by_position)),
            ("IN_PAIRS", flag(by_position || !operand.along_k)),
        ];
        self.define("OF(name)", format_args!("{}_##name", operand.prefix));
        for (name, value) in definitions {
            self.define(name, value);
        }
        self.add(match operand.kind {
            OperandKind::Strided => parts!("operand/strided"),
            OperandKind::Window => parts!("operand/window"),
            OperandKind::Quantized => parts!("operand/quantized"),
        });
        self.add(loader);
        if operand.kind == OperandKind::Quantized && config.uses_matrix_units() {
            self.add(parts!("load/dequantizing"));
        }
        for name in definitions.map(|(name, _)| name).into_iter().chain(["OF"]) {
            self.0.extend(["#undef ", name, "\n"]);
        }
    }

    pub(super) fn add_operands(&mut self, operands: &[Operand], loader: &str, config: Config) {
        for &operand in operands {
            self.add_operand(operand, loader, config);
        }
    }

    /// Defines the sizes of a configuration's work-group, for the loaders and multiplies that have tiles.
    pub(super) fn define_tile(&mut self, config: Config) {
        let Some(tile) = config.tile() else { return };
        self.define("TILE_M", tile.m);
        self.define("TILE_N", tile.n);
        self.define("TILE_K", tile.k);
        if let Config::Waves { unit, .. } = config {
            self.define("LANES", unit.lanes());
        }
    }

    /// Adds `workspace.cl`, which every part of the CPU style needs.
    pub fn add_workspace(&mut self, workspace: Workspace) {
        self.define("WORKSPACE", workspace.address_space());
        self.add(parts!("workspace"));
    }

    /// Adds the instructions of a configuration's matrix units. AMD's and Intel's need `LANES` first.
    pub fn add_instructions(&mut self, config: Config, info: &DeviceInfo) {
        let stand_in = stand_in(config, info);
        let Config::Waves { unit, .. } = config else {
            self.define_flag("HOPPER", info.compute_capability >= Some((9, 0)));
            return self.add(stand_in.unwrap_or(parts!("ptx")));
        };
        // As `instruction.cl` numbers them.
        let number = match unit {
            MatrixUnit::Rdna3 => 1,
            MatrixUnit::Rdna4 => 2,
            MatrixUnit::Cdna => 3,
            MatrixUnit::Xmx { .. } => 4,
            MatrixUnit::Dot2 => 5,
        };
        self.define("UNIT", number);
        self.add(stand_in.unwrap_or_default());
        self.add(parts!("instruction"));
    }

    /// Adds a loader for each operand and the multiply, for a configuration that has tiles or panels.
    ///
    /// Tiles need `ITEMS` and [`Text::define_tile`] first, and panels need [`Text::add_workspace`].
    pub fn add_loaders_and_multiply(&mut self, config: Config, operands: &[Operand], info: &DeviceInfo) {
        match config {
            Config::Tiled { item_tile: [rows, columns], .. } => {
                self.define("ITEM_M", rows);
                self.define("ITEM_N", columns);
                self.add_operands(operands, parts!("load/tile"), config);
                self.add(parts!("multiply/fma"));
            }
            Config::Mma { warp_tile: [rows, columns], .. } => {
                self.define("WARP_M", rows);
                self.define("WARP_N", columns);
                self.add_instructions(config, info);
                self.add(parts!("multiply/mma"));
                self.add_operands(operands, parts!("load/async"), config);
            }
            Config::Wgmma { .. } => {
                self.add_instructions(config, info);
                self.add(parts!("multiply/wgmma"));
                self.add_operands(operands, parts!("load/async"), config);
            }
            Config::Waves { unit, wave_tile: [rows, columns], .. } => {
                let fragments = match unit {
                    MatrixUnit::Rdna3 | MatrixUnit::Rdna4 => parts!("multiply/amd_wmma"),
                    MatrixUnit::Cdna => parts!("multiply/amd_mfma"),
                    MatrixUnit::Xmx { .. } => parts!("multiply/intel_dpas"),
                    MatrixUnit::Dot2 => parts!("multiply/amd_dot2"),
                };
                self.define("WAVE_M", rows);
                self.define("WAVE_N", columns);
                self.add_instructions(config, info);
                for &operand in operands {
                    let loader = match operand.kind {
                        OperandKind::Quantized => parts!("load/word_tile"),
                        _ => parts!("load/word_tile", "load/halves"),
                    };
                    self.add_operand(operand, loader, config);
                }
                self.add(fragments);
                self.add(parts!("multiply/wave"));
            }
            Config::Panels { rows, vectors, .. } | Config::WinogradCpu { rows, vectors, .. } => {
                self.define("MICRO_ROWS", rows);
                self.define("MICRO_VECTORS", vectors);
                self.add(parts!("load/transpose"));
                self.add_operands(operands, parts!("load/panels"), config);
                self.add(parts!("multiply/micro_kernel"));
            }
            _ => unreachable!("{config} has neither tiles nor panels"),
        }
    }
}
