//! The least of a client.

use std::{collections::BTreeMap, net::SocketAddr, time::Duration};

use bytes::Bytes;
use futures_util::TryStreamExt;
use http_body_util::{BodyExt, Full};
use hyper::client::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use modal_fake_server::{Builder, Commands, FakeModal};
use modal_proto::{api, router};
use prost::Message;
use tokio::net::TcpStream;
use tonic::{Status, Streaming, body::Body, client::Grpc};
use tonic_prost::ProstCodec;

pub type Reply<T> = Result<T, Status>;

/// Fills in the fields that are not named.
macro_rules! message {
    ($($kind:ident)::+ { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update, clippy::useless_conversion)]
        let message = $($kind)::+ { $($field: $value.into(),)* ..Default::default() };
        message
    }};
}
pub(crate) use message;

#[derive(Clone)]
pub struct Wire {
    connection: http2::SendRequest<Body>,
    service: &'static str,
    pub url: String,
    pub headers: BTreeMap<&'static str, String>,
    pub app_id: String,
    pub image_id: String,
}

pub struct Sandbox {
    pub id: String,
    pub task_id: String,
    pub tunnels: Vec<api::TunnelData>,
    pub control: Wire,
    pub router: Wire,
}

pub async fn real() -> (FakeModal, Wire) {
    start(FakeModal::builder()).await
}

pub async fn scripted() -> (FakeModal, Wire) {
    start(FakeModal::builder().commands(Commands::ScriptedOnly).manual_clock()).await
}

pub async fn start(builder: Builder) -> (FakeModal, Wire) {
    let fake = builder.start().await.unwrap();
    let wire = Wire::connect(&fake.vars()).await;
    fake.clear_journal();
    (fake, wire)
}

