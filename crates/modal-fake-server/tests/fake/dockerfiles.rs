//! A Dockerfile builds as Docker builds it, or is refused by name.

use axum::{Router, routing::get};
use modal_fake_server::Script;
use modal_proto::api;
use tokio::net::TcpListener;

use crate::{
    builds::{inside, secret},
    wire::{Wire, message, real, scripted, words},
};

/// Each file holds its own name.
fn with_context(lines: &[&str], files: &[&str]) -> api::Image {
    let file =
        |name: &&str| message!(api::ImageContextFile { filename: *name, data: name.to_string() });
    let context_files: Vec<_> = files.iter().map(file).collect();
    message!(api::Image { dockerfile_commands: words(lines), context_files: context_files })
}

async fn printed(wire: &Wire, image: api::Image, script: &str) -> String {
    inside(wire, wire.build_layer(image).await.unwrap(), script).await
}

async fn metadata(wire: &Wire, image_id: String) -> api::ImageMetadata {
    let request = message!(api::ImageFromIdRequest { image_id: image_id });
    wire.call::<api::ImageFromIdResponse>("ImageFromId", request).await.unwrap().metadata.unwrap()
}

#[tokio::test]
async fn what_cannot_be_built_is_refused_by_name() {
    let (_fake, wire) = scripted().await;
    for (line, cause) in [
        ("ADD t.tar.xz /d/", "cannot take t.tar.xz; use COPY"),
        ("ADD t.tar.bz2 /d/", "cannot take t.tar.bz2"),
        ("ADD http://a/1 http://a/2 /d/", "only downloads one file"),
        ("ADD https://a/repo.git#main /d/", "clone in a RUN"),
        ("ADD --unpack http://a/1 /d/", "line 2: modal-fake-server does not support ADD --unpack"),
        ("COPY --frm=a b c", "COPY --frm"),
        ("COPY --chmod=+x a b", "octal --chmod, not +x"),
        ("COPY --chown a b", "--chown needs =VALUE"),
        ("COPY a", "a source and a destination"),
        ("COPY <<END /a\nopen", "no line closes <<END"),
        ("COPY --from=later a b\nFROM x AS later\nCOPY --from=0 a b", "from=later does not name"),
        ("COPY --from=7 a b", "from=7 does not name an earlier stage"),
        ("RUN --mount=type=ssh true", "--mount=type=ssh"),
        ("RUN --mount=type=cache,target=/c,from=x true", "--mount=type=cache with from"),
        ("RUN --mount=type=tmpfs true", "needs a target"),
        ("RUN --network=host true", "--network=host"),
        ("RUN --security=insecure true", "--security=insecure"),
        ("RUN --device=gpu true", "RUN --device"),
        ("ONBUILD RUN true", "Modal does not support ONBUILD"),
        ("ENV A=${B:-c}", "default such as ${B:-...} in ENV"),
        ("ENV A", "NAME=value"),
        ("ARG A=${B%c}", "${B%"),
        ("SHELL /bin/bash -c", "JSON array"),
        ("\n\nRNU true", "line 4: \"RNU\" is not an instruction"),
        ("FROM x AS a\nFROM y AS A", "two stages are named a"),
        ("ARG LATE=x\nFROM $LATE", "name is empty"),
    ] {
        let error = wire.build(&["FROM any", line]).await.unwrap_err();
        assert!(error.contains(cause), "{line}: {error}");
    }
    let error = wire.build(&["# syntax=example/other", "FROM any"]).await.unwrap_err();
    assert!(error.contains("syntax=example/other"), "{error}");
}

#[tokio::test]
async fn what_has_no_effect_is_named_in_the_log() {
    let (fake, wire) = scripted().await;
    fake.script(Script::matching("show the log").exit(1)).unwrap();
    let skipped = ["EXPOSE", "HEALTHCHECK", "LABEL", "MAINTAINER", "STOPSIGNAL", "USER", "VOLUME"];
    let lines = skipped.map(|keyword| format!("{keyword} x\n")).concat();
    let start = "# check=error=true\nFROM --platform=linux/s390x any";
    let log = wire.build(&[start, &lines, "RUN show the log"]).await.unwrap_err();
    for name in skipped.into_iter().chain(["check directive"]) {
        assert!(log.contains(&format!("{name} is skipped")), "{log}");
    }
    assert!(log.contains("an image for linux/s390x is built for this machine's"), "{log}");
}

