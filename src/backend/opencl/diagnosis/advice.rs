//! From the facts to the likely fix.

use super::survey::SYSTEM_VENDORS;
use super::{Diagnosis, Finding, Survey};
use crate::{DeviceKind, Error, settings};

const MESA_DRIVERS: &str =
    "radeonsi (AMD), iris (Intel), nouveau (NVIDIA), panfrost (Mali), msm (Adreno) or asahi (Apple)";

fn finding(problem: impl Into<String>, fix: impl Into<String>) -> Finding {
    Finding { problem: problem.into(), fix: fix.into() }
}

impl Survey {
    pub fn conclude(self) -> Diagnosis {
        let mut findings: Vec<_> = self.wrong_setting().into_iter().collect();
        // A wrong kernel style stops every device from opening, which says nothing about the drivers.
        if self.gpu_error.as_ref().is_some_and(|error| !matches!(error, Error::InvalidArgument { .. })) {
            findings.extend(self.no_library().map_or_else(|| self.no_gpu(), |found| vec![found]));
        }
        findings.extend(self.cache_problem.as_ref().map(|(folder, reason)| {
            finding(
                format!(
                    "the cache folder {folder} cannot be written ({reason}), so each run compiles its kernels again"
                ),
                format!("set {} to a folder of your own", settings::CACHE_DIR),
            )
        }));
        Diagnosis { libraries: self.libraries, drivers: self.drivers, findings }
    }

    fn wrong_setting(&self) -> Option<Finding> {
        match self.best_error.as_ref()? {
            error @ Error::InvalidArgument { op, .. } => {
                Some(finding(error.to_string(), format!("correct or unset {op}")))
            }
            error @ Error::NoDevice { .. } => {
                Some(finding(error.to_string(), format!("set {} to a listed selector, or unset it", settings::DEVICE)))
            }
            _ => None,
        }
    }

    fn no_library(&self) -> Option<Finding> {
        let last = self.libraries.last()?;
        let reason = last.problem.as_ref()?;
        if self.library_forced {
            let problem = format!("{} names {}, which cannot be used: {reason}", settings::LIBRARY, last.name);
            return Some(finding(problem, format!("unset {}, or set it to the path of libOpenCL", settings::LIBRARY)));
        }
        let fix = match self.os {
            "windows" => "install the driver from your GPU's maker, which brings OpenCL.dll".into(),
            "macos" => "OpenCL is part of macOS: check that the process is allowed to load system frameworks".into(),
            "android" => "declare <uses-native-library android:name=\"libOpenCL.so\"> in the manifest".into(),
            _ => format!(
                "install the loader (Debian and Ubuntu: ocl-icd-libopencl1; Fedora and Arch: ocl-icd), then a driver. {}",
                self.drivers_to_install()
            ),
        };
        Some(finding("no OpenCL library could be loaded", fix))
    }

    fn no_gpu(&self) -> Vec<Finding> {
        let mut findings = Vec::new();
        let redirected = self
            .vendors_setting
            .as_ref()
            .filter(|_| self.system_has_drivers || self.drivers.iter().all(|driver| driver.problem.is_some()));
        if let Some((name, value)) = redirected {
            let what = if self.drivers.is_empty() { "holds no .icd file" } else { "is all that the loader reads" };
            findings.push(finding(
                format!("{name} is set to {value}, which {what}"),
                format!("unset {name}, so that the drivers in {SYSTEM_VENDORS} are found"),
            ));
        }
        for driver in &self.drivers {
            let Some(reason) = &driver.problem else { continue };
            let library = driver.target.as_ref().map_or(String::new(), |library| format!(" names {library}, which"));
            findings.push(finding(
                format!("{}{library} does not load: {reason}", driver.name),
                format!("reinstall that driver, or put its library's full path in {}, or delete the file", driver.name),
            ));
        }
        for (name, library) in self.unregistered.iter().filter(|_| redirected.is_none() || !self.system_has_drivers) {
            findings.push(finding(
                format!("the driver {library} is installed but no .icd file names it, as is usual in containers"),
                format!("as root: mkdir -p {SYSTEM_VENDORS} && echo {library} > {SYSTEM_VENDORS}/{name}.icd"),
            ));
        }
        if !self.forbidden.is_empty() {
            findings.push(finding(
                format!("this user may not open {}", self.forbidden.join(", ")),
                "sudo usermod -aG render,video $USER, then log in again; in Docker, pass --group-add with the file's group",
            ));
        }
        findings.extend(self.platform_findings());
        if findings.is_empty() {
            let none = self.platforms.as_ref().is_ok_and(Vec::is_empty);
            let problem = if none { "the OpenCL library loads, but finds no driver" } else { "no driver offers a GPU" };
            findings.push(finding(problem, format!("install the driver for your GPU. {}", self.drivers_to_install())));
        }
        findings
    }

