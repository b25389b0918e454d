//! The fake as a program.

mod report;
mod run;
mod serve;
mod signals;

use std::{
    collections::BTreeMap,
    env,
    ffi::OsString,
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Result;
use clap::{Args, Parser};
use modal_fake_server::{Commands, FakeModal, Fault, ImageCache, Images, Setup};

/// The exit status for a failure of the server itself, as in `env` and `timeout`.
const OUR_FAILURE: u8 = 125;

/// A local fake of Modal, with its sandboxes and Functions, for tests in any language.
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Serve until interrupted, and print the variables that point an SDK here
    ///
    /// To use one fake from several commands:
    ///
    ///   modal-fake-server serve --env-file fake.env &
    ///   until [ -e fake.env ]; do sleep 0.1; done; set -a; . ./fake.env
    ///   modal deploy app.py
    #[command(verbatim_doc_comment, after_long_help = include_str!("reference.txt"))]
    Serve(Options),
    /// Serve for as long as a command runs, and exit with its status
    ///
    /// The status is 125 if the fake itself fails. Signals such as Ctrl-C go on to the command.
    /// Afterwards, the fake lists what is still running, with what its sandboxes would cost on
    /// Modal. Web requests and scheduled runs are not listed.
    ///
    /// `modal-fake-server help serve` also lists the variables and the limits.
    #[command(verbatim_doc_comment)]
    Run {
        #[command(flatten)]
        options: Options,
        #[command(flatten)]
        at_end: run::AtEnd,
        /// The command, which gets the variables
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Remove the pulled images that no running server uses
    Prune,
}

#[derive(Args)]
struct Options {
    /// The port on the loopback interface; 0 is any free one
    #[arg(long, default_value_t = 0)]
    port: u16,
    /// Let sandboxes reach this port of this machine's localhost; may be repeated
    ///
    /// A sandbox reaches other hosts, tunnels, web endpoints and the fake at the same addresses as
    /// this machine does. It reaches no other loopback port, and no link-local address.
    ///
    /// A sandbox cannot listen on a host port or on the fake's port, unless it declares that port.
    /// It then no longer reaches this machine's.
    #[arg(long = "host-port", value_name = "PORT", verbatim_doc_comment)]
    host_ports: Vec<u16>,
    /// Also write the variables to this file, as KEY=value lines, once listening
    ///
    /// Only you can read the file.
    #[arg(long, value_name = "PATH", verbatim_doc_comment)]
    env_file: Option<PathBuf>,
    /// Where base images come from
    ///
    /// A host image has /usr, /bin, /sbin, /lib*, /opt and the package database, but no file system
    /// that is mounted below them. It has the world-readable files of /etc, without keys, logins or
    /// people's accounts. Every other directory starts empty. The user ids from 900 up are free,
    /// because system accounts from 900 to 999 are lowered by 300.
    ///
    /// A host image names a Python series by `python_version`, by `add_python`, by the tag of a
    /// repository named `python`, or by `python3.12` or `py3.12` in any tag. The fake looks for
    /// CPython 3.7 or later in the active environment and on PATH. It then tries its own
    /// environment, pyenv, uv, conda and the system. The copy is in /usr/local. It takes up to
    /// about 100 MB in TMPDIR, and is reused for the day.
    ///
    /// `debian_slim` and `ghcr.io/astral-sh/uv` have this machine's uv, or the release that the
    /// image names, which pip downloads. If this machine has no uv, `debian_slim` gets one at the
    /// first step that mentions `uv` or `uvx`. `Image.micromamba` installs Python from conda-forge.
    ///
    /// A pulled image must be for Linux on this machine's architecture. To log in, give it a Secret
    /// with REGISTRY_USERNAME and REGISTRY_PASSWORD, or with SERVICE_ACCOUNT_JSON. The fake does
    /// not log in to AWS.
    ///
    /// Pulls use HTTPS and the usual proxy variables. A registry on the loopback gets plain HTTP.
    /// Layers are kept in MODAL_FAKE_CACHE_DIR, or else in ~/.cache/modal-fake-server. If the
    /// registry is down, the fake uses the cached image.
    #[arg(long, value_enum, default_value_t, verbatim_doc_comment)]
    images: Images,
    /// What answers a command that no script matches
    ///
    /// With scripted-only, an unmatched main process waits until its sandbox ends.
    ///
    /// `sandbox.script(TEXT)` in modal-client is matched as `sh -lc TEXT`. A build's `RUN LINE` is
    /// matched as `LINE` and as `/bin/sh -c LINE`, and the script's output goes to the build's log.
    #[arg(long, value_enum, default_value_t, verbatim_doc_comment)]
    commands: Commands,
    /// A fault, such as '{"kind":"delay","method":"*","ms":30}'; may be repeated
    ///
    /// docs/fake.md lists every kind with its fields. A `link` slows the admin API too. These kinds
    /// are for the author of a client:
    ///
    ///   slow_terminate           a terminate takes effect `ms` later
    ///   ignore_terminate         a terminate succeeds, and does nothing
    ///   forget_ended             an ended sandbox is NOT_FOUND
    ///   timeout_kills_children   a command's timeout kills its process group
    ///   timeout_spares_children  it kills only the first process, as is the default
    ///   ignore_idempotency_key   a retried call is done again
    ///   message_cap              a request of more than `bytes` is refused
    ///   ignore_tag_filter        a listing has all sandboxes
    ///   partial_tag_filter       a listing has the sandboxes with any of the tags
    ///   rows_without_tags        a listing's rows lack their tags
    ///   rows_without_app_id      a listing's rows lack their App's id
    ///   list_lag                 a sandbox is listed only once it is `ms` old
    ///   page_size                a listing has that many `rows` to a page
    ///   clock_skew               new sandboxes are stamped `ms` ahead
    ///   tied_timestamps          a new sandbox has the timestamp of the one before
    ///   input_plane              `remote` and `remote_gen` use Modal's input plane, where the
    ///                            caller retries; Python's `map` is not served there
    #[arg(long = "fault", value_name = "JSON", verbatim_doc_comment)]
    faults: Vec<Fault>,
    /// A TOML file of environments, secrets, volumes, faults and scripts to start with
    ///
    /// docs/fake.md shows every key. The file may have up to 1 MiB.
    #[arg(long, value_name = "PATH", verbatim_doc_comment)]
    setup: Option<PathBuf>,
    /// Inject a mix of the faults that a correct client survives, the same for the same seed
    ///
    /// Chaos refuses calls, delays them, loses replies and cuts output streams. Calls that race may
    /// swap their faults. Chaos outlasts a reset and the removal of all faults. When the fake ends,
    /// it lists the faults that fired, in the form that `--fault` takes.
    #[arg(long, value_name = "SEED", verbatim_doc_comment)]
    chaos: Option<u64>,
    /// Stop the clock, so that only the admin API moves it
    #[arg(long)]
    manual_clock: bool,
    /// The token id that clients must present [default: random]
    #[arg(long, env = "MODAL_FAKE_TOKEN_ID", requires = "token_secret")]
    token_id: Option<String>,
    /// The token secret that clients must present [default: random]
    #[arg(long, env = "MODAL_FAKE_TOKEN_SECRET", hide_env_values = true, requires = "token_id")]
    token_secret: Option<String>,
}

type Variables = BTreeMap<String, String>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    modal_fake_server::limit_kept_memory();
    tracing_subscriber::fmt()
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_writer(io::stderr)
        .init();
    let result = match Cli::parse() {
        Cli::Serve(options) => serve::serve(options).await,
        Cli::Run { options, at_end, command } => run::run(options, at_end, &command).await,
        Cli::Prune => prune(),
    };
    result.unwrap_or_else(|error| {
        report::say(&format!("{error:#}"));
        ExitCode::from(OUR_FAILURE)
    })
}

