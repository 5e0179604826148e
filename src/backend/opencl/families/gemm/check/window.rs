//! The check of an implicit GEMM: two images with padding, strides and dilation, and more than a tile each way.

use super::super::super::checks::small_numbers;
use super::super::choose::Choice;
use super::super::config::{Config, Tile};
use super::super::partition::split_depth;
use super::super::variant::Variant;
use super::compare::{ALPHA, BETA, Problem, compare};
use crate::Result;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{A, ADDEND, B, Epilogue, Product, Windowed};
use crate::plan::{Window, WindowAxis};

pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, tile: Tile) -> Result<()> {
    let Choice { variant, splits, .. } = choice;
    let problem = problem(variant, tile);
    let product = &problem.product;
    let allowed_pieces = Variant::new(variant.config, variant.operands, product).pieces;
    debug_assert!([A, B].iter().all(|&operand| allowed_pieces[operand] >= variant.pieces[operand]));
    debug_assert!(splits == 1 || product.k > split_depth(variant.config, product, splits), "it is split");
    compare(runtime, choice, epilogue, problem)
}

/// A window over two NHWC images, with `axes` spatial axes.
fn sample_window(axes: usize, channels: usize, is_depthwise: bool) -> Window {
    let positions = if axes == 1 { 80 } else { 40 };
    // A depthwise k has no channels, and so needs many taps to be split.
    let taps = if is_depthwise { 19 } else { 3 };
    let padded = WindowAxis { size: 1, stride: 0, positions: 1, taps: 2, step: 1, dilation: 1, start: -1 };
    let innermost_first = [
        WindowAxis { size: 2 * positions + taps - 6, positions, taps, step: 2, ..padded },
        WindowAxis { size: 3, positions: 2, dilation: 3, ..padded },
        padded,
    ];
    let mut window = Window {
        images: 2,
        image_stride: channels as isize,
        axes: Default::default(),
        channels: if is_depthwise { 1 } else { channels },
    };
    for axis in innermost_first.into_iter().take(axes) {
        window.axes.insert(0, WindowAxis { stride: window.image_stride, ..axis });
        window.image_stride *= axis.size as isize;
    }
    window
}

/// A window that Winograd's method takes. Its last patches are cut short each way.
fn winograd_window(channels: usize) -> Window {
    let across =
        WindowAxis { size: 9, stride: channels as isize, positions: 9, taps: 3, step: 1, dilation: 1, start: -1 };
    let down = WindowAxis { size: 7, stride: 9 * across.stride, positions: 7, ..across };
    Window { images: 2, image_stride: 7 * down.stride, axes: [down, across].into_iter().collect(), channels }
}

fn problem(variant: Variant, tile: Tile) -> Problem {
    let Variant { along_k, sums_positions, .. } = variant;
    let is_depthwise = matches!(variant.config, Config::Depthwise { .. });
    let window_operand = if is_depthwise || variant.is_window(A) { A } else { B };
    // Vector loads of the weights need whole pieces along a line, as those of the window do.
    let is_winograd = variant.config.is_winograd();
    let channels = if variant.pieces == [1, 1] && !is_winograd { 47 } else { 48 };
    let window = if is_winograd {
        winograd_window(channels)
    } else {
        sample_window(variant.window_axes, channels, is_depthwise)
    };
    let positions = window.positions();
    let length = window.length();
    let out_channels = if is_depthwise { channels } else { tile.m.max(tile.n) + 24 };
    let [m, n, k] = match (sums_positions, is_depthwise) {
        (false, _) => [positions, out_channels, length],
        (true, true) => [length, out_channels, positions],
        (true, false) => [out_channels, length, positions],
    };

    let layout = |rows: usize, columns: usize, is_row_major: bool| match is_row_major {
        true => Layout::contiguous(&[rows, columns]),
        false => Layout::contiguous(&[columns, rows]).transpose(0, 1),
    };
    // A convolution's weights go along k, so `packed.cl` always gets a copy of them.
    let is_b_along_k = along_k[B] || (matches!(variant.config, Config::Packed { .. }) && !sums_positions);
    let layouts = [layout(m, k, along_k[A]), layout(k, n, !is_b_along_k), layout(m, n, true)];
    let values = [A, B, ADDEND].map(|matrix| {
        let count = if matrix == window_operand { window.pixels() * channels } else { layouts[matrix].numel() };
        small_numbers(count, matrix as u64)
    });

    // The im2col matrix, as offsets into the images. Padding has none.
    let offset_of = |position: usize, element: usize| {
        let pixel = window.find(&window.position(position), &window.tap(element / window.channels));
        pixel.map(|pixel| pixel as usize + element % window.channels)
    };
    let offsets = Vec::from_iter((0..positions * length).map(|index| offset_of(index / length, index % length)));
    let at = |matrix: usize, [row, column]: [usize; 2], channel: usize| {
        if matrix != window_operand {
            return values[matrix][layouts[matrix].position(&[row, column])];
        }
        let [position, element] = if is_depthwise && sums_positions { [column, row] } else { [row, column] };
        offsets[position * length + element].map_or(0.0, |offset| values[matrix][offset + channel])
    };
    let result = |row: usize, column: usize| {
        let channel = if is_depthwise { column } else { 0 };
        let sum: f32 = (0..k).map(|k| at(A, [row, k], channel) * at(B, [k, column], 0)).sum();
        f32::from(ALPHA) * sum + f32::from(BETA) * at(ADDEND, [row, column], 0)
    };
    let expected = Vec::from_iter((0..m * n).map(|index| result(index / n, index % n)));

    let windowed = Some(Box::new(Windowed { window, sums_positions, is_depthwise }));
    let product = Product { windowed, ..Product::new(&layouts[A], &layouts[B], Some(&layouts[ADDEND])) };
    Problem { product, values, expected }
}
