//! What a pulled image is like inside.

use std::{fs, os::unix::fs::MetadataExt};

use modal_client::SandboxOptions;
use serde_json::json;
use tar::EntryType::{Char, Fifo, Link, Regular, Symlink};
use tokio::{io::AsyncBufReadExt, process::Command};

use super::{BASE, Layer, Scene, puller};
use crate::{
    app, assert_holds, create, is_root,
    program::{self, Run, SERVER, open_directory, text_of},
    shell,
};

const NOBODY: u32 = 65_534;

async fn push_layers_that_delete(scene: &Scene) {
    let lower =
        ["gone", "kept", "opaque/old", "tree/old", "before/old", "after/old", "to-file/old"];
    let lower = lower.iter().fold(Layer::new(), |layer, path| layer.file(&format!("d/{path}"), ""));
    let lower = lower
        .directory("etc/apt/apt.conf.d", (0o755, 0))
        .directory("locked", (0o555, 0))
        .entry(Regular, "locked/tool", (0o4711, 1000), "", b"tool")
        .link(Link, "locked/twin", "locked/tool")
        .entry(Fifo, "locked/pipe", (0o600, 0), "", &[])
        .entry(Char, "locked/device", (0o666, 0), "", &[]);
    let upper = ["d/.wh.gone", "d/.wh.tree", "d/opaque/new", "d/opaque/.wh..wh..opq", "d/to-file"]
        .into_iter()
        .chain(["d/.wh.before", "d/before/new", "d/after/new", "d/.wh.after"])
        .fold(Layer::new(), |layer, path| layer.file(path, ""));
    let empty = Layer::new().tar();
    let layers: [&[u8]; 5] = [&BASE, &empty, &lower.zstd(), &empty, &upper.tar()];
    scene.registry.push("layers", &layers, json!(null)).await;
}

