//! The data plane of each sandbox.
//!
//! A starting sandbox's router can be down for minutes, and a change of its outbound policy is
//! `UNAVAILABLE` meanwhile (SDK). The fault `slow_start` gives that.

mod execs;
mod sidecars;
mod stdio;
mod tasks;

use std::sync::Arc;

use tonic::Status;

use super::Reply;
use crate::{
    grpc::{Access, Call, Method},
    runner::Task,
};

pub(super) fn methods() -> impl Iterator<Item = Method> {
    let all = [execs::methods(), sidecars::methods(), stdio::methods(), tasks::methods()];
    all.into_iter().flatten().map(|method| method.needs(Access::Router))
}

/// Finds a task, if the caller's token is for it.
fn task(call: &Call, id: &str) -> Reply<Arc<Task>> {
    if call.bearer != id {
        return Err(Status::permission_denied(format!("The token is not for task {id}")));
    }
    let task = call.cloud.runner.task(id)?;
    if !task.is_router_up() {
        return Err(Status::unavailable("injected fault: the sandbox is still starting"));
    }
    Ok(task)
}

fn running_task(call: &Call, id: &str) -> Reply<Arc<Task>> {
    let task = task(call, id)?;
    task.check_running().map(|()| task)
}
