//! What must not cross the boundary: panics, null pointers, and memory that nobody frees.

use std::ptr;

use ort::memory::MemoryInfo;
use ort::session::RunOptions;
use ort::sys::{OrtEnv, OrtStatusPtr};
use ort::value::Tensor;
use ort::{AsPointer, ErrorCode};

use super::{arithmetic, assert_fails, builder, environment, models, rows};
use crate::boundary::calls;
use crate::error::Result;

fn to_result(status: OrtStatusPtr) -> ort::Result<()> {
    environment();
    // SAFETY: the status is from this crate's table, which `ort` now uses.
    unsafe { ort::Error::result_from_status(status) }
}

#[test]
fn a_panic_becomes_an_error() {
    calls!(
        fn EnableTelemetryEvents(env: *const OrtEnv) -> Result<()> {
            panic!("with a \0 at {env:?}")
        }
    );
    let mut api = crate::api();
    install(&mut api);
    // SAFETY: the function above follows no pointer.
    let status = unsafe { (api.EnableTelemetryEvents)(ptr::null()) };
    assert_fails(to_result(status), ErrorCode::RuntimeException, &["EnableTelemetryEvents: ", "with a \\0 at 0x0"]);
}

#[test]
fn a_null_pointer_or_a_wrong_index_is_an_error() {
    let session = arithmetic();
    let api = crate::api();
    // SAFETY: each pointer is valid or null.
    let (no_session, no_result, no_input) = unsafe {
        (api.ReleaseSession)(ptr::null_mut());
        (
            (api.SessionGetInputCount)(ptr::null(), &mut 0),
            (api.SessionGetInputCount)(session.ptr(), ptr::null_mut()),
            (api.SessionGetInputTypeInfo)(session.ptr(), 2, &mut ptr::null_mut()),
        )
    };
    assert_fails(to_result(no_session), ErrorCode::InvalidArgument, &["SessionGetInputCount: ", "null"]);
    assert_fails(to_result(no_result), ErrorCode::InvalidArgument, &["SessionGetInputCount: ", "null"]);
    assert_fails(to_result(no_input), ErrorCode::InvalidArgument, &["the index 2"]);
}

fn make_and_drop_one_of_everything() -> ort::Result<()> {
    let mut session =
        builder().with_dimension_override("batch", 1)?.clone().commit_from_memory(&models::arithmetic())?;
    let metadata = session.metadata()?;
    metadata.custom_keys()?;
    metadata.custom("rate");
    metadata.producer();
    drop(metadata);

    let x = rows(&[1.0, 2.0]);
    let options = RunOptions::new()?.with_tag("tag")?;
    session.run_with_options(ort::inputs![&x, &x], &options)?;
    assert!(session.run(ort::inputs![&x]).is_err());
    assert!(session.end_profiling().is_err());

    let mut binding = session.create_binding()?;
    binding.bind_input("x", &x)?;
    binding.bind_input("y", &x)?;
    binding.bind_output("sum", Tensor::<f32>::new(session.allocator(), [1_i64, 2])?)?;
    binding.bind_output_to_device("difference", &MemoryInfo::default())?;
    session.run_binding(&binding)?;
    session.run_binding(&binding)?;
    Ok(())
}

#[test]
fn nothing_leaks() {
    // A leak shows in every round. cltensor's pools and caches grow only in some.
    let is_balanced = |_| allocation_counter::measure(|| make_and_drop_one_of_everything().unwrap()).count_current == 0;
    assert!((0..20).any(is_balanced));
}
