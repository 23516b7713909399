//! Where users have NVRTC.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The oldest major version that compiles our kernels.
const OLDEST: u32 = 12;

/// The libraries worth trying, best first. Code from an NVRTC of a later major version than the driver does not load.
pub fn candidates(driver_major: u32) -> Vec<PathBuf> {
    if let Some(chosen) = variable("SOKLYN_NVRTC") {
        return vec![chosen];
    }
    let names: Vec<_> = (OLDEST..=driver_major).rev().map(file_name).collect();
    let in_folders = folders().into_iter().flat_map(|folder| names.iter().map(move |name| folder.join(name)));
    // A bare name is looked for on the loader's path.
    names.iter().map(PathBuf::from).chain(in_folders.filter(|path| path.is_file())).collect()
}

/// The libraries that an NVRTC opens by name alone, and so finds only if they are on the loader's path or loaded.
pub fn companions(nvrtc: &Path) -> Vec<PathBuf> {
    let prefix = if cfg!(windows) { "nvrtc-builtins64" } else { "libnvrtc-builtins.so." };
    nvrtc.parent().map_or(Vec::new(), |folder| children(folder, prefix))
}

fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

fn folders() -> Vec<PathBuf> {
    let mut toolkits: Vec<_> = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(variable).collect();
    toolkits.extend([PathBuf::from("/usr/local/cuda"), PathBuf::from("/opt/cuda")]);
    toolkits.extend(children("/usr/local".as_ref(), "cuda-"));
    if let Some(programs) = variable("ProgramFiles") {
        toolkits.extend(children(&programs.join("NVIDIA GPU Computing Toolkit/CUDA"), "v"));
    }
    toolkits.extend(variable("CONDA_PREFIX").into_iter().flat_map(|conda| [conda.join("Library"), conda]));
    toolkits.extend(site_packages().iter().flat_map(|packages| {
        let nvidia = packages.join("nvidia");
        children(&nvidia, "cu1").into_iter().chain([nvidia.join("cuda_nvrtc")])
    }));
    let within = if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64"][..] } else { &["lib64", "lib"] };
    toolkits.iter().flat_map(|toolkit| within.iter().map(move |folder| toolkit.join(folder))).collect()
}

/// Where pip installs: for the active environment, for the user, and for each Python on the `PATH`.
fn site_packages() -> Vec<PathBuf> {
    let mut prefixes: Vec<_> = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(variable).collect();
    prefixes.extend(env::home_dir().map(|home| home.join(".local")));
    for folder in env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(|folder| folder.is_absolute()) {
        prefixes.extend(if cfg!(windows) { Some(folder) } else { folder.parent().map(Path::to_owned) });
    }
    if cfg!(windows) {
        return prefixes.iter().map(|prefix| prefix.join("Lib/site-packages")).collect();
    }
    let pythons = prefixes.iter().flat_map(|prefix| children(&prefix.join("lib"), "python3"));
    pythons.flat_map(|python| [python.join("site-packages"), python.join("dist-packages")]).collect()
}

fn variable(name: &str) -> Option<PathBuf> {
    env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// The entries of a folder whose names start with a prefix, the last name first.
fn children(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    let mut paths: Vec<_> = matching.map(|entry| entry.path()).collect();
    paths.sort_unstable_by(|a, b| b.cmp(a));
    paths
}
