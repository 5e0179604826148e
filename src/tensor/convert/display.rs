//! `Display` in NumPy's format.

use std::fmt;

use crate::{Complex, DType, Result, Scalar, Tensor};

/// A tensor with more elements than this shows only the `EDGE_ITEMS` first and last positions of each axis.
const SUMMARY_THRESHOLD: usize = 1000;

const EDGE_ITEMS: usize = 3;

const LINE_WIDTH: usize = 75;

const MAX_DECIMALS: usize = 8;

/// Prints as NumPy does, and reads only the edges of a large tensor. `{:.2}` fixes the number of decimals. If the
/// tensor cannot be evaluated, the error is printed instead.
///
/// ```
/// # use cltensor::{DType, Device, Tensor};
/// let x = Tensor::arange(0, 2, 0.5, DType::F32, &Device::cpu())?.reshape([2, 2])?;
/// assert_eq!(x.to_string(), "[[0.  0.5]\n [1.  1.5]]");
/// assert_eq!(format!("{:.2}", x.sum(..)?), "3.00");
/// # Ok::<(), cltensor::Error>(())
/// ```
impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.numel() == 0 {
            return f.write_str("[]");
        }
        let summarise = self.numel() > SUMMARY_THRESHOLD;
        let values = match self.shown_values(summarise) {
            Ok(values) => values,
            Err(error) => return write!(f, "<{self:?}: {error}>"),
        };
        if self.ndim() == 0 && self.dtype().is_float() && f.precision().is_none() {
            return f.write_str(&format_shortest(values[0].to_f64(), self.dtype()));
        }
        let cells = format_cells(&values, self.dtype(), f.precision());
        if self.ndim() == 0 {
            return f.write_str(cells[0].trim());
        }
        Printer { shape: self.shape(), summarise, cells: cells.iter() }.axis(f, 0)
    }
}

/// As NumPy prints them, such as `[1.+2.j 3.-4.j]`. It reads the elements that it shows.
impl fmt::Display for Complex {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.checked("Display").and_then(|z| Ok((z.shown_cells(f.precision())?, z))) {
            Err(error) => write!(f, "<{self:?}: {error}>"),
            Ok((_, z)) if z.numel() == 0 => f.write_str("[]"),
            Ok((cells, z)) if z.ndim() == 0 => f.write_str(&cells[0]),
            Ok((cells, z)) => {
                let summarise = z.numel() > SUMMARY_THRESHOLD;
                Printer { shape: z.shape(), summarise, cells: cells.iter() }.axis(f, 0)
            }
        }
    }
}

impl Complex {
    /// The text of each element that is shown, all of one width.
    fn shown_cells(&self, decimals: Option<usize>) -> Result<Vec<String>> {
        let summarise = self.numel() > SUMMARY_THRESHOLD;
        let re = format_cells(&self.re.shown_values(summarise)?, self.dtype(), decimals);
        let im: Vec<f64> = self.im.shown_values(summarise)?.into_iter().map(Scalar::to_f64).collect();

        let magnitudes: Vec<f64> = im.iter().map(|value| value.abs()).collect();
        let with_sign_and_j = |(text, value): (&String, &f64)| {
            let (digits, padding) = text.split_at(text.trim_end().len());
            let sign = if value.is_sign_negative() && !value.is_nan() { '-' } else { '+' };
            format!("{sign}{digits}j{padding}")
        };
        let magnitudes = format_floats(&magnitudes, self.dtype(), decimals);
        let im: Vec<String> = magnitudes.iter().zip(&im).map(with_sign_and_j).collect();
        let width = im.iter().map(String::len).max().unwrap_or(0);
        Ok(re.iter().zip(im).map(|(re, im)| format!("{re}{im:>width$}")).collect())
    }
}

impl Tensor {
    fn shown_values(&self, summarise: bool) -> Result<Vec<Scalar>> {
        // One view holds both ends of a long axis: a new axis of size 2 steps from the first block to the last.
        let mut layout = self.layout().clone();
        for (axis, (size, stride)) in self.layout().axes().collect::<Vec<_>>().into_iter().enumerate().rev() {
            if summarise && size > 2 * EDGE_ITEMS {
                layout =
                    layout.narrow(axis, 0, EDGE_ITEMS, 1).insert_axis(axis, 2, stride * (size - EDGE_ITEMS) as isize);
            }
        }
        self.detach().viewed(|_| layout.clone()).to_scalars()
    }
}

struct Printer<'a> {
    shape: &'a [usize],
    summarise: bool,
    cells: std::slice::Iter<'a, String>,
}

