//! The check of a product's programs against known answers: on first use, and in tuning.

use super::super::checks::{decode, encode, judge, small_numbers};
use super::choose::{Choice, depth};
use super::launch;
use super::method::{Method, Tile};
use super::variant::Variant;
use crate::backend::Backend;
use crate::backend::opencl::Runtime;
use crate::layout::Layout;
use crate::plan::gemm::{A, ADDEND, B, Epilogue, Gemm, Product, Windowed};
use crate::plan::{Window, WindowAxis};
use crate::{DType, Result};

const ALPHA: u8 = 3;
const BETA: u8 = 2;
/// How far matrix units may be from a whole sum. A misplaced or missing term moves a result by a multiple of `ALPHA`.
const SLACK: f32 = 0.5;
/// Up to four of these are subnormal in f16, as small gradients are. Matrix units that flush them fail their check.
pub(crate) const SUBNORMAL_UNIT: f32 = 1.0 / (1 << 17) as f32;

/// Checks the programs that a choice runs, on a GPU or on matrix units, unless that has been done.
pub(super) fn once(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    let Choice { variant, splits, .. } = choice;
    if !runtime.checks_every_kernel() && !variant.method.uses_matrix_units() {
        return Ok(());
    }
    let programs = (variant, splits > 1, epilogue.map(|epilogue| epilogue.expression.clone()));
    runtime.check_once(&programs, format_args!("matmul in {} ({})", variant.dtype, variant.method), || {
        check(runtime, choice, epilogue)
    })
}

/// Runs the very programs of a choice on small whole numbers, whose sums are exact in any order. An epilogue's
/// expression is part of them, and is switched off.
///
/// The first product has whole and partial tiles, and is deep enough to go round a ring of stages. The second is as
/// odd as the variant allows, and takes the other way to store results.
pub(super) fn check(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>) -> Result<()> {
    let variant = choice.variant;
    let splits = choice.splits.min(2);
    let tile = variant.method.tile().unwrap_or(Tile { m: 40, n: 256, k: 48 });
    if let Some(format) = variant.blocks {
        return super::blocks::check(runtime, Choice { variant, transposed: false, splits }, epilogue, format);
    }
    if variant.window_axes > 0 {
        return check_window(runtime, Choice { variant, transposed: false, splits }, epilogue, tile);
    }
    let large = [tile.m + 24, tile.n + 40, splits * (5 * tile.k + 24)];
    for (mut sizes, is_odd) in [(large, false), ([19, 35, 139], true)] {
        let mut along_k = variant.along_k;
        match variant.method {
            Method::Direct | Method::Panels { .. } => along_k = [!is_odd; 2],
            Method::Rows => sizes[0] = variant.own[0],
            Method::Streams { .. } => sizes[0] = 5,
            _ => {}
        }
        for operand in [A, B].into_iter().filter(|_| variant.method.needs_whole_pieces()) {
            let length = &mut sizes[if along_k[operand] { 2 } else { operand }];
            *length = length.next_multiple_of(variant.widths[operand]);
        }
        let by_rows = [along_k[A], !along_k[B], !is_odd];
        check_product(runtime, Choice { variant, transposed: false, splits }, epilogue, sizes, by_rows)?;
    }
    Ok(())
}

fn check_product(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    [m, n, k]: [usize; 3],
    by_rows: [bool; 3],
) -> Result<()> {
    // Lines are padded to 16 elements, with numbers that would spoil a sum that took them in.
    let lay = |matrix: usize, rows: usize, columns: usize| {
        let (count, length) = if by_rows[matrix] { (rows, columns) } else { (columns, rows) };
        let layout = Layout::contiguous(&[count, length.next_multiple_of(16)]).narrow(1, 0, length, 1);
        if by_rows[matrix] { layout } else { layout.transpose(0, 1) }
    };
    let layouts = [lay(A, m, k), lay(B, k, n), lay(ADDEND, m, n)];
    let values = [A, B, ADDEND].map(|seed| small_numbers(layouts[seed].last_position() + 16, seed as u64));
    let at = |matrix: usize, row: usize, column: usize| values[matrix][layouts[matrix].position(&[row, column])];
    let b_rows: Vec<f32> = (0..k * n).map(|place| at(B, place / n, place % n)).collect();
    let mut expected: Vec<f32> = (0..m * n).map(|place| f32::from(BETA) * at(ADDEND, place / n, place % n)).collect();
    for (row, sums) in expected.chunks_mut(n).enumerate() {
        for (position, b_row) in b_rows.chunks(n).enumerate() {
            let left = f32::from(ALPHA) * at(A, row, position);
            sums.iter_mut().zip(b_row).for_each(|(sum, right)| *sum += left * right);
        }
    }
    compare(
        runtime,
        choice,
        epilogue,
        Product::new(&layouts[A], &layouts[B], Some(&layouts[ADDEND])),
        &values,
        &expected,
    )
}

