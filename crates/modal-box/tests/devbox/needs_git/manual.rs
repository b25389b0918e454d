//! The manual's commands, its client settings and its service, as they are written.

use std::path::Path;

use serde_json::{Value, json};

use crate::{
    http::call,
    support::{
        World, assert_has, examples, finish, git_server::GitServer, serve_http, serve_stdio,
    },
};

#[tokio::test]
#[ignore = "needs Git"]
async fn the_examples_run() {
    let mut world = World::new().await;
    let git = GitServer::start(&world).await;
    git.repository("acme/app");
    let programs = Path::new(env!("CARGO_BIN_EXE_modalbox")).parent().unwrap().to_str().unwrap();
    world.vars.insert("PATH".into(), format!("{programs}:{}", world.vars["PATH"]));
    world.vars.insert("GITHUB_SERVER_URL".into(), git.url.clone());
    let project = world.path("project/boxes").display().to_string();
    for script in examples("sh") {
        let mut shell = world.command("sh");
        shell.args(["-ec", script]);
        let finished = finish(shell).await;
        assert_eq!(finished.code, 0, "{}", finished.stderr);
    }

    let settings = examples("json")[0].replace("/path/to/boxes", &project);
    let entry = serde_json::from_str::<Value>(&settings).unwrap()["mcpServers"]["devboxes"].take();
    let arguments = entry["args"].as_array().unwrap().iter().map(|it| it.as_str().unwrap());
    let mut command = world.command(entry["command"].as_str().unwrap());
    let (agent, _server) = serve_stdio(command.args(arguments).current_dir("/")).await;
    assert_eq!(agent.in_new_box().await.bash("cat version").await, "1");

    // A dynamic user has no home.
    world.vars.remove("HOME");
    let start = examples("ini")[0].lines().find_map(|line| line.strip_prefix("ExecStart="));
    let start = start.unwrap().replace("/usr/local/bin", programs).replace(":8000", ":0");
    let mut shell = world.command("sh");
    shell.args(["-c", &format!("exec {}", start.replace("/srv/boxes", &project))]);
    let (url, _service) = serve_http(shell.current_dir("/")).await;
    assert_has(call(&url, "create_sandbox", json!({ "repo": "app" })).await, "/workspace/app");
}
