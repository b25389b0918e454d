//! The server as a process: what it declares, whose boxes it touches, and what it leaves behind.

use std::{process::Stdio, time::Duration};

use modal_box::mcp::{Server, Tool};
use modal_client::{Lifetime, Owner, Runtime};
use modal_fake_server::{Call, Fault, round_trips};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};

use crate::{
    patience,
    support::{Agent, PLAIN_BOX, World, assert_has, eventually, registry, serve_stdio, terminate},
};

pub fn work_calls() -> [(&'static str, Value); 6] {
    [
        ("bash", json!({ "command": "echo a" })),
        ("write", json!({ "file_path": "/work/f", "content": "a" })),
        ("read", json!({ "file_path": "/work/f" })),
        ("edit", json!({ "file_path": "/work/f", "old_string": "a", "new_string": "b" })),
        ("glob", json!({ "pattern": "*" })),
        ("grep", json!({ "pattern": "b" })),
    ]
}

fn fault(json: Value) -> Fault {
    serde_json::from_value(json).unwrap()
}

#[tokio::test]
async fn tools_declare_their_arguments_and_hints() {
    let world = World::with_boxes(&format!(
        "{PLAIN_BOX}[box.db]\ndescription = \"Has data\"\n[[box.db.layer]]"
    ))
    .await;
    let (agent, _server) = world.agent().await;
    let tools = agent.request("tools/list", json!({})).await["result"]["tools"].take();
    let summary = |tool: &Value| {
        let names = tool["inputSchema"]["properties"].as_object().unwrap().keys();
        let mut names: Vec<_> = names.map(String::as_str).collect();
        names.sort();
        let hints = ["readOnly", "destructive", "openWorld"].into_iter();
        let hints =
            hints.filter(|hint| tool["annotations"][format!("{hint}Hint")].as_bool().unwrap());
        let name = tool["name"].as_str().unwrap();
        format!("{name}({}) {}", names.join(" "), hints.collect::<Vec<_>>().join(" "))
    };
    assert_eq!(
        tools.as_array().unwrap().iter().map(summary).collect::<Vec<_>>(),
        [
            "create_sandbox(repo) openWorld",
            "kill_sandbox(force sandbox_id) destructive openWorld",
            "list_sandboxes() readOnly",
            "bash(command sandbox_id timeout workdir) destructive openWorld",
            "read(file_path limit offset sandbox_id) readOnly",
            "write(content file_path sandbox_id) destructive",
            "edit(file_path new_string old_string replace_all sandbox_id) destructive",
            "glob(path pattern sandbox_id) readOnly",
            "grep(include path pattern sandbox_id) readOnly",
            "export_changes(sandbox_id) ",
        ]
    );
    assert_eq!(tools[0]["inputSchema"]["properties"]["repo"]["enum"], json!(["app", "db"]));
    assert_has(&tools[0]["description"], "db: Has data");
    assert_has(agent.error("create_sandbox", json!({ "repo": "web" })).await, "are: app, db");
    assert_has(
        agent.error("read", json!({ "sandbox_id": "x" })).await,
        "missing field `file_path`",
    );
    assert_has(agent.error("list_sandboxes", json!({ "all": true })).await, "unknown field `all`");
    assert_eq!(agent.request("tools/call", json!({ "name": "rm" })).await["error"]["code"], -32602);
}

#[tokio::test]
async fn tools_stay_within_their_round_trips() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let count = async |agent: &Agent, tool, call: &Value, delay| {
        world.fake.clear_journal();
        world.fake.add_fault(Fault::delay("*", delay)).unwrap();
        agent.ok(tool, call.clone()).await;
        world.fake.clear_faults();
        assert_eq!(world.fake.calls("SandboxTagsGet*").len(), 1, "{tool} checks the owner");
        // After the reply, a server that did not create the box looks up the time that it has left.
        let mut calls = world.fake.journal();
        calls.retain(|call| !call.method.starts_with("SandboxList"));
        round_trips(&calls)
    };
    for (tool, call) in work_calls() {
        let expected = if tool == "edit" { 5 } else { 3 };
        let trips = patience::round_trips(expected, async |delay| {
            agent.bash("printf a > f").await;
            count(&agent, tool, &call, delay).await
        });
        assert_eq!(trips.await, expected, "{tool}");
    }
    let trips = patience::round_trips(3, async |delay| {
        world.fake.clear_journal();
        let (mut later, _server) = world.agent().await;
        later.sandbox_id.clone_from(&agent.sandbox_id);
        let is_over = |call: &Call| call.end_ms.is_some();
        eventually("it logs in", async || world.fake.calls("AuthTokenGet").iter().any(is_over))
            .await;
        count(&later, "bash", &json!({ "command": "true" }), delay).await
    });
    assert_eq!(trips.await, 3, "a new server's first call");
}

