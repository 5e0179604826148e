//! CLBlast's f32 GEMM on cltensor's own queue and buffers. The library is loaded at run time, if it is there.
#![allow(unsafe_code)]

use std::ffi::c_void;

use cltensor::{Result, Tensor};
use libloading::Library;

type Handle = *mut c_void;
#[rustfmt::skip]
type Sgemm = unsafe extern "C" fn(
    layout: i32, a_transpose: i32, b_transpose: i32, m: usize, n: usize, k: usize, alpha: f32,
    a: Handle, a_offset: usize, a_stride: usize, b: Handle, b_offset: usize, b_stride: usize, beta: f32,
    c: Handle, c_offset: usize, c_stride: usize, queue: *mut Handle, event: *mut Handle,
) -> i32;

const ROW_MAJOR: i32 = 101;
const NOT_TRANSPOSED: i32 = 111;

pub struct ClBlast(Sgemm);

impl ClBlast {
    pub fn load() -> Option<ClBlast> {
        let names = ["libclblast.so.1".into(), libloading::library_filename("clblast")];
        // SAFETY: loading CLBlast runs only its static constructors.
        let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok())?;
        // SAFETY: this is the signature in clblast_c.h, and the library is never unloaded.
        Some(ClBlast(*unsafe { Box::leak(Box::new(library)).get::<Sgemm>("CLBlastSgemm") }.ok()?))
    }

    /// Launches `c = a b`. All three are f32 matrices on one OpenCL device.
    pub fn multiply(&self, [a, b, c]: &mut [Tensor; 3]) -> Result<()> {
        let [m, k] = a.dims()?;
        let [depth, n] = b.dims()?;
        assert!(depth == k && c.shape() == [m, n] && [&*a, b, c].iter().all(|x| x.dtype() == cltensor::DType::F32));
        let mut queue = a.device().raw_queue().expect("the device is an OpenCL one");
        let a = a.raw_buffer()?;
        let b = b.raw_buffer()?;
        let c = c.raw_buffer()?;
        let plain = NOT_TRANSPOSED;
        // SAFETY: each buffer is contiguous and holds a matrix of the size given for it.
        let status = unsafe {
            (self.0)(
                ROW_MAJOR,
                plain,
                plain,
                m,
                n,
                k,
                1.0,
                a,
                0,
                k,
                b,
                0,
                n,
                0.0,
                c,
                0,
                n,
                &mut queue,
                std::ptr::null_mut(),
            )
        };
        assert_eq!(status, 0, "CLBlastSgemm failed");
        Ok(())
    }
}
