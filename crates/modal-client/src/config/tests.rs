use super::*;

const FILE: &str = r#"
[home]
token_id = "ak-home"
token_secret = "as-home-canary"
environment = "from-file"
sandbox_v2 = false
max_throttle_wait = 7
active = true

[work]
token_id = "ak-work"
token_secret = "as-work"
"#;

fn resolve(builder: ClientBuilder, file: &str, vars: &[(&str, &str)]) -> Result<Config> {
    let home = tempfile::tempdir().unwrap();
    fs::write(home.path().join(".modal.toml"), file).unwrap();
    let home = [("HOME", home.path().to_str().unwrap())];
    builder.vars(home.iter().chain(vars).copied()).resolve()
}

fn problem(file: &str, vars: &[(&str, &str)]) -> String {
    let error = resolve(ClientBuilder::default(), file, vars).err().unwrap();
    format!("{error} {error:?}")
}

#[test]
fn the_active_profile_fills_the_settings() {
    let config = resolve(ClientBuilder::default(), FILE, &[]).unwrap();
    assert_eq!(config.token_id, "ak-home");
    assert_eq!(config.environment, "from-file");
    assert_eq!(config.backend, Backend::V1);
    assert_eq!(config.retry.max_throttle_wait, Some(Duration::from_secs(7)));
    assert_eq!(config.endpoints, ["https://api.modal.com/", "https://api.modal2.com/"]);
}

#[test]
fn an_argument_beats_a_variable_which_beats_the_file() {
    let vars = [("MODAL_ENVIRONMENT", "from-var")];
    assert_eq!(resolve(ClientBuilder::default(), FILE, &vars).unwrap().environment, "from-var");
    let builder = ClientBuilder::default().environment("from-arg");
    assert_eq!(resolve(builder, FILE, &vars).unwrap().environment, "from-arg");
    let empty = [("MODAL_ENVIRONMENT", "")];
    assert_eq!(resolve(ClientBuilder::default(), FILE, &empty).unwrap().environment, "");
}

#[test]
fn a_profile_is_chosen_by_argument_then_variable() {
    let vars = [("MODAL_PROFILE", "work")];
    assert_eq!(resolve(ClientBuilder::default(), FILE, &vars).unwrap().token_id, "ak-work");
    let builder = ClientBuilder::default().profile("home");
    assert_eq!(resolve(builder, FILE, &vars).unwrap().token_id, "ak-home");
    assert!(problem(FILE, &[("MODAL_PROFILE", "wrok")]).contains("one of: home, work"));
}

#[test]
fn an_unclear_choice_of_profile_is_refused() {
    assert!(problem(&format!("{FILE}active = true"), &[]).contains("several profiles"));
    assert!(problem(&FILE.replace("active = true", ""), &[]).contains("no profile is active"));
    assert!(problem("token_id = 'x'", &[]).contains("outside any profile"));
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let file = format!("\u{feff}{}", FILE.replace('\n', " \r\n"));
    assert_eq!(
        resolve(ClientBuilder::default(), &file, &[]).unwrap().token_secret,
        "as-home-canary"
    );
}

#[test]
fn a_syntax_error_gives_the_line_but_not_the_token_on_it() {
    let shown = problem(&FILE.replace("canary\"", "canary"), &[]);
    assert!(shown.contains("line 4") && !shown.contains("canary"), "{shown}");
}

#[test]
fn without_a_source_nothing_is_read() {
    assert!(matches!(ClientBuilder::default().resolve(), Err(Error::MissingCredentials)));
}

#[test]
fn half_a_token_pair_names_the_other_half() {
    assert!(problem("", &[("MODAL_TOKEN_ID", "ak-1")]).contains("`token_secret`"));
}

#[test]
fn an_unsafe_or_empty_endpoint_is_refused() {
    for url in ["", "api.modal.com", "http://example.invalid", "https://me:canary@x.invalid"] {
        let shown = problem(FILE, &[("MODAL_SERVER_URL", url)]);
        assert!(shown.contains("`server_url`") && !shown.contains("canary"), "{url}: {shown}");
    }
}

#[test]
fn a_login_that_is_not_a_token_pair_is_named_with_the_remedy() {
    let oauth = problem("[default]\noauth_refresh_token = 'canary'", &[]);
    assert!(oauth.contains("by OAuth") && oauth.contains("modal token new"), "{oauth}");
    assert!(!oauth.contains("canary"), "{oauth}");
    let oidc = [("MODAL_OIDC_TRUST_ID", "ot-1")];
    assert!(problem("", &oidc).contains("by OIDC"));
    assert_eq!(resolve(ClientBuilder::default(), FILE, &oidc).unwrap().token_id, "ak-home");
}