async fn has_the_merged_files(sandbox: &modal_client::Sandbox, owner: u32) {
    let files = shell(sandbox, "cd /d; echo $(find . -type f | sort); echo $(ls . /locked)").await;
    assert_eq!(
        files,
        "./after/new ./before/new ./kept ./opaque/new ./to-file\n\
         .: after before kept opaque to-file /locked: pipe tool twin\n"
    );
    let facts = shell(sandbox, "stat -c '%a %u %h %Y' /locked/twin; stat -c %a /locked").await;
    assert_eq!(facts, format!("4711 {owner} 2 1000000000\n555\n"));
    shell(sandbox, "test -p /locked/pipe; test ! -e /usr; echo more >> /d/kept; rm /locked/twin")
        .await;
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn layers_merge_and_a_sandbox_changes_only_its_own_copy() {
    let scene = Scene::start().await;
    push_layers_that_delete(&scene).await;
    for _ in 0..2 {
        let sandbox = scene.boot(scene.image("layers")).await;
        has_the_merged_files(&sandbox, if is_root() { 1000 } else { 0 }).await;
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn an_ordinary_user_can_pull_and_prune() {
    let (scene, home) = (Scene::start().await, open_directory());
    push_layers_that_delete(&scene).await;
    let copy = home.path().join(SERVER);
    text_of(Command::new("install").arg(program::path(SERVER)).arg(&copy)).await;
    let server = || {
        let mut command = Command::new(&copy);
        command.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").current_dir("/");
        // A registry on loopback is reached directly.
        command.env("http_proxy", "http://127.0.0.1:1");
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    };
    let run = Run::start(&mut server(), &["--images=pull"]).await;
    let options = SandboxOptions::new().image(scene.image("layers"));
    let sandbox = create(&app(run.vars.clone()), options).await;
    has_the_merged_files(&sandbox, 0).await;
    assert_holds(&shell(&sandbox, "cat /etc/apt/apt.conf.d/*").await, r#"Sandbox::User "root""#);
    assert_holds(&text_of(server().arg("prune")).await, "removed 0 layers (0.0 MB), and left 4");
    run.end_with(0).await;
    assert_holds(&text_of(server().arg("prune")).await, "removed 4 layers");
    let layers = home.path().join(".cache/modal-fake-server/v1/layers");
    assert_eq!(fs::read_dir(layers).unwrap().count(), 0);
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn the_images_settings_apply_and_steps_build_on_it() {
    let scene = Scene::start().await;
    let home = Layer::new().directory("app", (0o755, 1000)).gzip();
    let settings = json!({
        "Env": ["PATH=/bin", "MODE=a=b"], "WorkingDir": "/app", "User": "app",
        "Entrypoint": ["sh", "-c", "echo $0 $MODE $PWD $(id -u) $(cat built)"], "Cmd": ["default"],
    });
    scene.registry.push("app", &[&BASE, &home], settings).await;
    let image = scene.image("app").run("echo step > built");
    for (args, first) in [(&[][..], "default"), (&["given"], "given")] {
        let options = SandboxOptions::new().image(image.clone()).command(args.iter().copied());
        let line = create(&scene.app, options).await.main_stdout().lines().next_line().await;
        assert_eq!(line.unwrap().unwrap(), format!("{first} a=b /app 0 step"));
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn no_layer_writes_outside_its_root() {
    let (scene, directory) = (Scene::start().await, tempfile::tempdir().unwrap());
    let outside = directory.path().to_str().unwrap();
    let (file, climb) = (format!("{outside}/file"), format!("../../../../../../../..{outside}"));
    fs::write(&file, "mine").unwrap();
    let through = |target: &str| Layer::new().link(Symlink, "out", target);
    for (layer, refusal) in [
        (Layer::new().file(&format!("{climb}/file"), "theirs"), Some("must not hold `..`")),
        (Layer::new().file("a/.wh...", ""), Some("names no file")),
        (Layer::new().link(Link, "twin", &file), Some("twin")),
        (through(outside).file("out/file", "theirs"), Some("out/file")),
        (through(&climb).file("out/.wh.new", ""), Some("out/.wh.new")),
        (Layer::new().file(&file, "theirs"), None),
        (through(&file).file("out", "theirs"), None),
        (through(outside).directory(outside, (0o777, 0)).file("out/file", "theirs"), None),
    ] {
        scene.registry.push("bad", &[&layer.gzip()], json!({})).await;
        let built = scene.image("bad").force_build().build(&app(scene.fake.vars())).await;
        match refusal {
            Some(cause) => assert_holds(&built.unwrap_err().to_string(), cause),
            None => drop(built.unwrap()),
        }
        assert_eq!(fs::read_dir(outside).unwrap().count(), 1);
        assert_eq!(fs::read_to_string(&file).unwrap(), "mine");
        assert_eq!(fs::metadata(&file).unwrap().nlink(), 1);
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn modalbox_pulls_the_image_that_is_named() {
    let (scene, home) = (Scene::start().await, tempfile::tempdir().unwrap());
    scene.push_marked("named").await;
    let mut modalbox = Command::new(program::path("modalbox"));
    modalbox.args(["run", "--local", "--no-sync", "--quiet", "--image"]);
    modalbox.arg(scene.registry.reference("named")).args(["--", "cat", "/mark"]);
    modalbox.env_clear().env("HOME", home.path()).env("PATH", "/usr/bin:/bin").current_dir(&home);
    let output = modalbox.stdin(std::process::Stdio::null()).output().await.unwrap();
    assert!(output.status.success() && output.stdout == b"named", "{output:?}");
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn a_parent_that_a_layer_does_not_list_stays_as_the_lower_layers_have_it() {
    let scene = Scene::start().await;
    let lower = (Layer::new().directory("home/u", (0o700, 1000)).file("home/u/old", ""))
        .directory("emptied", (0o711, 0))
        .file("emptied/old", "")
        .file("usr/sbin/gone", "")
        .link(Symlink, "sbin", "/usr/sbin");
    let upper = ["home/u/f", "sbin/tool", "sbin/.wh.gone", "emptied/.wh..wh..opq", "emptied/new"];
    let upper = upper.iter().fold(Layer::new(), |layer, path| layer.file(path, ""));
    let top = Layer::new().file("sbin/later", "");
    scene
        .registry
        .push("parents", &[&BASE, &lower.tar(), &upper.tar(), &top.tar()], json!({}))
        .await;
    // The second server takes the layers from the cache.
    for fake in [&scene.fake, &puller(&scene.cache).await] {
        let options = SandboxOptions::new().image(scene.image("parents"));
        let sandbox = create(&app(fake.vars()), options).await;
        let script = "test -L /sbin; echo $(stat -c '%a %u' /home/u /emptied; ls /usr/sbin /home/u /emptied)";
        let (seen, owner) = (shell(&sandbox, script).await, if is_root() { 1000 } else { 0 });
        let listing = "/emptied: new /home/u: f old /usr/sbin: later tool";
        assert_eq!(seen, format!("700 {owner} 711 0 {listing}\n"));
    }
}

#[tokio::test]
#[ignore = "needs docker-registry"]
async fn odd_whiteouts_and_links_to_devices_follow_the_specification() {
    let scene = Scene::start().await;
    let afresh = (Layer::busybox().file(".wh..wh..opq", ""))
        .directory("new", (0o755, 0))
        .file("new/.wh.never-there", "")
        .file("new/kept", "")
        .entry(Char, "new/device", (0o666, 0), "", &[])
        .link(Link, "new/twin", "new/device");
    let layers: [&[u8]; 3] = [&BASE, &Layer::new().file("hidden", "").tar(), &afresh.tar()];
    scene.registry.push("odd", &layers, json!({})).await;
    let sandbox = scene.boot(scene.image("odd")).await;
    assert_eq!(shell(&sandbox, "test ! -e /hidden; ls -A /new 2>&1; rm -r /new").await, "kept\n");
}
