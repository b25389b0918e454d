//! `cp`, which copies a file, a link or a directory to or from a lease or a dev-box.

use std::{
    env, fs,
    io::ErrorKind,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::{Context, Result, bail};
use futures_util::future::OptionFuture;
use modal_client::{Container, FileKind, Files, OwnedSandbox, Placement, Unpacker};

use super::{
    checkout::{Checkout, ScopeFlags},
    connect::ConnectFlags,
    exit::UsageError,
    on_box::ProjectFlag,
    signals::Signals,
};
use crate::{cancel::until_cancelled, files::make_executable, waiting::noting};

const SCRIPT: &str = include_str!("copy.sh");

/// Copy a file or a directory to or from a lease or a dev-box
///
/// One side is LEASE:PATH, where a relative path starts at the workdir. As with `cp -r`, the
/// source goes inside a destination that is a directory or ends in a slash. Unlike a
/// download, `cp` replaces a file that you have edited.
///
/// A link is copied as a link. To copy the directory that it leads to, end its name with a
/// slash.
///
/// From a sandbox, `cp` brings back at most 20 GiB. It refuses special files, anything in
/// `.git`, and links that lead out of the copied directory. To bring back a repository, use
/// `git bundle`.
#[derive(Debug, clap::Args)]
#[command(verbatim_doc_comment)]
pub(super) struct Cp {
    /// What to copy
    source: String,

    /// Where to
    destination: String,

    #[command(flatten)]
    project: ProjectFlag,

    #[command(flatten)]
    scope: ScopeFlags,
}

impl Cp {
    pub async fn run(self) -> Result<ExitCode> {
        let ((name, path), is_upload) = match (remote(&self.source), remote(&self.destination)) {
            (None, Some(destination)) => (destination, true),
            (Some(source), None) => (source, false),
            _ => bail!(UsageError(
                "exactly one side must be LEASE:PATH; begin a local name that has a colon with ./"
                    .into()
            )),
        };
        let signals = Signals::catch()?;
        let (sandbox, workdir) = &signals.interruptible(self.open(name)).await?;
        let remote = Path::new(workdir).join(path).display().to_string();
        let copy = async {
            if is_upload {
                upload(sandbox, &self.source, &remote).await
            } else {
                download(sandbox, &remote, &self.destination).await
            }
        };
        until_cancelled(sandbox, signals.error(), noting("the copy", copy)).await?;
        Ok(ExitCode::SUCCESS)
    }

    /// The sandbox that `name` stands for, and its workdir.
    async fn open(&self, name: &str) -> Result<(OwnedSandbox, String)> {
        if let Some(found) = self.project.find(name).await? {
            return Ok((found.devbox.sandbox().clone(), found.devbox.repo().workdir()));
        }
        let checkout = Checkout::load_scope(&self.scope)?;
        let connected = checkout.connect(&ConnectFlags::default()).await?;
        let lease = connected.leases.open(checkout.claim(&connected.leases, name)?, None).await?;
        Ok((lease.sandbox().clone(), lease.claim().workdir.clone()))
    }
}

fn remote(argument: &str) -> Option<(&str, &str)> {
    argument.split_once(':').filter(|(name, _)| !name.is_empty() && !name.contains('/'))
}

async fn upload(container: &Container, local: &str, remote: &str) -> Result<()> {
    let (files, unreadable) = (container.files(), || format!("cannot read {local}"));
    let metadata = fs::symlink_metadata(local).with_context(unreadable)?;
    let goes_inside = remote.ends_with('/') || is_directory(&files, remote).await?;
    let remote = target(local, remote, goes_inside).display().to_string();
    if metadata.is_dir() {
        return Ok(files.upload_dir(local, &remote).await?);
    }
    if metadata.is_symlink() {
        let leads_to = fs::read_link(local).with_context(unreadable)?;
        let leads_to = leads_to
            .to_str()
            .with_context(|| format!("{local} leads to a name that is not UTF-8"))?;
        let link = container.helper_script(SCRIPT).args(["link", &remote, leads_to]);
        link.output().await?.check().with_context(|| format!("cannot make the link {remote}"))?;
        return Ok(());
    }
    files.upload(local, &remote).await?;
    // An upload keeps only the mode of an executable.
    let mode = metadata.permissions().mode() & 0o777;
    if mode != 0o644 && mode & 0o100 == 0 {
        files.set_mode(&remote, mode).await?;
    }
    Ok(())
}

async fn download(container: &Container, remote: &str, local: &str) -> Result<()> {
    let files = container.files();
    let local = target(remote, local, local.ends_with('/') || Path::new(local).is_dir());
    let takes_directory = local.is_dir() || !local.exists();
    let directory = takes_directory.then(|| files.download_if_dir(remote, Unpacker::new(&local)));
    let directory = async { OptionFuture::from(directory).await.transpose() };
    let (info, directory) = tokio::try_join!(files.stat(remote), directory)?;
    if let Some(unpacked) = directory.flatten() {
        return Ok(unpacked.check()?);
    }
    match info.kind {
        FileKind::Directory if takes_directory => {
            bail!("{remote} changed during the copy; try again")
        }
        FileKind::Directory => {
            bail!("cannot copy the directory {remote} over the file {}", local.display())
        }
        FileKind::Symlink => download_link(container, remote, &local).await?,
        FileKind::Other => {
            bail!("{remote} is a FIFO, a socket or a device; have a command save it in a file")
        }
        FileKind::File => {
            files.download(remote, &local).await?;
            if info.mode & 0o100 != 0 {
                make_executable(&local)?;
            }
        }
    }
    Ok(())
}

/// The link may lead to anywhere below the current directory, or else below the one that it goes in.
async fn download_link(container: &Container, remote: &str, local: &Path) -> Result<()> {
    let (here, local) = (env::current_dir()?, std::path::absolute(local)?);
    let parent = local.parent().context("the destination has no directory")?;
    let is_below_here = local.starts_with(&here) && !local.iter().any(|part| part == "..");
    let root = if is_below_here { &here } else { parent };
    let name = local.strip_prefix(root)?.to_owned();
    let pack = container.helper_script(SCRIPT).args(["pack", remote]).output().await?;
    let archive = pack.check().with_context(|| format!("cannot read {remote}"))?.stdout;
    let unpacker = Unpacker::new(root).decide(move |_| Placement::SaveAs(name.clone()));
    Ok(unpacker.unpack(&archive[..]).await?.check()?)
}

/// The `/.` follows a link.
async fn is_directory(files: &Files, path: &str) -> Result<bool> {
    use ErrorKind::{NotADirectory, NotFound};
    match files.stat(&format!("{path}/.")).await {
        Err(error) if matches!(error.file_kind(), Some(NotFound | NotADirectory)) => Ok(false),
        info => Ok(info?.kind == FileKind::Directory),
    }
}

/// `DIRECTORY/.` stands for what the directory holds.
fn target(source: &str, destination: &str, goes_inside: bool) -> PathBuf {
    let name = Path::new(source).file_name().filter(|_| goes_inside && !source.ends_with("/."));
    Path::new(destination).components().map(|it| it.as_os_str()).chain(name).collect()
}
