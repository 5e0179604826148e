//! Users' own kernels, other OpenCL code on tensors, and the profiler, on whichever OpenCL device is best.

use cltensor::{Activity, DType, Device, Error, Kernel, Launch, Tensor, s};

use crate::drivers::harness::assert_mentions;

const SOURCE: &str = "
kernel void axpy(float a, global const float* x, global float* y, uint count) {
    const size_t i = get_global_id(0);
    if (i < count) y[i] += a * x[i];
}

kernel void reverse_groups(global int* x, local int* tile) {
    tile[get_local_id(0)] = x[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    x[get_global_id(0)] = tile[get_local_size(0) - 1 - get_local_id(0)];
}

__attribute__((reqd_work_group_size(2, 1, 1))) kernel void pairs(global int* x) {
    x[get_global_id(0)] = get_local_size(0);
}";

fn opencl() -> Option<Device> {
    Some(Device::best().unwrap()).filter(|device| *device != Device::cpu())
}

fn floats(values: &[f32], device: &Device) -> Tensor {
    Tensor::from_slice(values, [values.len()], device).unwrap()
}

fn launch(arguments: Launch<'_>, global: &[usize], local: Option<&[usize]>) -> cltensor::Result<()> {
    // SAFETY: the tests give `axpy` a count within its tensors, and the others one work-item for each element.
    unsafe { arguments.launch(global, local) }
}

#[test]
fn views_and_pending_tensors_arrive_contiguous_and_no_other_handle_sees_the_write() {
    let Some(device) = opencl() else { return };
    let axpy = Kernel::build(SOURCE, "axpy", &device).unwrap();
    let source = floats(&[0.0, 1.0, 2.0, 3.0, 4.0, 5.0], &device);
    let odd = source.slice(s![1..;2]).unwrap();
    let mut tail = source.slice(s![3..]).unwrap();
    let mut pending = &source * 2.0;
    launch(axpy.args().scalar(10.0f32).input(&odd).output(&mut tail).scalar(3u32), &[3], None).unwrap();
    launch(axpy.args().scalar(1.0f32).input(&pending.clone()).output(&mut pending).scalar(2), &[64], None).unwrap();
    assert_eq!(tail.to_vec::<f32>().unwrap(), [13.0, 34.0, 55.0]);
    assert_eq!(pending.to_vec::<f32>().unwrap(), [0.0, 4.0, 4.0, 6.0, 8.0, 10.0]);
    assert_eq!(source.to_vec::<f32>().unwrap(), [0.0, 1.0, 2.0, 3.0, 4.0, 5.0]);

    for global in [0, 4] {
        let empty = floats(&[], &device);
        let mut also_empty = floats(&[], &device);
        launch(axpy.args().scalar(1.0f32).input(&empty).output(&mut also_empty).scalar(0), &[global], None).unwrap();
    }
}

#[test]
fn local_memory_and_required_groups_are_honoured() {
    let Some(device) = opencl() else { return };
    let [reverse, pairs] = ["reverse_groups", "pairs"].map(|name| Kernel::build(SOURCE, name, &device).unwrap());
    let mut x = Tensor::from_slice(&[1, 2, 3, 4, 5, 6], [6], &device).unwrap();
    launch(reverse.args().output(&mut x).local::<i32>(3), &[6], Some(&[3])).unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), [3, 2, 1, 6, 5, 4]);
    assert_mentions(launch(pairs.args().output(&mut x), &[6], Some(&[3])).unwrap_err(), &["requires", "[2, 1, 1]"]);
    assert!(launch(reverse.args().output(&mut x).local::<i32>(1 << 28), &[6], Some(&[3])).is_err());
    launch(pairs.args().output(&mut x), &[6], None).unwrap();
    assert_eq!(x.to_vec::<i32>().unwrap(), [2; 6]);
}

#[test]
fn a_wrong_launch_says_what_is_wrong_and_changes_nothing() {
    let Some(device) = opencl() else { return };
    let axpy = Kernel::build(SOURCE, "axpy", &device).unwrap();
    let x = floats(&[1.0; 4], &device);
    let mut y = floats(&[2.0; 4], &device);
    let integers = x.to_dtype(DType::I32).unwrap();
    let elsewhere = floats(&[1.0; 4], &Device::cpu());
    let mut refused = |first: Launch<'_>, global: &[usize], local, parts: &[&str]| {
        assert_mentions(launch(first.output(&mut y).scalar(4), global, local).unwrap_err(), parts);
    };
    let scaled = || axpy.args().scalar(1.0f32);
    refused(scaled(), &[4], None, &["axpy takes 4 arguments, but 3"]);
    refused(scaled().input(&x).input(&x), &[4], None, &["axpy takes 4 arguments, but 5"]);
    refused(axpy.args().scalar(1.0).input(&x), &[4], None, &["argument 0", "float a", "f32, not a scalar of f64"]);
    refused(axpy.args().scalar(1).input(&x), &[4], None, &["f32, not a scalar of i32"]);
    refused(axpy.args().input(&x).input(&x), &[4], None, &["argument 0", "scalar()"]);
    refused(scaled().scalar(1u64), &[4], None, &["argument 1", "needs a tensor"]);
    refused(scaled().local::<f32>(4), &[4], None, &["not local memory"]);
    refused(scaled().input(&integers), &[4], None, &["a tensor of f32, not a tensor of i32"]);
    refused(scaled().input(&elsewhere), &[4], None, &["different devices"]);
    refused(scaled().input(&x), &[], None, &["one to three dimensions"]);
    refused(scaled().input(&x), &[usize::MAX, 2], None, &["too many"]);
    refused(scaled().input(&x), &[4], Some(&[3]), &["[3] does not divide the global size [4]"]);
    refused(scaled().input(&x), &[4], Some(&[0]), &["[0] does not divide"]);
    refused(scaled().input(&x), &[1 << 20], Some(&[1 << 20]), &["too large"]);
    assert_eq!(y.to_vec::<f32>().unwrap(), [2.0; 4]);
}

