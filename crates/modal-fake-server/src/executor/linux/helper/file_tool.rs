//! What Modal's file helper does. It runs inside the container, where no link leads out of it.

use std::{
    fs::{self, File, Permissions},
    io::{self, ErrorKind, Write},
    os::{
        fd::AsFd,
        unix::fs::{MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use rustix::process::{self, Pid};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{accounts::Accounts, watch::Watch};

const MAX_READ_BYTES: u64 = 5 << 30;
const TEMPORARY_PREFIX: &str = ".modal-write-";

#[derive(Deserialize)]
enum Operation {
    ReadFile { path: PathBuf },
    WriteFile { path: PathBuf },
    ListFiles { path: PathBuf },
    Stat { path: PathBuf },
    MakeDirectory { path: PathBuf, parents: bool },
    Remove { path: PathBuf, recursive: bool },
    Watch(Watch),
}

struct ToolError {
    kind: &'static str,
    message: String,
}

impl From<io::Error> for ToolError {
    fn from(error: io::Error) -> Self {
        let kind = match error.kind() {
            ErrorKind::NotFound => "NotFound",
            ErrorKind::PermissionDenied => "PermissionDenied",
            ErrorKind::IsADirectory => "IsDirectory",
            ErrorKind::NotADirectory => "NotDirectory",
            ErrorKind::AlreadyExists => "AlreadyExists",
            ErrorKind::DirectoryNotEmpty => "DirectoryNotEmpty",
            ErrorKind::FileTooLarge => "FileTooLarge",
            ErrorKind::Unsupported => "NotSupported",
            _ => "Io",
        };
        Self { kind, message: error.to_string() }
    }
}

/// Returns the exit status.
pub fn run(request: &str) -> i32 {
    let operation = serde_json::from_str(request).map_err(|error| io::Error::other(error).into());
    let Err(ToolError { kind, message }) = operation.and_then(perform) else { return 0 };
    let report = json!({ "version": 1, "error_kind": kind, "message": message });
    let _ = io::stderr().write_all(report.to_string().as_bytes());
    1
}

fn perform(operation: Operation) -> Result<(), ToolError> {
    // Rust's own stdout would look for line ends in every block.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    match operation {
        Operation::ReadFile { path } => read(&path, &mut stdout)?,
        Operation::WriteFile { path } => write(&path)?,
        Operation::ListFiles { path } if fs::metadata(&path)?.is_file() => {
            return Err(ToolError { kind: "IsFile", message: "the path is a file".into() });
        }
        Operation::ListFiles { path } => stdout.write_all(list(&path)?.to_string().as_bytes())?,
        Operation::Stat { path } => {
            let entry = describe(&path, &Accounts::users(), &Accounts::groups())?;
            stdout.write_all(entry.to_string().as_bytes())?;
        }
        Operation::MakeDirectory { path, parents } => {
            match fs::DirBuilder::new().recursive(parents).create(path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                    return Err(ToolError { kind: "PathAlreadyExists", ..error.into() });
                }
                result => result?,
            }
        }
        Operation::Remove { path, recursive } => match fs::symlink_metadata(&path)?.is_dir() {
            true if recursive => fs::remove_dir_all(path)?,
            true => fs::remove_dir(path)?,
            false => fs::remove_file(path)?,
        },
        Operation::Watch(watch) => watch.run(&mut stdout)?,
    }
    Ok(())
}

fn read(path: &Path, stdout: &mut File) -> io::Result<()> {
    let mut file = File::open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        return Err(ErrorKind::IsADirectory.into());
    }
    if metadata.len() > MAX_READ_BYTES {
        let problem =
            format!("{} bytes are more than the limit of {MAX_READ_BYTES}", metadata.len());
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    io::copy(&mut file, stdout).map(drop)
}

/// As on Modal, a new file takes the name: a link is replaced, and the old mode is lost.
fn write(path: &Path) -> io::Result<()> {
    let parent = path.parent().filter(|_| !path.is_dir()).ok_or(ErrorKind::IsADirectory)?;
    fs::create_dir_all(parent)?;
    let name = temporary_name(process::getpid());
    let _ = fs::remove_file(parent.join(&name));
    let mut file = (tempfile::Builder::new().prefix(&name).rand_bytes(0))
        .permissions(Permissions::from_mode(0o644))
        .tempfile_in(parent)?;
    io::copy(&mut io::stdin(), file.as_file_mut())?;
    file.persist(path)?;
    Ok(())
}

/// The file that the process `pid` leaves if it is killed in the middle of `request`.
pub fn temporary_file(request: &str, pid: Pid) -> Option<PathBuf> {
    let Ok(Operation::WriteFile { path }) = serde_json::from_str(request) else { return None };
    Some(path.with_file_name(temporary_name(pid)))
}

pub fn is_temporary(path: &Path) -> bool {
    path.file_name()
        .is_some_and(|it| it.as_encoded_bytes().starts_with(TEMPORARY_PREFIX.as_bytes()))
}

fn temporary_name(pid: Pid) -> String {
    format!("{TEMPORARY_PREFIX}{}", pid.as_raw_pid())
}

fn list(path: &Path) -> io::Result<Value> {
    let (users, groups) = (Accounts::users(), Accounts::groups());
    let mut paths =
        fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    paths.sort();
    // An entry that has vanished meanwhile is left out.
    Ok(paths.iter().filter_map(|path| describe(path, &users, &groups).ok()).collect())
}

fn describe(path: &Path, users: &Accounts, groups: &Accounts) -> io::Result<Value> {
    let metadata = fs::symlink_metadata(path)?;
    let kind = match metadata.file_type() {
        kind if kind.is_dir() => "directory",
        kind if kind.is_symlink() => "symlink",
        _ => "file",
    };
    Ok(json!({
        "name": path.file_name().unwrap_or_default().to_string_lossy(),
        "path": path.to_string_lossy(),
        "type": kind,
        "size": metadata.len(),
        "mode": metadata.mode(),
        "permissions": format!("{:04o}", metadata.mode() & 0o7777),
        "owner": users.name_of(metadata.uid()),
        "group": groups.name_of(metadata.gid()),
        "modified_time": metadata.mtime(),
        "symlink_target": fs::read_link(path).ok().as_deref().map(Path::to_string_lossy),
    }))
}
