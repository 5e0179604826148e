//! Creation. Random tensors are in `random`, and window functions in `signal`.

/// `from_vec`, `from_slice`, `from_bytes`, `from_ndarray`.
mod from_host;

/// `zeros`, `ones`, `full`, their `_like` forms, `eye`.
mod constants;

/// `arange`, `linspace`, `meshgrid`.
mod ranges;

/// The helper behind `fftfreq` and the window functions.
pub(super) mod tabulate;
