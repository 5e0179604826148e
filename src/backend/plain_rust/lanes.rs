//! The types that values are computed in, their conversions, and the vectorised loops over them.

use bytemuck::Pod;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use multiversion::multiversion;

use crate::dtype::sealed::Sealed;

/// One of the six types that a dtype is computed in.
pub(super) trait Lane: Pod + PartialOrd + Send + Sync {
    /// As [`Scalar::to_word`](crate::Scalar::to_word) lays it out.
    fn from_word(word: u64) -> Self {
        bytemuck::pod_read_unaligned(&word.to_le_bytes()[..size_of::<Self>()])
    }

    fn to_word(self) -> u64 {
        let mut bytes = [0; 8];
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        u64::from_le_bytes(bytes)
    }
}
impl Lane for i32 {}
impl Lane for u32 {}
impl Lane for i64 {}
impl Lane for u64 {}
impl Lane for f32 {}
impl Lane for f64 {}

/// Evaluates `$body` with `$T` standing for the type that a dtype is computed in.
macro_rules! with_lane {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::plain_rust::lanes::with_lane!(@ $dtype, $T, $body, I32 i32, U32 u32, I64 i64, U64 u64, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype.computed_in() {
            $($crate::DType::$variant => { type $T = $rust; $body })*
            narrow => unreachable!("nothing is computed in {narrow}"),
        }
    };
}
pub(super) use with_lane;

/// Evaluates `$body` with `$E` standing for the Rust type of a float dtype.
macro_rules! with_float {
    ($dtype:expr, $E:ident => $body:expr) => {
        $crate::backend::plain_rust::lanes::with_float!(@ $dtype, $E, $body, F16 half::f16, BF16 half::bf16, F32 f32, F64 f64)
    };
    (@ $dtype:expr, $E:ident, $body:expr, $($variant:ident $rust:ty),*) => {
        match $dtype {
            $($crate::DType::$variant => { type $E = $rust; $body })*
            other => unreachable!("{other} is not a float"),
        }
    };
}
pub(super) use with_float;

/// Evaluates `$body` with `$T` standing for the unsigned integer of a dtype's size.
macro_rules! with_bits {
    ($dtype:expr, $T:ident => $body:expr) => {
        $crate::backend::plain_rust::lanes::with_bits!(@ $dtype, $T, $body, 1 => u8, 2 => u16, 4 => u32, _ => u64)
    };
    (@ $dtype:expr, $T:ident, $body:expr, $($size:pat => $rust:ty),*) => {
        match $dtype.size() { $($size => { type $T = $rust; $body })* }
    };
}
pub(super) use with_bits;

/// How an element's stored form becomes a lane, and back.
pub(super) trait Convert: Sealed {
    type Lane: Lane;
    fn widen(stored: Self::Stored) -> Self::Lane;
    fn narrow(lane: Self::Lane) -> Self::Stored;

    fn widen_all(stored: &[Self::Stored], lanes: &mut [Self::Lane]) {
        map(stored, lanes, Self::widen);
    }

    fn narrow_all(lanes: &[Self::Lane], stored: &mut [Self::Stored]) {
        map(lanes, stored, Self::narrow);
    }
}

macro_rules! conversions {
    ($($($element:ty),+ => $lane:ty, $widen:expr, $narrow:expr;)*) => {$($(
        impl Convert for $element {
            type Lane = $lane;

            #[inline(always)]
            fn widen(stored: Self::Stored) -> $lane {
                $widen(stored)
            }

            #[inline(always)]
            fn narrow(lane: $lane) -> Self::Stored {
                $narrow(lane)
            }
        }
    )+)*};
}
use std::convert::identity;
conversions! {
    bool => i32, |byte| i32::from(byte != 0), |lane| u8::from(lane != 0);
    u8, i8, u16, i16 => i32, i32::from, |lane| lane as Self::Stored;
    bf16 => f32, bf16::to_f32, bf16::from_f32;
    i32 => i32, identity, identity;
    u32 => u32, identity, identity;
    i64 => i64, identity, identity;
    u64 => u64, identity, identity;
    f32 => f32, identity, identity;
    f64 => f64, identity, identity;
}

/// `half` converts slices with the processor's own instructions.
impl Convert for f16 {
    type Lane = f32;

    fn widen(stored: f16) -> f32 {
        stored.to_f32()
    }

    fn narrow(lane: f32) -> f16 {
        f16::from_f32(lane)
    }

    fn widen_all(stored: &[f16], lanes: &mut [f32]) {
        stored.convert_to_f32_slice(lanes);
    }

    fn narrow_all(lanes: &[f32], stored: &mut [f16]) {
        stored.convert_from_f32_slice(lanes);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn map<A: Copy, R, F: Fn(A) -> R>(from: &[A], to: &mut [R], function: F) {
    for (to, &from) in to.iter_mut().zip(from) {
        *to = function(from);
    }
}

#[multiversion(targets("x86_64+avx2"))]
pub(super) fn zip<A: Copy, R, F: Fn(A, A) -> R>(left: &[A], right: &[A], to: &mut [R], function: F) {
    for ((to, &left), &right) in to.iter_mut().zip(left).zip(right) {
        *to = function(left, right);
    }
}