fn prune() -> Result<ExitCode> {
    let pruned = ImageCache::default().prune()?;
    let (layers, size) =
        (report::count(pruned.layers, "layer", "layers"), pruned.bytes as f64 / 1e6);
    report::say(&format!("removed {layers} ({size:.1} MB), and left {} in use", pruned.in_use));
    Ok(ExitCode::SUCCESS)
}

impl Options {
    async fn start(&self) -> Result<(FakeModal, Variables)> {
        let mut builder =
            FakeModal::builder().port(self.port).images(self.images).commands(self.commands);
        builder = self.faults.iter().cloned().fold(builder, |builder, fault| builder.fault(fault));
        for &port in &self.host_ports {
            builder = builder.host_port(port);
        }
        if let Some(path) = &self.setup {
            builder = builder.setup(Setup::from_file(path)?);
        }
        if let Some(seed) = self.chaos {
            builder = builder.chaos(seed);
        }
        if let Some((id, secret)) = self.token_id.as_ref().zip(self.token_secret.as_ref()) {
            builder = builder.token(id, secret);
        }
        if self.manual_clock {
            builder = builder.manual_clock();
        }
        let fake = builder.start().await?;
        let variables = variables(&fake)?;
        if let Some(path) = &self.env_file {
            serve::write_env_file(path, &variables)?;
        }
        // Not into a log, since the address holds a secret.
        if io::stderr().is_terminal() {
            report::say(&format!("the dashboard is at {}", fake.admin_url()));
        }
        Ok((fake, variables))
    }

    fn report_chaos(&self, fake: &FakeModal) -> Result<()> {
        if let Some(seed) = self.chaos {
            report::say(&report::chaos(seed, &fake.chaos_that_fired())?);
        }
        Ok(())
    }
}

/// The variables of this process that an SDK would prefer to the fake's, or refuse to mix with them.
fn real_account() -> impl Iterator<Item = String> {
    let prefixes = ["MODAL_PROFILE", "MODAL_ACCESS_TOKEN", "MODAL_OAUTH_", "MODAL_OIDC_"];
    let names = env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    names.filter(move |name| prefixes.iter().any(|prefix| name.starts_with(prefix)))
}

/// The library's variables, and those that only a program with an inherited environment needs.
fn variables(fake: &FakeModal) -> Result<Variables> {
    let mut variables = fake.vars();
    variables.insert("MODAL_FAKE_CA_FILE".into(), fake.ca_file()?.display().to_string());
    // The user's real environment does not exist here.
    if env::var_os("MODAL_ENVIRONMENT").is_some() {
        variables.insert("MODAL_ENVIRONMENT".into(), "main".into());
    }
    let inherited =
        env::var("no_proxy").or(env::var("NO_PROXY")).ok().filter(|hosts| !hosts.is_empty());
    let direct = ["127.0.0.1,localhost,127.0.0.0/8".into()]
        .into_iter()
        .chain(inherited)
        .collect::<Vec<String>>()
        .join(",");
    variables.extend(["no_proxy", "NO_PROXY"].map(|name| (name.into(), direct.clone())));
    Ok(variables)
}
