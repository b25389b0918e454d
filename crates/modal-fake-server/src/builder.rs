//! The rarer ways to start the fake.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr},
};

use tokio::{net::TcpSocket, runtime};

use crate::{
    Commands, Error, FakeModal, Fault, ImageCache, Images, Script, Setup,
    auth::Auth,
    cloud::{Cloud, Settings},
    ids,
    network::{self, HTTP_PROTOCOLS},
    server, services,
};

/// Enough to keep one sandbox's output flowing beside other calls, and few for a test to start.
const MAX_THREADS: usize = 4;
const BACKLOG: u32 = 4096;

/// Options for a [`FakeModal`].
#[derive(Clone, Default)]
#[must_use]
pub struct Builder {
    settings: Settings,
    port: u16,
    token: Option<(String, String)>,
    tls: Option<(String, String)>,
    chaos: Option<u64>,
}

impl FakeModal {
    /// Starts a server of its own, on a free port of the loopback interface.
    pub async fn start() -> Result<Self, Error> {
        Self::builder().start().await
    }

    /// For the rarer options.
    pub fn builder() -> Builder {
        Builder::default()
    }
}

impl Builder {
    /// The port on the loopback interface. The default, 0, is any free one.
    pub fn port(self, port: u16) -> Self {
        Self { port, ..self }
    }

    /// The token pair that clients must present. The default is random.
    pub fn token(self, id: impl Into<String>, secret: impl Into<String>) -> Self {
        Self { token: Some((id.into(), secret.into())), ..self }
    }

    /// Serves TLS, with this chain and key in PEM. The certificate must name `localhost`.
    pub fn tls(self, certificate: impl Into<String>, key: impl Into<String>) -> Self {
        Self { tls: Some((certificate.into(), key.into())), ..self }
    }

    /// See [`Commands`].
    pub fn commands(mut self, commands: Commands) -> Self {
        self.settings.commands = commands;
        self
    }

    /// See [`Images`].
    pub fn images(mut self, images: Images) -> Self {
        self.settings.images = images;
        self
    }

    /// Where [`Images::Pull`] keeps what it has pulled.
    pub fn image_cache(mut self, cache: ImageCache) -> Self {
        self.settings.image_cache = cache;
        self
    }

    /// Stops the clock, so that only [`FakeModal::advance_clock`] moves it.
    pub fn manual_clock(mut self) -> Self {
        self.settings.has_manual_clock = true;
        self
    }

    /// Keeps no calls, for a program that will never read them. Each takes about 1 KiB.
    pub fn without_journal(mut self) -> Self {
        self.settings.is_journal_off = true;
        self
    }

    /// Adds an environment beside `main`.
    pub fn environment(mut self, name: impl Into<String>) -> Self {
        self.settings.environments.push(name.into());
        self
    }

    /// Sends what an HTTPS route decrypts for `domain` to this plain HTTP server, and not to the
    /// real one. A test can then see the headers that the route has set.
    pub fn stand_in(mut self, domain: &str, server: SocketAddr) -> Self {
        self.settings.network.stand_ins.insert(domain.to_lowercase(), server);
        self
    }

    /// Lets sandboxes and build steps reach this port of the host's `localhost`, at the same
    /// address and under their outbound policy. The rest of the host's loopback is out of reach.
    pub fn host_port(mut self, port: u16) -> Self {
        self.settings.network.host_ports.insert(port);
        self
    }

    /// Starts with this fault on.
    pub fn fault(mut self, fault: Fault) -> Self {
        self.settings.faults.push(fault);
        self
    }

    /// Injects a mix of the faults that a correct client survives, the same for the same seed.
    pub fn chaos(self, seed: u64) -> Self {
        Self { chaos: Some(seed), ..self }
    }

    /// Starts with what a start-up file lists.
    pub fn setup(mut self, setup: Setup) -> Self {
        self.settings.setup = setup;
        self
    }

    /// Starts with this script.
    pub fn script(mut self, script: Script) -> Self {
        self.settings.scripts.push(script);
        self
    }

    /// Starts the server on threads of its own, so a test that blocks does not hold it up.
    pub async fn start(mut self) -> Result<FakeModal, Error> {
        let tls = self.tls.map(|(chain, key)| network::acceptor(&chain, &key, &HTTP_PROTOCOLS));
        let tls = tls
            .transpose()
            .map_err(|error| Error::Invalid(format!("bad certificate or key: {error}")))?;
        self.settings
            .network
            .host_ports
            .iter()
            .try_for_each(|&port| network::check_host_port(port))?;
        let listen_failed = |cause| Error::Listen { port: self.port, cause };
        let socket = bind(self.port).map_err(listen_failed)?;
        let origin = if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" };
        let port = socket.local_addr()?.port();
        let url = format!("{origin}:{port}");
        self.settings.network.server_port = port;
        self.settings.network.is_tls_only = tls.is_some();
        let cloud = Cloud::new(self.settings, url, Auth::new(self.token), services::names());

        let threads =
            std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MAX_THREADS));
        let runtime = runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("modal-fake")
            .enable_all()
            .build()?;
        let (handle, admin_path) = (runtime.handle().clone(), format!("/admin/{}", ids::secret()));
        // From here on, a failure ends the threads by dropping this.
        let mut fake = FakeModal::new(cloud.clone(), runtime, &admin_path);
        fake.write_config_file()?;
        let seeded = cloud.clone();
        let seeding = handle.spawn(async move { seeded.seed().await });
        seeding.await.map_err(std::io::Error::from)??;
        if let Some(seed) = self.chaos {
            cloud.faults.add_chaos(seed)?;
        }
        let _inside = handle.enter();
        let (listener, clock) =
            (socket.listen(BACKLOG).map_err(listen_failed)?, cloud.clock.clone());
        handle.spawn(server::serve(cloud, listener, tls, admin_path));
        handle.spawn(async move { clock.run().await });
        Ok(fake)
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("port", &self.port)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

fn bind(port: u16) -> std::io::Result<TcpSocket> {
    let socket = TcpSocket::new_v4()?;
    // With any free port, reuse would let two servers that start at once be given the same one.
    socket.set_reuseaddr(port != 0)?;
    socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, port))).map(|()| socket)
}
