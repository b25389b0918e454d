//! Finds the programs that are installed on this machine, whether or not they are on `PATH`.

use std::{
    env,
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

/// Each file with this name, in the order in which the user would get them.
pub(super) fn find(name: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    directories().into_iter().map(move |it| it.join(&name)).filter(|path| path.is_file())
}

/// Like [`find`], without scripts: a version manager's shim would not work in an image.
pub(super) fn find_binary(name: &str) -> impl Iterator<Item = PathBuf> {
    find(name).filter(|path| {
        let mut start = [0; 4];
        File::open(path).and_then(|mut it| it.read_exact(&mut start)).is_ok()
            && start == *b"\x7fELF"
    })
}

/// The command's stdout. The error holds the last line of its stderr.
pub(super) fn output(command: &mut Command) -> io::Result<String> {
    let output = command.stdin(Stdio::null()).output()?;
    if !output.status.success() {
        let complaint = String::from_utf8_lossy(&output.stderr);
        let last = complaint.trim().lines().last().unwrap_or_default();
        return Err(io::Error::other(format!("{}: {last}", output.status)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).trim().into())
}

/// The path in a variable, or else this one below the home directory.
pub(super) fn configured(variable: &str, below_home: &str) -> PathBuf {
    path_in(variable).unwrap_or_else(|| home().join(below_home))
}

pub(super) fn path_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).filter(|value| !value.is_empty()).map(Into::into)
}

pub(super) fn home() -> PathBuf {
    env::home_dir().unwrap_or_else(|| "/".into())
}

/// In reverse order of their names, which mostly puts later versions first.
pub(super) fn children(directory: &Path) -> Vec<PathBuf> {
    let mut paths: Vec<_> =
        fs::read_dir(directory).into_iter().flatten().flatten().map(|it| it.path()).collect();
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn directories() -> Vec<PathBuf> {
    let bin = |prefix: PathBuf| prefix.join("bin");
    let active = ["VIRTUAL_ENV", "CONDA_PREFIX"].into_iter().filter_map(path_in);
    let mut directories: Vec<_> = active.map(bin).collect();
    directories.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
    // A server that pip installed sits next to its environment's interpreter.
    directories.extend(env::current_exe().map(|path| path.with_file_name("")));

    let uv_default = || configured("XDG_DATA_HOME", ".local/share").join("uv/python");
    let managed = [
        configured("PYENV_ROOT", ".pyenv").join("versions"),
        path_in("UV_PYTHON_INSTALL_DIR").unwrap_or_else(uv_default),
        configured("MAMBA_ROOT_PREFIX", "micromamba").join("envs"),
    ];
    directories.extend(managed.iter().flat_map(|it| children(it)).map(bin));
    let conda = fs::read_to_string(home().join(".conda/environments.txt")).unwrap_or_default();
    directories.extend(conda.lines().map(PathBuf::from).map(bin));
    let usual = [home().join(".local"), home().join(".cargo"), "/usr/local".into(), "/usr".into()];
    directories.extend(usual.map(bin));
    // A relative entry of `PATH` would run whatever the working directory holds.
    directories.retain(|path| path.is_absolute());
    directories
}
