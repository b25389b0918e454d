//! Sends a command its whole input in one stream, which takes one round trip at any size.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use bytes::Bytes;
use futures_util::{
    Stream, StreamExt,
    stream::{self, BoxStream},
};
use modal_proto::router::{
    TaskExecStdinStatusRequest, TaskExecStdinStatusResponse, TaskExecStdinWriteStreamEnd,
    TaskExecStdinWriteStreamRequest, TaskExecStdinWriteStreamStart,
    task_exec_stdin_write_stream_request::Payload,
};
use tokio::{sync::SetOnce, time::sleep};

use super::{exec::Exec, stdin::means_nobody_reads};
use crate::{
    Error, Result,
    handle::Router,
    local::UploadBody,
    transport::{Attempt, Retry, Setback, rpc},
};

/// Gives the input from an offset on.
type Source<'a> = dyn Fn(u64) -> BoxStream<'static, Result<Bytes>> + Sync + 'a;

impl Exec {
    /// Sends all of `source` and then the end of input, resuming after a break. If the source
    /// fails or the future is dropped, the input stays open, so a part never passes for the whole.
    pub async fn stream_input(&self, source: UploadBody) -> Result<()> {
        let chunks = |offset| source.clone().chunks(offset, u64::MAX).boxed();
        self.stream_chunks(&chunks).await
    }

    /// The same, for input from any source.
    pub async fn stream_chunks(&self, source: &Source<'_>) -> Result<()> {
        let unreadable = Arc::new(SetOnce::new());
        tokio::select! {
            biased;
            error = unreadable.wait() => Err(Error::clone(error)),
            result = self.send_until_closed(source, &unreadable) => match result {
                // The command has most likely ended, and gets the time to say why.
                Err(error) if means_nobody_reads(&error) => {
                    sleep(self.container.handle.session.retry.request_timeout).await;
                    Err(error)
                }
                result => result,
            },
        }
    }

    pub async fn stdin_status(&self) -> Result<TaskExecStdinStatusResponse> {
        let request =
            |task_id| TaskExecStdinStatusRequest { task_id, exec_id: self.id.on_wire().into() };
        self.container.handle.router().call(rpc!(router.task_exec_stdin_status), request).await
    }

    async fn send_until_closed(
        &self,
        source: &Source<'_>,
        unreadable: &Arc<SetOnce<Error>>,
    ) -> Result<()> {
        let handle = &self.container.handle;
        let router = handle.router().blocking().expecting_refusals();
        let mut feed = Feed { exec: self, source, unreadable, router, offset: None };
        handle.session.new_retry().run(&mut feed).await
    }
}

/// The stream of input. Each attempt goes on from what the command has received.
struct Feed<'a> {
    exec: &'a Exec,
    source: &'a Source<'a>,
    unreadable: &'a Arc<SetOnce<Error>>,
    router: Router,
    /// Where the latest attempt began.
    offset: Option<u64>,
}

impl Attempt for Feed<'_> {
    type Reply = ();
    type Error = Error;

    async fn attempt(&mut self, retry: &mut Retry) -> Result<(), Setback<Error>> {
        let mut offset = 0;
        if let Some(earlier) = self.offset {
            let status = self.exec.stdin_status().await?;
            if status.closed {
                return Ok(());
            }
            offset = status.num_bytes_written;
            if offset > earlier {
                retry.refill();
            }
        }
        self.offset = Some(offset);
        let request = |task_id| {
            let exec_id = self.exec.id.on_wire().into();
            let start = TaskExecStdinWriteStreamStart { task_id, exec_id, offset };
            Payloads::new(start, (self.source)(offset), self.unreadable.clone())
        };
        let rpc = rpc!(router.task_exec_stdin_write_stream);
        self.router.attempt(retry, &rpc, request).await.map(drop)
    }
}

/// A type of its own, since the compiler cannot prove a call with a bare `BoxStream` to be `Send`.
struct Payloads(BoxStream<'static, Payload>);

impl Payloads {
    fn new(
        start: TaskExecStdinWriteStreamStart,
        chunks: BoxStream<'static, Result<Bytes>>,
        unreadable: Arc<SetOnce<Error>>,
    ) -> Self {
        let data = chunks.map(|chunk| chunk.map(Payload::Data));
        let all = stream::iter([Ok(Payload::Start(start))])
            .chain(data)
            .chain(stream::iter([Ok(Payload::End(TaskExecStdinWriteStreamEnd {}))]));
        let until_failure = all.scan(unreadable, |unreadable, payload| {
            std::future::ready(payload.map_err(|error| drop(unreadable.set(error))).ok())
        });
        Self(until_failure.boxed())
    }
}

impl Stream for Payloads {
    type Item = TaskExecStdinWriteStreamRequest;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let request = |payload| TaskExecStdinWriteStreamRequest { payload: Some(payload) };
        self.0.poll_next_unpin(cx).map(|payload| payload.map(request))
    }
}
