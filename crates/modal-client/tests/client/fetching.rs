//! Downloads that run in the sandbox, from a store that the test starts.

use std::{io::ErrorKind, sync::Arc};

use modal_client::Error;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    sync::Semaphore,
};
use tokio_util::task::AbortOnDropHandle;

use crate::support::{Modal, eventually, noise, sh};

const PART: usize = 4 << 20;

/// Serves the same bytes under each path, whose first word says how to misbehave.
struct Store {
    bytes: Vec<u8>,
    /// Each request's path and first byte.
    requests: Mutex<Vec<(String, usize)>>,
    /// What a `held` request waits for.
    release: Semaphore,
}

impl Store {
    async fn start(modal: &Modal, length: usize) -> (Arc<Self>, impl Fn(&str) -> String + use<>) {
        let (bytes, requests, release) = (noise(length), Mutex::default(), Semaphore::new(0));
        let (store, listener) =
            (Arc::new(Self { bytes, requests, release }), TcpListener::bind("127.0.0.1:0"));
        let (serving, listener) = (store.clone(), listener.await.unwrap());
        let address = listener.local_addr().unwrap();
        modal.fake.add_host_port(address.port()).await.unwrap();
        let server = AbortOnDropHandle::new(tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(serving.clone().answer(BufReader::new(socket)));
            }
        }));
        let url = move |path: &str| {
            let _kept = &server;
            format!("http://{address}/{path}?a=[1]&signature=canary-signature")
        };
        (store, url)
    }

    async fn answer(self: Arc<Self>, mut socket: BufReader<TcpStream>) -> std::io::Result<()> {
        let mut head = String::new();
        while socket.read_line(&mut head).await? > 2 {}
        assert!(head.contains("?a=[1]&signature=canary-signature "), "{head}");
        let path = head.split(['/', '?']).nth(1).unwrap();
        let range = head.split("Range: bytes=").nth(1).unwrap().lines().next().unwrap();
        let [first, last] =
            <[_; 2]>::from(range.split_once('-').unwrap()).map(|it| it.parse().unwrap());
        self.requests.lock().push((path.into(), first));
        let (status, body) = match path.split('-').next().unwrap() {
            "held" if self.release.acquire().await.is_err() => return Ok(()),
            "moved" => (302, &b"It has moved to another address."[..]),
            "whole" => (200, &self.bytes[..]),
            "empty" => (416, &b"error"[..]),
            "changing" if head.contains("If-Match: \"1\"") => (412, &b"error"[..]),
            word => {
                word.parse().map_or_else(|_| (206, &self.bytes[first..=last]), |it| (it, b"error"))
            }
        };
        let head = format!(
            "HTTP/1.1 {status} X\r\ncontent-length: {}\r\netag: \"1\"\r\n\
             location: /there?a=[1]&signature=canary-signature\r\n\
             content-range: bytes {first}-{last}/{}\r\n\r\n",
            body.len(),
            self.bytes.len()
        );
        let is_cut = path == "cut" && first == PART;
        socket.write_all(head.as_bytes()).await?;
        socket.write_all(if is_cut { &body[..1000] } else { body }).await
    }

    fn offsets(&self, path: &str) -> Vec<usize> {
        let requests = self.requests.lock();
        let mut offsets: Vec<_> =
            requests.iter().filter(|it| it.0 == path).map(|it| it.1).collect();
        offsets.sort();
        offsets
    }
}

#[tokio::test]
#[ignore = "needs curl"]
async fn needs_curl_parts_come_over_several_connections_and_a_broken_one_resumes() {
    let modal = Modal::start().await;
    let (store, url) = Store::start(&modal, 2 * PART + 5).await;
    let sandbox = modal.sandbox().await;
    let names = ["cut", "whole", "empty", "moved"];
    sandbox.files().fetch(names.map(|name| (format!("/a b/{name}"), url(name)))).await.unwrap();
    for name in ["cut", "whole", "moved"] {
        assert!(sandbox.files().read(&format!("/a b/{name}")).await.unwrap() == store.bytes);
    }
    assert_eq!(sh(&sandbox, "cd '/a b'; cat empty; ls -A").await, "cut\nempty\nmoved\nwhole\n");
    assert_eq!(store.offsets("cut"), [0, 0, PART, PART + 1000, 2 * PART]);
}

#[tokio::test]
#[ignore = "needs curl"]
async fn needs_curl_a_failure_hides_the_url_and_keeps_the_old_file() {
    let modal = Modal::start().await;
    let (store, url) = Store::start(&modal, 10).await;
    let sandbox = modal.sandbox().await;
    sandbox.files().write("/d/file", "old").await.unwrap();
    for (path, kind, requests) in [
        ("404", ErrorKind::NotFound, 1),
        ("403", ErrorKind::PermissionDenied, 1),
        ("503", ErrorKind::Other, 3),
        ("changing", ErrorKind::InvalidData, 2),
    ] {
        let error = sandbox.files().fetch([("/d/file", url(path))]).await.unwrap_err();
        assert_eq!(
            (error.file_kind(), store.offsets(path).len()),
            (Some(kind), requests),
            "{error}"
        );
        assert!(!format!("{error:?}").contains("canary"), "{error}");
    }
    let onto_directory = sandbox.files().fetch([("/d", url("a"))]).await.unwrap_err();
    assert_eq!(onto_directory.file_kind(), Some(ErrorKind::IsADirectory));
    assert_eq!(sh(&sandbox, "ls -A /d; cat /d/file").await, "file\nold");
}

#[tokio::test]
#[ignore = "needs curl"]
async fn needs_curl_four_files_go_at_once_and_no_process_shows_a_url() {
    let modal = Modal::start().await;
    let (store, url) = Store::start(&modal, 10).await;
    let sandbox = modal.sandbox().await;
    let files = (0..6).map(|number| (format!("/d/{number}"), url(&format!("held-{number}"))));
    let look = async {
        eventually(async || store.requests.lock().len() >= 4).await;
        assert_eq!(modal.count("TaskExecStart"), 4);
        let shown = sh(&sandbox, "cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ || true").await;
        assert!(shown.contains("curl\0") && !shown.contains("canary"));
        store.release.add_permits(6);
    };
    tokio::join!(async { sandbox.files().fetch(files).await.unwrap() }, look);
    assert_eq!(sh(&sandbox, "cat /d/* | wc -c").await, "60\n");
    assert!(!format!("{:?}", modal.fake.journal()).contains("canary"));
}

#[tokio::test]
async fn a_bad_url_or_path_is_refused_before_any_download() {
    let modal = Modal::start().await;
    let files = modal.sandbox().await.files();
    let good = "http://127.0.0.1/canary";
    for bad in [
        ("/b", "file:///canary"),
        ("/b", "http://127.0.0.1/\"canary"),
        ("/b", "http://127.0.0.1/a\ncanary"),
        ("b", good),
        ("/a", good),
    ] {
        let text = refused!(files.fetch([("/a", good), bad]).await, Error::InvalidInput { .. });
        assert!(!text.contains("canary"), "{text}");
    }
    assert_eq!(modal.count("TaskExec*"), 0);
}
