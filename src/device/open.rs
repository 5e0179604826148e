//! Finding and opening devices.

use std::collections::BTreeMap;
use std::sync::{Mutex, OnceLock};

use super::Device;
use super::selector::{FORMS, Selector};
use crate::backend::opencl::{Discovery, Found, Runtime, Survey};
use crate::backend::plain_rust::PlainRust;
use crate::sync::lock;
use crate::{DeviceOptions, Diagnosis, Error, PlatformInfo, Result, settings};

/// Every OpenCL platform with its devices: what `gpuinfo` prints.
///
/// The result is an error when no OpenCL library loads. A library with no driver gives an empty list.
///
/// ```
/// for platform in cltensor::platforms().unwrap_or_default() {
///     for device in &platform.devices {
///         println!("{}: {} on {}", device.selector, device.name, platform.name);
///     }
/// }
/// ```
pub fn platforms() -> Result<Vec<PlatformInfo>> {
    Ok(Discovery::get()?.platforms.clone())
}

/// Looks for the reason that there is no usable GPU, and for wrong settings: the last part of what `gpuinfo` prints.
///
/// It opens the best device and loads the drivers that it finds, so it is for reports, not for every start.
///
/// ```
/// let diagnosis = cltensor::diagnose();
/// if !diagnosis.findings.is_empty() {
///     eprintln!("{diagnosis}");
/// }
/// ```
#[doc(alias("collect_env", "about"))]
pub fn diagnose() -> Diagnosis {
    Survey::take(Device::open("gpu").err(), Device::best().err()).conclude()
}

impl Device {
    /// The device that `CLTENSOR_DEVICE` selects, if it is set; otherwise the best GPU, then an OpenCL CPU, then
    /// [`cpu`](Device::cpu).
    ///
    /// It fails only for a wrong setting, or when the selected device is missing: a selection never falls back.
    pub fn best() -> Result<Device> {
        if let Some(selector) = settings::text(settings::DEVICE) {
            return Device::open(&selector).map_err(|error| match error {
                Error::NoDevice { selector, detail } => {
                    Error::NoDevice { selector, detail: format!("{detail} (it was selected by {})", settings::DEVICE) }
                }
                other => other,
            });
        }
        check_environment()?;
        Ok(best_opencl().clone().map_or_else(|_| Device::cpu(), Device::used_by_this_thread))
    }

    /// Opens `cpu`, `gpu`, `opencl`, `opencl:<number>` or `opencl:<part of a name>`. It never falls back.
    ///
    /// Numbers count from 0 in the order of [`platforms`]. A name is the device's or its platform's, in any case.
    /// Where several devices match, the best one that opens is taken.
    ///
    /// ```
    /// use cltensor::Device;
    ///
    /// assert_eq!(Device::open("cpu")?, Device::cpu());
    /// assert!(Device::open("opencl:no such card").is_err());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    #[doc(alias("set_device", "setDevice"))]
    pub fn open(selector: &str) -> Result<Device> {
        select(selector, &DeviceOptions::default(), Device::cpu, open_once)
    }

    /// Opens a new device with its own settings. The selector is as for [`open`](Device::open).
    ///
    /// The result is equal to no other device, even on the same hardware. It has its own queue, memory pool, programs
    /// and [`stats`](Device::stats), and tensors reach it with `to_device`. It closes when its last handle and its last
    /// tensor are dropped.
    ///
    /// ```
    /// use cltensor::{Device, DeviceOptions, Tensor};
    ///
    /// let unfused = Device::open_with("cpu", &DeviceOptions::default().fusion(false))?;
    /// let x = Tensor::from_vec(vec![1, 2, 3], [3], &unfused)?;
    /// ((x + 1) * 2).eval()?;
    /// assert_eq!(unfused.stats().launches, 2);
    /// assert_ne!(unfused, Device::cpu());
    /// # Ok::<(), cltensor::Error>(())
    /// ```
    pub fn open_with(selector: &str, options: &DeviceOptions) -> Result<Device> {
        let plain_rust = || Device::new(PlainRust::new(options));
        select(selector, options, plain_rust, |found| open_new(found, options))
    }

    /// Every OpenCL device that opens, in the order of [`platforms`].
    #[doc(alias("device_count", "getDeviceCount"))]
    pub fn all() -> Vec<Device> {
        let Ok(discovery) = Discovery::get() else { return Vec::new() };
        discovery.devices.iter().filter_map(|found| open_once(found).ok()).collect()
    }

