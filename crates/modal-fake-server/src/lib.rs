//! A local fake of Modal, with its sandboxes and Functions, for tests in any language.
//!
//! Modal's own SDKs run against it unmodified. Commands really run, each sandbox in Linux
//! namespaces of its own, or are answered from a [`Script`]. It is a test double, and no defence
//! against hostile code.
//!
//! Each [`FakeModal`] is a server of its own on a free port, so tests can run side by side.
//! Dropping it ends every sandbox.
//!
//! ```
//! use std::time::Duration;
//!
//! use modal_fake_server::{Code, Commands, FakeModal, Fault, Script};
//!
//! # #[tokio::main] async fn main() -> Result<(), modal_fake_server::Error> {
//! let fake = FakeModal::builder().commands(Commands::ScriptedOnly).start().await?;
//! fake.script(Script::matching("pytest*").stdout("1 failed\n").exit(1))?;
//! fake.add_fault(Fault::status("SandboxCreate*", Code::Unavailable).times(2))?;
//!
//! // Give `fake.vars()` to the code under test, as its environment or to `Client::from_vars`.
//! assert_eq!(fake.vars()["MODAL_SERVER_URL"], fake.url());
//!
//! assert!(fake.running().is_empty(), "a sandbox has leaked");
//! fake.advance_clock(Duration::from_secs(3600)).await;
//! # Ok(()) }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | run real commands, which needs Linux | [`FakeModal::start`] |
//! | run anywhere, with canned output | [`Commands::ScriptedOnly`] and [`Script`] |
//! | stand in for a deployed Function, anywhere | [`FakeModal::deploy`] and [`ScriptedFunction`] |
//! | make calls fail, lag or lose their reply | [`Fault`], or [`Builder::chaos`] for a seeded mix |
//! | check that a fault really struck | [`FakeModal::unfired_faults`] |
//! | pass a lifetime or a timeout at once | [`FakeModal::advance_clock`] and [`Builder::manual_clock`] |
//! | see what the code did | [`FakeModal::calls`], [`round_trips`] and [`FakeModal::sandboxes`] |
//! | start with secrets and volumes | [`Setup`] |
//! | use real images in place of the host's system directories | [`Images::Pull`] |
//! | test Python or JavaScript | the program: `modal-fake-server run -- pytest` |
//!
//! The [`Builder`] has the options of the program, and `modal-fake-server help serve` gives their
//! detail. The admin API replies with the JSON of the types that [`FakeModal`]'s methods return.
//!
//! To run real commands, the fake starts the current program again as its helper, and takes that
//! copy over before `main`. A test needs no set-up for this.

mod admin;
mod auth;
mod build;
mod builder;
mod client_version;
mod clock;
mod cloud;
mod code;
mod dashboard;
mod error;
mod executor;
mod exit;
mod fake;
mod faults;
mod functions;
mod grpc;
mod heartbeats;
mod ids;
mod image;
mod journal;
mod latch;
mod mark;
mod model;
mod modes;
mod network;
mod notices;
mod objects;
mod output;
mod pull;
mod replay;
mod runner;
mod schedule_view;
mod schema;
mod script;
mod scripted_function;
mod server;
mod services;
mod setup;
mod shared_cache;
mod storage;
mod store;
mod tunnels;
mod view;
mod wakeups;
mod web;
mod workspace;

pub use builder::Builder;
pub use code::Code;
pub use error::Error;
pub use executor::limit_kept_memory;
pub use fake::FakeModal;
pub use faults::{Fault, FaultKind, FaultReport};
pub use journal::{Call, round_trips};
pub use modes::{Commands, Images};
pub use output::Excerpt;
pub use pull::{ImageCache, Pruned};
pub use runner::CommandView;
pub use schedule_view::ScheduleView;
pub use script::Script;
pub use scripted_function::{Exception, FunctionInput, ScriptedFunction};
pub use setup::Setup;
pub use view::{ContainerView, FunctionCallView, SandboxView};
pub use web::EndpointView;
