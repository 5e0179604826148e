//! CLBlast's f32 GEMM on cltensor's own queue and buffers. The library is loaded at run time, if it is there.

use std::ffi::c_void;

use cltensor::{DType, Result, Tensor};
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

pub struct ClBlast {
    sgemm: Sgemm,
}

impl ClBlast {
    pub fn load() -> Option<ClBlast> {
        let names = ["libclblast.so.1".into(), libloading::library_filename("clblast")];
        // SAFETY: loading CLBlast runs only its static constructors.
        let library = names.iter().find_map(|name| unsafe { Library::new(name) }.ok())?;
        let library = Box::leak(Box::new(library));
        // SAFETY: this is the signature in clblast_c.h, and the library is never unloaded.
        let sgemm = *unsafe { library.get::<Sgemm>("CLBlastSgemm") }.ok()?;
        Some(ClBlast { sgemm })
    }

    /// Launches `c = a b`. All three are f32 matrices on one OpenCL device.
    pub fn multiply(&self, a: &mut Tensor, b: &mut Tensor, c: &mut Tensor) -> Result<()> {
        let [m, k] = a.dims()?;
        let n = b.size(1)?;
        assert!(b.shape() == [k, n] && c.shape() == [m, n]);
        assert_eq!([a.dtype(), b.dtype(), c.dtype()], [DType::F32; 3]);
        let mut queue = a.device().raw_queue().expect("the device is an OpenCL one");
        let a = a.raw_buffer()?;
        let b = b.raw_buffer()?;
        let c = c.raw_buffer()?;
        #[rustfmt::skip]
        // SAFETY: each buffer is contiguous and holds a matrix of the size given for it.
        let status = unsafe {
            (self.sgemm)(
                ROW_MAJOR, NOT_TRANSPOSED, NOT_TRANSPOSED, m, n, k, 1.0,
                a, 0, k, b, 0, n, 0.0,
                c, 0, n, &mut queue, std::ptr::null_mut(),
            )
        };
        assert_eq!(status, 0, "CLBlastSgemm failed");
        Ok(())
    }
}
