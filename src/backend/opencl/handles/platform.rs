//! Platforms and devices. The driver owns them, and they last as long as the process.

use super::{Answer, Failure, Outcome, enumerate};
use crate::backend::opencl::loader::{Api, Raw};
use crate::backend::opencl::names::{CL_DEVICE_NOT_FOUND, CL_DEVICE_TYPE_ALL, CL_PLATFORM_NOT_FOUND_KHR};

#[derive(Clone, Copy)]
pub(in crate::backend::opencl) struct PlatformId {
    api: &'static Api,
    raw: Raw,
}

#[derive(Clone, Copy)]
pub(in crate::backend::opencl) struct DeviceId {
    pub(super) api: &'static Api,
    pub(super) platform: Raw,
    pub(super) raw: Raw,
}

// SAFETY: a device id is an immutable token that any thread may pass to the driver.
unsafe impl Send for DeviceId {}
// SAFETY: as above.
unsafe impl Sync for DeviceId {}

/// Like `enumerate`, for calls that report an empty list as the error `none`. Asks again after a failure.
fn list(none: i32, ask: impl Fn(u32, *mut Raw, *mut u32) -> Outcome) -> Outcome<Vec<Raw>> {
    match enumerate(&ask).or_else(|_| enumerate(&ask)) {
        Err(Failure { code, .. }) if code == none => Ok(Vec::new()),
        outcome => outcome,
    }
}

impl PlatformId {
    pub fn all(api: &'static Api) -> Outcome<Vec<PlatformId>> {
        // SAFETY: `enumerate` passes space for `capacity` handles.
        let ask = |capacity, space, count| unsafe { call!(api, clGetPlatformIDs(capacity, space, count)) };
        Ok(list(CL_PLATFORM_NOT_FOUND_KHR, ask)?.into_iter().map(|raw| PlatformId { api, raw }).collect())
    }

    pub fn query(self, what: u32) -> Outcome<Answer> {
        // SAFETY: the driver gave this id, and `Answer::to` passes space for `size` bytes.
        Answer::to(|size, space, used| unsafe { call!(self.api, clGetPlatformInfo(self.raw, what, size, space, used)) })
    }

    pub fn devices(self) -> Outcome<Vec<DeviceId>> {
        let PlatformId { api, raw: platform } = self;
        // SAFETY: the driver gave this id, and `enumerate` passes space for `capacity` handles.
        let ask = |capacity, space, count| unsafe {
            call!(api, clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, capacity, space, count))
        };
        Ok(list(CL_DEVICE_NOT_FOUND, ask)?.into_iter().map(|raw| DeviceId { api, platform, raw }).collect())
    }
}

impl DeviceId {
    pub fn query(self, what: u32) -> Outcome<Answer> {
        // SAFETY: the driver gave this id, and `Answer::to` passes space for `size` bytes.
        Answer::to(|size, space, used| unsafe { call!(self.api, clGetDeviceInfo(self.raw, what, size, space, used)) })
    }
}