#[tokio::test]
async fn every_tool_refuses_a_sandbox_that_is_not_the_registrys() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let mut agent = agent.in_new_box().await;
    let given_away = agent.sandbox_id.take().unwrap();
    let sandbox = world.client().sandbox(&given_away).unwrap();
    sandbox.set_tags([("devbox.registry", "other"), ("devbox.repo", "app")]).await.unwrap();
    let mut ids = vec![given_away];
    for (app, owner, label) in
        [("team", "other", "devbox.repo"), ("other", "team", "devbox.repo"), ("team", "team", "x")]
    {
        let lifetime = Lifetime::from_mins(5).unwrap();
        let runtime = Runtime::builder(world.client(), app, Owner::new(owner).unwrap(), lifetime);
        let runtime = runtime.owner_tag("devbox.registry").create_app_if_missing().build().unwrap();
        ids.push(runtime.launch().label(label, "app").await.unwrap().id().into());
    }
    world.fake.add_fault(fault(json!({ "kind": "ignore_tag_filter" }))).unwrap();
    world.fake.clear_journal();
    assert_eq!(agent.ok("list_sandboxes", json!({})).await, "No sandboxes are running");
    for id in ids {
        agent.sandbox_id = Some(id.clone());
        for (tool, call) in work_calls().into_iter().chain([("kill_sandbox", json!({}))]) {
            assert_has(agent.error(tool, call).await, &id);
        }
    }
    assert!(world.fake.calls("Task*").is_empty() && world.fake.calls("*Terminate*").is_empty());
}

#[tokio::test]
async fn a_box_that_has_ended_is_reported_with_the_reason() {
    for (setting, minutes, reason) in [
        ("", 31, "idle timeout"),
        ("timeout = \"10m\"\nidle_timeout = \"10m\"", 11, "lifetime"),
        ("", 0, "terminated"),
    ] {
        let world = World::with_boxes(&format!("[box.app]\n{setting}\n{PLAIN_BOX}")).await;
        let (agent, _server) = world.agent().await;
        let agent = agent.in_new_box().await;
        match minutes {
            0 => world.fake.terminate(agent.sandbox_id.as_ref().unwrap()).await.unwrap(),
            _ => world.fake.advance_clock(Duration::from_mins(minutes)).await,
        }
        for (tool, call) in work_calls() {
            let error = agent.error(tool, call).await;
            assert_has(&error, reason);
            assert_has(&error, "files of the old one are lost");
        }
        agent.ok("kill_sandbox", json!({})).await;
        assert_eq!(world.fake.sandboxes().len(), 1);
    }
}

#[tokio::test]
async fn a_stdio_server_ends_its_own_boxes_as_it_leaves() {
    let world = World::with_boxes(&format!("{PLAIN_BOX}on_terminate = [\"exit 3\"]")).await;
    let (colleague, mut their_server) = world.agent().await;
    let theirs = colleague.in_new_box().await;
    for is_signalled in [false, true] {
        let (agent, mut server) = world.agent().await;
        let agent = agent.in_new_box().await.in_new_box().await;
        agent.ok("bash", json!({ "command": "true", "sandbox_id": theirs.sandbox_id })).await;
        assert_eq!(world.fake.running().len(), 3);
        if is_signalled {
            agent.begin("bash", json!({ "command": "sleep 600" })).await;
            terminate(&server);
        } else {
            drop(agent);
        }
        assert_eq!(server.wait().await.unwrap().code(), Some(125), "the hooks ran and failed");
        let running: Vec<_> = world.fake.running().into_iter().map(|it| Some(it.id)).collect();
        assert_eq!(running, std::slice::from_ref(&theirs.sandbox_id));
    }
    their_server.kill().await.unwrap();
}

#[tokio::test]
async fn a_server_that_is_killed_during_a_slow_hook_leaves_no_box() {
    let hook = "touch begun; until [ -e go ]; do sleep 0.05; done";
    let world = World::with_boxes(&format!("{PLAIN_BOX}on_terminate = [\"{hook}\"]")).await;
    // As MCP clients do: a process group of its own, which is killed soon after stdin is closed.
    let mut command = world.modalbox(&["mcp"]);
    let (agent, mut server) = serve_stdio(command.process_group(0).stderr(Stdio::null())).await;
    let (agent, (mut observer, _server)) = (agent.in_new_box().await, world.agent().await);
    observer.sandbox_id.clone_from(&agent.sandbox_id);
    drop(agent);
    observer.bash("until [ -e begun ]; do sleep 0.05; done").await;
    kill_process_group(Pid::from_raw(server.id().unwrap() as i32).unwrap(), Signal::KILL).unwrap();
    server.wait().await.unwrap();
    assert_eq!(observer.bash("echo the hook has its time").await, "the hook has its time\n");
    observer.begin("bash", json!({ "command": "touch go" })).await;
    eventually("the box ends", async || world.fake.running().is_empty()).await;
}

