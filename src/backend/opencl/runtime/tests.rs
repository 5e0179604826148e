//! The runtime on the real driver.

use super::*;
use crate::Device;
use crate::backend::Backend;
use crate::backend::opencl::{Arg, PRELUDE};

const NUMBER: &str = "kernel void number(global uint* out, uint first) { out[GLOBAL_ID] = first + GROUP_ID; }";

fn number(runtime: &Runtime) -> Arc<Program> {
    runtime.program(&"number", || ProgramSource::new("number", format!("{PRELUDE}{NUMBER}"))).unwrap()
}

fn read_words(runtime: &Runtime, buffer: &Buffer, count: usize) -> Vec<u32> {
    let mut words = vec![0; count];
    runtime.download(buffer, 0, bytemuck::cast_slice_mut(&mut words)).unwrap();
    words
}

#[test]
fn a_huge_launch_is_split_and_still_numbers_its_groups() {
    let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |info| info.kind = DeviceKind::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let program = number(runtime);
    let groups = 16 * device.info().cores() + 1;
    let group_size = program.kernel("number").unwrap().max_group_size().min(4);
    let buffer = runtime.allocate(4 * groups * group_size).unwrap();
    let grid = Grid { groups, group_size };
    let cost = Cost::new(0, 1 << 60);
    runtime.launch(program.kernel("number").unwrap(), &[Arg::Buffer(&buffer), Arg::value(&7u32)], grid, cost).unwrap();
    assert_eq!(lock(&runtime.stream).in_flight(), 5);
    let expected: Vec<u32> = (7..).take(groups).flat_map(|group| [group].repeat(group_size)).collect();
    assert_eq!(read_words(runtime, &buffer, expected.len()), expected);
    assert!(Arc::ptr_eq(&program, &number(runtime)));
    // A GPU's first program follows the one that checks its halves.
    assert_eq!((device.stats().launches, device.stats().compiles), (1, 2));
}

#[test]
fn a_check_runs_until_it_has_a_verdict_and_shows_in_no_counter() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let passing = Error::Driver { call: "clFinish", code: -6, name: "CL_OUT_OF_HOST_MEMORY" };
    let wrong = Error::Unsupported { op: "check", detail: "a wrong answer".into() };
    let check = |key: u8, outcome: Result<()>| runtime.check_once(&key, "a kernel", || outcome);
    assert!(check(0, Err(passing)).is_err() && check(0, Ok(())).is_ok() && check(0, Err(wrong.clone())).is_ok());
    assert!(check(1, Err(wrong.clone())).is_err() && check(1, Ok(())).is_err());

    let program = number(runtime);
    let launch = || {
        // Only the check in progress lets itself through.
        assert!(check(2, Err(wrong.clone())).is_ok() && check(3, Err(wrong.clone())).is_err());
        let buffer = runtime.upload(&[0; 4])?;
        let args = [Arg::Buffer(&buffer), Arg::value(&7u32)];
        runtime.launch(program.kernel("number")?, &args, Grid { groups: 1, group_size: 1 }, Cost::new(0, 0))?;
        assert_eq!(read_words(runtime, &buffer, 1), [7]);
        Ok(())
    };
    // A profile itself waits for the device, before and after its work.
    let counted = || {
        let before = device.stats();
        runtime.check_once(&2u8, "a kernel", launch).unwrap();
        assert_eq!(device.stats(), before);
    };
    assert_eq!(device.profile(counted).unwrap().1.rows().len(), 0);
}

#[test]
fn programs_that_will_not_be_wanted_again_are_not_stored() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let folder = tempfile::tempdir().unwrap();
    let discovery = crate::backend::opencl::Discovery::get().unwrap();
    let found = discovery.devices.iter().find(|found| found.info == *device.info()).unwrap();
    let runtime = Runtime::open(found, &DeviceOptions::default().cache_dir(folder.path())).unwrap();
    let files_after = |key: u8| {
        runtime.program(&key, || ProgramSource::new("empty", format!("kernel void empty{key}() {{}}"))).unwrap();
        std::fs::read_dir(folder.path()).unwrap().count()
    };
    assert_eq!([runtime.without_storing(|| files_after(0)), files_after(1)], [0, 1]);
}

#[test]
fn only_a_discrete_device_stages_large_transfers() {
    for unified in [false, true] {
        let Some(device) = Device::for_tests_with(KernelStyle::Gpu, |info| info.unified_memory = unified) else {
            return;
        };
        let runtime = device.opencl().unwrap();
        for bytes in [1, 20_000, 4 << 20, (13 << 20) + 3] {
            let data: Vec<u8> = (0..bytes).map(|index: usize| (index % 251) as u8).collect();
            let buffer = runtime.upload(&data).unwrap();
            let offset = bytes / 7;
            let mut back = vec![0; bytes - offset];
            runtime.download(&buffer, offset, &mut back).unwrap();
            assert!(back == data[offset..], "{bytes} bytes");
            assert_eq!(lock(&runtime.stream).has_staged(), !unified && bytes > 1 << 20);
        }
    }
}

#[test]
fn a_retargeted_program_is_loaded_from_the_rewritten_binary() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let source = |retarget| ProgramSource {
        retarget: Some(retarget),
        ..ProgramSource::new("empty", "kernel void empty() {}".into())
    };
    let refused = runtime.program(&0, || source(|_| None));
    assert!(matches!(refused, Err(Error::Build { log, .. }) if log.contains("retargeted")));
    assert!(runtime.program(&0, || source(|binary| Some(binary.to_vec()))).unwrap().kernel("empty").is_ok());
}

#[test]
fn a_thread_can_end_while_another_is_stuck_in_the_driver() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let _stuck = lock(&device.opencl().unwrap().stream);
    let (ended, wait) = std::sync::mpsc::channel();
    let same = device.clone();
    let user = std::thread::spawn(move || same.opencl().unwrap().drain_when_this_thread_ends());
    std::thread::spawn(move || ended.send(user.join().unwrap()));
    assert_eq!(wait.recv_timeout(std::time::Duration::from_secs(30)), Ok(true));
}

#[test]
fn a_thread_waits_for_its_work_as_it_ends_except_on_windows() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let discovery = crate::backend::opencl::Discovery::get().unwrap();
    let found = discovery.devices.iter().find(|found| found.info == *device.info()).unwrap();
    for (os, left_in_flight) in [("linux", 0), ("windows", 1)] {
        let runtime = Arc::new(Runtime {
            drains: exit::may_wait_on(os),
            ..Runtime::open(found, &DeviceOptions::default().no_cache()).unwrap()
        });
        let same = Arc::clone(&runtime);
        std::thread::spawn(move || drop(same.upload(&[1]).unwrap())).join().unwrap();
        assert_eq!(lock(&runtime.stream).in_flight(), left_in_flight, "{os}");
    }
}

#[test]
fn finding_a_built_program_allocates_nothing() {
    let Some(device) = Device::for_tests(KernelStyle::Gpu) else { return };
    let runtime = device.opencl().unwrap();
    let key = vec![1, 2, 3];
    let find = || drop(runtime.program(&key, || ProgramSource::new("empty", "kernel void empty() {}".into())).unwrap());
    find();
    assert_eq!(allocation_counter::measure(find).count_total, 0);
}
