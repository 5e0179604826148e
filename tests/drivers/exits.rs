//! A process that ends while the driver is compiling, or running a kernel, neither crashes nor hangs.

use std::sync::mpsc;
use std::time::Duration;

use cltensor::{Device, Tensor};

use crate::drivers::harness::*;

/// Launches a map whose own program is built in the background from about the hundredth launch.
fn launch(device: &Device, function: usize) {
    let x = Tensor::from_slice(&[1.0f32; 1024], [1024], device).unwrap().expand([256, 1024]).unwrap();
    let functions = [Tensor::gelu, Tensor::tanh, Tensor::sin, Tensor::exp];
    functions[function % 4](&functions[function / 4 % 4](&(x * 2.0))).eval().unwrap();
}

/// Starts a thread that never ends, as a pool's do, and that alone uses the device. Returns once a build has begun.
fn start_endless_work(in_background: bool) {
    let (tell, hear) = mpsc::channel();
    std::thread::spawn(move || {
        let device = Device::best().unwrap();
        let work = || (0..usize::MAX).for_each(|step| launch(&device, step / 2000));
        let is_awaited = |name: &str| !in_background || !name.starts_with("general");
        device.reporting_builds(work, |build| {
            if is_awaited(build.name) {
                tell.send(()).ok();
            }
        })
    });
    hear.recv().unwrap();
}

/// The child's role is who compiles, how it leaves, and how many milliseconds into the build.
fn leave_during_builds(roles: &[&str]) {
    if let Some(role) = role() {
        let [builder, way, delay] = role.split(' ').collect::<Vec<_>>()[..] else { panic!("{role}") };
        start_endless_work(builder == "background");
        std::thread::sleep(Duration::from_millis(delay.parse().unwrap()));
        // Neither this thread nor the main one has touched the device.
        if way == "exit" {
            std::process::exit(0);
        }
    } else if has_pocl() {
        // With the general program in the cache, the background's build is the process's first.
        let ours = tempfile::tempdir().unwrap();
        for role in roles {
            let theirs = tempfile::tempdir().unwrap();
            let child = Child::on_shim(&[("must_drain", 1)]).role(role).env("POCL_CACHE_DIR", theirs.path());
            let child = child.env_remove("CLTENSOR_SPECIALIZE").env("CLTENSOR_CACHE_DIR", ours.path());
            if role.starts_with("background") { child } else { child.keeping_no_programs() }.run();
        }
    }
}

#[test]
fn leaving_while_other_threads_build_and_launch_does_not_crash() {
    leave_during_builds(&["worker return 100", "background exit 50"]);
}

#[test]
fn leaving_at_any_point_of_a_build_does_not_crash() {
    if !is_too_slow() {
        leave_during_builds(&[
            "worker exit 0",
            "worker exit 400",
            "worker return 1200",
            "worker exit 1500",
            "background return 0",
            "background exit 300",
            "background return 700",
        ]);
    }
}

/// As a handler that flushes telemetry does. It runs after the driver's statics are destroyed, since those are younger.
extern "C" fn linger() {
    std::thread::sleep(Duration::from_secs(3));
}

#[test]
fn a_slow_exit_starts_none_of_the_builds_that_were_still_queued() {
    let cache = tempfile::tempdir().unwrap();
    let child = || Child::on_shim(&[]).env_remove("CLTENSOR_SPECIALIZE").env("CLTENSOR_CACHE_DIR", cache.path());
    let leave_slowly = || {
        // SAFETY: the handler only sleeps.
        unsafe { libc::atexit(linger) };
        let device = Device::best().unwrap();
        // Sixteen expressions earn their programs at about the same time.
        for step in (0..).take_while(|_| device.stats().background_compiles == 0) {
            launch(&device, step);
        }
    };
    if !is_too_slow() {
        in_child(child, leave_slowly);
    }
}