    /// Why [`best`](Device::best) falls back to the plain-Rust backend, where it does.
    ///
    /// ```
    /// if let Some(reason) = cltensor::Device::fallback_reason() {
    ///     eprintln!("running without OpenCL: {reason}");
    /// }
    /// ```
    pub fn fallback_reason() -> Option<Error> {
        let chooses = settings::get(settings::DEVICE).is_none() && check_environment().is_ok();
        chooses.then(|| best_opencl().clone().err()).flatten()
    }

    /// The thread that asks for a device is usually the main one, even where others do the work.
    fn used_by_this_thread(self) -> Device {
        if let Some(runtime) = self.opencl() {
            runtime.drain_when_this_thread_ends();
        }
        self
    }

    /// A runtime of its own, with no cache folder, on the device that `best` picks. `None` where that is not OpenCL.
    #[cfg(test)]
    pub(crate) fn for_tests(style: crate::KernelStyle) -> Option<Device> {
        Device::for_tests_with(style, |_| ())
    }

    /// Like `for_tests`, on a device that is believed to be as `alter` leaves it.
    #[cfg(test)]
    pub(crate) fn for_tests_with(
        style: crate::KernelStyle,
        alter: impl FnOnce(&mut crate::DeviceInfo),
    ) -> Option<Device> {
        let best = Device::best().unwrap();
        best.opencl()?;
        let mut found = Discovery::get().unwrap().devices.iter().find(|found| found.info == *best.info())?.clone();
        alter(&mut found.info);
        let options = DeviceOptions::default().kernels(style).specialize(crate::Specialize::Always).no_cache();
        Some(open_new(&found, &options).unwrap())
    }
}

/// Chosen once, so that a transient failure cannot leave one program's tensors on two devices.
fn best_opencl() -> &'static Result<Device> {
    static BEST: OnceLock<Result<Device>> = OnceLock::new();
    BEST.get_or_init(|| Device::open("opencl").inspect_err(|error| log::warn!("falling back to plain Rust: {error}")))
}

/// A wrong variable is an error even where there is no OpenCL device for it to act on.
fn check_environment() -> Result<()> {
    DeviceOptions::default().check()
}

/// The best of the devices that match `selector` and can be opened.
fn select(
    selector: &str,
    options: &DeviceOptions,
    open_plain_rust: impl FnOnce() -> Device,
    open_opencl: impl Fn(&Found) -> Result<Device>,
) -> Result<Device> {
    let missing = |detail| Error::NoDevice { selector: selector.into(), detail };
    let parsed = Selector::parse(selector).ok_or_else(|| missing(format!("a selector is {FORMS}")))?;
    options.idle_cap()?;
    if parsed == Selector::PlainRust {
        return Ok(open_plain_rust());
    }
    // A wrong setting is reported as itself, and not as a device that does not open.
    options.check()?;
    let discovery = Discovery::get()?;
    let infos: Vec<_> = discovery.devices.iter().map(|found| &found.info).collect();
    let mut failures = Vec::new();
    for index in parsed.matches(&infos) {
        match open_opencl(&discovery.devices[index]) {
            Ok(device) => return Ok(device),
            Err(error) => {
                let reason = infos[index].problem.clone().unwrap_or_else(|| error.to_string());
                let failure = format!("{} does not open: {reason}", infos[index].label());
                log::warn!("{failure}");
                failures.push(failure);
            }
        }
    }
    Err(missing(if failures.is_empty() { what_there_is(discovery) } else { failures.join("; ") }))
}

fn open_new(found: &Found, options: &DeviceOptions) -> Result<Device> {
    Ok(Device(Runtime::open(found, options)?.shared()).used_by_this_thread())
}

/// The process's shared handle to a device, which stays open. A failure is not kept.
fn open_once(found: &Found) -> Result<Device> {
    static OPEN: Mutex<BTreeMap<String, Device>> = Mutex::new(BTreeMap::new());
    let mut open = lock(&OPEN);
    if let Some(device) = open.get(&found.info.selector) {
        return Ok(device.clone().used_by_this_thread());
    }
    let device = open_new(found, &DeviceOptions::default())?;
    open.insert(found.info.selector.clone(), device.clone());
    Ok(device)
}

fn what_there_is(discovery: &Discovery) -> String {
    let list = |names: Vec<String>| names.join(", ");
    if discovery.platforms.is_empty() {
        "an OpenCL library loaded but found no driver; cltensor::diagnose() or the gpuinfo example names the fix".into()
    } else if discovery.devices.is_empty() {
        let describe = |platform: &PlatformInfo| match &platform.problem {
            Some(problem) => format!("{} ({problem})", platform.name),
            None => platform.name.clone(),
        };
        format!("no OpenCL platform has a device: {}", list(discovery.platforms.iter().map(describe).collect()))
    } else {
        format!("the OpenCL devices are {}", list(discovery.devices.iter().map(|found| found.info.label()).collect()))
    }
}
