//! The scalar functions that the table's Rust column needs and the standard library lacks.

pub(crate) use libm::Libm;

/// Division that rounds down, with PyTorch's answers at the edges.
pub(crate) trait FloorDivision {
    fn floor_divide(self, divisor: Self) -> Self;
    fn floor_remainder(self, divisor: Self) -> Self;
}

pub(crate) trait Angle: Sized {
    /// The system's function, which is the faster, unless the angle is huge: glibc can then be 8 ulp off in f64.
    fn of_angle(self, system: impl Fn(Self) -> Self, careful: impl Fn(Self) -> Self) -> Self;
}

/// Functions whose f32 versions have no branch or call, so that loops over them vectorise.
pub(crate) trait VectorMath {
    fn vector_exp(self) -> Self;
    fn vector_tanh(self) -> Self;
}

/// Wrapping functions with one spelling for signed and unsigned types.
pub(crate) trait Integer {
    fn negative(self) -> bool;
    fn magnitude(self) -> Self;
    fn sign(self) -> Self;
    /// A negative exponent gives the true power, truncated.
    fn power(self, exponent: Self) -> Self;
    fn mul_high(self, other: Self) -> Self;
}

macro_rules! floats {
    ($($T:ty),*) => {$(
        impl Angle for $T {
            #[inline(always)]
            fn of_angle(self, system: impl Fn($T) -> $T, careful: impl Fn($T) -> $T) -> $T {
                if self.abs() < 1e8 { system(self) } else { careful(self) }
            }
        }

        impl FloorDivision for $T {
            fn floor_divide(self, divisor: $T) -> $T {
                // Taking the remainder off first keeps the quotient from rounding up to the next integer.
                let rest = self % divisor;
                let behind = rest != 0.0 && (rest < 0.0) != (divisor < 0.0);
                let quotient = (self - rest) / divisor - <$T>::from(u8::from(behind));
                if divisor == 0.0 { self / divisor } else { quotient.round_ties_even().copysign(self / divisor) }
            }

            fn floor_remainder(self, divisor: $T) -> $T {
                let rest = self % divisor;
                if rest != 0.0 && (rest < 0.0) != (divisor < 0.0) { rest + divisor } else { rest }
            }
        }
    )*};
}
floats!(f32, f64);

macro_rules! integers {
    ($($T:ty: $Wide:ty),*) => {$(
        impl FloorDivision for $T {
            fn floor_divide(self, divisor: $T) -> $T {
                if divisor == 0 {
                    return 0;
                }
                let rest = self.wrapping_rem(divisor);
                self.wrapping_div(divisor) - <$T>::from(rest != 0 && rest.negative() != divisor.negative())
            }

            fn floor_remainder(self, divisor: $T) -> $T {
                let rest = self.checked_rem(divisor).unwrap_or(0);
                if rest != 0 && rest.negative() != divisor.negative() { rest + divisor } else { rest }
            }
        }

        impl Integer for $T {
            #[inline(always)]
            fn negative(self) -> bool {
                self.cmp(&0).is_lt()
            }

            #[inline(always)]
            fn magnitude(self) -> $T {
                if self.negative() { self.wrapping_neg() } else { self }
            }

            #[inline(always)]
            fn sign(self) -> $T {
                self.cmp(&0) as $T
            }

            fn power(self, exponent: $T) -> $T {
                if exponent.negative() {
                    return if self.magnitude() == 1 { self.power(exponent & 1) } else { 0 };
                }
                let (mut result, mut base, mut rest): ($T, $T, $T) = (1, self, exponent);
                while rest != 0 {
                    if rest & 1 == 1 {
                        result = result.wrapping_mul(base);
                    }
                    base = base.wrapping_mul(base);
                    rest >>= 1;
                }
                result
            }

            fn mul_high(self, other: $T) -> $T {
                ((<$Wide>::from(self) * <$Wide>::from(other)) >> <$T>::BITS) as $T
            }
        }
    )*};
}
integers!(i32: i64, u32: u64, i64: i128, u64: u128);

impl VectorMath for f64 {
    fn vector_exp(self) -> f64 {
        self.exp()
    }

    fn vector_tanh(self) -> f64 {
        self.tanh()
    }
}

/// Writes `x` as `k ln 2 + r` with `|r| <= ln 2 / 2`, and gives `k` and `exp(r) - 1`.
#[inline(always)]
fn reduce_exponent(x: f32) -> (i32, f32) {
    const ROUNDER: f32 = 1.5 * (1 << 23) as f32; // adding it leaves an integer in the low bits
    const LN_2_HIGH: f32 = 45426.0 / 65536.0; // short enough that its product with k is exact
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let shifted = x * std::f32::consts::LOG2_E + ROUNDER;
    let k = shifted - ROUNDER;
    let r = x - k * LN_2_HIGH - k * LN_2_LOW;
    let series = [720.0, 120.0, 24.0, 6.0, 2.0].iter().fold(1.0 / 5040.0, |sum, factorial| sum * r + 1.0 / factorial);
    (shifted.to_bits().wrapping_sub(ROUNDER.to_bits()) as i32, r + r * r * series)
}

#[inline(always)]
fn power_of_two(exponent: i32) -> f32 {
    f32::from_bits((exponent.wrapping_add(127) << 23) as u32)
}

impl VectorMath for f32 {
    #[inline(always)]
    fn vector_exp(self) -> f32 {
        let (k, rest) = reduce_exponent(self.clamp(-104.0, 89.0));
        // Two factors reach both the denormals and infinity.
        (rest + 1.0) * power_of_two(k >> 1) * power_of_two(k.wrapping_sub(k >> 1))
    }

    #[inline(always)]
    fn vector_tanh(self) -> f32 {
        let (k, rest) = reduce_exponent(2.0 * self.abs().clamp(0.0, 10.0));
        let expm1 = power_of_two(k) * rest + (power_of_two(k) - 1.0);
        (expm1 / (expm1 + 2.0)).copysign(self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn vector_functions_are_within_three_ulps_over_all_of_f32() {
        for x in (0..=u32::MAX).step_by(4099).map(f32::from_bits) {
            for (got, exact) in [(x.vector_exp(), f64::from(x).exp()), (x.vector_tanh(), f64::from(x).tanh())] {
                let exact = exact as f32;
                let close = got.to_bits().abs_diff(exact.to_bits()) <= 3;
                assert!(close || (got.is_nan() && exact.is_nan()), "at {x:e}: {got:e}, not {exact:e}");
            }
        }
    }
}