#[test]
fn a_build_error_carries_the_log() {
    assert!(matches!(Kernel::build(SOURCE, "axpy", &Device::cpu()), Err(Error::Unsupported { .. })));
    let Some(device) = opencl() else { return };
    let error = Kernel::build("kernel void broken(global int* x) { *x = nowhere; }", "broken", &device).unwrap_err();
    assert!(matches!(&error, Error::Build { log, .. } if log.contains("nowhere")), "{error}");
    assert_mentions(Kernel::build(SOURCE, "saxpy", &device).unwrap_err(), &["no kernel named saxpy", "reverse_groups"]);
    assert!(Kernel::build("", "anything", &device).is_err());
}

#[test]
fn opencl3_code_works_on_a_tensor_in_order_with_the_crates_own() {
    use opencl3::command_queue::{CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE, enqueue_nd_range_kernel, get_command_queue_info};
    use opencl3::{event::Event, kernel, program};
    use std::ptr::{null, null_mut};

    let mut on_host = floats(&[1.0], &Device::cpu());
    assert!(Device::cpu().raw_queue().is_none() && matches!(on_host.raw_buffer(), Err(Error::Unsupported { .. })));
    let Some(device) = opencl() else { return };
    assert_mentions(floats(&[], &device).raw_buffer().unwrap_err(), &["empty"]);

    let queue = device.raw_queue().unwrap();
    let [context, id] =
        [CL_QUEUE_CONTEXT, CL_QUEUE_DEVICE].map(|what| get_command_queue_info(queue, what).unwrap().to_ptr() as _);
    let source = "kernel void negate(global float* x) { x[get_global_id(0)] *= -1.0f; }";
    let built = program::create_program_with_source(context, &[source]).unwrap();
    program::build_program(built, &[id], c"", None, null_mut()).unwrap();
    let negate = kernel::Kernel::new(kernel::create_kernel(built, c"negate").unwrap());

    let work = || {
        let before = floats(&[1.0, 2.0, 3.0], &device) * 2.0;
        let mut x = before.clone();
        let buffer = x.raw_buffer().unwrap();
        // SAFETY: the buffer is alive, and there is one work-item for each of its elements.
        let event = unsafe {
            negate.set_arg(0, &buffer).unwrap();
            enqueue_nd_range_kernel(queue, negate.get(), 1, null(), &3, &1, 0, null())
        };
        drop(Event::new(event.unwrap()));
        assert_eq!((x * 2.0).to_vec::<f32>().unwrap(), [-4.0, -8.0, -12.0]);
        assert_eq!(before.to_vec::<f32>().unwrap(), [2.0, 4.0, 6.0]);
    };
    work();
    // A profile moves the crate's own launches to another queue.
    device.profile(work).unwrap();
}

/// In a process of its own, because a profile sees every thread's work.
#[test]
fn a_profile_names_fused_kernels_transfers_and_builds() {
    if crate::drivers::harness::role().is_none() {
        let selector = Device::best().unwrap().info().selector.clone();
        for selector in ["cpu", &selector] {
            crate::drivers::harness::Child::plain().role(selector).run();
        }
        return;
    }
    let device = Device::open(&crate::drivers::harness::role().unwrap()).unwrap();
    let work = || (floats(&[1.0; 1000], &device) * 0.5).tanh().to_vec::<f32>().unwrap();
    let ((_, inner), outer) = device.profile(|| (work(), device.profile(work).unwrap().1)).unwrap();
    let rows = outer.rows();
    let row =
        |part: &str| rows.iter().find(|row| row.name.contains(part)).map(|row| (row.activity, row.calls, row.bytes));
    assert_eq!(row("mul,tanh"), Some((Activity::Kernel, 2, 16_000)), "{outer}");
    assert_eq!([row("upload"), row("download")], [Some((Activity::Transfer, 2, 8000)); 2]);
    assert_eq!(rows.iter().filter(|row| row.activity == Activity::Build).count(), usize::from(device != Device::cpu()));
    assert!(rows.iter().all(|row| !row.time.is_zero() && row.time <= outer.elapsed()), "{outer}");
    assert_eq!(inner.rows().iter().map(|row| row.calls).collect::<Vec<_>>(), [1, 1, 1]);
    assert_mentions(outer.write_chrome_trace("/dev/null/trace.json").unwrap_err(), &["/dev/null/trace.json"]);

    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| device.profile(|| panic!("expected")))).is_err());
    work();
    assert_mentions(device.profile(|| ()).unwrap().1, &["nothing ran"]);
}
