//! Serves an [`Engine`](crate::devbox::Engine)'s boxes to agents, over the Model Context Protocol.
//!
//! [`Server::tool`] adds a tool, and [`Server::router`] gives the HTTP endpoint to your own
//! middleware. Unlike `modalbox mcp`, a [`Server`] ends its boxes in its own process.
//!
//! ```
//! use modal_box::{devbox::Engine, mcp::{HttpOptions, Server, Tool}};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Where {
//!     sandbox_id: String,
//! }
//!
//! # include!(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/devbox/doc_example.rs"))(async |engine, listener, token, shutdown| {
//! let pwd = Tool::new("pwd", "Show the working directory", async |engine: Engine, call: Where| {
//!     let devbox = engine.get(&call.sandbox_id).await?;
//!     Ok(devbox.shell("pwd").run().await?.stdout)
//! });
//! Server::new(engine).tool(pwd).serve_http(listener, HttpOptions::new(token)?, shutdown).await
//! # });
//! ```

mod http;
mod message;
mod schema;
mod server;
mod stdio;
mod tool;
mod tools;

pub use http::HttpOptions;
pub use server::Server;
pub use tool::{Reply, Tool};
