//! The practical limit: `bench-bare WORK SIZE`, or `bench-bare tree WORK ARG...`.
//!
//! It is the generated tonic client on one thread, with a connection for each plane,
//! making the same calls as our client. It has no retries, deadlines, TLS or clean-up, and sends
//! the fewest headers.

mod tree;

use std::{
    env,
    fs::File,
    io::Read,
    iter,
    sync::atomic::{AtomicU64, Ordering},
    task::{Context as TaskContext, Poll},
};

use anyhow::{Context, Result, bail, ensure};
use bench::{
    sample::Sample,
    work::{self, APP, COUNT_SMALL_FILES, GREETING, IMAGE, SMALL_FILE_BYTES, Work, timed},
};
use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures_util::{
    FutureExt,
    future::{BoxFuture, try_join_all},
    stream,
};
use http::{HeaderMap, Uri};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use modal_proto::{
    api::{self, modal_client_client::ModalClientClient},
    router::{
        self, TaskExecStdioFileDescriptor as Descriptor,
        task_command_router_client::TaskCommandRouterClient,
        task_exec_stdin_write_stream_request::Payload, task_exec_wait_response::ExitStatus,
    },
};
use tokio::{net::TcpStream, sync::OnceCell, try_join};
use tonic::body::Body;

/// The sizes in which our client sends a file, and stdin that has queued up.
const UPLOAD_CHUNK_BYTES: usize = 256 << 10;
const STDIN_WRITE_BYTES: usize = 2 << 20;

/// A connection, with the headers for one plane.
#[derive(Clone)]
struct Link {
    sender: http2::SendRequest<Body>,
    origin: Uri,
    headers: HeaderMap,
}

struct Modal {
    link: Link,
    /// On Modal a router is another host, so it cannot share the control plane's connection.
    router: OnceCell<Link>,
    app_id: String,
    image_id: String,
}

struct Sandbox {
    id: String,
    task_id: String,
    link: Link,
}

struct Exec<'a> {
    sandbox: &'a Sandbox,
    id: String,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    if let [_, first, work @ ..] = &Vec::from_iter(env::args())[..]
        && first == "tree"
    {
        return tree::run(work).await;
    }
    let work = Work::from_args()?;
    let modal = Modal::connect().await?;
    let life = async || {
        let sandbox = modal.create().await?;
        sandbox.greet().await?;
        modal.terminate(sandbox).await
    };
    work::print(match work {
        Work::Cold => timed(life()).await?,
        Work::FanOut(count) => {
            life().await?;
            timed(async { try_join_all((0..count).map(|_| life())).await.map(drop) }).await?
        }
        work => {
            let sandbox = modal.create().await?;
            sandbox.greet().await?;
            let sample = run_in(&sandbox, work).await?;
            modal.terminate(sandbox).await?;
            sample
        }
    })
}

async fn run_in(sandbox: &Sandbox, work: Work) -> Result<Sample> {
    match work {
        Work::Exec(count) => {
            let all = async || {
                for _ in 0..count {
                    sandbox.greet().await?;
                }
                Ok(())
            };
            all().await?;
            timed(all()).await
        }
        Work::Stdout(bytes) => {
            let mut count = 0;
            let sample = timed(sandbox.run(&["flood"], |chunk| count += chunk.len())).await?;
            ensure!(count == bytes);
            Ok(sample)
        }
        Work::Collect(bytes) => {
            let sample = timed(async {
                ensure!(sandbox.output(&["flood"]).await?.len() == bytes);
                Ok(())
            });
            sample.await
        }
        Work::Function(_) => bail!("the bare client calls no Function"),
        Work::Stdin(bytes) => timed(sandbox.write_in_turns(bytes)).await,
        Work::Upload(path) => {
            let chunks = chunks_of(File::open(path)?);
            let argv =
                ["/__modal/.bin/modal-sandbox-fs-tools", r#"{"WriteFile":{"path":"/work/large"}}"#];
            timed(sandbox.feed(&argv, chunks)).await
        }
        Work::SmallFiles(count) => {
            let files = Vec::from_iter(work::small_files(count));
            let argv = ["tar", "-xzf", "-", "-C", "/"];
            let sample =
                timed(async { sandbox.feed(&argv, iter::once(pack(files)?)).await }).await?;
            let size = String::from_utf8(sandbox.output(&COUNT_SMALL_FILES).await?)?;
            ensure!(size.trim().parse() == Ok(count * SMALL_FILE_BYTES));
            Ok(sample)
        }
        Work::Cold | Work::FanOut(_) | Work::Pool(_) => bail!("{work:?} makes its own sandboxes"),
        Work::Session(_) | Work::Queue(_) => bail!("the bare client cannot do {work:?}"),
    }
}

/// The driver checks what arrives, so a failed read cannot pass.
fn chunks_of(file: File) -> impl Iterator<Item = Bytes> {
    iter::from_fn(move || {
        let mut chunk = Vec::with_capacity(UPLOAD_CHUNK_BYTES);
        let read = (&file).take(UPLOAD_CHUNK_BYTES as u64).read_to_end(&mut chunk);
        (read.ok()? > 0).then(|| chunk.into())
    })
}

fn pack(files: Vec<(String, String)>) -> Result<Bytes> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (path, content) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, &path[1..], content.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish()?.into())
}

