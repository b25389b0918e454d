//! `mcp`, which serves a project's dev-boxes over stdio or HTTP.

use std::{
    net::SocketAddr,
    process::{ExitCode, Stdio},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use modal_client::Client;
use tokio::net::TcpListener;

use super::{
    boxes::Location,
    connect::ConnectFlags,
    console::note,
    exit::{self, usage},
    prebake::{interval, prebake, repeat},
    signals::Signals,
};
use crate::{
    devbox::{Engine, Patches, Project, Repo},
    mcp::{HttpOptions, Server},
};

const TOKEN_VARIABLE: &str = "MODALBOX_MCP_TOKEN";

/// Serve the project's dev-boxes to agents, over MCP
#[derive(Debug, clap::Args)]
#[command(after_long_help = include_str!("help/mcp.txt"))]
pub(super) struct Mcp {
    /// Serve HTTP at this address, such as 127.0.0.1:8000, with the token in MODALBOX_MCP_TOKEN
    ///
    /// The endpoint is `/mcp`, and the token has at least 16 characters. A web page is
    /// refused unless --allow-origin names its origin.
    ///
    /// At SIGTERM, calls in progress get an error. Boxes run on, and clients continue
    /// with the next server.
    #[arg(long, value_name = "ADDRESS", value_parser = address)]
    #[arg(verbatim_doc_comment)]
    http: Option<SocketAddr>,

    /// Allow an address besides loopback, as a TLS proxy keeps the token from travelling in the clear
    #[arg(long, requires = "http")]
    behind_tls_proxy: bool,

    /// Also accept requests with this Origin header
    #[arg(long, value_name = "ORIGIN", requires = "http")]
    allow_origin: Vec<String>,

    /// Also prebake the images, at this interval
    #[arg(long, value_name = "30m", value_parser = interval)]
    prebake_every: Option<Duration>,

    /// Check the settings, the login to Modal and each source, and serve nothing
    ///
    /// That covers the project file and, with --http, the token.
    #[arg(long)]
    #[arg(verbatim_doc_comment)]
    check: bool,

    /// Terminate these boxes for a server whose client has left, and serve nothing
    #[arg(long, hide = true, num_args = 1..)]
    end: Vec<String>,

    #[command(flatten)]
    location: Location,

    #[command(flatten)]
    target: ConnectFlags,
}

impl Mcp {
    pub async fn run(self) -> Result<ExitCode> {
        self.serve().await.map(|()| ExitCode::SUCCESS)
    }

    async fn serve(self) -> Result<()> {
        let signals = Signals::catch()?;
        let http = self.http.map(|it| self.http_options(it).map(|options| (it, options)));
        let http = http.transpose().map_err(usage)?;
        let (project, connection, engine) = self.location.connect(&self.target).await?;
        // A local box cannot wait for a failed save to be mended.
        if self.target.local && engine.registry().repos().any(|it| it.sources().next().is_some()) {
            Patches(None).check().context(
                "the boxes' changes could not be saved; set MODALBOX_STATE_DIR to another directory",
            )?;
        }
        if self.check {
            return signals.interruptible(check(&connection.client, &engine)).await;
        }
        if !self.end.is_empty() {
            let terminated = engine.kill_all(self.end, false).await;
            return engine.close().await.and(terminated);
        }
        let mut server = Server::new(engine.clone());
        if let Some(text) = project.instructions() {
            server = server.instructions(text);
        }
        let schedule = async {
            let Some(interval) = self.prebake_every else { return std::future::pending().await };
            // Stdout belongs to the protocol.
            let report = |line| {
                note(line);
                Ok(())
            };
            repeat(interval, async || prebake(&engine, &[], report).await).await
        };
        let shutdown = async {
            tokio::select! {
                _ = signals.wait() => {}
                never = schedule => match never {},
            }
        };
        let Some((address, options)) = http else {
            return server.serve_stdio_then(shutdown, self.hand_over(&project, &engine)).await;
        };
        let listener = TcpListener::bind(address).await;
        let listener = listener.with_context(|| format!("cannot listen on {address}"))?;
        note(format_args!("serving MCP at http://{}/mcp", listener.local_addr()?));
        server.serve_http(listener, options, shutdown).await
    }

    /// Has another process save the changes, run the terminate hooks and end the boxes. A client that
    /// leaves kills this one's process group within seconds, which would cut that short.
    async fn hand_over(&self, project: &Project, engine: &Engine) -> Result<()> {
        let ids = engine.created();
        let has_work =
            |it: &Repo| it.terminate_hooks().next().is_some() || it.sources().next().is_some();
        // Local boxes end with this process, whether or not their changes can be saved.
        if self.target.local {
            return engine.terminate_created().await;
        }
        if !engine.registry().repos().any(has_work) || ids.is_empty() {
            return Ok(());
        }
        let mut child = tokio::process::Command::new(std::env::current_exe()?);
        child.args(["mcp", "--project"]).arg(project.directory()).arg("--end").args(ids);
        let status = child.stdin(Stdio::null()).stdout(Stdio::null()).process_group(0).status();
        let status = status.await.context("cannot start a process for the terminate hooks")?;
        if status.code() == Some(exit::USAGE.into()) {
            note(
                "note: so this process runs the terminate hooks itself, as it read them at its start",
            );
            return Ok(());
        }
        ensure!(status.success(), "the boxes did not end cleanly");
        Ok(())
    }

    fn http_options(&self, address: SocketAddr) -> Result<HttpOptions> {
        ensure!(
            address.ip().is_loopback() || self.behind_tls_proxy,
            "at {address} the token would cross the network in the clear; listen on 127.0.0.1, or \
             put a TLS proxy in front and pass --behind-tls-proxy"
        );
        let token = std::env::var(TOKEN_VARIABLE).unwrap_or_default();
        let options = HttpOptions::new(&token).context(format!("--http needs {TOKEN_VARIABLE}"))?;
        self.allow_origin.iter().try_fold(options, |options, origin| options.allow_origin(origin))
    }
}

async fn check(client: &Client, engine: &Engine) -> Result<()> {
    let log_in = async { client.workspace_name().await.context("cannot log in to Modal") };
    tokio::try_join!(log_in, engine.registry().check_sources())?;
    note("the server can log in to Modal, and can read every source");
    Ok(())
}

fn address(text: &str) -> Result<SocketAddr> {
    let first = std::net::ToSocketAddrs::to_socket_addrs(text).ok().and_then(|mut all| all.next());
    first.context("write it as HOST:PORT, such as 127.0.0.1:8000")
}
