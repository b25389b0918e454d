//! Readiness probes.

use std::time::Duration;

use modal_proto::{
    api::{
        self,
        probe::{ExecCommand, ProbeOneof},
    },
    router::SandboxWaitUntilReadyTcrRequest,
};

use super::Sandbox;
use crate::{Error, Operation, Result, check, transport::rpc};

/// A check that Modal repeats until a new sandbox passes it.
#[derive(Debug, Clone)]
#[must_use]
pub struct Probe {
    test: ProbeOneof,
    interval: Duration,
}

impl Probe {
    /// Passes once this port takes a connection.
    pub fn tcp(port: u16) -> Self {
        Self::new(ProbeOneof::TcpPort(port.into()))
    }

    /// Passes once this command exits with 0.
    pub fn command(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self::new(ProbeOneof::ExecCommand(ExecCommand { argv }))
    }

    /// Sets the pause between tries. Default: 100 ms.
    pub fn interval(self, interval: Duration) -> Self {
        Self { interval, ..self }
    }

    fn new(test: ProbeOneof) -> Self {
        Self { test, interval: Duration::from_millis(100) }
    }

    pub(super) fn check(&self) -> Result<()> {
        check::positive("readiness_probe", self.interval)?;
        match &self.test {
            ProbeOneof::ExecCommand(command) if !command.argv.is_empty() => {
                check::argv(&command.argv)
            }
            ProbeOneof::TcpPort(1..) => Ok(()),
            _ => Err(Error::invalid("readiness_probe", "it needs a command or a port above zero")),
        }
    }

    pub(super) fn to_wire(&self) -> api::Probe {
        let millis = u32::try_from(self.interval.as_millis()).unwrap_or(u32::MAX);
        api::Probe { probe_oneof: Some(self.test.clone()), interval_ms: Some(millis.max(1)) }
    }
}

impl Sandbox {
    /// Waits until the sandbox's probe has passed or, if it has none, until it has started.
    pub async fn wait_until_ready(&self, timeout: Duration) -> Result<()> {
        let request =
            |task_id| SandboxWaitUntilReadyTcrRequest { task_id, timeout: timeout.as_secs_f32() };
        let rpc = rpc!(router.sandbox_wait_until_ready);
        self.handle.slow_call(Operation::WaitUntilReady, timeout, rpc, request).await.map(drop)
    }
}
