//! Where to look for libcupti, best place first.

use std::collections::HashSet;
use std::env::{split_paths, var_os};
use std::path::{Path, PathBuf};

const SONAMES: [(u32, &str); 3] =
    [(13, "libcupti.so.13"), (12, "libcupti.so.12"), (11, "libcupti.so.11.8")];

/// What to hand to `dlopen`, given the files that the process has mapped. A bare name leaves the
/// search to the loader.
pub fn candidates(mapped: &[PathBuf]) -> Vec<PathBuf> {
    // A second copy beside the program's would fight it for the driver.
    if let Some(loaded) = mapped.iter().find(|path| version_of(path, "libcupti").is_some()) {
        return vec![loaded.clone()];
    }
    let sonames = usable_sonames(mapped);
    let (own, others) = (own_folders(mapped), other_folders());
    let files = |folders: &[PathBuf], soname: &str| -> Vec<PathBuf> {
        folders.iter().map(|folder| folder.join(soname)).filter(|file| file.exists()).collect()
    };
    let mut found: Vec<_> = sonames.iter().flat_map(|soname| files(&own, soname)).collect();
    for soname in sonames {
        found.push(soname.into());
        found.extend(files(&others, soname));
    }
    let mut seen = HashSet::new();
    found.retain(|path| seen.insert(path.canonicalize().unwrap_or_else(|_| path.clone())));
    found
}

/// The files that this process has mapped, with links resolved.
pub fn mapped_files() -> Vec<PathBuf> {
    let maps = std::fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let path = |line: &str| Some(PathBuf::from(&line[line.find('/')?..]));
    let mut files: Vec<_> = maps.lines().filter_map(path).collect();
    files.dedup();
    files
}

/// Such as `580.95.05`. The drivers of WSL and Jetson do not say it in their name.
pub fn driver_release(mapped: &[PathBuf]) -> Option<&str> {
    /// A lower number is the version of the interface, as in `libcuda.so.1.1`.
    const LEAST_RELEASE: u32 = 100;
    let release = mapped.iter().find_map(|path| version_of(path, "libcuda"))?;
    (major(release)? >= LEAST_RELEASE).then_some(release)
}

fn version_of<'a>(path: &'a Path, library: &str) -> Option<&'a str> {
    let (name, version) = path.file_name()?.to_str()?.split_once(".so")?;
    // Wheels rename the libraries that they bundle to `libcupti-HASH.so.12`.
    (name.split('-').next() == Some(library)).then(|| version.trim_start_matches('.'))
}

fn major(version: &str) -> Option<u32> {
    version.split('.').next()?.parse().ok()
}

/// The runtime's own generation first, then the newest that the driver supports.
fn usable_sonames(mapped: &[PathBuf]) -> Vec<&'static str> {
    const FIRST_DRIVER_OF_12: u32 = 525;
    const FIRST_DRIVER_OF_13: u32 = 580;
    let runtime = mapped.iter().find_map(|path| major(version_of(path, "libcudart")?));
    let newest = match driver_release(mapped).and_then(major) {
        Some(..FIRST_DRIVER_OF_12) => 11,
        Some(..FIRST_DRIVER_OF_13) => 12,
        _ => u32::MAX,
    };
    let mut sonames = SONAMES.to_vec();
    sonames.retain(|&(generation, _)| generation <= newest || Some(generation) == runtime);
    sonames.sort_by_key(|&(generation, _)| Some(generation) != runtime);
    sonames.into_iter().map(|(_, soname)| soname).collect()
}

/// The wheels and the toolkit that the program itself runs on.
fn own_folders(mapped: &[PathBuf]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    let mut seen = HashSet::new();
    for path in mapped {
        let is_packages =
            |up: &&Path| up.ends_with("site-packages") || up.ends_with("dist-packages");
        let packages = path.ancestors().find(is_packages).filter(|&packages| seen.insert(packages));
        folders.extend(packages.into_iter().flat_map(in_packages));
    }
    for runtime in mapped.iter().filter(|path| version_of(path, "libcudart").is_some()) {
        folders.extend(runtime.parent().map(Path::to_owned));
        folders.extend(runtime.ancestors().skip(2).take(3).flat_map(in_toolkit));
    }
    // A virtual environment's interpreter is a link, so only the command shows its prefix.
    let command = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    let program = String::from_utf8_lossy(command.split(|&byte| byte == 0).next().unwrap_or(&[]));
    let program = Path::new(&*program);
    if program.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")) {
        let programs = program.ancestors().nth(2).map(Path::to_owned);
        folders.extend(programs.into_iter().chain(active_prefixes()).flat_map(|p| in_prefix(&p)));
    }
    folders
}

fn other_folders() -> Vec<PathBuf> {
    let on_path: Vec<_> = split_paths(&var_os("PATH").unwrap_or_default()).collect();
    let prefixes_of = |program| {
        let folders = on_path.iter().filter(move |folder| folder.join(program).exists());
        folders.filter_map(|folder| folder.parent().map(Path::to_owned))
    };
    let named = ["CUDA_HOME", "CUDA_PATH", "CUDA_ROOT"].into_iter().filter_map(var_os);
    let toolkits = named
        .map(PathBuf::from)
        .chain(prefixes_of("nvcc"))
        .chain(["/usr/local/cuda", "/opt/cuda"].map(PathBuf::from))
        .chain(children(Path::new("/usr/local"), "cuda-"));
    let prefixes = active_prefixes()
        .chain(prefixes_of("python3"))
        .chain(crate::settings::variable(crate::variables::PREFIX).map(PathBuf::from))
        .chain(var_os("HOME").map(|home| Path::new(&home).join(".local")))
        .chain([PathBuf::from("/usr/local")]);
    toolkits
        .flat_map(|root| in_toolkit(&root))
        .chain(prefixes.flat_map(|p| in_prefix(&p)))
        .collect()
}

fn active_prefixes() -> impl Iterator<Item = PathBuf> {
    ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(var_os).map(PathBuf::from)
}

fn in_packages(packages: &Path) -> [PathBuf; 3] {
    ["nvidia/cu13/lib", "nvidia/cuda_cupti/lib", "torch/lib"].map(|lib| packages.join(lib))
}

fn in_toolkit(root: &Path) -> Vec<PathBuf> {
    let targets = children(&root.join("targets"), "").into_iter().map(|target| target.join("lib"));
    ["extras/CUPTI/lib64", "lib64", "lib"].iter().map(|lib| root.join(lib)).chain(targets).collect()
}

fn in_prefix(prefix: &Path) -> Vec<PathBuf> {
    let pythons = children(&prefix.join("lib"), "python3");
    let packages = pythons.iter().flat_map(|p| [p.join("site-packages"), p.join("dist-packages")]);
    packages.flat_map(|packages| in_packages(&packages)).chain([prefix.join("lib")]).collect()
}

/// Those whose name starts so, newest version first.
fn children(folder: &Path, start: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(start));
    let mut paths: Vec<_> = named.map(|entry| entry.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}
