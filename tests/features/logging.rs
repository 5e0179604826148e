//! What the library tells the `log` crate.

use std::cell::RefCell;

use cltensor::{Device, Result, Tensor};
use log::{LevelFilter, Log, Metadata, Record};

thread_local! {
    /// Other tests run meanwhile, so only the thread that asks has its messages kept.
    static MESSAGES: RefCell<Option<Vec<String>>> = const { RefCell::new(None) };
}

struct Keeper;

impl Log for Keeper {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &Record<'_>) {
        MESSAGES.with_borrow_mut(|kept| kept.iter_mut().for_each(|kept| kept.push(record.args().to_string())));
    }

    fn flush(&self) {}
}

#[test]
fn allocations_and_transfers_are_traced() -> Result<()> {
    let device = Device::best()?;
    log::set_logger(&Keeper).unwrap();
    log::set_max_level(LevelFilter::Trace);
    MESSAGES.set(Some(Vec::new()));
    // No other test uses this size, so the pool cannot have it idle.
    Tensor::from_vec(vec![1u8; 7 << 20], [7 << 20], &device)?.to_vec::<u8>()?;
    let mut expected = vec!["allocating 7340032 bytes".to_string()];
    if device != Device::cpu() {
        expected
            .extend(["upload", "download"].map(|way| format!("{way} of 7340032 bytes on {}", device.info().selector)));
    }
    assert_eq!(MESSAGES.take(), Some(expected));
    Ok(())
}
