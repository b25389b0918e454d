//! No wait is silent, and none is without an end.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures_util::future::join_all;
use modal_fake_server::Fault;
use rustix::process::Signal;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::TcpListener,
    process::Child,
    time::timeout,
};

use crate::support::{World, finish, ran, signal, until};

const COMMANDS: [&[&str]; 7] = [
    &["stop", "box"],
    &["list"],
    &["status", "box"],
    &["gc"],
    &["doctor"],
    &["run", "--", "true"],
    &["run", "--id=box", "--", "true"],
];

/// Reads stderr up to a line that has `text`.
async fn says(child: &mut Child, text: &str) {
    let mut lines = BufReader::with_capacity(1, child.stderr.as_mut().unwrap()).lines();
    let search = async {
        while !lines.next_line().await.unwrap().unwrap_or_else(|| panic!("{text}")).contains(text) {
        }
    };
    timeout(Duration::from_secs(240), search).await.unwrap();
}

/// Starts each command against a server that takes connections and never answers.
async fn against_a_silent_server(world: &World) -> (TcpListener, [Child; 7]) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let path = &world.claim_files()[0];
    let claim = fs::read_to_string(path).unwrap();
    fs::write(path, claim.replace(world.client().server_url(), &url)).unwrap();
    let start = |command| world.modalbox(command).env("MODAL_SERVER_URL", &url).spawn().unwrap();
    (listener, COMMANDS.map(start))
}

#[tokio::test]
async fn a_silent_server_gets_a_note_and_a_second_signal_ends_even_a_stop() {
    let world = World::with_lease().await;
    let (_listener, mut children) = against_a_silent_server(&world).await;
    join_all(children.iter_mut().map(|child| says(child, "waiting for Modal to answer"))).await;
    let [mut stop, ..] = children;
    signal(&stop, Signal::INT);
    says(&mut stop, "a second signal").await;
    signal(&stop, Signal::INT);
    finish(stop).await.fails(130, "a sandbox may still run");
    assert_eq!(world.claim_files().len(), 1);
}

#[tokio::test]
#[ignore = "waits for 45 seconds"]
async fn endurance_a_silent_server_is_given_up_on() {
    let world = World::with_lease().await;
    let (_listener, children) = against_a_silent_server(&world).await;
    for ran in join_all(children.map(finish)).await {
        let said = ran.stdout.clone() + &ran.stderr;
        assert!(said.contains("did not answer within 45 seconds"), "{ran:#?}");
        assert_eq!(ran.status, Some(125));
    }
    assert_eq!(world.claim_files().len(), 1);
}

#[tokio::test]
async fn each_slow_step_says_what_it_waits_for() {
    let steps = [
        ("ImageGetOrCreate", "the image to be built"),
        ("SandboxCreate*", "Modal to start the sandbox"),
        ("TaskExecStart", "the sync"),
        ("SandboxTerminate*", "Modal to confirm that the sandbox has ended"),
    ];
    let each = async |(method, what): (&str, &str)| {
        let world = World::new().await;
        world.fault(Fault::hang(method));
        says(&mut world.spawn(&["run", "--", "true"]), &format!("waiting for {what}")).await;
    };
    join_all(steps.map(each)).await;
}

#[tokio::test]
async fn after_a_second_signal_the_claim_stays_for_gc() {
    let world = World::new().await;
    world.fault(Fault::hang("SandboxTerminate*"));
    let mut child = world.spawn(&["run", "--", "true"]);
    until(|| world.count("SandboxTerminate*") > 0).await;
    signal(&child, Signal::INT);
    says(&mut child, "a second signal").await;
    signal(&child, Signal::TERM);
    finish(child).await.fails(143, "`modalbox gc`");
    world.fake.clear_faults();
    world.run(&["gc"]).await.ok();
    world.assert_clean();
}

#[tokio::test]
async fn a_lock_that_another_process_holds_is_named() {
    let world = World::with_lease().await;
    let lock = fs::File::open(world.state().join("lock")).unwrap();
    lock.lock().unwrap();
    let [mut patient, mut impatient] = [(); 2].map(|()| world.spawn(COMMANDS[6]));
    says(&mut patient, "holds the lock").await;
    says(&mut impatient, "holds the lock").await;
    signal(&impatient, Signal::INT);
    says(&mut impatient, "a second signal").await;
    signal(&impatient, Signal::INT);
    assert_eq!(finish(impatient).await.status, Some(130));
    lock.unlock().unwrap();
    finish(patient).await.ok();
}

#[tokio::test]
async fn a_throttled_create_is_named() {
    let world = World::new().await;
    let throttle = r#"{"kind": "throttle", "method": "SandboxCreate*", "retry_after_ms": 100}"#;
    world.fault(Fault::from_json(throttle).unwrap().times(2));
    world.run(&["run", "--", "true"]).await.fails(0, "Modal, which is throttling SandboxCreate");
}

#[tokio::test]
async fn a_warning_from_modal_is_shown_once() {
    let (world, listener) = (World::new().await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let url = format!("http://{}", listener.local_addr().unwrap());
    // The first calls fail in a way that is retried, so that the warning comes many times.
    let calls = Arc::new(AtomicUsize::new(0));
    let reply = async move || {
        let status = if calls.fetch_add(1, Ordering::Relaxed) < 8 { "14" } else { "7" };
        let warning = ("x-modal-warning", "this%20client%20is%20old");
        [("content-type", "application/grpc"), ("grpc-status", status), warning]
    };
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(reply)).into_future());
    let ran = ran(world.modalbox(&["list"]).env("MODAL_SERVER_URL", url)).await;
    assert_eq!(
        ran.stderr.matches("warning: Modal says: this client is old").count(),
        1,
        "{ran:#?}"
    );
}

#[tokio::test]
async fn a_run_says_that_another_is_syncing_and_that_its_command_has_not_started() {
    let world = World::with_lease().await;
    world.fault(Fault::hang("TaskExecStart"));
    let mut first = world.spawn(COMMANDS[6]);
    until(|| world.count("TaskExecStart") > 0).await;
    says(&mut world.spawn(COMMANDS[6]), "holds the lock").await;
    first.kill().await.unwrap();
    says(&mut world.spawn(&["run", "--no-sync", "--", "true"]), "the command to start").await;
}