pub fn words(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

pub fn refusal<T>(reply: Reply<T>) -> (tonic::Code, String) {
    let status = reply.err().unwrap();
    (status.code(), status.message().into())
}

pub async fn eventually(mut holds: impl AsyncFnMut() -> bool) {
    for _ in 0..3000 {
        if holds().await {
            return;
        }
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
    panic!("it never came true");
}

pub async fn http(method: &str, url: &str, body: &str) -> (u16, String) {
    let uri: http::Uri = url.parse().unwrap();
    let (mut sender, connection) = http1::handshake(dial(url).await).await.unwrap();
    tokio::spawn(connection);
    let request =
        http::Request::builder().method(method).uri(uri.path_and_query().unwrap().clone());
    let body = Full::new(Bytes::from(body.to_owned()));
    let (head, body) = sender.send_request(request.body(body).unwrap()).await.unwrap().into_parts();
    (
        head.status.as_u16(),
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    )
}

async fn dial(url: &str) -> TokioIo<TcpStream> {
    let address: SocketAddr =
        url.parse::<http::Uri>().unwrap().authority().unwrap().as_str().parse().unwrap();
    let stream = TcpStream::connect(address).await.unwrap();
    stream.set_nodelay(true).unwrap();
    TokioIo::new(stream)
}

impl Wire {
    /// Comes with an App and an image.
    pub async fn connect(vars: &BTreeMap<String, String>) -> Self {
        let url = vars["MODAL_SERVER_URL"].clone();
        let (connection, driver) =
            http2::handshake(TokioExecutor::new(), dial(&url).await).await.unwrap();
        tokio::spawn(driver);
        let pair = [
            ("x-modal-token-id", "MODAL_TOKEN_ID"),
            ("x-modal-token-secret", "MODAL_TOKEN_SECRET"),
        ];
        let headers = pair.map(|(header, name)| (header, vars[name].clone())).into();
        let (app_id, image_id) = Default::default();
        let mut wire = Self {
            connection,
            service: "modal.client.ModalClient",
            url,
            headers,
            app_id,
            image_id,
        };
        let token: api::AuthTokenGetResponse = wire.call("AuthTokenGet", ()).await.unwrap();
        wire.headers.insert("x-modal-auth-token", token.token);
        wire.app_id = wire.app("test", "").await.unwrap();
        wire.image_id = wire.build(&["FROM any"]).await.unwrap();
        wire
    }

    pub fn with(&self, header: &'static str, value: &str) -> Self {
        let mut wire = self.clone();
        wire.headers.insert(header, value.into());
        wire
    }

    pub async fn call<R: Message + Default + 'static>(
        &self,
        method: &str,
        request: impl Message + 'static,
    ) -> Reply<R> {
        let replies: Vec<R> = self.stream(method, vec![request]).await?.try_collect().await?;
        Ok(replies.into_iter().next().unwrap())
    }

    pub async fn stream<R: Message + Default + 'static>(
        &self,
        method: &str,
        requests: Vec<impl Message + 'static>,
    ) -> Reply<Streaming<R>> {
        let mut request = tonic::Request::new(futures_util::stream::iter(requests));
        for (name, value) in &self.headers {
            request.metadata_mut().insert(*name, value.parse().unwrap());
        }
        let mut connection = self.connection.clone();
        let service = tower::service_fn(move |request| connection.send_request(request));
        let mut grpc = Grpc::with_origin(service, self.url.parse().unwrap());
        let path = format!("/{}/{method}", self.service).parse().unwrap();
        Ok(grpc.streaming(request, path, ProstCodec::default()).await?.into_inner())
    }

    pub async fn app(&self, name: &str, environment: &str) -> Reply<String> {
        let request = message!(api::AppGetOrCreateRequest {
            app_name: name,
            environment_name: environment,
            object_creation_type: 1
        });
        Ok(self.call::<api::AppGetOrCreateResponse>("AppGetOrCreate", request).await?.app_id)
    }

    pub async fn build(&self, lines: &[&str]) -> Result<String, String> {
        self.build_layer(message!(api::Image { dockerfile_commands: words(lines) })).await
    }

    /// The error is the log and the cause.
    pub async fn build_layer(&self, image: api::Image) -> Result<String, String> {
        let request = message!(api::ImageGetOrCreateRequest { image: image, app_id: &self.app_id });
        self.build_request(request).await
    }

    pub async fn build_request(
        &self,
        request: api::ImageGetOrCreateRequest,
    ) -> Result<String, String> {
        let image_id = self
            .call::<api::ImageGetOrCreateResponse>("ImageGetOrCreate", request)
            .await
            .unwrap()
            .image_id;
        let request =
            message!(api::ImageJoinStreamingRequest { image_id: &image_id, timeout: 600_f32 });
        let replies = self
            .stream::<api::ImageJoinStreamingResponse>("ImageJoinStreaming", vec![request])
            .await;
        let replies: Vec<_> = replies.unwrap().try_collect().await.unwrap();
        let log: String =
            replies.iter().flat_map(|reply| &reply.task_logs).map(|line| &*line.data).collect();
        match replies.into_iter().find_map(|reply| reply.result).unwrap() {
            api::GenericResult { status: 1, .. } => Ok(image_id),
            failure => Err(log + &failure.exception),
        }
    }

    pub fn create_request(
        &self,
        change: impl FnOnce(&mut api::Sandbox),
    ) -> api::SandboxCreateV2Request {
        let mut definition =
            message!(api::Sandbox { image_id: &self.image_id, timeout_secs: 3600_u32 });
        change(&mut definition);
        message!(api::SandboxCreateV2Request { app_id: &self.app_id, definition: definition })
    }

    pub async fn create(&self, request: api::SandboxCreateV2Request) -> Reply<Sandbox> {
        let created: api::SandboxCreateV2Response = self.call("SandboxCreateV2", request).await?;
        let bearer = format!("Bearer {}", created.command_router_access.unwrap_or_default().jwt);
        let service = "modal.task_command_router.TaskCommandRouter";
        let router = Self { service, headers: [("authorization", bearer)].into(), ..self.clone() };
        Ok(Sandbox {
            id: created.sandbox_id,
            task_id: created.task_id,
            tunnels: created.tunnels,
            control: self.clone(),
            router,
        })
    }

    pub async fn sandbox(&self) -> Sandbox {
        self.sandbox_with(|_| {}).await
    }

    pub async fn sandbox_with(&self, change: impl FnOnce(&mut api::Sandbox)) -> Sandbox {
        self.create(self.create_request(change)).await.unwrap()
    }
}

