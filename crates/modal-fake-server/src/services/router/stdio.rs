//! The input and output of commands and of main processes.

use std::sync::Arc;

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use modal_proto::router::{
    self, SandboxStdioFileDescriptor as MainStream, TaskExecStdioFileDescriptor as ExecStream,
    task_exec_stdin_write_stream_request::Payload as Part,
};
use tonic::Status;

use super::{execs::exec, running_task, task};
use crate::{
    grpc::{Call, Method, Payload, Replies},
    output::{Chunk, Spool},
    runner::evicted,
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::writes("SandboxStdinWriteV2", write_main),
        Method::streams("SandboxStdioReadV2", read_main),
        Method::reads("TaskExecStdinStatus", status),
        Method::writes("TaskExecStdinWrite", write),
        Method::receives("TaskExecStdinWriteStream", write_stream),
        Method::streams("TaskExecStdioRead", read),
    ]
}

async fn read(
    call: Call,
    request: router::TaskExecStdioReadRequest,
) -> Reply<Replies<router::TaskExecStdioReadResponse>> {
    let exec = exec(&call, &request.task_id, &request.exec_id)?;
    let spool =
        if request.file_descriptor() == ExecStream::Stdout { &exec.stdout } else { &exec.stderr };
    let mut expected = request.offset;
    // The reply cannot say that it has skipped something.
    let unbroken = move |chunk: Reply<Chunk>| match chunk? {
        chunk if chunk.offset > expected => Err(Status::out_of_range(format!(
            "Output before offset {} is no longer kept",
            chunk.offset
        ))),
        chunk => {
            expected = chunk.end();
            Ok(router::TaskExecStdioReadResponse { data: chunk.data })
        }
    };
    Ok(chunks(spool.clone(), request.offset).map(unbroken).boxed())
}

async fn read_main(
    call: Call,
    request: router::SandboxStdioReadV2Request,
) -> Reply<Replies<router::SandboxStdioReadV2Response>> {
    let main = task(&call, &request.task_id)?.main.entrypoint.clone();
    let spool =
        if request.file_descriptor() == MainStream::Stdout { &main.stdout } else { &main.stderr };
    let reply = |chunk: Chunk| router::SandboxStdioReadV2Response {
        data: chunk.data,
        starting_offset: chunk.offset,
    };
    Ok(chunks(spool.clone(), request.offset).map_ok(reply).boxed())
}

fn chunks(spool: Arc<Spool>, offset: u64) -> impl Stream<Item = Reply<Chunk>> {
    stream::try_unfold((spool, offset), async |(spool, offset)| {
        let chunk =
            spool.read(offset).await.map_err(|error| Status::data_loss(error.to_string()))?;
        Ok(chunk.map(|chunk| {
            let next = chunk.end();
            (chunk, (spool, next))
        }))
    })
}

async fn write(
    call: Call,
    request: router::TaskExecStdinWriteRequest,
) -> Reply<router::TaskExecStdinWriteResponse> {
    let exec = exec(&call, &request.task_id, &request.exec_id)?;
    exec.stdin.write(request.offset, request.data, request.eof).await?;
    Ok(router::TaskExecStdinWriteResponse {})
}

async fn write_main(
    call: Call,
    request: router::SandboxStdinWriteV2Request,
) -> Reply<router::SandboxStdinWriteV2Response> {
    let task = running_task(&call, &request.task_id)?;
    let _busy = task.activity.begin();
    task.main.entrypoint.stdin.write(request.offset, request.data, request.eof).await?;
    Ok(router::SandboxStdinWriteV2Response {})
}

async fn write_stream(
    call: Call,
    mut requests: Replies<router::TaskExecStdinWriteStreamRequest>,
) -> Reply<router::TaskExecStdinWriteStreamResponse> {
    let out_of_order = || Status::invalid_argument("A stream has one start, and it comes first");
    let Some(Part::Start(start)) = requests.try_next().await?.and_then(|it| it.payload) else {
        return Err(out_of_order());
    };
    let exec = exec(&call, &start.task_id, &start.exec_id)?;
    let (eviction, mut offset) = (exec.stdin.open_stream(start.offset)?, start.offset);
    let receive = async {
        while let Some(request) = requests.try_next().await? {
            match request.payload {
                Some(Part::Data(data)) => {
                    let length = data.len() as u64;
                    exec.stdin.write_until(offset, data, &eviction).await?;
                    offset += length;
                }
                Some(Part::End(_)) => return exec.stdin.close(offset),
                _ => return Err(out_of_order()),
            }
        }
        Ok(())
    };
    eviction.run_until_cancelled(receive).await.ok_or_else(evicted)??;
    Ok(router::TaskExecStdinWriteStreamResponse {})
}

async fn status(
    call: Call,
    request: router::TaskExecStdinStatusRequest,
) -> Reply<router::TaskExecStdinStatusResponse> {
    let (num_bytes_written, closed) =
        exec(&call, &request.task_id, &request.exec_id)?.stdin.status();
    Ok(router::TaskExecStdinStatusResponse { num_bytes_written, closed })
}

impl Payload for router::TaskExecStdioReadResponse {
    fn weight(&self) -> usize {
        self.data.len()
    }

    fn split_off(&mut self, at: usize) -> Option<Self> {
        Some(Self { data: self.data.split_off(at) })
    }
}

impl Payload for router::SandboxStdioReadV2Response {
    fn weight(&self) -> usize {
        self.data.len()
    }

    fn split_off(&mut self, at: usize) -> Option<Self> {
        Some(Self {
            data: self.data.split_off(at),
            starting_offset: self.starting_offset + at as u64,
        })
    }
}

impl Payload for router::TaskExecStdinWriteStreamRequest {
    fn weight(&self) -> usize {
        if let Some(Part::Data(data)) = &self.payload { data.len() } else { 0 }
    }

    fn split_off(&mut self, at: usize) -> Option<Self> {
        let Some(Part::Data(data)) = &mut self.payload else { return None };
        Some(Self { payload: Some(Part::Data(data.split_off(at))) })
    }
}
