//! When the host waits for the device.

use super::on_each_device_however_slow;
use cltensor::{Device, DeviceKind, Result, Tensor};

pub fn waits<T>(device: &Device, work: impl FnOnce() -> Result<T>) -> Result<u64> {
    let before = device.stats().waits;
    work()?;
    Ok(device.stats().waits - before)
}

#[test]
fn reads_synchronize_and_a_full_queue_count_as_waits_and_launches_do_not() {
    on_each_device_however_slow(|device| {
        let x = Tensor::from_vec(vec![1.0f32, 2.0], [2], device)?;
        assert_eq!(waits(device, || (&x + 1.0).eval())?, 0);
        assert_eq!(waits(device, || (&x + 1.0).to_vec::<f32>())?, 1);
        assert_eq!(waits(device, || device.synchronize())?, 1);
        let has_queue = device.info().kind != DeviceKind::Cpu;
        assert_eq!(waits(device, || (0..1500).try_for_each(|_| (&x + 1.0).eval()))?, u64::from(has_queue));
        Ok(())
    });
}
