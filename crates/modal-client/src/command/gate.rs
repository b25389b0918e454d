//! Keeps commands out of a sandbox whose files are moving to another, where they would be lost.

use std::sync::Arc;

use tokio::sync::watch;

use crate::{Container, Error, Result, SandboxEnd};

/// Whether a handle and its clones take commands.
#[derive(Debug, Default)]
pub(crate) struct Gate(watch::Sender<State>);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
enum State {
    #[default]
    Open,
    Renewing,
    Replaced,
}

/// Opens the gate again when it is dropped, unless the sandbox has been replaced.
#[derive(Debug)]
pub(crate) struct ClosedGate(Arc<Gate>);

impl Container {
    pub(crate) fn close_gate(&self) -> Result<ClosedGate> {
        let mut found = State::Open;
        self.gate.0.send_modify(|state| {
            found = *state;
            if found == State::Open {
                *state = State::Renewing;
            }
        });
        self.refuse_unless_open(found).map(|()| ClosedGate(self.gate.clone()))
    }

    pub(super) fn pass_gate(&self) -> Result<()> {
        self.refuse_unless_open(*self.gate.0.borrow())
    }

    /// Waits for any renewal under way, and says whether the sandbox has been replaced.
    pub(super) async fn was_replaced(&self) -> bool {
        let mut states = self.gate.0.subscribe();
        let settled = states.wait_for(|state| *state != State::Renewing).await;
        settled.is_ok_and(|state| *state == State::Replaced)
    }

    fn refuse_unless_open(&self, state: State) -> Result<()> {
        match state {
            State::Open => Ok(()),
            State::Renewing => Err(Error::Renewing { sandbox_id: self.handle.id.clone() }),
            State::Replaced => Err(self.handle.gone(SandboxEnd::Terminated)),
        }
    }
}

impl ClosedGate {
    pub fn keep_closed(&self) {
        self.0.0.send_replace(State::Replaced);
    }
}

impl Drop for ClosedGate {
    fn drop(&mut self) {
        self.0.0.send_modify(|state| {
            if *state == State::Renewing {
                *state = State::Open;
            }
        });
    }
}
