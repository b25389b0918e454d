//! Random requests, Dockerfiles, faults and start-up files. `FUZZ_ROUNDS` makes a run longer.

use std::{collections::HashMap, env, fs, panic, sync::LazyLock, thread, time::Duration};

use fastrand::Rng;
use futures_util::future::join_all;
use modal_fake_server::{Commands, FakeModal, Script, Setup};
use prost_reflect::{DescriptorPool, DynamicMessage, Kind, MapKey, MessageDescriptor, Value};
use serde_json::json;
use tokio::{sync::watch, time::timeout};

use crate::wire::{Wire, eventually, http, scripted};

/// Many calls rightly wait for ever. What such a call does after this time goes untested.
const PATIENCE: Duration = Duration::from_millis(50);
const NUMBERS: [i64; 9] = [0, 1, 2, 3, 8080, -1, i32::MAX as i64, i64::MAX, i64::MIN];
const FRACTIONS: [f64; 7] = [0.0, 0.001, 1.0, -1.0, 1e30, f64::INFINITY, f64::NAN];
const TEXTS: [&str; 14] = [
    "",
    "a",
    "main",
    "/",
    "/a/b",
    "../..",
    "é€",
    "\0",
    "*",
    "[",
    "1-2",
    "FROM any",
    "10.0.0.0/8",
    "{}",
];
const DOCKERFILE_PIECES: &str = "\nFROM |\nRUN |\nENV |\nARG |\nCOPY |\nADD |\nWORKDIR |\nUSER |\
    \nCMD |\nENTRYPOINT |\nSHELL |\nONBUILD |\n|\r\n|\\\n| |\t|#|# escape=`|<<|<<-|A|\nA\n|é|=|$|\
    ${|:-|:+|?|}|'|\"|\\|[|]|,|--from=|--chmod=|0| AS |/|..|*|\u{feff}|\0";

/// The first panic on a thread of any fake.
static PANIC: LazyLock<watch::Sender<Option<String>>> = LazyLock::new(|| {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if thread::current().name() == Some("modal-fake") {
            PANIC.send_modify(|first| _ = first.get_or_insert(panic.to_string()));
        }
        print(panic);
    }));
    watch::Sender::new(None)
});

async fn fuzz(round: impl AsyncFn(&mut Rng)) {
    let rounds = env::var("FUZZ_ROUNDS").map_or(4, |text| text.parse().unwrap());
    let mut panics = PANIC.subscribe();
    for seed in 0..rounds {
        let mut rng = Rng::with_seed(seed);
        tokio::select! {
            ended = timeout(Duration::from_secs(300), round(&mut rng)) => {
                assert!(ended.is_ok(), "it hangs with seed {seed}");
            }
            _ = panics.wait_for(Option::is_some) => {}
        }
        assert_eq!(*PANIC.borrow(), None, "with seed {seed}");
    }
}

/// Fills messages at random, but mostly gives an id field an id that exists.
struct Filler<'a> {
    rng: &'a mut Rng,
    ids: HashMap<&'static str, String>,
}