impl tower::Service<http::Request<Body>> for Link {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<'static, hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut TaskContext<'_>) -> Poll<hyper::Result<()>> {
        self.sender.poll_ready(cx)
    }

    fn call(&mut self, mut request: http::Request<Body>) -> Self::Future {
        request.headers_mut().extend(self.headers.clone());
        self.sender.send_request(request).boxed()
    }
}

impl Link {
    async fn open(url: &str) -> Result<Self> {
        let origin: Uri = url.parse()?;
        let socket = TcpStream::connect(origin.authority().context("no host")?.as_str()).await?;
        socket.set_nodelay(true)?;
        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .initial_stream_window_size(4 << 20)
            .initial_connection_window_size(1 << 30)
            .max_frame_size(1 << 20)
            .handshake(TokioIo::new(socket))
            .await?;
        tokio::spawn(connection);
        Ok(Self { sender, origin, headers: HeaderMap::new() })
    }

    async fn to_control_plane() -> Result<Self> {
        let mut link = Self::open(&env::var("MODAL_SERVER_URL")?).await?;
        link.headers.insert("x-modal-token-id", env::var("MODAL_TOKEN_ID")?.parse()?);
        link.headers.insert("x-modal-token-secret", env::var("MODAL_TOKEN_SECRET")?.parse()?);
        Ok(link)
    }

    fn with_router_token(&self, jwt: &str) -> Result<Self> {
        let token = (http::header::AUTHORIZATION, format!("Bearer {jwt}").parse()?);
        Ok(Self { headers: HeaderMap::from_iter([token]), ..self.clone() })
    }

    fn control(&self) -> ModalClientClient<Self> {
        ModalClientClient::with_origin(self.clone(), self.origin.clone())
    }

    fn router(&self) -> TaskCommandRouterClient<Self> {
        TaskCommandRouterClient::with_origin(self.clone(), self.origin.clone())
    }
}

impl Modal {
    async fn connect() -> Result<Self> {
        let mut link = Link::to_control_plane().await?;
        let [mut first, mut second, mut third] = [(); 3].map(|()| link.control());
        let (app, environment, token) = try_join!(
            first.app_get_or_create(api::AppGetOrCreateRequest {
                app_name: APP.into(),
                object_creation_type: api::ObjectCreationType::CreateIfMissing.into(),
                ..Default::default()
            }),
            second.environment_get_or_create(api::EnvironmentGetOrCreateRequest::default()),
            third.auth_token_get(api::AuthTokenGetRequest {}),
        )?;
        link.headers.insert("x-modal-auth-token", token.into_inner().token.parse()?);
        let app_id = app.into_inner().app_id;
        let settings = environment.into_inner().metadata.and_then(|it| it.settings);
        let dockerfile_commands = vec![format!("FROM {IMAGE}")];
        let request = api::ImageGetOrCreateRequest {
            image: Some(api::Image { dockerfile_commands, ..Default::default() }),
            app_id: app_id.clone(),
            builder_version: settings.unwrap_or_default().image_builder_version,
            ..Default::default()
        };
        let image_id = link.control().image_get_or_create(request).await?.into_inner().image_id;
        Ok(Self { link, router: OnceCell::new(), app_id, image_id })
    }

    async fn create(&self) -> Result<Sandbox> {
        let image_id = self.image_id.clone();
        let request = api::SandboxCreateV2Request {
            app_id: self.app_id.clone(),
            definition: Some(api::Sandbox { image_id, timeout_secs: 300, ..Default::default() }),
            ..Default::default()
        };
        let reply = self.link.control().sandbox_create_v2(request).await?.into_inner();
        let api::CommandRouterAccess { jwt, url } =
            reply.command_router_access.context("no router")?;
        let router = self.router.get_or_try_init(|| Link::open(&url)).await?;
        let link = router.with_router_token(&jwt)?;
        Ok(Sandbox { id: reply.sandbox_id, task_id: reply.task_id, link })
    }

    async fn terminate(&self, sandbox: Sandbox) -> Result<()> {
        let request = api::SandboxTerminateRequest { sandbox_id: sandbox.id };
        Ok(self.link.control().sandbox_terminate_v2(request).await.map(drop)?)
    }
}

