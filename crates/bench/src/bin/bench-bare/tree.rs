//! Moves a tree as one archive, in the fewest calls that can do so.

use std::{
    fs::{self, File},
    io::{self, Write},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use modal_proto::api::{self, sandbox_get_command_router_access_request::Target};
use tokio::try_join;

use super::{Descriptor, Link, Modal, Sandbox, chunks_of};

const WORKDIR: &str = "/workspace/modalbox";

pub async fn run(work: &[String]) -> Result<()> {
    bench::work::ensure_loopback()?;
    match work {
        [name, archive, script] if name == "first-run" => first_run(archive, script).await,
        [name, sandbox_id, directory] if name == "download" => {
            download(sandbox_id, directory).await
        }
        _ => bail!("expected `first-run ARCHIVE SCRIPT` or `download SANDBOX DIRECTORY`"),
    }
}

/// One command unpacks the archive as it arrives, and then does the work.
async fn first_run(archive: &str, script: &str) -> Result<()> {
    let modal = Modal::connect().await?;
    let sandbox = modal.create().await?;
    let script = format!("mkdir -p {WORKDIR} && cd {WORKDIR} && tar -xzf - && {script}");
    let (exec, mut stdout) = (sandbox.start(&["sh", "-c", &script]).await?, Vec::new());
    try_join!(
        exec.stream(chunks_of(File::open(archive)?)),
        exec.read(Descriptor::Stdout, |chunk| stdout.extend_from_slice(&chunk)),
        exec.succeed_quietly(),
    )?;
    io::stdout().write_all(&stdout)?;
    modal.terminate(sandbox).await
}

async fn download(sandbox_id: &str, directory: &str) -> Result<()> {
    let sandbox = attach(sandbox_id).await?;
    fs::create_dir(directory)?;
    let mut tar = Command::new("tar");
    let mut tar = tar.args(["-xzf", "-", "-C", directory]).stdin(Stdio::piped()).spawn()?;
    let mut input = tar.stdin.take().context("tar has no input")?;
    let pack = format!("tar -cf - -C {WORKDIR} . | gzip -2");
    // If a write fails, so does `tar`.
    sandbox.run(&["sh", "-c", &pack], move |chunk| _ = input.write_all(&chunk)).await?;
    ensure!(tar.wait()?.success());
    Ok(())
}

async fn attach(id: &str) -> Result<Sandbox> {
    let mut link = Link::to_control_plane().await?;
    let token = link.control().auth_token_get(api::AuthTokenGetRequest {}).await?;
    link.headers.insert("x-modal-auth-token", token.into_inner().token.parse()?);
    let [mut first, mut second] = [(); 2].map(|()| link.control());
    let (task, access) = try_join!(
        first.sandbox_get_task_id_v2(api::SandboxGetTaskIdRequest {
            sandbox_id: id.into(),
            ..Default::default()
        }),
        second.sandbox_get_command_router_access(api::SandboxGetCommandRouterAccessRequest {
            target: Some(Target::SandboxId(id.into())),
        }),
    )?;
    let (task_id, access) = (task.into_inner().task_id.context("no task")?, access.into_inner());
    let link = Link::open(&access.url).await?.with_router_token(&access.jwt)?;
    Ok(Sandbox { id: id.into(), task_id, link })
}
