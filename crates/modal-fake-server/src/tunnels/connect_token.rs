//! An HTTPS way into a sandbox, for those who hold a token.

use std::{io, sync::Arc};

use axum::{body::Body, response::IntoResponse};
use http::{HeaderValue, Request, Response, StatusCode, header};
use hyper::body::Incoming;
use modal_proto::api::{SandboxHttpEvent, sandbox_event::EventOneof as Event};

use super::SOURCE_IP;
use crate::{
    ids,
    network::{Entrance, Gateway, accept_all, relay},
    runner::Task,
};

const PARAMETER: &str = "_modal_connect_token";
const USER_DATA_HEADER: &str = "x-verified-user-data";

struct Gate {
    task: Arc<Task>,
    port: u16,
    token: String,
    user_data: HeaderValue,
}

/// Opens a way in that needs a token, until the sandbox ends. Returns the URL and the token.
pub(crate) async fn open_gate(
    gateway: &Arc<Gateway>,
    task: Arc<Task>,
    port: u16,
    user_data: &str,
) -> io::Result<(String, String)> {
    let user_data = HeaderValue::from_bytes(user_data.as_bytes())
        .map_err(|_| io::Error::other("user metadata must not hold control characters"))?;
    let (stopping, token) = (task.stopping(), ids::secret());
    let Entrance { listener, host, port: outer_port } =
        gateway.open_entrance(stopping.clone()).await?;
    let tls = gateway.acceptor(&host, &["http/1.1"])?;
    let gate = Arc::new(Gate { task, port, token: token.clone(), user_data });
    let serve = move |stream| {
        let (gate, tls) = (gate.clone(), tls.clone());
        gate.task.stopping().run_until_cancelled_owned(async move {
            let _busy = gate.task.activity.begin();
            relay::serve(tls.accept(stream).await?, |request| gate.answer(request)).await
        })
    };
    tokio::spawn(stopping.run_until_cancelled_owned(accept_all(listener, serve)));
    Ok((format!("https://{host}:{outer_port}"), token))
}

impl Gate {
    async fn answer(&self, mut request: Request<Incoming>) -> io::Result<Response<Body>> {
        if !self.admits(&request) {
            return Ok((StatusCode::UNAUTHORIZED, "a connect token is needed\n").into_response());
        }
        request.headers_mut().insert(USER_DATA_HEADER, self.user_data.clone());
        let ongoing = self.task.events.begin(Event::Http(SandboxHttpEvent {
            method: request.method().to_string(),
            path: request.uri().path().into(),
            source_ip: SOURCE_IP.into(),
            port: self.port.into(),
            ..Default::default()
        }));
        let response = self.forward(request).await?;
        if let Event::Http(event) = &mut *ongoing.event.lock() {
            event.status_code = Some(response.status().as_u16().into());
        }
        Ok(response)
    }

    async fn forward(&self, request: Request<Incoming>) -> io::Result<Response<Body>> {
        match self.task.main.connect(self.port).await {
            Ok(server) => relay::forward(request, server).await,
            Err(error) => {
                Ok((StatusCode::BAD_GATEWAY, format!("port {}: {error}\n", self.port))
                    .into_response())
            }
        }
    }

    fn admits(&self, request: &Request<Incoming>) -> bool {
        let values =
            |name| request.headers().get_all(name).into_iter().filter_map(|it| it.to_str().ok());
        let cookies = values(header::COOKIE).flat_map(|line| line.split(';'));
        let pairs = request.uri().query().unwrap_or_default().split('&').chain(cookies);
        let named = pairs.filter_map(|pair| pair.trim().strip_prefix(PARAMETER)?.strip_prefix('='));
        let bearers =
            values(header::AUTHORIZATION).filter_map(|value| value.strip_prefix("Bearer "));
        named.chain(bearers).any(|token| token == self.token)
    }
}
