//! A gRPC server that says whatever a test tells it to, for replies that the fake would never give.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use bytes::{BufMut, Bytes};
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::{
    body::{Frame, Incoming},
    server::conn::http2,
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use modal_client::{Client, ClientBuilder, Lifetime, RetryPolicy, Sandbox, SandboxOptions};
use modal_proto::{api, router};
use parking_lot::Mutex;
use prost::Message;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub const TOKEN_SECRET: &str = "as-canary-of-the-token";
pub const JWT: &str = "canary-of-the-router";

pub enum Reply {
    Messages(Vec<Vec<u8>>),
    /// A body that need not be gRPC.
    Raw(Vec<u8>),
    Refusal(tonic::Code, String),
}

type Answer = Arc<dyn Fn(Bytes) -> Reply + Send + Sync>;

#[derive(Debug, Default, Clone, Copy, PartialEq)]
pub struct Connections {
    pub opened: usize,
    pub closed: usize,
}

#[derive(Default)]
struct State {
    answers: HashMap<String, Answer>,
    calls: Vec<(String, Bytes)>,
    connections: Connections,
    headers: HeaderMap,
    trailers: HeaderMap,
}

pub struct Stub {
    pub port: u16,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

pub fn message(message: impl Message) -> Reply {
    Reply::Messages(vec![message.encode_to_vec()])
}

pub fn success() -> Option<api::GenericResult> {
    let status = api::generic_result::GenericStatus::Success.into();
    Some(api::GenericResult { status, ..Default::default() })
}

impl Stub {
    /// Answers just enough to create a sandbox and run a silent command. Other replies are empty.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (port, state) = (listener.local_addr().unwrap().port(), Arc::<Mutex<State>>::default());
        let _server = AbortOnDropHandle::new(tokio::spawn(serve(listener, state.clone())));
        let stub = Self { port, state, _server };
        stub.says("AuthTokenGet", api::AuthTokenGetResponse { token: "token".into() });
        stub.says(
            "AppGetOrCreate",
            api::AppGetOrCreateResponse { app_id: "ap-1".into(), ..Default::default() },
        );
        let image_id = "im-1".into();
        let image = api::ImageGetOrCreateResponse { image_id, result: success(), metadata: None };
        stub.says("ImageGetOrCreate", image);
        stub.routes_to(port);
        stub.command_ends(0, b"", b"");
        stub
    }

    pub fn routes_to(&self, port: u16) {
        let access = api::CommandRouterAccess { jwt: JWT.into(), url: url(port) };
        let created = api::SandboxCreateV2Response {
            sandbox_id: "sb-1".into(),
            task_id: "ta-1".into(),
            command_router_access: Some(access),
            ..Default::default()
        };
        self.says("SandboxCreateV2", created);
    }

    pub fn command_ends(&self, code: i32, stdout: &[u8], stderr: &[u8]) {
        let exit_status = Some(router::task_exec_wait_response::ExitStatus::Code(code));
        self.says("TaskExecWait", router::TaskExecWaitResponse { exit_status, stop_reason: 0 });
        let streams = [stdout, stderr].map(Bytes::copy_from_slice);
        self.on("TaskExecStdioRead", move |request: router::TaskExecStdioReadRequest| {
            let data = streams[request.file_descriptor as usize].clone();
            message(router::TaskExecStdioReadResponse { data })
        });
    }

    pub fn says(&self, method: &str, reply: impl Message + Clone + 'static) {
        self.on(method, move |()| message(reply.clone()));
    }

    pub fn on<R: Message + Default>(
        &self,
        method: &str,
        answer: impl Fn(R) -> Reply + Send + Sync + 'static,
    ) {
        let answer = move |bytes| answer(R::decode(bytes).unwrap());
        self.state.lock().answers.insert(method.into(), Arc::new(answer));
    }

    /// Adds these warnings to the headers and the trailers of every reply.
    pub fn warns(&self, in_headers: &'static str, in_trailers: &'static str) {
        let mut state = self.state.lock();
        state.headers.append("x-modal-warning", in_headers.try_into().unwrap());
        state.trailers.append("x-modal-warning", in_trailers.try_into().unwrap());
    }

    pub fn requests<R: Message + Default>(&self, method: &str) -> Vec<R> {
        let state = self.state.lock();
        let calls = state.calls.iter().filter(|(name, _)| name == method);
        calls.map(|(_, bytes)| R::decode(bytes.clone()).unwrap()).collect()
    }

    pub fn connections(&self) -> Connections {
        self.state.lock().connections
    }

    pub fn builder(&self) -> ClientBuilder {
        let initial_delay = Duration::from_millis(1);
        Client::builder()
            .token("ak-stub", TOKEN_SECRET)
            .server_url(url(self.port))
            .cleanup_window(Duration::from_millis(20))
            .retry(RetryPolicy { max_retries: 2, initial_delay, ..RetryPolicy::default() })
    }

    pub fn client(&self) -> Client {
        self.builder().build().unwrap()
    }

    pub async fn sandbox(&self) -> Sandbox {
        create(&self.client(), SandboxOptions::new()).await.unwrap()
    }
}

pub async fn create(client: &Client, options: SandboxOptions) -> modal_client::Result<Sandbox> {
    client.app("app").create_sandbox(Lifetime::from_mins(10)?, options).await
}

pub fn url(port: u16) -> String {
    format!("http://127.0.0.1:{port}")
}

async fn serve(listener: TcpListener, state: Arc<Mutex<State>>) {
    while let Ok((socket, _)) = listener.accept().await {
        socket.set_nodelay(true).unwrap();
        state.lock().connections.opened += 1;
        let state = state.clone();
        tokio::spawn(async move {
            let service = service_fn(|request| answer(request, state.clone()));
            let builder = http2::Builder::new(TokioExecutor::new());
            let _ = builder.serve_connection(TokioIo::new(socket), service).await;
            state.lock().connections.closed += 1;
        });
    }
}

type Body = StreamBody<stream::Iter<std::vec::IntoIter<Result<Frame<Bytes>, Infallible>>>>;

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> hyper::Result<Response<Body>> {
    let method = request.uri().path().rsplit('/').next().unwrap().to_owned();
    let mut first = request.into_body().collect().await?.to_bytes();
    let prefix = first.split_to(5);
    first.truncate(u32::from_be_bytes(prefix[1..].try_into().unwrap()) as usize);
    state.lock().calls.push((method.clone(), first.clone()));
    let answer = state.lock().answers.get(&method).cloned();

    let (mut body, mut status) = (Vec::new(), tonic::Status::ok(""));
    match answer.map_or_else(|| message(()), |answer| answer(first)) {
        Reply::Raw(bytes) => body = bytes,
        Reply::Refusal(code, text) => status = tonic::Status::new(code, text),
        Reply::Messages(messages) => {
            for message in messages {
                body.put_u8(0);
                body.put_u32(message.len() as u32);
                body.extend(message);
            }
        }
    }
    let mut trailers = state.lock().trailers.clone();
    status.add_header(&mut trailers).unwrap();
    let frames = vec![Ok(Frame::data(body.into())), Ok(Frame::trailers(trailers))];
    let mut response = Response::builder().header("content-type", "application/grpc");
    response.headers_mut().unwrap().extend(state.lock().headers.clone());
    Ok(response.body(StreamBody::new(stream::iter(frames))).unwrap())
}
