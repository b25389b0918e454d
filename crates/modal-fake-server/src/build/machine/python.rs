//! This machine's Python interpreters, copied for images.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
};

use super::programs;
use crate::shared_cache::SharedDirectory;

const RELOCATE: &str = include_str!("relocate.py");
/// Prints the series and the real executable, behind any shim or virtual environment.
const DESCRIBE: &str = "import os, sys
assert sys.implementation.name == 'cpython' and sys.version_info >= (3, 7)
print(os.path.basename(os.path.dirname(os.__file__))[len('python'):])
print(os.path.realpath(getattr(sys, '_base_executable', sys.executable)))";

/// An interpreter with its standard library and pip, laid out as the root of an image.
#[derive(Debug)]
pub(in crate::build) struct Interpreter {
    /// Such as `3.12`, or `3.14t` for a free-threaded one.
    pub series: String,
    pub files: SharedDirectory,
}

impl Interpreter {
    /// The first that can be copied, of this series or else of any. `skip` hears of the others.
    pub fn copy(series: Option<&str>, mut skip: impl FnMut(String)) -> Option<Self> {
        let named = series.into_iter().flat_map(|series| installed(format!("python{series}")));
        let of_series = named.filter(|(found, _)| Some(&**found) == series);
        of_series.chain(installed("python3".into())).find_map(|(series, executable)| {
            let files = relocated(&series, &executable);
            let explain = |error| skip(format!("cannot copy {}: {error}", executable.display()));
            Some(Self { series, files: files.map_err(explain).ok()? })
        })
    }
}

fn relocated(series: &str, executable: &Path) -> io::Result<SharedDirectory> {
    let changed = |path: &Path| fs::metadata(path).and_then(|it| it.modified()).ok();
    let hidden = PathBuf::from(format!("/usr/local/lib/python{series}/site-packages"));
    let key = (RELOCATE, executable, changed(executable), changed(&hidden));
    SharedDirectory::open(&format!("python-{series}"), key, |root| {
        programs::output(isolated(executable, RELOCATE).arg(root)).map(drop)
    })
}

/// The series and the executable of each working interpreter with this name.
fn installed(name: String) -> impl Iterator<Item = (String, PathBuf)> {
    programs::find(name).filter_map(|path| {
        let description = programs::output(&mut isolated(&path, DESCRIBE)).ok()?;
        description.split_once('\n').map(|(series, path)| (series.into(), path.into()))
    })
}

/// Runs the script with none of the user's packages and settings, and writes no bytecode.
fn isolated(executable: &Path, script: &str) -> Command {
    let mut command = Command::new(executable);
    command.args(["-I", "-S", "-B", "-c", script]);
    command
}