impl Sandbox {
    pub fn exec_request(&self, argv: &[&str]) -> router::TaskExecStartRequest {
        let exec_id = uuid::Uuid::new_v4().to_string();
        message!(router::TaskExecStartRequest {
            task_id: &self.task_id,
            exec_id: exec_id,
            command_args: words(argv),
            stdout_config: 1,
            stderr_config: 2
        })
    }

    pub async fn start(&self, request: router::TaskExecStartRequest) -> Reply<String> {
        let id = request.exec_id.clone();
        self.router.call("TaskExecStart", request).await.map(|()| id)
    }

    pub async fn exec(&self, argv: &[&str]) -> String {
        self.start(self.exec_request(argv)).await.unwrap()
    }

    /// The chunks, and the error that ended them if one did.
    pub async fn read(&self, exec_id: &str, offset: u64) -> (Vec<Bytes>, Option<tonic::Code>) {
        let request = message!(router::TaskExecStdioReadRequest {
            task_id: &self.task_id,
            exec_id: exec_id,
            offset: offset
        });
        let mut chunks = Vec::new();
        let collect = async {
            let mut stream = self
                .router
                .stream::<router::TaskExecStdioReadResponse>("TaskExecStdioRead", vec![request])
                .await?;
            while let Some(reply) = stream.message().await? {
                chunks.push(reply.data);
            }
            Reply::Ok(())
        };
        let error = collect.await.err().map(|status| status.code());
        (chunks, error)
    }

    pub async fn output(&self, exec_id: &str) -> String {
        let (chunks, error) = self.read(exec_id, 0).await;
        assert_eq!(error, None);
        String::from_utf8(chunks.concat()).unwrap()
    }

    pub async fn write(
        &self,
        exec_id: &str,
        offset: u64,
        data: &'static str,
        eof: bool,
    ) -> Reply<()> {
        let request = message!(router::TaskExecStdinWriteRequest {
            task_id: &self.task_id,
            exec_id: exec_id,
            offset: offset,
            data: data,
            eof: eof
        });
        self.router.call("TaskExecStdinWrite", request).await
    }

    /// As a shell reports it, or `None` while it runs.
    pub async fn exit(&self, method: &str, exec_id: &str) -> Reply<Option<i32>> {
        use router::task_exec_wait_response::ExitStatus::{Code, Signal};
        let request =
            message!(router::TaskExecWaitRequest { task_id: &self.task_id, exec_id: exec_id });
        Ok(self
            .router
            .call::<router::TaskExecWaitResponse>(method, request)
            .await?
            .exit_status
            .map(|status| match status {
                Code(code) => code,
                Signal(signal) => 128 + signal,
            }))
    }

    /// The status, and stdout with stderr.
    pub async fn attempt(&self, script: &str) -> (i32, String) {
        let id = self.exec(&["sh", "-c", script]).await;
        let output = self.output(&id).await;
        (self.exit("TaskExecWait", &id).await.unwrap().unwrap(), output)
    }

    pub async fn sh(&self, script: &str) -> String {
        let (status, output) = self.attempt(script).await;
        assert_eq!(status, 0, "{script}: {output}");
        output
    }

    pub async fn terminate(&self) {
        let request = message!(api::SandboxTerminateRequest { sandbox_id: &self.id });
        self.control.call::<()>("SandboxTerminateV2", request).await.unwrap();
    }

    pub async fn wait(&self, secs: f32) -> Reply<api::GenericResult> {
        let request = message!(api::SandboxWaitRequest { sandbox_id: &self.id, timeout: secs });
        Ok(self
            .control
            .call::<api::SandboxWaitResponse>("SandboxWaitV2", request)
            .await?
            .result
            .unwrap())
    }

    pub async fn status(&self) -> api::generic_result::GenericStatus {
        self.wait(0.0).await.unwrap().status()
    }
}
