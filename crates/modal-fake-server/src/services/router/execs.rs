//! Starting commands, and waiting for them.

use std::{sync::Arc, time::Duration};

use modal_proto::router::{
    self, TaskExecStderrConfig as Stderr, TaskExecStdoutConfig as Stdout, TaskExecStopReason,
    task_exec_poll_response::ExitStatus as Polled, task_exec_wait_response::ExitStatus as Waited,
};

use super::{running_task, task};
use crate::{
    exit::Exit,
    grpc::{Call, Method},
    model::check,
    runner::{Exec, ExecEnd, Launch, Output},
    services::Reply,
};

pub(super) fn methods() -> Vec<Method> {
    vec![
        Method::reads("TaskExecPoll", poll),
        Method::writes("TaskExecStart", start),
        Method::reads("TaskExecWait", wait),
    ]
}

pub(super) fn exec(call: &Call, task_id: &str, exec_id: &str) -> Reply<Arc<Exec>> {
    task(call, task_id)?.find_exec(exec_id)
}

async fn start(
    call: Call,
    request: router::TaskExecStartRequest,
) -> Reply<router::TaskExecStartResponse> {
    let task = running_task(&call, &request.task_id)?;
    let is_complete = !request.exec_id.is_empty() && !request.command_args.is_empty();
    check::require(is_complete, || "A command needs an exec_id and a program".into())?;
    check::argv(&request.command_args)?;
    if let Some(path) = &request.workdir {
        check::absolute("workdir", path)?;
    }
    let launch = Launch {
        env: call.cloud.model().variables(
            &request.secret_ids,
            &request.env,
            &request.secret_sources,
        )?,
        timeout: request
            .timeout_secs
            .filter(|&secs| secs > 0)
            .map(|secs| Duration::from_secs(secs.into())),
        stdout: match request.stdout_config() {
            Stdout::Devnull => Output::Discard,
            Stdout::Pipe => Output::Stdout,
        },
        stderr: match request.stderr_config() {
            Stderr::Devnull => Output::Discard,
            Stderr::Pipe => Output::Stderr,
            Stderr::Stdout => Output::Stdout,
        },
        terminal: request.pty_info.filter(|terminal| terminal.enabled),
        workdir: request.workdir,
    };
    let guest = task.guest(&request.container_id)?;
    task.exec((request.exec_id, &guest), request.command_args, launch).await?;
    Ok(router::TaskExecStartResponse {})
}

async fn poll(
    call: Call,
    request: router::TaskExecPollRequest,
) -> Reply<router::TaskExecPollResponse> {
    let Some(end) = exec(&call, &request.task_id, &request.exec_id)?.end.get() else {
        return Ok(router::TaskExecPollResponse::default());
    };
    let status = match end.exit {
        Exit::Code(code) => Polled::Code(code),
        Exit::Signal(signal) => Polled::Signal(signal),
    };
    Ok(router::TaskExecPollResponse { exit_status: Some(status), stop_reason: stop_reason(end) })
}

async fn wait(
    call: Call,
    request: router::TaskExecWaitRequest,
) -> Reply<router::TaskExecWaitResponse> {
    let end = exec(&call, &request.task_id, &request.exec_id)?.end.wait().await;
    let status = match end.exit {
        Exit::Code(code) => Waited::Code(code),
        Exit::Signal(signal) => Waited::Signal(signal),
    };
    Ok(router::TaskExecWaitResponse { exit_status: Some(status), stop_reason: stop_reason(end) })
}

fn stop_reason(end: ExecEnd) -> i32 {
    if end.by_shutdown { TaskExecStopReason::TaskShutdown } else { TaskExecStopReason::Unspecified }
        .into()
}