/// The check of a program that has a window: two images with padding, steps and dilation, and more than a tile each way.
fn check_window(runtime: &Runtime, choice: Choice, epilogue: Option<&Epilogue<'_>>, tile: Tile) -> Result<()> {
    let variant @ Variant { method, along_k, widths, window_axes, sums_positions, .. } = choice.variant;
    let is_depthwise = matches!(method, Method::Depthwise { .. });
    let operand = if is_depthwise || variant.is_window(A) { A } else { B };
    // Wide loads of the weights need whole pieces along a line, as those of the window do.
    let channels = if widths == [1, 1] { 47 } else { 48 };
    let mut window = Window { images: 2, image_stride: channels as isize, axes: Default::default(), channels };
    // Without its channels, a depthwise k needs many taps to be split.
    let positions = if window_axes == 1 { 80 } else { 40 };
    let taps = if is_depthwise { 19 } else { 3 };
    let axes = [(2 * positions + taps - 6, positions, taps, 2, 1), (3, 2, 2, 1, 3), (1, 1, 2, 1, 1)];
    for (size, positions, taps, step, dilation) in axes.into_iter().take(window_axes) {
        window
            .axes
            .insert(0, WindowAxis { size, stride: window.image_stride, positions, taps, step, dilation, start: -1 });
        window.image_stride *= size as isize;
    }
    let other = if is_depthwise { channels } else { tile.m.max(tile.n) + 24 };
    window.channels = if is_depthwise { 1 } else { channels };
    let [m, n, k] = match (sums_positions, is_depthwise) {
        (false, _) => [window.positions(), other, window.length()],
        (true, true) => [window.length(), other, window.positions()],
        (true, false) => [other, window.length(), window.positions()],
    };
    let lay = |rows: usize, columns: usize, by_rows: bool| match by_rows {
        true => Layout::contiguous(&[rows, columns]),
        false => Layout::contiguous(&[columns, rows]).transpose(0, 1),
    };
    let layouts = [lay(m, k, along_k[A]), lay(k, n, !along_k[B]), lay(m, n, true)];
    let count = |matrix: usize| if matrix == operand { window.pixels() * channels } else { layouts[matrix].numel() };
    let values = [A, B, ADDEND].map(|matrix| small_numbers(count(matrix), matrix as u64));

    let positions = window.positions();
    let length = window.length();
    let place = |position: usize, element: usize| {
        let pixel = window.find(&window.position(position), &window.tap(element / window.channels));
        pixel.map(|pixel| pixel as usize + element % window.channels)
    };
    let places: Vec<_> = (0..positions * length).map(|number| place(number / length, number % length)).collect();
    let at = |matrix: usize, [row, column]: [usize; 2], channel: usize| {
        let [position, element] = if is_depthwise && sums_positions { [column, row] } else { [row, column] };
        match matrix == operand {
            true => places[position * length + element].map_or(0.0, |place| values[matrix][place + channel]),
            false => values[matrix][layouts[matrix].position(&[row, column])],
        }
    };
    let expected = (0..m * n).map(|place| (place / n, place % n)).map(|(row, column)| {
        let terms = (0..k).map(|k| at(A, [row, k], if is_depthwise { column } else { 0 }) * at(B, [k, column], 0));
        f32::from(ALPHA) * terms.sum::<f32>() + f32::from(BETA) * at(ADDEND, [row, column], 0)
    });
    let expected: Vec<_> = expected.collect();
    let windowed = Some(Box::new(Windowed { window: window.clone(), sums_positions, is_depthwise }));
    let product = Product { windowed, ..Product::new(&layouts[A], &layouts[B], Some(&layouts[ADDEND])) };
    debug_assert!(
        [A, B]
            .iter()
            .all(|&operand| Variant::new(method, variant.operands, &product).widths[operand] >= widths[operand])
    );
    debug_assert!(choice.splits == 1 || k > depth(method, &product, choice.splits), "it is split");
    compare(runtime, choice, epilogue, product, &values, &expected)
}

/// Runs a product of these values of a, b and the addend, and fails unless it gives what is expected. Matrix units for
/// f16 run it again with a and b subnormal.
fn compare(
    runtime: &Runtime,
    choice: Choice,
    epilogue: Option<&Epilogue<'_>>,
    product: Product,
    values: &[Vec<f32>; 3],
    expected: &[f32],
) -> Result<()> {
    let Variant { method, dtype, operands, .. } = choice.variant;
    let slack = if method.has_inexact_sums(dtype) { SLACK } else { 0.0 };
    let rounded = |shift: f32| decode(&encode(&Vec::from_iter(expected.iter().map(|sum| sum + shift)), dtype), dtype);
    let least = rounded(-slack);
    let most = rounded(slack);
    let addend = &runtime.upload(&encode(&values[ADDEND], dtype))?;
    let subnormal = (dtype == DType::F16 && method.uses_matrix_units()).then_some(SUBNORMAL_UNIT);
    for unit in [1.0].into_iter().chain(subnormal) {
        let upload = |matrix: usize| {
            runtime.upload(&encode(&Vec::from_iter(values[matrix].iter().map(|value| value * unit)), operands[matrix]))
        };
        // A buffer from the pool might still hold an earlier check's right answers.
        let mut results = vec![0xFF; expected.len() * dtype.size()];
        let gemm = Gemm {
            dtype,
            product: product.clone(),
            a: &upload(A)?,
            b: &upload(B)?,
            addend: Some(addend),
            out: &runtime.upload(&results)?,
            alpha: (i64::from(ALPHA) * (unit.recip() as i64).pow(2)).into(),
            beta: BETA.into(),
            b_dtype: operands[B],
            epilogue,
        };
        launch::run_for_check(runtime, &gemm, choice)?;
        runtime.download(gemm.out, 0, &mut results)?;
        let results = decode(&results, dtype).into_iter().enumerate();
        judge(runtime, "matmul", results.map(|(place, result)| (least[place]..=most[place]).contains(&result)))?;
    }
    Ok(())
}
