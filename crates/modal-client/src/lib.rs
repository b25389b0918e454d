//! An unofficial SDK for Modal that does not leak a sandbox or touch someone else's.
//!
//! This crate has never run against the live service, whose gRPC API Modal calls internal. The
//! example runs on `modal-fake-server`, a local Modal that your own tests can use too.
//!
//! ```
//! use modal_client::{Client, Image, Lifetime, Owner, Runtime};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let fake = modal_fake_server::FakeModal::start().await?;
//! let client = Client::from_vars(fake.vars())?; // Client::from_env() for Modal itself
//!
//! let runtime = Runtime::builder(client, "my-app", Owner::new("evals")?, Lifetime::from_mins(10)?)
//!     .image(Image::from_registry("python:3.13-slim"))
//!     .create_app_if_missing()
//!     .build()?;
//!
//! let sandbox = runtime.launch().label("job", "42").await?;
//! sandbox.files().write("/work/answer.sh", "echo $((6 * 7))").await?;
//! let output = sandbox.command("sh").arg("/work/answer.sh").output().await?;
//! assert_eq!(output.stdout, "42\n");
//!
//! sandbox.destroy().await?; // returns once Modal confirms the end
//! runtime.close().await?; // sees interrupted launches and destroys through
//! # Ok(()) }
//! ```
//!
//! # Where things are
//!
//! | To | Use |
//! |---|---|
//! | connect | [`Client`], [`ClientBuilder`], [`RetryPolicy`] |
//! | give every sandbox an owner, deadlines and a budget | [`Runtime`], [`OwnedSandbox`] |
//! | run many tasks, each in a sandbox, and see what they cost | [`Pool`], [`Usage`], [`SandboxLoss`] |
//! | work in Modal's own model, with no owner | [`App`], [`Sandbox`] |
//! | describe a sandbox | [`SandboxOptions`], [`Image`], [`Secret`], [`Volume`], [`Probe`] |
//! | work inside one | [`Container`], to which every sandbox and sidecar dereferences |
//! | run commands | [`Command`], [`Child`], [`Outcome`] |
//! | keep `cd` and variables between commands | [`Shell`] |
//! | move files | [`Files`], [`VolumeFiles`] |
//! | save its files, reach its ports, add containers | [`Snapshot`], [`Tunnel`], [`Sidecar`] |
//! | limit its traffic, or keep a key out of it | [`OutboundPolicy`], [`HttpsRoute`] |
//! | see what happened in it | [`Logs`], [`Events`] |
//! | call what Python has deployed, with the feature `functions` | `Client::function`, `Client::class`, [`CallError`] |
//! | share values with Python, with the same feature | `Client::queue`, `Client::dict` |
//!
//! # What holds everywhere
//!
//! - Making a handle or a builder sends nothing. Bad input is refused before the first request.
//! - Every future is safe to drop. A dropped create ends its sandbox, and a dropped
//!   [`output`](Command::output) kills its command. Dropping a sandbox's handle ends nothing.
//! - Failed calls are retried, and broken streams are resumed. No command runs twice, and no byte is
//!   lost or repeated.
//! - There is one [`Error`], and [`is_retryable`](Error::is_retryable) says whether to try again.
//! - The crate prints nothing. Its events go to `tracing`. Neither they nor its errors hold a secret.
//!
//! # Tracing
//!
//! The crate's spans lie inside the caller's span. Its events show labels. They leave out
//! arguments, variables, input and output, since those may hold secrets.
//!
//! | Span | Fields | Events, at the level `INFO` |
//! |---|---|---|
//! | `launch` | `owner` | `launched`, or the failure |
//! | `command` | `sandbox`, `id` | `started`, and `ended` with the outcome |
//! | `destroy` | `sandbox` | `destroyed`, with the end |
//! | `pool` | `at_once` | as a warning, each failure to start a sandbox |
//! | `task` | `index` | a retry |
//!
//! The first call to run into a lost sandbox logs the warning `the sandbox was lost`.

mod app;
mod bucket;
mod capability;
mod check;
mod cleanup;
mod client;
#[cfg(feature = "functions")]
mod collections;
mod command;
mod config;
mod error;
mod files;
#[cfg(feature = "functions")]
mod function;
#[cfg(test)]
mod fuzz;
mod gpu;
mod handle;
mod image;
mod local;
mod loss;
mod meter;
mod outcome;
#[cfg(feature = "functions")]
mod pickle;
mod runtime;
mod sandbox;
mod sandbox_end;
mod secret;
mod server_time;
mod session;
mod single_flight;
mod transport;
mod upload;
mod volume;
mod volume_files;

pub use bucket::Bucket;
pub use capability::{Capability, Support};
pub use client::{App, Client, tag_value};
#[cfg(feature = "functions")]
pub use collections::{Dict, Queue};
pub use command::{
    Captured, Child, ChildOutput, ChildStdin, Command, CommandId, Container, OpenShell, Output,
    OutputStream, Pty, Shell, ShellScript, Terminal, TextLines,
};
pub use config::{Backend, ClientBuilder};
#[cfg(feature = "functions")]
pub use error::Pickle;
pub use error::{CREATE_TAG, CallError, Error, Operation, Result, Stray, Unconfirmed};
pub use files::{
    FileEvent, FileEventKind, FileInfo, FileKind, Files, Incoming, Packed, Packer, Placement,
    Unpacked, Unpacker, Watch,
};
#[cfg(feature = "functions")]
pub use function::{
    Args, Class, Function, FunctionCall, FunctionOptions, Generator, MapResults, Parameter,
    UnorderedResults,
};
pub use handle::Tags;
pub use image::{BuildEvent, DockerfileSources, Image, ImageBuild, Registries};
pub use loss::SandboxLoss;
pub use meter::{Cost, Usage};
pub use outcome::Outcome;
#[cfg(feature = "functions")]
pub use pickle::DictKey;
pub use runtime::{
    Checkout, Deadlines, Find, Launch, OwnedSandbox, Owner, Pool, PoolBuilder, RateCard, Runtime,
    RuntimeBuilder, SandboxGuard, SandboxRecord, SandboxState, TaskError, TaskResult, TaskResults,
};
pub use sandbox::{
    Activity, ConnectToken, Event, EventKind, Events, HttpsRoute, Lifetime, ListSandboxes,
    ListedSandbox, LogEntry, LogSource, Logs, OutboundPolicy, Probe, Sandbox, SandboxOptions,
    Sidecar, SidecarOptions, Snapshot, Tunnel,
};
pub use sandbox_end::SandboxEnd;
pub use secret::Secret;
pub use session::Environment;
pub use transport::{Code, Method, Notice, Repeat, RetryPolicy, RpcError};
pub use volume::Volume;
pub use volume_files::{VolumeEntry, VolumeFiles};