#[tokio::test]
async fn an_entrypoint_drops_only_the_cmd_of_a_base() {
    let (_fake, wire) = scripted().await;
    let first = "FROM any AS first\nCMD [\"old\"]";
    for (rest, entrypoint, cmd) in [
        ("FROM first\nENTRYPOINT [\"e\", \"\"]", &["e", ""][..], &[][..]),
        ("ENTRYPOINT e $A", &["/bin/sh", "-c", "e $A"], &["old"]),
        ("ENTRYPOINT e\nENTRYPOINT []\nSHELL [\"s\"]\nCMD c", &[], &["s", "c"]),
    ] {
        let found = metadata(&wire, wire.build(&[first, rest]).await.unwrap()).await;
        assert_eq!((found.entrypoint, found.cmd), (words(entrypoint), words(cmd)), "{rest}");
    }
    let parent = wire.build(&[first]).await.unwrap();
    let base = message!(api::BaseImage { image_id: parent, docker_tag: "base" });
    let lines = words(&["FROM base", "ENTRYPOINT [\"e\"]"]);
    let layer = message!(api::Image { dockerfile_commands: lines, base_images: [base] });
    assert_eq!(metadata(&wire, wire.build_layer(layer).await.unwrap()).await.cmd, ["old"]);
}

#[tokio::test]
async fn a_file_builds_alike_however_it_was_saved() {
    let (_fake, wire) = scripted().await;
    for dockerfile in [
        "FROM any\nARG A=x \\\n B=y\nWORKDIR /$A/z/../$B",
        "\u{feff}from any \r\n\r\n\targ A=x \\ \r\n# why\r\n B=y\r\nworkdir /$A/$B \r\n",
        "\u{feff}# escape=`\r\nFROM any\r\nARG A=x `\r\n B=`y\r\nWORKDIR /$A/$B",
    ] {
        let found = metadata(&wire, wire.build(&[dockerfile]).await.unwrap()).await;
        assert_eq!(found.workdir.unwrap(), "/x/y", "{dockerfile}");
    }
}

#[tokio::test]
async fn a_script_answers_a_step_among_real_commands() {
    let (fake, wire) = real().await;
    fake.script(Script::matching("fetch-weights *")).unwrap();
    fake.script(Script::matching("/bin/sh -c flaky").stderr("no luck\n").exit(3)).unwrap();
    let image = wire.build(&["FROM any", "RUN fetch-weights big", "RUN echo real > /f"]).await;
    assert_eq!(inside(&wire, image.unwrap(), "cat /f").await, "real\n");
    let log = wire.build(&["FROM any", "RUN flaky"]).await.unwrap_err();
    assert!(log.ends_with("no luck\nRUN flaky failed: exit status 3"), "{log}");
}

mod any_user {
    use super::*;

    #[tokio::test]
    async fn the_usual_ids_are_free_and_user_is_ignored() {
        let (_fake, wire) = real().await;
        let accounts = "RUN groupadd -g 999 g && useradd -u 999 -g 999 s && useradd -u 1000 agent";
        let lines = ["FROM any", accounts, "USER agent", "RUN id -un > /builder"];
        let script = "cat /builder; su root -c 'id -un' </dev/null; echo $HOME";
        assert_eq!(printed(&wire, with_context(&lines, &[]), script).await, "root\nroot\n/root\n");
    }

    #[tokio::test]
    async fn a_copied_here_document_is_expanded_and_named() {
        let (_fake, wire) = real().await;
        let lines = [
            "FROM any",
            "ARG PORT=80",
            "COPY <<END /c\nport=${PORT} '$PORT' \\$PORT\nEND",
            "COPY --chmod=600 <<app.ini <<-'raw' a /conf/\nx\napp.ini\n\t$PORT\n\traw",
        ];
        let script = "cat /c /conf/raw; cd /conf; stat -c '%n %a' * /c";
        assert_eq!(
            printed(&wire, with_context(&lines, &["a"]), script).await,
            "port=80 '80' $PORT\n$PORT\na 600\napp.ini 600\nraw 600\n/c 644\n"
        );
    }

    #[tokio::test]
    async fn a_copy_takes_what_its_patterns_and_flags_say() {
        let (_fake, wire) = real().await;
        let lines = [
            "FROM scratch",
            "COPY . /src",
            "FROM any",
            "WORKDIR /out",
            "COPY --from=0 --exclude=big --exclude=**/*.md /src/x excluded",
            "COPY --link --exclude=*.md x/*.* flat/",
            "COPY --parents x/a.txt x/./big/b.txt parents",
            "COPY --parents x/**/*.md deep/",
            r#"COPY ["{odd} one", "absent*", "../x/a.txt", "json/"]"#,
            "COPY x/a.txt dot/.",
        ];
        let files = ["x/a.txt", "x/a.md", "x/big/b.txt", "x/y/c.md", "x/y/c.txt", "{odd} one"];
        let found = printed(&wire, with_context(&lines, &files), "find * -type f | sort").await;
        assert_eq!(
            found.replace('\n', ","),
            "deep/x/a.md,deep/x/y/c.md,dot/a.txt,excluded/a.txt,excluded/y/c.txt,flat/a.txt,\
             json/a.txt,json/{odd} one,parents/big/b.txt,parents/x/a.txt,"
        );
        let lines = ["FROM any", "RUN mkdir -p /d/a.txt/kept", "COPY x /d"];
        let log = wire.build_layer(with_context(&lines, &files)).await.unwrap_err();
        assert!(log.contains("/d/a.txt is a directory"), "{log}");
    }