impl Filler<'_> {
    fn message(&mut self, descriptor: MessageDescriptor, depth: u32) -> DynamicMessage {
        let mut message = DynamicMessage::new(descriptor.clone());
        for field in descriptor.fields() {
            let id = self.ids.get(field.name()).cloned().filter(|_| self.rng.u8(..10) > 0);
            let value = match (id, field.kind()) {
                (Some(id), _) => Value::String(id),
                _ if depth > 4 || self.rng.usize(..descriptor.fields().len().max(3)) > 1 => {
                    continue;
                }
                (_, Kind::Message(entry)) if field.is_map() => {
                    let key = self.value(entry.map_entry_key_field().kind(), depth);
                    let key: MapKey = key.into_map_key().unwrap();
                    Value::Map(
                        [(key, self.value(entry.map_entry_value_field().kind(), depth))].into(),
                    )
                }
                (_, kind) if field.is_list() => {
                    Value::List(vec![self.value(kind.clone(), depth), self.value(kind, depth)])
                }
                (_, kind) => self.value(kind, depth),
            };
            message.set_field(&field, value);
        }
        message
    }

    fn value(&mut self, kind: Kind, depth: u32) -> Value {
        let number = self.rng.choice(NUMBERS).unwrap();
        let (fraction, text) =
            (self.rng.choice(FRACTIONS).unwrap(), self.rng.choice(TEXTS).unwrap());
        match kind {
            Kind::Message(inner) => Value::Message(self.message(inner, depth + 1)),
            Kind::Enum(_) => Value::EnumNumber(self.rng.i32(-1..7)),
            Kind::String => Value::String(text.into()),
            Kind::Bytes => Value::Bytes(text.into()),
            Kind::Bool => Value::Bool(self.rng.bool()),
            Kind::Float => Value::F32(fraction as f32),
            Kind::Double => Value::F64(fraction),
            Kind::Int32 | Kind::Sint32 | Kind::Sfixed32 => Value::I32(number as i32),
            Kind::Int64 | Kind::Sint64 | Kind::Sfixed64 => Value::I64(number),
            Kind::Uint32 | Kind::Fixed32 => Value::U32(number as u32),
            Kind::Uint64 | Kind::Fixed64 => Value::U64(number as u64),
        }
    }
}

#[tokio::test]
async fn no_request_makes_it_panic() {
    let pool = DescriptorPool::decode(modal_proto::FILE_DESCRIPTOR_SET).unwrap();
    let methods: Vec<_> = pool.services().flat_map(|it| it.methods().collect::<Vec<_>>()).collect();
    fuzz(async |rng| {
        let (fake, wire) = scripted().await;
        fake.script(Script::matching("*").stdout("é€\n").echo_stdin()).unwrap();
        let secret =
            ("SecretGetOrCreate", json!({ "objectCreationType": 5, "envDict": { "A": "b" } }));
        let volume = ("VolumeGetOrCreate", json!({ "objectCreationType": 5 }));
        let mut ids = HashMap::from([("image_id", wire.image_id.clone())]);
        for (field, (name, request)) in [("secret_id", secret), ("volume_id", volume)] {
            let method = methods.iter().find(|method| method.name() == name).unwrap();
            let request = DynamicMessage::deserialize(method.input(), request).unwrap();
            ids.insert(field, wire.call::<String>(name, request).await.unwrap());
        }
        let mut calls = Vec::new();
        for method in &methods {
            // An app and a sandbox for each, since a call may end them.
            let mut request = wire.create_request(|_| {});
            request.app_id = wire.app(method.name(), "").await.unwrap();
            ids.insert("app_id", request.app_id.clone());
            let sandbox = wire.create(request).await.unwrap();
            ids.insert("exec_id", sandbox.exec(&["cat"]).await);
            ids.extend([("sandbox_id", sandbox.id), ("task_id", sandbox.task_id)]);
            let is_control = method.parent_service().name() == "ModalClient";
            let wire = if is_control { sandbox.control } else { sandbox.router };
            let mut filler = Filler { rng, ids: ids.clone() };
            for _ in 0..10 {
                let (wire, request) = (wire.clone(), filler.message(method.input(), 0));
                calls.push(async move {
                    let mut replies = wire.stream::<()>(method.name(), vec![request]).await?;
                    replies.message().await
                });
            }
        }
        for batch in (0..calls.len()).step_by(100).rev().map(|at| calls.split_off(at)) {
            fake.clear_journal();
            let count = batch.len();
            let all_have_arrived = async {
                eventually(async || fake.journal().len() >= count).await;
                tokio::time::sleep(PATIENCE).await;
            };
            tokio::select! {
                _ = join_all(batch) => {}
                () = all_have_arrived => {}
            }
        }
        fake.advance_clock(Duration::from_secs(100_000)).await;
        fake.reset().await.unwrap();
        Wire::connect(&fake.vars()).await.sandbox().await;
    })
    .await;
}