impl Sandbox {
    async fn greet(&self) -> Result<()> {
        ensure!(self.output(&["greet"]).await? == GREETING.as_bytes());
        Ok(())
    }

    async fn output(&self, argv: &[&str]) -> Result<Vec<u8>> {
        let mut stdout = Vec::new();
        self.run(argv, |chunk| stdout.extend_from_slice(&chunk)).await?;
        Ok(stdout)
    }

    async fn run(&self, argv: &[&str], stdout: impl FnMut(Bytes)) -> Result<()> {
        let exec = self.start(argv).await?;
        let close_stdin = exec.write(0, Bytes::new(), true);
        try_join!(exec.read(Descriptor::Stdout, stdout), exec.succeed_quietly(), close_stdin)?;
        Ok(())
    }

    /// Live input, as in every SDK: each write is acknowledged, so that none need be kept.
    async fn write_in_turns(&self, bytes: usize) -> Result<()> {
        let exec = self.start(&["drain"]).await?;
        let block = Bytes::from(vec![b'x'; STDIN_WRITE_BYTES]);
        for offset in (0..bytes).step_by(block.len()) {
            exec.write(offset as u64, block.clone(), offset + block.len() == bytes).await?;
        }
        exec.succeed().await
    }

    async fn feed(
        &self,
        argv: &[&str],
        chunks: impl Iterator<Item = Bytes> + Send + 'static,
    ) -> Result<()> {
        let exec = self.start(argv).await?;
        try_join!(exec.stream(chunks), exec.succeed_quietly()).map(drop)
    }

    async fn start(&self, argv: &[&str]) -> Result<Exec<'_>> {
        static STARTED: AtomicU64 = AtomicU64::new(0);
        let exec = Exec { sandbox: self, id: STARTED.fetch_add(1, Ordering::Relaxed).to_string() };
        let (task_id, exec_id) = exec.ids();
        let request = router::TaskExecStartRequest {
            task_id,
            exec_id,
            command_args: argv.iter().map(|&word| word.into()).collect(),
            stdout_config: router::TaskExecStdoutConfig::Pipe.into(),
            stderr_config: router::TaskExecStderrConfig::Pipe.into(),
            ..Default::default()
        };
        self.link.router().task_exec_start(request).await?;
        Ok(exec)
    }
}

impl Exec<'_> {
    fn ids(&self) -> (String, String) {
        (self.sandbox.task_id.clone(), self.id.clone())
    }

    async fn read(&self, descriptor: Descriptor, mut take: impl FnMut(Bytes)) -> Result<()> {
        let ((task_id, exec_id), file_descriptor) = (self.ids(), descriptor.into());
        let request =
            router::TaskExecStdioReadRequest { task_id, exec_id, offset: 0, file_descriptor };
        let mut replies =
            self.sandbox.link.router().task_exec_stdio_read(request).await?.into_inner();
        while let Some(reply) = replies.message().await? {
            take(reply.data);
        }
        Ok(())
    }

    async fn write(&self, offset: u64, data: Bytes, eof: bool) -> Result<()> {
        let (task_id, exec_id) = self.ids();
        let request = router::TaskExecStdinWriteRequest { task_id, exec_id, offset, data, eof };
        Ok(self.sandbox.link.router().task_exec_stdin_write(request).await.map(drop)?)
    }

    async fn stream(&self, chunks: impl Iterator<Item = Bytes> + Send + 'static) -> Result<()> {
        let (task_id, exec_id) = self.ids();
        let start = router::TaskExecStdinWriteStreamStart { task_id, exec_id, offset: 0 };
        let requests = iter::once(Payload::Start(start))
            .chain(chunks.map(Payload::Data))
            .chain([Payload::End(router::TaskExecStdinWriteStreamEnd {})])
            .map(|payload| router::TaskExecStdinWriteStreamRequest { payload: Some(payload) });
        let mut router = self.sandbox.link.router();
        Ok(router.task_exec_stdin_write_stream(stream::iter(requests)).await.map(drop)?)
    }

    async fn succeed_quietly(&self) -> Result<()> {
        let mut complaints = 0;
        let stderr = self.read(Descriptor::Stderr, |chunk| complaints += chunk.len());
        try_join!(stderr, self.succeed())?;
        ensure!(complaints == 0);
        Ok(())
    }

    async fn succeed(&self) -> Result<()> {
        let (task_id, exec_id) = self.ids();
        let request = router::TaskExecWaitRequest { task_id, exec_id };
        let reply = self.sandbox.link.router().task_exec_wait(request).await?.into_inner();
        ensure!(reply.exit_status == Some(ExitStatus::Code(0)));
        Ok(())
    }
}
