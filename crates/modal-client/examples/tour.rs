//! The examples of `docs/sdk.md`, and a few more. To run them against the fake:
//!
//! ```text
//! cargo build --bins --examples
//! target/debug/modal-fake-server run -- target/debug/examples/tour
//! ```

use std::{error::Error, io::ErrorKind, time::Duration};

use modal_client::{
    App, Client, HttpsRoute, Image, Lifetime, Outcome, OwnedSandbox, Owner, Probe, Runtime,
    SandboxOptions, Secret, SidecarOptions, Volume,
};
use tokio::io::AsyncWriteExt;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

#[tokio::main]
async fn main() -> Result {
    tour(Client::from_env()?).await
}

/// Shows each feature, and leaves no sandbox running.
pub async fn tour(client: Client) -> Result {
    let runtime = Runtime::builder(client, "tour", Owner::new("evals")?, Lifetime::from_mins(10)?)
        .image(Image::from_registry("python:3.13-slim"))
        .create_app_if_missing()
        .budget_usd(1.0)
        .build()?;

    let shown = features(&runtime).await;
    runtime.sweep().await?;
    runtime.close().await?;
    shown
}

async fn features(runtime: &Runtime) -> Result {
    let sandbox = runtime.launch().label("job", "42").await?;
    let found = runtime.find().label("job", "42").first().await?;
    assert_eq!(found.as_ref().map(|it| it.id()), Some(sandbox.id()));

    commands(&sandbox).await?;
    shell_session(&sandbox).await?;
    files(&sandbox).await?;
    sidecars(runtime.app(), &sandbox).await?;
    snapshots(&sandbox).await?;
    images(runtime).await?;
    secrets_and_volumes(runtime).await?;
    servers(runtime).await
}

async fn commands(sandbox: &OwnedSandbox) -> Result {
    let output = sandbox.command("tr").args(["a-z", "A-Z"]).input("hi").output().await?;
    assert_eq!(output.stdout, "HI");

    let slow = sandbox.script("sleep 60").timeout(Duration::from_secs(2));
    assert_eq!(slow.status().await?, Outcome::TimedOut);

    let mut child = sandbox.command("cat").spawn().await?;
    let mut stdin = child.stdin.take().ok_or("no stdin")?;
    let mut lines = child.stdout.take().ok_or("no stdout")?.text_lines();
    stdin.write_all(b"live\n").await?;
    assert_eq!(lines.next_line().await?.as_deref(), Some("live"));
    child.kill().await?;
    Ok(())
}

async fn shell_session(sandbox: &OwnedSandbox) -> Result {
    let mut shell = sandbox.shell().await?;
    shell.script("cd /tmp && name=world").output().await?.check()?;

    let slow = shell.script("sleep 60").timeout(Duration::from_secs(1));
    assert_eq!(slow.output().await?.outcome, Outcome::TimedOut);

    let output = shell.script("echo $name in $PWD").output().await?;
    assert_eq!(output.stdout, "world in /tmp\n");
    Ok(())
}

async fn files(sandbox: &OwnedSandbox) -> Result {
    let scratch = tempfile::tempdir()?;
    let local = scratch.path();

    sandbox.upload_bundle([("/work/a.txt", "1"), ("/work/b.txt", "2")]).await?;
    let files = sandbox.files();
    assert_eq!(files.read_to_string("/work/a.txt").await?, "1");
    files.download_dir("/work", local).await?;

    let absent = files.stat("/work/c.txt").await.err().and_then(|error| error.file_kind());
    assert_eq!(absent, Some(ErrorKind::NotFound));
    Ok(())
}

async fn sidecars(app: &App, sandbox: &OwnedSandbox) -> Result {
    let image = Image::from_registry("alpine:3").build(app).await?;
    let options = SidecarOptions::new(image).command(["sleep", "600"]);
    let sidecar = sandbox.start_sidecar("helper", options).await?;
    assert!(sidecar.files().stat("/work").await.is_err());
    sidecar.destroy().await?;
    Ok(())
}

async fn snapshots(sandbox: &OwnedSandbox) -> Result {
    let work = sandbox.snapshot().directory("/work").ttl(Duration::from_secs(600)).await?;
    let sandbox = sandbox.renew().await?;
    sandbox.mount_image("/before", &work).await?;
    assert!(sandbox.command("diff").args(["/before", "/work"]).status().await?.success());
    Ok(())
}

async fn images(runtime: &Runtime) -> Result {
    let recipe = Image::debian_slim().env("MODE", "test").workdir("/app").run("date > built");
    let image = recipe.build(runtime.app()).on_log(|text| eprint!("{text}")).await?;
    let sandbox = runtime.launch().configure(|options| options.image(image)).await?;
    assert_eq!(sandbox.script("echo $MODE; ls").output().await?.stdout, "test\nbuilt\n");
    Ok(())
}

async fn secrets_and_volumes(runtime: &Runtime) -> Result {
    let with_state = |options: SandboxOptions| {
        options
            .secret(Secret::from_map([("API_KEY", "example")]))
            .volume("/cache", Volume::from_name("tour-cache").create_if_missing())
    };
    let sandbox = runtime.launch().configure(with_state).await?;
    assert!(sandbox.script("test $API_KEY && date > /cache/last").status().await?.success());
    sandbox.reload_volumes().await?;

    sandbox.destroy().await?;
    let client = runtime.app().client();

    let files = Volume::from_name("tour-cache").files(client).await?;
    files.write("/inputs/question.txt", "6 * 7").await?;
    for entry in files.list_all("/").await? {
        println!("{} has {} bytes", entry.path, entry.size);
    }
    assert!(!files.read("/last").await?.is_empty());
    files.remove_all("/inputs").await?;

    client.delete_volume("tour-cache").await?;
    Ok(())
}

async fn servers(runtime: &Runtime) -> Result {
    let serving = |options: SandboxOptions| {
        options
            .command(["python3", "-m", "http.server", "8000", "--directory", "/tmp"])
            .port(8000)
            .readiness_probe(Probe::tcp(8000))
    };
    let sandbox = runtime.launch().configure(serving).await?;
    println!("for everyone: {}", sandbox.tunnel(8000).await?.url());
    println!("with a token: {}", sandbox.connect_token(8000, "user-1").await?.url);

    let key = Secret::from_map([("API_KEY", "example")]);
    let route =
        HttpsRoute::new(["api.example.com"]).secret_header("Authorization", "Bearer $API_KEY", key);
    runtime.launch().configure(|options| options.https_route(route)).await?;
    Ok(())
}
