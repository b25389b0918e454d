//! An MCP client that shows the protocol's messages as they are.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use modal_box::mcp::Server;
use rmcp::ServiceExt;
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader},
    sync::{Mutex, oneshot},
};

type Waiting = Arc<Mutex<HashMap<u64, oneshot::Sender<Value>>>>;

pub struct Agent {
    input: Mutex<Box<dyn AsyncWrite + Send + Unpin>>,
    waiting: Waiting,
    next_id: AtomicU64,
    /// Sent with each call that names no other.
    pub sandbox_id: Option<String>,
}

impl Agent {
    pub async fn new(
        output: impl AsyncRead + Send + Unpin + 'static,
        input: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Self {
        let waiting = Waiting::default();
        tokio::spawn(deliver(output, waiting.clone()));
        let agent = Self {
            input: Mutex::new(Box::new(input)),
            waiting,
            next_id: 0.into(),
            sandbox_id: None,
        };
        assert!(agent.request("initialize", greeting()).await["result"].is_object());
        agent.send(json!({ "jsonrpc": "2.0", "method": "notifications/initialized" })).await;
        agent
    }

    /// An agent of a server in this process.
    pub async fn of(server: Server) -> Self {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        tokio::spawn(async { server.serve(theirs).await.unwrap().waiting().await });
        let (output, input) = tokio::io::split(ours);
        Self::new(output, input).await
    }

    /// Creates the box `app`, which later calls use.
    pub async fn in_new_box(mut self) -> Self {
        self.sandbox_id = None;
        self.sandbox_id = Some(self.ok("create_sandbox", json!({ "repo": "app" })).await);
        self
    }

    pub async fn request(&self, method: &str, params: Value) -> Value {
        self.start(method, params).await.1.await.unwrap()
    }

    /// Starts a call, and returns its id.
    pub async fn begin(&self, tool: &str, arguments: Value) -> u64 {
        self.start("tools/call", self.params(tool, arguments)).await.0
    }

    pub async fn cancel(&self, id: u64) {
        let params = json!({ "requestId": id });
        self.send(
            json!({ "jsonrpc": "2.0", "method": "notifications/cancelled", "params": params }),
        )
        .await;
    }

    /// Closes the server's input, and goes on listening.
    pub async fn hang_up(&self) {
        *self.input.lock().await = Box::new(tokio::io::sink());
    }

    pub async fn call(&self, tool: &str, arguments: Value) -> Value {
        let mut reply = self.request("tools/call", self.params(tool, arguments)).await;
        assert!(reply["result"].is_object(), "{reply}");
        reply["result"].take()
    }

    pub async fn ok(&self, tool: &str, arguments: Value) -> String {
        text(self.call(tool, arguments).await, false)
    }

    pub async fn error(&self, tool: &str, arguments: Value) -> String {
        text(self.call(tool, arguments).await, true)
    }

    pub async fn bash(&self, command: &str) -> String {
        self.ok("bash", json!({ "command": command })).await
    }

    fn params(&self, tool: &str, mut arguments: Value) -> Value {
        if let (Some(id), None) = (&self.sandbox_id, arguments.get("sandbox_id")) {
            arguments["sandbox_id"] = json!(id);
        }
        json!({ "name": tool, "arguments": arguments })
    }

    /// Sends a line as it is, but for `ID`, and returns the reply.
    pub async fn request_raw(&self, line: &str) -> Value {
        let (id, reply) = self.expect_reply().await;
        self.send(line.replace("ID", &id.to_string())).await;
        reply.await.unwrap()
    }

    pub async fn start(&self, method: &str, params: Value) -> (u64, oneshot::Receiver<Value>) {
        let (id, reply) = self.expect_reply().await;
        self.send(json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })).await;
        (id, reply)
    }

    async fn expect_reply(&self) -> (u64, oneshot::Receiver<Value>) {
        let (id, (sender, reply)) =
            (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.waiting.lock().await.insert(id, sender);
        (id, reply)
    }

    async fn send(&self, message: impl std::fmt::Display) {
        self.input.lock().await.write_all(format!("{message}\n").as_bytes()).await.unwrap();
    }
}

pub fn greeting() -> Value {
    let client = json!({ "name": "test", "version": "1" });
    json!({ "protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": client })
}

async fn deliver(output: impl AsyncRead + Unpin, waiting: Waiting) {
    let mut lines = BufReader::new(output).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        let Ok(message) = serde_json::from_str::<Value>(&line) else { break };
        let Some(id) = message["id"].as_u64() else { continue };
        let _ = waiting.lock().await.remove(&id).unwrap().send(message);
    }
    // Fails every call that is waiting, also after a line that is not the protocol's.
    waiting.lock().await.clear();
}

fn text(result: Value, is_error: bool) -> String {
    assert_eq!(result["isError"], is_error, "{result}");
    result["content"][0]["text"].as_str().unwrap().into()
}

/// Requests that cannot be decoded, each with its id last, and what the reply must name.
pub fn unreadable_requests() -> [(String, &'static str); 5] {
    let write = |content: &str| {
        let params = format!(r#"{{"name":"write","arguments":{{"content":{content}}}}}"#);
        format!(r#"{{"method":"tools/call","params":{params},"jsonrpc":"2.0","id":ID}}"#)
    };
    [
        (write(r#""cut \ud83d""#), "half of a surrogate pair"),
        (write(r#""\ude00 cut""#), "half of a surrogate pair"),
        (write(&format!("\"{}\"", "x".repeat(17 << 20))), "over the limit of 16 MiB"),
        (write(&format!("{}{}", "[".repeat(200), "]".repeat(200))), "recursion limit"),
        (r#"{"method":"ping","id":ID}"#.into(), "cannot read the request"),
    ]
}