    fn platform_findings(&self) -> Vec<Finding> {
        const UPDATE: &str = "update or reinstall that driver, and restart the machine if it was updated while running";
        let platforms = match &self.platforms {
            Ok(platforms) => platforms,
            Err(error) => return vec![finding(format!("the platforms cannot be listed: {error}"), UPDATE)],
        };
        let mut findings = Vec::new();
        for platform in platforms.iter().filter(|platform| platform.devices.is_empty()) {
            let name = if platform.name.is_empty() { "with no name" } else { &platform.name };
            let is_set = |setting| self.device_settings.contains(&setting);
            let fix = match name {
                "rusticl" if is_set("RUSTICL_ENABLE") => &format!(
                    "check that RUSTICL_ENABLE names your Mesa driver, {MESA_DRIVERS}, and that your Mesa is new \
                     enough to have it; in Docker, pass --device /dev/dri"
                ),
                "rusticl" => &format!("set RUSTICL_ENABLE to your Mesa driver: {MESA_DRIVERS}"),
                "Portable Computing Language" if is_set("POCL_DEVICES") => "unset POCL_DEVICES",
                "Portable Computing Language" => "reinstall PoCL, which should always offer the CPU",
                _ => {
                    "check that this driver supports your card and that its kernel module is loaded; \
                      in Docker, pass --gpus all, or --device /dev/dri (and /dev/kfd for AMD)"
                }
            };
            findings.push(match &platform.problem {
                Some(problem) => finding(format!("the platform {name} is broken: {problem}"), UPDATE),
                None => finding(format!("the platform {name} has no device"), fix),
            });
        }
        let has_gpu = platforms.iter().flat_map(|platform| &platform.devices).any(|info| info.kind == DeviceKind::Gpu);
        if let (true, Some(Error::NoDevice { detail, .. })) = (has_gpu, &self.gpu_error) {
            findings.push(finding(detail, format!("close programs that hold the GPU; otherwise {UPDATE}")));
        }
        findings
    }

    fn drivers_to_install(&self) -> &'static str {
        match self.os {
            "linux" => {
                "On Debian and Ubuntu: nvidia-opencl-icd or libnvidia-compute (NVIDIA), rocm-opencl-icd or \
                 mesa-opencl-icd (AMD), intel-opencl-icd (Intel), or pocl-opencl-icd to run on the CPU"
            }
            _ => "It comes from the GPU's maker. A virtual machine usually has none",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::Probe;
    use super::*;
    use crate::PlatformInfo;

    /// A machine with a loader and nothing else. The cases that can be staged for real are in `tests/drivers`.
    fn bare() -> Survey {
        Survey {
            os: "linux",
            libraries: vec![Probe { name: "libOpenCL.so.1".into(), target: None, problem: None }],
            library_forced: false,
            device_settings: Vec::new(),
            vendors_setting: None,
            drivers: Vec::new(),
            system_has_drivers: false,
            unregistered: Vec::new(),
            forbidden: Vec::new(),
            platforms: Ok(Vec::new()),
            cache_problem: None,
            gpu_error: Some(Error::NoDevice { selector: "gpu".into(), detail: String::new() }),
            best_error: None,
        }
    }

    fn only_fix(survey: Survey) -> String {
        let diagnosis = survey.conclude();
        assert_eq!(diagnosis.findings.len(), 1, "{diagnosis}");
        assert!(diagnosis.to_string().ends_with(&diagnosis.findings[0].fix));
        diagnosis.findings[0].fix.clone()
    }

    #[test]
    fn no_loader_names_what_to_install_on_each_system() {
        for (os, expected) in [("linux", "ocl-icd-libopencl1"), ("windows", "OpenCL.dll"), ("android", "manifest")] {
            let mut survey = Survey { os, ..bare() };
            survey.libraries[0].problem = Some("not found".into());
            assert!(only_fix(survey).contains(expected));
        }
    }

    #[test]
    fn a_loader_with_no_driver_names_the_drivers() {
        assert!(only_fix(bare()).contains("pocl-opencl-icd"));
    }

    #[test]
    fn a_vendor_library_with_no_icd_gets_the_command_that_writes_one() {
        let fix = only_fix(Survey { unregistered: vec![("nvidia", "libnvidia-opencl.so.1")], ..bare() });
        assert!(fix.ends_with("echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd"), "{fix}");
    }

    #[test]
    fn a_forbidden_device_file_names_the_groups() {
        assert!(only_fix(Survey { forbidden: vec!["/dev/kfd".into()], ..bare() }).contains("render,video"));
    }

    #[test]
    fn an_empty_platform_is_told_to_change_only_a_setting_that_can_help() {
        let fix = |name: &str, device_settings: &[&'static str]| {
            let (vendor, version) = Default::default();
            let platform = PlatformInfo { name: name.into(), vendor, version, devices: Vec::new(), problem: None };
            only_fix(Survey { platforms: Ok(vec![platform]), device_settings: device_settings.into(), ..bare() })
        };
        let unset = fix("rusticl", &[]);
        assert!(
            ["set RUSTICL_ENABLE", "radeonsi", "panfrost", "msm"].iter().all(|part| unset.contains(part)),
            "{unset}"
        );
        assert!(fix("rusticl", &["RUSTICL_ENABLE"]).starts_with("check"));
        assert!(!fix("Portable Computing Language", &[]).contains("POCL_DEVICES"));
    }

    #[test]
    fn a_working_gpu_needs_no_advice() {
        let survey = Survey { gpu_error: None, forbidden: vec!["/dev/kfd".into()], ..bare() };
        assert_eq!(survey.conclude().findings, []);
    }
}
