//! Gathers the facts about this machine's OpenCL.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use super::Probe;
use crate::backend::opencl::loader::{self, Search};
use crate::backend::opencl::{CacheFolder, Discovery, system};
use crate::{DeviceOptions, Error, PlatformInfo, Result, settings};

pub(super) const SYSTEM_VENDORS: &str = "/etc/OpenCL/vendors";
/// The loaders' own settings for where the `.icd` files are, the strongest first.
const VENDORS_SETTINGS: [&str; 2] = ["OCL_ICD_VENDORS", "OPENCL_VENDOR_PATH"];
/// Drivers' own settings for which devices they offer.
const DEVICE_SETTINGS: [&str; 2] = ["RUSTICL_ENABLE", "POCL_DEVICES"];

/// Drivers that are often installed without their `.icd` file: its usual name, and the library.
const VENDOR_LIBRARIES: [(&str, &str); 6] = [
    ("nvidia", "libnvidia-opencl.so.1"),
    ("amdocl64", "libamdocl64.so"),
    ("amdocl64", "/opt/rocm/lib/libamdocl64.so"),
    ("intel", "/usr/lib/x86_64-linux-gnu/intel-opencl/libigdrcl.so"),
    ("rusticl", "libRusticlOpenCL.so.1"),
    ("pocl", "libpocl.so.2"),
];

