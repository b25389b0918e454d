//! Image builds.

use modal_proto::api;

use crate::wire::{Wire, message, real, scripted, words};

pub async fn inside(wire: &Wire, image_id: String, script: &str) -> String {
    wire.sandbox_with(|it| it.image_id = image_id).await.sh(script).await
}

/// Returns the id of one with `S=seen`.
pub async fn secret(wire: &Wire) -> String {
    let request = message!(api::SecretGetOrCreateRequest {
        object_creation_type: 5,
        env_dict: [("S".into(), "seen".into())]
    });
    wire.call::<api::SecretGetOrCreateResponse>("SecretGetOrCreate", request)
        .await
        .unwrap()
        .secret_id
}

#[tokio::test]
async fn layers_stack_and_a_build_secret_stays_in_its_own() {
    let (_fake, wire) = real().await;
    let secret_id = secret(&wire).await;
    let lines = words(&[
        "FROM any",
        "ENV A='x y' B=$PATH",
        "WORKDIR /w",
        "RUN echo $S > first && rm /usr/bin/env",
    ]);
    let first = wire
        .build_layer(message!(api::Image { dockerfile_commands: lines, secret_ids: [secret_id] }))
        .await
        .unwrap();

    let base = message!(api::BaseImage { image_id: first, docker_tag: "base" });
    let lines = words(&[
        "FROM base",
        "WORKDIR sub",
        "RUN echo \"[$S]\" \\",
        "  # why",
        "  $A > second",
        "RUN sleep 999 &",
    ]);
    let second = wire
        .build_layer(message!(api::Image { dockerfile_commands: lines, base_images: [base] }))
        .await
        .unwrap();
    let script = r#"cat ../first second; pwd; test "$B" = "$PATH" && test ! -e /usr/bin/env"#;
    assert_eq!(inside(&wire, second, script).await, "seen\n[] x y\n/w/sub\n");
}

#[tokio::test]
async fn variables_that_nest_or_grow_without_end_are_refused() {
    let (_fake, wire) = scripted().await;
    let nested = format!("ARG A={}", "${A:-".repeat(100_000));
    let error = wire.build(&["FROM any", &nested]).await.unwrap_err();
    assert!(error.contains("nested over 32 deep"), "{error}");
    let error = wire.build(&["FROM any\nENV A=x", &"ENV A=$A$A\n".repeat(64)]).await.unwrap_err();
    assert!(error.contains("grows past 131072 bytes"), "{error}");
}

#[tokio::test]
async fn stages_arguments_and_context_files_work() {
    let (_fake, wire) = real().await;
    let lines = words(&[
        "ARG BASE=any",
        "FROM $BASE AS maker",
        "ARG WORD=default",
        "RUN <<END\nmkdir /out\necho $WORD > /out/made\nEND",
        "FROM any",
        "COPY --from=maker /out /in/",
        "COPY --chmod=755 /.tool /in/tool",
    ]);
    let tool = message!(api::ImageContextFile { filename: "/.tool", data: "cat /in/made" });
    let image = message!(api::Image {
        dockerfile_commands: lines,
        context_files: [tool],
        build_args: [("WORD".into(), "given".into())]
    });
    assert_eq!(
        inside(&wire, wire.build_layer(image).await.unwrap(), "test ! -e /out && /in/tool").await,
        "given\n"
    );
}

#[tokio::test]
async fn a_success_is_cached_and_a_failure_shows_its_log() {
    let (_fake, wire) = real().await;
    let lines = ["FROM any", "RUN date +%N > /stamp"];
    let (first, second) = tokio::join!(wire.build(&lines), wire.build(&lines));
    assert_eq!(first.unwrap(), second.unwrap());

    let log = wire.build(&["FROM any", "RUN echo $((6 * 7)) >&2; exit 3"]).await.unwrap_err();
    assert!(log.contains("\n42\n") && log.ends_with("exit status 3"), "{log}");
    assert!(wire.build(&["FROM any", "COPY absent /"]).await.unwrap_err().contains("absent"));
    assert!(wire.build(&["RUN true"]).await.unwrap_err().starts_with("bad Dockerfile"));
}

#[tokio::test]
async fn here_documents_work_anywhere_in_a_step() {
    let (_fake, wire) = real().await;
    let lines = [
        "FROM any",
        "ENV A=1",
        "RUN cat <<END > /log\nplain $A\n# kept\n\nEND",
        "RUN --mount=type=cache,target=/c true \\\r\n && cat >> /log << 'END'\r\nquoted $A\r\nEND",
        "RUN <<A cat >>/log && cat >>/log <<-\"B\"\nfirst\nA\n\tsecond\n\tB",
        "RUN <<END\n#!/bin/bash\nwords=(own shell)\necho ${words[@]} >> /log\nEND",
        "RUN <<-END\n\tcat >> /log <<INNER\n\tnested\n\tINNER\n\tEND",
        "RUN echo $((1 << 3)) >> /log",
    ];
    assert_eq!(
        inside(&wire, wire.build(&lines).await.unwrap(), "cat /log").await,
        "plain 1\n# kept\n\nquoted $A\nfirst\nsecond\nown shell\nnested\n8\n"
    );
}
