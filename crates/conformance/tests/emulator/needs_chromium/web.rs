//! `modal serve`, as the manual shows it and under a browser.

use std::{env, fs, path::Path, process::Stdio};

use modal_fake_server::FakeModal;
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::json;
use tokio::process::{Child, Command};

use super::browser::Browser;
use crate::{http, in_repository, manual::blocks, program::announced, until};

/// Kills the command with the children in which it reloads.
struct Serve(Child);

impl Drop for Serve {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
            let _ = kill_process_group(group, Signal::KILL);
        }
    }
}

/// Returns the command, and the URL that it prints.
async fn serve(fake: &FakeModal, file: &Path) -> (Serve, String) {
    let tools = env::var_os("XTASK_TOOLS_DIR").unwrap();
    let mut command = Command::new(Path::new(&tools).join("python-1.7.1/bin/python"));
    command
        .args(["-Bum", "modal", "serve"])
        .arg(file)
        .env_remove("MODAL_PROFILE")
        .envs(fake.vars());
    let mut process = Serve(command.stdout(Stdio::piped()).process_group(0).spawn().unwrap());
    let rest = announced(process.0.stdout.take().unwrap(), "http://127.1.").await;
    let url = format!("http://127.1.{}", rest.split_whitespace().next().unwrap());
    until("the App to run", async || fake.endpoints().iter().any(|it| it.url == url)).await;
    (process, url)
}

/// Both Apps have one image, which takes most of the time.
#[tokio::test]
#[ignore = "needs Chromium and Modal's SDK"]
async fn modal_serve_reloads_the_manuals_example_and_serves_a_page() {
    let (fake, directory) = (FakeModal::start().await.unwrap(), tempfile::tempdir().unwrap());
    let example = blocks("python").into_iter().find(|it| it.contains("fastapi_endpoint")).unwrap();
    let file = directory.path().join("web.py");
    fs::write(&file, example).unwrap();
    let (_process, url) = serve(&fake, &file).await;
    let get = async || http().get(format!("{url}/?name=Ada")).send().await?.text().await;
    assert_eq!(get().await.unwrap(), r#""Hello, Ada""#);
    fs::write(&file, example.replace("Hello", "Goodbye")).unwrap();
    // The reload may break a request that is in flight.
    let is_new = async || get().await.is_ok_and(|text| text == r#""Goodbye, Ada""#);
    until("the new code to answer", is_new).await;

    let file = in_repository("crates/conformance/tests/emulator/needs_chromium/chat.py");
    let (_process, url) = serve(&fake, &file).await;
    let page = Browser::open(&format!("{url}/room")).await;
    assert_eq!(page.evaluate("return location.href", "").await, format!("{url}/room/"));
    page.shows("#socket", "PING;").await;
    page.shows("#event", "heard ping;").await;
    page.evaluate("socket.send('more'); socket.send('bye')", "").await;
    page.shows("#socket", "PING;MORE;4002 true;").await;
    page.shows("#event", "heard ping;heard more;").await;
    assert_eq!(page.errors().await, json!([]));
    page.close().await;
    until("the app to hear that the browser has left", async || {
        fake.running_function_calls().is_empty()
    })
    .await;
}
