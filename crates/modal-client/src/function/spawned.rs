//! Calls that run on without their caller.

use std::time::Duration;

use modal_proto::api;
use serde::de::DeserializeOwned;

use super::{
    output::{self, HOLD, Payload, keep_polling},
    value,
};
use crate::{CallError, Error, Result, check, error::found, session::Session, transport::rpc};

const MAX_ID_CHARS: usize = 64;

/// A spawned call. Made by [`Function::spawn`](crate::Function::spawn) and
/// [`Client::function_call`](crate::Client::function_call).
///
/// Dropping it, or any of its futures, ends nothing. Modal keeps the result for 7 days, and it can be
/// read any number of times.
///
/// It can also be a call that Python has spawned. The value is then a [pickle](crate::Pickle), and
/// one that is not plain data is [`Unreadable`](crate::CallError::Unreadable).
#[derive(Debug, Clone)]
pub struct FunctionCall {
    session: Session,
    id: String,
}

impl FunctionCall {
    pub(super) fn new(session: Session, id: String) -> Self {
        Self { session, id }
    }

    pub(crate) fn from_id(session: Session, id: &str) -> Result<Self> {
        check::name_up_to(MAX_ID_CHARS, "call id", id)?;
        if !id.starts_with("fc-") {
            return Err(Error::invalid("call id", format!("`{id}` does not begin with fc-")));
        }
        Ok(Self::new(session, id.into()))
    }

    /// Its id, by which any process can find it.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Waits for its value.
    pub async fn wait<T: DeserializeOwned>(&self) -> Result<T> {
        value::decode(&keep_polling(|| self.output(HOLD)).await?.await?)
    }

    /// Its value, or `None` while it has yet to finish.
    pub async fn poll<T: DeserializeOwned>(&self) -> Result<Option<T>> {
        match self.output(Duration::ZERO).await? {
            Some(payload) => value::decode(&payload.await?).map(Some),
            None => Ok(None),
        }
    }

    /// Ends it, with no retry. A call that has finished keeps its result.
    pub async fn cancel(&self) -> Result<()> {
        self.send_cancel(false).await
    }

    /// Like [`cancel`](Self::cancel), and also ends the container that runs it, for code that does not
    /// heed a cancel. That container's other inputs run again elsewhere.
    pub async fn cancel_with_containers(&self) -> Result<()> {
        self.send_cancel(true).await
    }

    async fn send_cancel(&self, terminate_containers: bool) -> Result<()> {
        let function_call_id = self.id.clone();
        let request = api::FunctionCallCancelRequest {
            function_call_id,
            terminate_containers,
            function_id: None,
        };
        Ok(self.session.call(rpc!(function_call_cancel), request).send().await?)
    }

    async fn output(&self, hold: Duration) -> Result<Option<Payload>> {
        let request = api::FunctionGetOutputsRequest {
            start_idx: Some(0),
            end_idx: Some(0),
            ..output::poll_request(&self.id, hold)
        };
        let call = self.session.call(rpc!(function_get_outputs), request).held_for(hold);
        let reply = found(call.send().await)?.unwrap_or_default();
        match reply.outputs.into_iter().next() {
            Some(output) => Ok(Some(output::value_of(&self.session, None, output))),
            None if reply.num_unfinished_inputs == 0 => Err(CallError::NoResult.into()),
            None => Ok(None),
        }
    }
}