#[tokio::test]
async fn every_dockerfile_builds_or_fails() {
    let pieces: Vec<_> = DOCKERFILE_PIECES.split('|').collect();
    fuzz(async |rng| {
        let (_fake, wire) = scripted().await;
        let mut built = 0;
        for _ in 0..100 {
            let start = rng.choice(&pieces[..12]).unwrap();
            let rest: String = (0..rng.u8(1..12)).map(|_| *rng.choice(&pieces).unwrap()).collect();
            built += u8::from(wire.build(&[&format!("FROM any{start}{rest}")]).await.is_ok());
        }
        assert!((1..100).contains(&built), "{built} were built");
    })
    .await;
}

#[tokio::test]
async fn no_number_in_a_fault_or_a_script_makes_it_panic() {
    let faults = [
        ("delay", "ms"),
        ("delay_reply", "ms"),
        ("throttle", "retry_after_ms"),
        ("cut_stream", "after_bytes"),
    ];
    let general_faults = [
        ("die_mid_command", "after_ms"),
        ("slow_terminate", "ms"),
        ("slow_start", "ms"),
        ("list_lag", "ms"),
        ("clock_skew", "ms"),
        ("page_size", "rows"),
        ("message_cap", "bytes"),
    ];
    let faults = faults.map(|(kind, field)| (json!({ "kind": kind, "method": "Task*" }), field));
    let general_faults = general_faults.map(|(kind, field)| (json!({ "kind": kind }), field));
    let attempt = async |(mut fault, field): (serde_json::Value, &str), number: u64| {
        let (fake, wire) = scripted().await;
        fault[field] = number.into();
        let script =
            json!({ "pattern": "*", "steps": [{ "stdout": "x" }, { "sleep_ms": number }] });
        for (path, body) in [("faults", fault), ("scripts", script)] {
            let url = format!("{}/{path}", fake.admin_url());
            let (status, reply) = http("POST", &url, &body.to_string()).await;
            assert!(status == 200 || (field, status) == ("rows", 400), "{reply}");
        }
        let Ok(sandbox) = wire.create(wire.create_request(|_| {})).await else { return };
        let request = sandbox.exec_request(&["x"]);
        let list = modal_proto::api::SandboxListRequest {
            app_id: wire.app_id.clone(),
            ..Default::default()
        };
        let _ = wire.call::<()>("SandboxListV2", list).await;
        let run = async { Some(sandbox.read(&sandbox.start(request).await.ok()?, 0).await) };
        let _ = timeout(PATIENCE, run).await;
        let end = modal_proto::api::SandboxTerminateRequest { sandbox_id: sandbox.id.clone() };
        let _ = wire.call::<()>("SandboxTerminateV2", end).await;
        fake.advance_clock(Duration::from_secs(100_000)).await;
    };
    fuzz(async |rng| {
        let all = faults.iter().chain(&general_faults).cloned();
        let numbers = [0, u32::MAX.into(), i64::MAX as u64, u64::MAX];
        let number = numbers[rng.get_seed() as usize % numbers.len()];
        join_all(all.map(|fault| attempt(fault, number))).await;
    })
    .await;
}

#[tokio::test]
async fn a_damaged_start_up_file_starts_or_is_refused_by_name() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/fake.md"));
    let page = page.unwrap();
    let sample = page.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let directory = tempfile::tempdir().unwrap();
    fs::create_dir(directory.path().join("fixtures")).unwrap();
    let path = directory.path().join("setup.toml");
    fuzz(async |rng| {
        for _ in 0..50 {
            let mut bytes = sample.as_bytes().to_vec();
            let at = rng.usize(..bytes.len() - 8);
            // With no slash, `from` cannot come to name a directory outside the test's own.
            let damage =
                rng.choice(["", "\"", "\n", "=", "[", "é", "\0", "0", "-1", "\\"]).unwrap();
            bytes.splice(at..at + rng.usize(..8), damage.bytes());
            fs::write(&path, bytes).unwrap();
            let builder = FakeModal::builder().commands(Commands::ScriptedOnly);
            match async { builder.setup(Setup::from_file(&path)?).start().await }.await {
                Ok(fake) => fake.reset().await.unwrap(),
                Err(error) => assert!(error.to_string().contains("setup.toml: "), "{error}"),
            }
        }
    })
    .await;
}
