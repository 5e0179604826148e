use crate::{cltensor, run};

/// The selector of each line that ends with `mark`.
fn marked<'a>(listing: &'a str, mark: &str) -> Vec<&'a str> {
    listing.lines().filter(|line| line.ends_with(mark)).filter_map(|line| line.split(' ').next()).collect()
}

#[test]
fn the_default_is_marked_and_every_listed_device_can_be_selected() {
    let listing = run(&mut cltensor(&["devices"])).into_stdout();
    assert_eq!(marked(&listing, "(default)"), [&cltensor::Device::best().unwrap().info().selector]);
    for device in cltensor::Device::all().into_iter().chain([cltensor::Device::cpu()]) {
        let selector = &device.info().selector;
        let listing = run(&mut cltensor(&["devices", "--device", selector])).into_stdout();
        assert_eq!(marked(&listing, "(selected)"), [selector]);
    }
}

#[test]
fn a_wrong_selection_is_an_error_after_the_list() {
    let outcome = run(cltensor(&["devices"]).env("CLTENSOR_DEVICE", "opencl:no such card"));
    outcome.assert_refused("CLTENSOR_DEVICE");
    assert!(outcome.stdout.contains("plain Rust") && marked(&outcome.stdout, "(default)").is_empty(), "{outcome:?}");
}

#[test]
fn without_opencl_it_says_why() {
    let mut devices = cltensor(&["devices"]);
    let listing = run(devices.env_remove("CLTENSOR_DEVICE").env("CLTENSOR_OPENCL_LIBRARY", "/no/such/library.so"));
    let listing = listing.into_stdout();
    assert_eq!(marked(&listing, "(default)"), ["cpu"]);
    assert!(listing.contains("no usable OpenCL device") && listing.contains("/no/such/library.so"), "{listing}");
}
