//! What the Model Context Protocol asks of a server.

use modal_box::{
    devbox::Engine,
    mcp::{Reply, Server, Tool},
};
use serde_json::json;

use crate::support::{
    Agent, PLAIN_BOX, World, agent::unreadable_requests, assert_has, eventually, registry,
    terminate,
};

#[derive(serde::Deserialize, schemars::JsonSchema)]
struct Nothing {}

#[tokio::test]
async fn a_bad_request_gets_its_error_code_and_the_session_goes_on() {
    let world = World::new().await;
    let agent = Agent::of(Server::new(world.engine(registry(|layer| layer)))).await;
    for (method, params, code) in [
        ("tools/list", json!({ "cursor": "never-given" }), -32602),
        ("tools/call", json!({ "name": "absent" }), -32602),
        ("tools/call", json!({ "name": "bash", "arguments": [] }), -32602),
        ("tools/absent", json!({}), -32601),
    ] {
        assert_eq!(agent.request(method, params).await["error"]["code"], code, "{method}");
    }
    agent.cancel(999).await;
    assert_eq!(agent.request("ping", json!({})).await["result"], json!({}));
}

#[tokio::test]
async fn structured_content_is_an_object_or_absent() {
    let world = World::new().await;
    let list =
        async |_: Engine, Nothing {}| Ok(Reply::from(String::new()).with_details(json!([1])));
    let server = Server::new(world.engine(registry(|it| it))).tool(Tool::new("list", "", list));
    let result = Agent::of(server).await.call("list", json!({})).await;
    assert_eq!(
        (result.get("structuredContent"), &result["content"][1]["text"]),
        (None, &json!("[1]"))
    );
}

#[tokio::test]
async fn calls_past_the_limit_are_refused_until_one_ends() {
    let world = World::new().await;
    let (begins, begun) = tokio::sync::mpsc::unbounded_channel();
    let wait = Tool::new("wait", "", move |_: Engine, Nothing {}| {
        begins.send(()).unwrap();
        std::future::pending::<anyhow::Result<String>>()
    });
    let agent = Agent::of(Server::new(world.engine(registry(|it| it))).tool(wait)).await;
    let mut last = 0;
    for _ in 0..256 {
        last = agent.begin("wait", json!({})).await;
    }
    eventually("all begin", async || begun.len() == 256).await;
    assert_has(agent.error("list_sandboxes", json!({})).await, "256 calls are running");
    agent.cancel(last).await;
    let succeeds = async || agent.call("list_sandboxes", json!({})).await["isError"] == false;
    eventually("there is room", succeeds).await;
}

#[tokio::test]
async fn a_request_that_cannot_be_decoded_is_answered_under_its_id() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, _server) = world.agent().await;
    for (request, cause) in unreadable_requests() {
        assert_has(&agent.request_raw(&request).await["error"]["message"], cause);
    }
    let after_noise =
        "{\"cut\n\r\n[]\n\u{feff}{\"jsonrpc\":\"2.0\",\"id\":ID,\"method\":\"ping\"}\r";
    assert_eq!(agent.request_raw(after_noise).await["result"], json!({}));
}

#[tokio::test]
async fn a_call_is_answered_when_a_stdio_server_is_stopped() {
    let world = World::with_boxes(PLAIN_BOX).await;
    let (agent, mut server) = world.agent().await;
    let agent = agent.in_new_box().await;
    let arguments = json!({ "sandbox_id": agent.sandbox_id, "command": "touch up; sleep 600" });
    let (_, reply) =
        agent.start("tools/call", json!({ "name": "bash", "arguments": arguments })).await;
    agent.bash("until [ -e up ]; do sleep 0.05; done").await;
    terminate(&server);
    assert_has(&reply.await.unwrap()["error"]["message"], "the server is stopping");
    assert!(server.wait().await.unwrap().success() && world.fake.running().is_empty());
}

#[tokio::test]
async fn each_field_has_one_plain_type_and_takes_what_its_schema_allows() {
    #[derive(Debug, serde::Deserialize, schemars::JsonSchema)]
    enum Side {
        Left,
    }
    #[derive(serde::Deserialize, schemars::JsonSchema)]
    struct Own {
        sizes: Option<Vec<u16>>,
        side: Option<Side>,
    }
    let world = World::new().await;
    let own = async |_: Engine, Own { sizes, side }| Ok(format!("{sizes:?} {side:?}"));
    let server = Server::new(world.engine(registry(|it| it))).tool(Tool::new("own", "", own));
    let agent = Agent::of(server).await;
    let tools = agent.request("tools/list", json!({})).await["result"]["tools"].take();
    for schema in tools.as_array().unwrap().iter().map(|tool| &tool["inputSchema"]) {
        for odd in ["\"format\"", "null", "anyOf", "\"type\":["] {
            assert!(!schema.to_string().contains(odd), "{schema}");
        }
    }
    let call = json!({ "sizes": [2.0], "side": "Left" });
    assert_eq!(agent.ok("own", call).await, "Some([2]) Some(Left)");

    let agent = agent.in_new_box().await;
    agent.ok("bash", json!({ "command": "seq 3 > f", "timeout": 6e5 })).await;
    let most = &tools[4]["inputSchema"]["properties"]["limit"]["maximum"];
    assert!(most.is_u64());
    let call = json!({ "file_path": "/work/f", "offset": 3.0, "limit": most });
    assert_eq!(agent.ok("read", call).await, "     3\t3");
}
