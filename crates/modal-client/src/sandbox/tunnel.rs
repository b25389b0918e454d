//! Ways to reach a server in a sandbox.

use std::{collections::BTreeMap, fmt, net::Ipv6Addr, time::Duration};

use futures_util::TryFutureExt;
use modal_proto::api::{self, generic_result::GenericStatus};

use super::Sandbox;
use crate::{Error, Operation, Result, error::required, transport::rpc};

/// How long Modal's SDKs wait for tunnels.
const TUNNELS_HOLD: Duration = Duration::from_secs(50);
const HTTPS_PORT: u16 = 443;
/// What a container on the private network knows its own address by.
const PRIVATE_HOST: &str = "i6pn.modal.local";

pub(super) type Tunnels = BTreeMap<u16, Tunnel>;

/// The public address of a sandbox's port.
///
/// ```no_run
/// use modal_client::{Lifetime, Probe, SandboxOptions};
/// # use std::time::Duration;
/// # async fn example(app: modal_client::App) -> modal_client::Result<()> {
/// let options = SandboxOptions::new()
///     .command(["python3", "-m", "http.server", "8000"])
///     .port(8000)
///     .readiness_probe(Probe::tcp(8000));
/// let sandbox = app.create_sandbox(Lifetime::from_mins(10)?, options).await?;
/// sandbox.wait_until_ready(Duration::from_secs(60)).await?;
/// println!("{}", sandbox.tunnel(8000).await?.url());
/// # Ok(()) }
/// ```
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tunnel {
    /// The host that takes TLS connections.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// The host and port for plain TCP, if the port was opened as unencrypted.
    pub unencrypted: Option<(String, u16)>,
}

impl Tunnel {
    /// `https://host`, with the port unless it is 443.
    pub fn url(&self) -> String {
        match self.port {
            HTTPS_PORT => format!("https://{}", self.host),
            port => format!("https://{}:{port}", self.host),
        }
    }
}

/// An address at which Modal lets through only those who have the token.
#[derive(Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct ConnectToken {
    /// The address.
    pub url: String,
    /// Goes in an `Authorization: Bearer` header, or in `_modal_connect_token`, a query parameter
    /// or cookie.
    pub token: String,
}

impl fmt::Debug for ConnectToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ConnectToken").finish_non_exhaustive()
    }
}

impl Sandbox {
    /// The sandbox's tunnels, by the port inside it.
    pub async fn tunnels(&self) -> Result<BTreeMap<u16, Tunnel>> {
        let handle = self.handle.clone();
        let fetch = || async move {
            let timeout = TUNNELS_HOLD.as_secs_f32();
            let request = api::SandboxGetTunnelsRequest { sandbox_id: handle.id.clone(), timeout };
            let call =
                handle.call(rpc!(sandbox_get_tunnels), rpc!(sandbox_get_tunnels_v2), request);
            let reply = handle.explain(call.held_for(TUNNELS_HOLD).send().await).await?;
            if reply.result.is_some_and(|result| result.status() == GenericStatus::Timeout) {
                return Err(handle.session.deadline_exceeded(Operation::Tunnels, TUNNELS_HOLD));
            }
            from_wire(reply.tunnels)
        };
        self.within_exec_timeout(Operation::Tunnels, self.tunnels.get(fetch)).await
    }

    /// The tunnel to one port, which must have been opened when the sandbox was created.
    pub async fn tunnel(&self, port: u16) -> Result<Tunnel> {
        let problem = || format!("{port} has no tunnel; open it with SandboxOptions::port");
        self.tunnels().await?.remove(&port).ok_or_else(|| Error::invalid("port", problem()))
    }

    /// Its address on the [private network](crate::SandboxOptions::private_network). The image
    /// needs `getent`.
    pub async fn private_address(&self) -> Result<Ipv6Addr> {
        let look_up = self.command("getent").args(["hosts", PRIVATE_HOST]).max_output(4096);
        let output = look_up.output().await?;
        let address = output.stdout.text().split_whitespace().find_map(|word| word.parse().ok());
        address.ok_or_else(|| {
            let problem = format!(
                "the sandbox has no such address (getent {}); create it with private_network, from \
                 an image that has getent",
                output.outcome
            );
            Error::invalid("private_address", problem)
        })
    }

    /// A token for HTTP and WebSocket requests to `port`, which needs no tunnel. The server gets
    /// `metadata`, unless it is empty, in the header `X-Verified-User-Data`.
    pub async fn connect_token(&self, port: u16, metadata: &str) -> Result<ConnectToken> {
        if port == 0 {
            return Err(Error::invalid("port", "it is zero"));
        }
        let request = api::SandboxCreateConnectTokenRequest {
            sandbox_id: self.handle.id.clone(),
            user_metadata: metadata.into(),
            port: Some(port.into()),
        };
        let (v1, v2) = (rpc!(sandbox_create_connect_token), rpc!(sandbox_create_connect_token_v2));
        let call = self.handle.call(v1, v2, request).send().err_into();
        let reply = self.within_exec_timeout(Operation::ConnectToken, call).await;
        let reply = self.handle.explain(reply).await?;
        Ok(ConnectToken {
            url: required(reply.url, "URL")?,
            token: required(reply.token, "token")?,
        })
    }
}

pub(super) fn from_wire(tunnels: Vec<api::TunnelData>) -> Result<Tunnels> {
    let port = |number: u32| {
        u16::try_from(number).map_err(|_| Error::Protocol(format!("{number} is not a port")))
    };
    let tunnel = |data: api::TunnelData| {
        let plain_host = data.unencrypted_host.filter(|host| !host.is_empty());
        let tunnel = Tunnel {
            host: required(data.host, "tunnel host")?,
            port: port(data.port)?,
            unencrypted: plain_host.zip(data.unencrypted_port.map(port).transpose()?),
        };
        Ok((port(data.container_port)?, tunnel))
    };
    tunnels.into_iter().map(tunnel).collect()
}