#[tokio::test]
async fn boxes_end_with_their_server_though_the_project_is_gone() {
    let world =
        World::with_boxes(&format!("{PLAIN_BOX}on_terminate = [\"echo saved; false\"]")).await;
    let (agent, server) = serve_stdio(world.modalbox(&["mcp"]).stderr(Stdio::piped())).await;
    let agent = agent.in_new_box().await;
    std::fs::remove_dir_all(world.path("project")).unwrap();
    drop(agent);
    let stderr = String::from_utf8(server.wait_with_output().await.unwrap().stderr).unwrap();
    for part in ["there is no devboxes.toml in", "runs the terminate hooks itself", "saved"] {
        assert_has(&stderr, part);
    }
    assert!(world.fake.running().is_empty() && !stderr.contains("os error"), "{stderr}");
}

#[tokio::test]
async fn a_client_that_leaves_cancels_its_calls_at_once() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, mut server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let hang_up = async {
        agent.bash("until [ -e begun ]; do sleep 0.05; done").await;
        agent.hang_up().await;
    };
    let arguments = json!({ "sandbox_id": agent.sandbox_id, "command": "touch begun; sleep 600" });
    let call = agent.request("tools/call", json!({ "name": "bash", "arguments": arguments }));
    assert_eq!(tokio::join!(call, hang_up).0["error"]["message"], "the server is stopping");
    assert!(server.wait().await.unwrap().success() && world.fake.running().is_empty());
}

#[tokio::test]
async fn a_create_that_is_cut_short_leaves_no_box() {
    let world = World::with_boxes(&format!("{PLAIN_BOX}on_start = [\"sleep 600\"]")).await;
    let (agent, mut server) = world.agent().await;
    let start = async || {
        let call = agent.begin("create_sandbox", json!({ "repo": "app" })).await;
        eventually("a box starts", async || world.fake.running().len() == 1).await;
        call
    };
    agent.cancel(start().await).await;
    eventually("the box ends", async || world.fake.running().is_empty()).await;
    start().await;
    terminate(&server);
    assert!(server.wait().await.unwrap().success());
    assert!(world.fake.running().is_empty());
}

#[tokio::test]
async fn a_box_that_is_no_longer_declared_is_still_listed_and_killed() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    world.declare(&PLAIN_BOX.replace("box.app", "box.renamed"));
    let (mut later, _server) = world.agent().await;
    let listed = later.call("list_sandboxes", json!({})).await["structuredContent"].take();
    let expected = json!({ "sandbox_id": agent.sandbox_id, "repo": "app", "declared": false });
    assert_eq!(listed["sandboxes"], json!([expected]));
    later.sandbox_id.clone_from(&agent.sandbox_id);
    assert_has(later.error("bash", json!({ "command": "true" })).await, "no longer declares");
    later.ok("kill_sandbox", json!({})).await;
    assert!(world.fake.running().is_empty());
}

#[tokio::test]
async fn a_rust_user_adds_tools() {
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Arguments {
        sandbox_id: String,
    }
    let world = World::new().await;
    let pwd = Tool::new("pwd", "Where am I?", async |engine, Arguments { sandbox_id }| {
        assert!(!sandbox_id.is_empty());
        Ok(modal_box::devbox::Engine::get(&engine, &sandbox_id)
            .await?
            .shell("pwd")
            .run()
            .await?
            .stdout)
    });
    let server = Server::new(world.engine(registry(|layer| layer))).tool(pwd);
    let agent = Agent::of(server).await.in_new_box().await;
    assert_has(agent.error("pwd", json!({ "sandbox_id": "" })).await, "panicked");
    assert_eq!(agent.ok("pwd", json!({})).await, "/work\n");
}

#[tokio::test]
async fn a_write_that_has_begun_is_finished_in_its_turn_though_cancelled() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let write = |content| json!({ "file_path": "/work/f", "content": content });
    let cancel_write = async |content| {
        let delay =
            json!({ "kind": "delay", "method": "TaskExecStdinWrite", "ms": 1500, "times": 1 });
        world.fake.add_fault(fault(delay)).unwrap();
        let call = agent.begin("write", write(content)).await;
        eventually("it begins", async || world.fake.unfired_faults().is_empty()).await;
        agent.cancel(call).await;
    };
    cancel_write("new").await;
    eventually("it ends", async || agent.bash("cat f").await == "new").await;

    cancel_write("cancelled").await;
    agent.ok("write", write("later")).await;
    eventually("both end", async || agent.bash("ls -A /tmp").await.is_empty()).await;
    assert_eq!(agent.bash("cat f").await, "later");
}