impl Printer<'_> {
    fn axis(&mut self, f: &mut fmt::Formatter<'_>, axis: usize) -> fmt::Result {
        let indent = axis + 1;
        let inner_axes = self.shape.len() - axis - 1;
        let is_elided = self.summarise && self.shape[axis] > 2 * EDGE_ITEMS;
        let mut column = indent;
        f.write_str("[")?;
        for entry in 0..if is_elided { 2 * EDGE_ITEMS + 1 } else { self.shape[axis] } {
            let is_ellipsis = is_elided && entry == EDGE_ITEMS;
            if inner_axes > 0 {
                if entry > 0 {
                    write!(f, "{}{:indent$}", "\n".repeat(inner_axes), "")?;
                }
                if is_ellipsis {
                    f.write_str("...")?
                } else {
                    self.axis(f, axis + 1)?
                }
                continue;
            }
            let cell = if is_ellipsis { "..." } else { self.cells.next().ok_or(fmt::Error)? };
            if entry > 0 && column + 1 + cell.len() > LINE_WIDTH - indent {
                write!(f, "\n{:indent$}", "")?;
                column = indent;
            } else if entry > 0 {
                f.write_str(" ")?;
                column += 1;
            }
            f.write_str(cell)?;
            column += cell.len();
        }
        f.write_str("]")
    }
}

/// The text of each value, all of one width.
fn format_cells(values: &[Scalar], dtype: DType, decimals: Option<usize>) -> Vec<String> {
    let texts: Vec<String> = match dtype {
        DType::Bool => values.iter().map(|value| if value.to_i128() == 0 { "False" } else { " True" }.into()).collect(),
        _ if dtype.is_float() => {
            format_floats(&values.iter().map(|value| value.to_f64()).collect::<Vec<_>>(), dtype, decimals)
        }
        _ => values.iter().map(Scalar::to_string).collect(),
    };
    let width = texts.iter().map(String::len).max().unwrap_or(0);
    texts.iter().map(|text| format!("{text:>width$}")).collect()
}

/// Whether two numbers round to the same value of `dtype`.
fn is_same(left: f64, right: f64, dtype: DType) -> bool {
    Scalar::from(left).to_word(dtype) == Scalar::from(right).to_word(dtype)
}

/// Formats a lone float with the fewest digits that identify it in its dtype.
fn format_shortest(value: f64, dtype: DType) -> String {
    let rounded = |decimals: usize| format!("{value:.decimals$e}").parse().ok();
    let value = (0..16).filter_map(rounded).find(|&other| is_same(other, value, dtype)).unwrap_or(value);
    with_signed_exponent(&format!("{value:?}").to_lowercase(), "", 2)
}

/// Rewrites Rust's `1e5` as C's `1e+05`, with `point` after the digits.
fn with_signed_exponent(text: &str, point: &str, width: usize) -> String {
    let Some((digits, exponent)) = text.split_once('e') else { return format!("{text}{point}") };
    let (sign, exponent) = exponent.strip_prefix('-').map_or(('+', exponent), |rest| ('-', rest));
    format!("{digits}{point}e{sign}{exponent:0>width$}")
}

/// Formats floats so that their decimal points line up when the texts are aligned to the right.
fn format_floats(values: &[f64], dtype: DType, fixed_decimals: Option<usize>) -> Vec<String> {
    let finite = || values.iter().copied().filter(|value| value.is_finite());
    let sizes = || finite().map(f64::abs).filter(|&size| size > 0.0);
    let smallest = sizes().fold(f64::INFINITY, f64::min);
    let largest = sizes().fold(0.0, f64::max);
    let scientific = largest >= 1e8 || (fixed_decimals.is_none() && (smallest < 1e-4 || largest / smallest > 1e3));
    let print = |value: f64, decimals: usize| {
        if scientific { format!("{value:.decimals$e}") } else { format!("{value:.decimals$}") }
    };

    // The fewest decimals that still name the value in its dtype, or that show all that the limit allows.
    let needed = |value: f64| {
        let read_back = |decimals| print(value, decimals).parse::<f64>().unwrap_or(f64::NAN);
        let same = |other: f64| is_same(other, value, dtype);
        let enough = |&decimals: &usize| same(read_back(decimals)) || read_back(decimals) == read_back(MAX_DECIMALS);
        fixed_decimals.or((0..MAX_DECIMALS).find(enough)).unwrap_or(MAX_DECIMALS)
    };
    let most = finite().map(needed).max().unwrap_or(0);
    let exponent_digits = if largest >= 1e100 || smallest < 1e-99 { 3 } else { 2 };

    let cell = |value: f64| {
        if !value.is_finite() {
            return value.to_string().to_lowercase();
        }
        let decimals = if scientific { most } else { needed(value) };
        let text = print(value, decimals);
        let point = if decimals == 0 && fixed_decimals.is_none() { "." } else { "" };
        with_signed_exponent(&text, point, exponent_digits) + &" ".repeat(most - decimals)
    };
    values.iter().copied().map(cell).collect()
}
