//! The server over stdin and stdout, with one message on each line.

use std::io::{self, BufRead, Read};

use anyhow::{Context, Result};
use rmcp::{
    RoleServer, ServiceExt,
    model::{ClientJsonRpcMessage, JsonRpcError, ServerJsonRpcMessage},
    service::ServerInitializeError,
    transport::{Transport, async_rw::AsyncRwTransport},
};
use tokio::{
    io::{Empty, Stdout},
    sync::mpsc,
};
use tokio_util::sync::CancellationToken;

use super::{Server, message};

/// A message, or the reply to one that cannot be read.
type Incoming = Result<ClientJsonRpcMessage, Box<JsonRpcError>>;

impl Server {
    /// Serves one client on stdin and stdout, until it leaves or `shutdown` completes. Then it
    /// terminates the boxes that it created, and closes the engine. A box whose changes cannot be
    /// saved is an error, and runs on until its idle timeout.
    ///
    /// A client may kill the process while a terminate hook runs. That hook's script then runs on,
    /// later hooks do not start, and the box ends by itself once the hooks' time is up.
    pub async fn serve_stdio(self, shutdown: impl Future<Output = ()>) -> Result<()> {
        self.serve_stdio_then(shutdown, async { Ok(()) }).await
    }

    /// The same, with work to do between the last call and the end of the boxes.
    pub(crate) async fn serve_stdio_then(
        self,
        shutdown: impl Future<Output = ()>,
        leave: impl Future<Output = Result<()>>,
    ) -> Result<()> {
        self.engine.warm_up();
        let transport = Stdio::start(self.stopping.clone())?;
        let session = async {
            match self.clone().serve(transport).await {
                Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
                session => {
                    Ok(session.context("the client did not begin")?.waiting().await.map(drop)?)
                }
            }
        };
        let served = tokio::select! {
            served = session => served,
            () = self.stop_after(shutdown) => Ok(()),
        };
        self.cancel_calls().await;
        let left = leave.await;
        let terminated = self.engine.kill_all(self.engine.created(), false).await;
        self.engine.close().await.and(terminated).and(left).and(served)
    }
}

/// Reads for itself, since rmcp's reader drops the requests that it cannot decode.
struct Stdio {
    incoming: mpsc::Receiver<Incoming>,
    output: AsyncRwTransport<RoleServer, Empty, Stdout>,
    stopping: CancellationToken,
}

impl Stdio {
    fn start(stopping: CancellationToken) -> io::Result<Self> {
        let (sender, incoming) = mpsc::channel(1);
        // An input that fails has ended, as far as the session can tell.
        std::thread::Builder::new().spawn(move || read_messages(io::stdin().lock(), &sender))?;
        let output = AsyncRwTransport::new(tokio::io::empty(), tokio::io::stdout());
        Ok(Self { incoming, output, stopping })
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.output.send(message)
    }

    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        // At a stop the input counts as ended, upon which rmcp sends the last replies and returns.
        while let Some(Some(next)) = self.stopping.run_until_cancelled(self.incoming.recv()).await {
            match next {
                Ok(message) => return Some(message),
                // In a task, since this future is dropped whenever rmcp has something to send.
                Err(reply) => drop(tokio::spawn(self.send(ServerJsonRpcMessage::Error(*reply)))),
            }
        }
        // Otherwise rmcp would wait seconds for the calls in progress, which is all the time that a
        // client gives a server to clean up.
        self.stopping.cancel();
        None
    }

    async fn close(&mut self) -> io::Result<()> {
        self.output.close().await
    }
}

fn read_messages(mut input: impl BufRead, sender: &mpsc::Sender<Incoming>) -> io::Result<()> {
    while !input.fill_buf()?.is_empty() {
        let (mut line, mut start) = (RestOfLine(&mut input), Vec::new());
        line.by_ref().take(message::MAX_BYTES as u64 + 1).read_to_end(&mut start)?;
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&start);
        let incoming = if start.len() > message::MAX_BYTES {
            Some(Err(message::refuse_too_large(text.chain(line))))
        } else if text.trim_ascii().is_empty() {
            None
        } else {
            message::parse(text).transpose()
        };
        input.skip_until(b'\n')?;
        if incoming.is_some_and(|it| sender.blocking_send(it).is_err()) {
            break;
        }
    }
    Ok(())
}

/// The input up to its next line feed, which stays unread.
struct RestOfLine<R>(R);

impl<R: BufRead> Read for RestOfLine<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.0.fill_buf()?;
        let length = memchr::memchr(b'\n', available).unwrap_or(available.len());
        let count = (&available[..length]).read(buffer)?;
        self.0.consume(count);
        Ok(count)
    }
}