    #[tokio::test]
    async fn a_steps_mounts_are_there_for_it_and_leave_no_trace() {
        let (_fake, wire) = real().await;
        let lines = [
            "FROM any AS maker",
            "RUN mkdir /m && echo made > /m/f && ln -s /m /link",
            "FROM any",
            "WORKDIR /w",
            "RUN --mount=type=bind,source=lock,target=/lock cp /lock o && ! echo >> /lock",
            "RUN --mount=source=lock,target=lock,rw echo changed > lock",
            "RUN --mount=target=/a/context cat /a/context/lock >> o",
            "RUN --mount=from=maker,src=link,dst=/a/b --mount=from=maker,dst=/all <<END",
            "cat /a/b/f /all/m/f >> o\nEND",
            "RUN --mount=type=cache,target=/a/cache,sharing=locked echo cached > /a/cache/f",
            "RUN --mount=type=cache,id=/a/cache,target=/c cat /c/f >> o",
            "RUN --mount=type=tmpfs,target=/mnt touch /mnt/gone",
            "RUN --mount=type=secret,id=S --mount=type=secret,id=S,env=E \\",
            "    --mount=type=secret,id=absent echo $(ls /run/secrets; cat /run/secrets/S) $E >> o",
            "RUN --network=none test $(grep -c : /proc/net/dev) = 1",
        ];
        let image =
            api::Image { secret_ids: vec![secret(&wire).await], ..with_context(&lines, &["lock"]) };
        let script = "cat o; ls . /mnt; ls -d /lock /a /all /c /run/secrets 2>/dev/null; true";
        assert_eq!(
            printed(&wire, image, script).await,
            "locklockmade\nmade\ncached\nS seen seen\n.:\no\n\n/mnt:\n"
        );
        let log = wire.build(&["FROM any", "RUN --mount=type=secret,id=K,required true"]).await;
        assert!(log.unwrap_err().contains("has the key K"));
    }
}

#[tokio::test]
async fn an_owner_reaches_new_parents_and_is_the_group_too() {
    let (_fake, wire) = real().await;
    let lines = ["FROM any", "COPY --chown=7 a /new/a", "RUN chown 7:7 /mnt"];
    let script = "stat -c %u:%g /mnt /new /new/a | uniq | wc -l";
    assert_eq!(printed(&wire, with_context(&lines, &["a"]), script).await, "1\n");
}

#[tokio::test]
async fn stages_arguments_and_workdirs_follow_dockers_rules() {
    let (_fake, wire) = real().await;
    let lines = [
        "ARG GLOBAL=g",
        "FROM any AS unused",
        "RUN false",
        "FROM --platform=$BUILDPLATFORM any AS parent",
        "ARG INHERITED=i TARGETOS",
        "WORKDIR /passed",
        "FROM parent",
        "WORKDIR /",
        "ENV A=\"[$HOME] [$GLOBAL] $INHERITED $TARGETOS\"",
        "RUN echo $no_proxy > /proxy",
    ];
    let build_args = [("no_proxy".into(), "given".into())].into();
    let image = api::Image { build_args, ..with_context(&lines, &[]) };
    let script = "echo $A; ls -d /passed; cat /proxy";
    assert_eq!(printed(&wire, image, script).await, "[] [] i linux\n/passed\ngiven\n");
}

#[tokio::test]
async fn add_downloads_one_file() {
    let (_fake, wire) = real().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/t.tar.gz", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, Router::new().route("/t.tar.gz", get(async || "abc"))).into_future(),
    );
    let sum = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
    let adds = format!("ADD --checksum={sum} {url} /d/\nADD --chmod=755 {url}?x /d/named");
    let script = "cd /d; cat named; stat -c ' %n %a' *";
    let image = with_context(&["FROM any", &adds], &[]);
    assert_eq!(printed(&wire, image, script).await, "abc named 755\n t.tar.gz 600\n");
    for (add, cause) in [(format!("--checksum=sha256:00 {url}"), sum), (format!("{url}x"), "404")] {
        let log = wire.build(&["FROM any", &format!("ADD {add} /d/")]).await.unwrap_err();
        assert!(log.contains(cause), "{log}");
    }
}