pub(crate) struct Survey {
    pub(super) os: &'static str,
    pub(super) libraries: Vec<Probe>,
    pub(super) library_forced: bool,
    /// Those of `DEVICE_SETTINGS` that are set.
    pub(super) device_settings: Vec<&'static str>,
    /// The setting that leads the loader away from the usual folder, and its value.
    pub(super) vendors_setting: Option<(&'static str, String)>,
    pub(super) drivers: Vec<Probe>,
    /// Whether the usual folder has `.icd` files, which that setting hides.
    pub(super) system_has_drivers: bool,
    /// Rows of `VENDOR_LIBRARIES` that load, and that no `.icd` file names.
    pub(super) unregistered: Vec<(&'static str, &'static str)>,
    /// Device files that exist, and that this user may not open.
    pub(super) forbidden: Vec<String>,
    pub(super) platforms: Result<Vec<PlatformInfo>>,
    /// The cache folder, and why it cannot be written.
    pub(super) cache_problem: Option<(String, String)>,
    /// Why no GPU opens.
    pub(super) gpu_error: Option<Error>,
    /// Why the settings give no device at all.
    pub(super) best_error: Option<Error>,
}

impl Survey {
    pub fn take(gpu_error: Option<Error>, best_error: Option<Error>) -> Survey {
        let search = Search::get();
        let rejected = search.rejected.iter().map(|(name, reason)| Probe {
            name: name.clone(),
            target: None,
            problem: Some(reason.clone()),
        });
        let loaded = search.loaded.iter().map(|(name, api)| Probe {
            name: name.clone(),
            target: file_at(api.clFinish as usize),
            problem: None,
        });
        let vendors_setting = VENDORS_SETTINGS.into_iter().find_map(|name| Some((name, settings::text(name)?)));
        let drivers = match (&vendors_setting, &search.loaded) {
            (Some((_, place)), _) => drivers_at(place),
            // A loader from conda looks in its own environment.
            (None, Some((_, api))) => drivers_at(&vendors_beside(file_at(api.clFinish as usize))),
            (None, None) => drivers_at(SYSTEM_VENDORS),
        };
        // Loading a driver runs its code, so others are tried only when something is missing.
        let unregistered = if gpu_error.is_some() { unregistered(&drivers) } else { Vec::new() };
        Survey {
            os: std::env::consts::OS,
            libraries: rejected.chain(loaded).collect(),
            library_forced: search.forced,
            device_settings: DEVICE_SETTINGS.into_iter().filter(|name| settings::get(name).is_some()).collect(),
            vendors_setting: vendors_setting.filter(|(_, place)| !is_usual_folder(place)),
            drivers,
            system_has_drivers: !icd_files(Path::new(SYSTEM_VENDORS)).is_empty(),
            unregistered,
            forbidden: forbidden(Path::new("/dev"), system::may_read_and_write),
            platforms: Discovery::get().map(|discovery| discovery.platforms.clone()),
            cache_problem: DeviceOptions::default().cache_folder().map(CacheFolder::at).and_then(|cache| {
                Some((cache.path().display().to_string(), cache.check_writable().err()?.to_string()))
            }),
            gpu_error,
            best_error,
        }
    }
}

/// Under any spelling, and whether or not it exists.
fn is_usual_folder(place: &str) -> bool {
    let resolved = |path: &str| fs::canonicalize(path).unwrap_or_else(|_| path.into());
    resolved(place) == resolved(SYSTEM_VENDORS)
}

/// The file that is mapped at an address, where the system tells.
fn file_at(address: usize) -> Option<String> {
    fs::read_to_string("/proc/self/maps").ok()?.lines().find_map(|line| {
        let (start, end) = line.split_once(' ')?.0.split_once('-')?;
        let range = usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?;
        range.contains(&address).then_some(line[line.find('/')?..].to_owned())
    })
}

fn vendors_beside(loader: Option<String>) -> String {
    let own = loader.and_then(|file| Some(Path::new(&file).parent()?.parent()?.join("etc/OpenCL/vendors")));
    own.filter(|folder| folder.is_dir()).map_or(SYSTEM_VENDORS.into(), |folder| folder.display().to_string())
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn icd_files(folder: &Path) -> Vec<PathBuf> {
    entries(folder).into_iter().filter(|path| path.extension() == Some(OsStr::new("icd"))).collect()
}

/// Reads a place as ocl-icd does: a folder, an `.icd` file (a bare name is in the usual folder), or a library.
fn drivers_at(place: &str) -> Vec<Probe> {
    let path = Path::new(place);
    if place.ends_with(".icd") && !path.is_dir() {
        vec![read_icd(&if path.exists() { path.into() } else { Path::new(SYSTEM_VENDORS).join(path) })]
    } else if place.contains(".so") && !path.is_dir() {
        vec![Probe { name: place.into(), target: None, problem: loader::open(place.as_ref()).err() }]
    } else {
        icd_files(path).iter().map(|file| read_icd(file)).collect()
    }
}

fn read_icd(file: &Path) -> Probe {
    let library = fs::read_to_string(file).map(|text| text.lines().next().unwrap_or_default().to_owned());
    let problem = match &library {
        Err(error) => Some(format!("cannot read it: {error}")),
        Ok(library) if library.trim().is_empty() => Some("it is empty".into()),
        Ok(library) => loader::open(library.as_ref()).err(),
    };
    Probe { name: file.display().to_string(), target: library.ok().filter(|name| !name.is_empty()), problem }
}

fn unregistered(drivers: &[Probe]) -> Vec<(&'static str, &'static str)> {
    let stem = |library: &str| library.rsplit('/').next().and_then(|file| file.split('.').next()).map(str::to_owned);
    let working = drivers.iter().filter(|driver| driver.problem.is_none());
    let registered: Vec<_> = working.map(|driver| stem(driver.target.as_ref().unwrap_or(&driver.name))).collect();
    let loose =
        |&(_, library): &(&str, &str)| !registered.contains(&stem(library)) && loader::open(library.as_ref()).is_ok();
    let mut found: Vec<_> = VENDOR_LIBRARIES.into_iter().filter(loose).collect();
    found.dedup_by_key(|(name, _)| *name);
    found
}

fn forbidden(devices: &Path, may_open: impl Fn(&Path) -> bool) -> Vec<String> {
    let is_render_node =
        |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("renderD"));
    let render_nodes = entries(&devices.join("dri")).into_iter().filter(is_render_node);
    let nodes = ["kfd", "nvidiactl", "mali0"].map(|name| devices.join(name)).into_iter().chain(render_nodes);
    nodes.filter(|node| node.exists() && !may_open(node)).map(|node| node.display().to_string()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_compute_nodes_that_exist_and_refuse_are_forbidden() {
        let devices = tempfile::tempdir().unwrap();
        fs::create_dir(devices.path().join("dri")).unwrap();
        for name in ["kfd", "dri/card0", "dri/renderD128", "dri/renderD129"] {
            fs::write(devices.path().join(name), "").unwrap();
        }
        let expected = ["kfd", "dri/renderD128"].map(|name| devices.path().join(name));
        let found = forbidden(devices.path(), |node| node.ends_with("renderD129"));
        assert_eq!(found.iter().map(PathBuf::from).collect::<Vec<_>>(), expected);
        assert_eq!(forbidden(devices.path(), system::may_read_and_write), [""; 0]);
    }
}
