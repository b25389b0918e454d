//! Calls to the Functions and classes that Python has deployed.

mod args;
mod class;
mod generator;
mod lookup;
mod map;
mod options;
mod output;
mod running;
mod single;
mod spawned;
mod target;
mod value;

use std::{fmt, sync::Arc};

pub use args::Args;
use bytes::Bytes;
pub use class::{Class, Parameter};
use futures_util::{Stream, StreamExt, future::BoxFuture};
pub use generator::Generator;
pub use map::{MapResults, UnorderedResults};
pub use options::FunctionOptions;
use serde::de::DeserializeOwned;
pub use spawned::FunctionCall;

use self::{
    lookup::Lookup,
    running::Running,
    target::{Style, Target},
};
use crate::{Error, Result, session::Session};

/// A deployed Function, or a method of a class. Made by [`Client::function`](crate::Client::function)
/// and [`Class::method`]. Clones are cheap, and share one lookup.
/// If its App is stopped and deployed again, the handle finds the new one.
///
/// Arguments and values travel as CBOR, so they are whatever `serde` and Python's `cbor2` both know.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let fake = modal_fake_server::FakeModal::start().await?;
/// # fake.deploy("math", "add", async |(a, b): (i64, i64)| Ok(a + b))?;
/// # let client = modal_client::Client::from_vars(fake.vars())?;
/// let sum: i64 = client.function("math", "add").call((40, 2)).await?;
/// assert_eq!(sum, 42);
/// # Ok(()) }
/// ```
///
/// # Values
///
/// The App must be deployed by version 1.2 or later of Modal's Python SDK. A value that CBOR cannot
/// hold, such as a NumPy array, makes the Function raise.
///
/// | Python | Rust |
/// |---|---|
/// | `None` | `None` or `()` |
/// | `bool`, `str`, `float` | `bool`, `String`, `f64` |
/// | `int` | any integer type that holds it, up to 128 bits; up to 64 bits, `f64` too |
/// | `list`, `tuple`, `set` | `Vec`, or a tuple of the same length; Python gets a `list` |
/// | `dict` | a struct or a map |
/// | `bytes` | `serde_bytes::ByteBuf`; a plain `Vec<u8>` reaches Python as a list of numbers |
/// | `date`, `datetime` with a time zone | `String`, or an RFC 3339 type; Python gets a `str` |
/// | a value of any shape | `ciborium::Value`, or `serde_json::Value` if it is like JSON |
///
/// `serde_json::Value` reads a NaN or an infinity as `null`. A `Uuid` or an `IpAddr` is sent in a
/// compact form, so pass its `to_string()` where Python expects text.
///
/// # Errors
///
/// A call that gives no value is [`Error::Call`], once the Function's own `retries` are used up.
/// Any other error of `call` or `spawn`, such as [`Error::NotFound`], means that nothing is
/// running.
///
/// # Cancels
///
/// Dropping a call cancels it, but in two cases the call may run to its end:
///
/// - Modal never answered the request that started it, so the client has no id to cancel.
/// - The Function has a `routing_region`, or is otherwise called through Modal's input plane. How
///   to cancel there is a guess. If the cancel fails, `close` reports the call after about a
///   minute.
///
/// [`Client::close`](crate::Client::close) returns [`Error::Leaked`] with any call whose end it
/// could not confirm.
#[derive(Clone)]
pub struct Function {
    lookup: Arc<Lookup>,
    method: Option<Arc<str>>,
}

impl Function {
    pub(crate) fn new(session: Session, app: String, name: String) -> Self {
        Self { lookup: Lookup::new(session, app, name, false).into(), method: None }
    }

    /// A variant with other settings, which has containers of its own. They replace any earlier options.
    #[must_use]
    pub fn with_options(&self, options: FunctionOptions) -> Self {
        let lookup = self.lookup.changed(|lookup| lookup.options = Some(options));
        Self { lookup, method: self.method.clone() }
    }

    /// Looks it up, and returns its id. A method has the id of its class's Function.
    pub async fn id(&self) -> Result<String> {
        Ok(self.lookup.find().await?.id.clone())
    }

    /// Calls it and waits for its value. The arguments are a tuple, such as `(7,)`, or [`Args`].
    ///
    /// Dropping the future cancels the call, so `tokio::time::timeout` limits both the wait and the
    /// bill. [`Client::close`](crate::Client::close) waits for that cancel.
    pub async fn call<T: DeserializeOwned>(&self, args: impl Into<Args>) -> Result<T> {
        let args = args.into().encode()?;
        let running = self.start(Style::Call, Some(args)).await?;
        value::decode(&single::finish(running).await?.await?)
    }

    /// Starts a call that runs on, whatever becomes of its handle and of this process.
    ///
    /// If this future is dropped before it gives the handle, the call is cancelled, since nobody could
    /// find it.
    pub async fn spawn(&self, args: impl Into<Args>) -> Result<FunctionCall> {
        let args = args.into().encode()?;
        let mut running = self.start(Style::Spawn, Some(args)).await?;
        running.release();
        Ok(FunctionCall::new(self.lookup.session.clone(), running.started.id))
    }

    /// Calls it for each input, many at once, and gives one result for each, in their order.
    ///
    /// Inputs are taken only as results are read. Dropping the stream cancels those that have yet to
    /// finish.
    pub fn map<'a, T: DeserializeOwned>(
        &self,
        inputs: impl Stream<Item: Into<Args>> + Send + 'a,
    ) -> MapResults<'a, T> {
        MapResults::new(self.clone(), inputs.map(|args| args.into()).boxed())
    }

    /// Calls a generator, and gives its values as they come. Dropping the stream cancels the call.
    pub fn generate<T: DeserializeOwned>(&self, args: impl Into<Args>) -> Generator<T> {
        Generator::new(self.clone(), args.into())
    }

    /// What was looked up long ago may have been deployed anew, so a refusal causes a second lookup.
    ///
    /// It is boxed, so that its code is compiled once, here, and not again in every user's crate.
    fn start(&self, style: Style, args: Option<Bytes>) -> BoxFuture<'_, Result<Running>> {
        Box::pin(async move {
            let was_cached = self.lookup.is_cached();
            match self.try_start(style, args.clone()).await {
                Err(Error::NotFound(_) | Error::Rejected(_) | Error::InvalidInput { .. })
                    if was_cached =>
                {
                    self.lookup.forget();
                    self.try_start(style, args).await
                }
                result => result,
            }
        })
    }

    async fn try_start(&self, style: Style, args: Option<Bytes>) -> Result<Running> {
        let target = Target::of(self, style).await?;
        let input = match args {
            Some(args) => Some(target.input(args).await?),
            None => None,
        };
        Running::start(target, input, None).await
    }

    /// Such as `app/Class.method`.
    fn full_name(&self) -> String {
        let Lookup { app, name, .. } = &*self.lookup;
        let method = self.method.as_ref().map(|method| format!(".{method}"));
        format!("{app}/{name}{}", method.unwrap_or_default())
    }
}

impl fmt::Debug for Function {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Function").field(&self.full_name()).finish()
    }
}
