//! Finds Modal, or starts the embedded fake in its place.

use anyhow::{Result, anyhow};
use modal_client::{Client, ClientBuilder, Notice};
use modal_fake_server::{FakeModal, Images};

use super::{console::note, exit::UsageError};
use crate::waiting;

/// The flags that choose between Modal and the embedded fake.
#[derive(Debug, Clone, Default, clap::Args)]
pub struct ConnectFlags {
    /// Use a fake Modal on this machine, which lives as long as this command
    #[arg(long)]
    pub local: bool,

    /// Where --local gets images [default: pull if you named one, else host]
    #[arg(long, requires = "local", value_name = "SOURCE")]
    pub images: Option<ImageSource>,

    /// Let --local sandboxes reach this port of this machine's localhost; may be repeated
    #[arg(long = "host-port", requires = "local", value_name = "PORT")]
    pub host_ports: Vec<u16>,
}

/// Where the embedded fake gets base images.
#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ImageSource {
    /// This machine's system directories stand in for every image
    Host,
    /// Images come from their registries
    Pull,
}

/// A client, and the fake that it talks to under `--local`. Keep it until the work is done.
#[derive(Debug)]
pub struct Connection {
    /// The client.
    pub client: Client,
    _fake: Option<FakeModal>,
}

impl ConnectFlags {
    /// The error for a sandbox that would have to outlive the embedded fake.
    pub(super) fn cannot_keep() -> UsageError {
        UsageError(
            "--local ends with this command, so it cannot keep a sandbox\n\nhint: start \
             `modal-fake-server serve`, set the variables that it prints, and leave out --local"
                .into(),
        )
    }

    /// Connects. `names_image` tells whether the user chose an image, which `--local` then pulls.
    pub async fn connect(
        &self,
        environment: Option<&str>,
        names_image: bool,
    ) -> Result<Connection> {
        if !self.local {
            let client = build(Client::builder().env(), environment)?;
            return Ok(Connection { client, _fake: None });
        }
        let default = if names_image { ImageSource::Pull } else { ImageSource::Host };
        let images = match self.images.unwrap_or(default) {
            ImageSource::Host => Images::Host,
            ImageSource::Pull => Images::Pull,
        };
        let mut builder = FakeModal::builder();
        if let Some(name) = environment {
            builder = builder.environment(name);
        }
        for &port in &self.host_ports {
            builder = builder.host_port(port);
        }
        let fake = builder.images(images).without_journal().start().await?;
        let client = build(Client::builder().vars(fake.vars()), environment)?;
        Ok(Connection { client, _fake: Some(fake) })
    }
}

fn build(mut builder: ClientBuilder, environment: Option<&str>) -> Result<Client> {
    if let Some(name) = environment {
        builder = builder.environment(name);
    }
    builder.on_notice(show).build().map_err(|error| match error {
        modal_client::Error::MissingCredentials => {
            anyhow!("{error}\n\nhint: with no account, `modalbox run --local` and `modalbox mcp --local` use a fake Modal")
        }
        error => error.into(),
    })
}

fn show(notice: &Notice) {
    match notice {
        Notice::Throttled { method, message, .. } => {
            waiting::note(&format!("Modal, which is throttling {method}: {message}"));
        }
        notice => note(format_args!("warning: {notice}")),
    }
}
