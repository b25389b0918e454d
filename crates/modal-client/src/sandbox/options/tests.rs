use super::*;

#[test]
fn each_bad_option_is_named() {
    let new = SandboxOptions::new;
    for (options, expected) in [
        (new().cpu(0.1), "cpu"),
        (new().cpu(f64::NAN), "cpu"),
        (new().cpu(f64::INFINITY), "cpu"),
        (new().cpu_limit(0.1), "cpu_limit"),
        (new().cpu_limit(f64::NAN), "cpu_limit"),
        (new().cpu(2.0).cpu_limit(1.0), "cpu_limit"),
        (new().memory_mib(127), "memory_mib"),
        (new().memory_mib(344_065), "memory_mib"),
        (new().memory_limit_mib(344_065), "memory_limit_mib"),
        (new().vm().memory_limit_mib(512), "memory_limit_mib"),
        (new().vm().sidecar_reserve_mib(0), "sidecar_reserve_mib"),
        (new().vm().memory_mib(2048).sidecar_reserve_mib(2048), "sidecar_reserve_mib"),
        (new().memory_limit_mib(0), "memory_limit_mib"),
        (new().memory_mib(512).memory_limit_mib(511), "memory_limit_mib"),
        (new().idle_timeout(Duration::from_secs(61)), "idle_timeout"),
        (new().idle_timeout(Duration::ZERO), "idle_timeout"),
        (new().workdir("src"), "workdir"),
        (new().name("a b"), "name"),
        (new().region(" "), "region"),
        (new().cloud(""), "cloud"),
        (new().tag(CREATE_TAG, "x"), "tag"),
        (new().env("a-b", "x"), "env"),
        (new().gpu("T4:0"), "gpu"),
        (new().fallback_gpu("T4"), "gpu"),
        (new().gpu("T4").fallback_gpu(":2"), "gpu"),
        (new().proxy(""), "proxy"),
        (new().custom_domain(" "), "custom_domain"),
        (new().bucket("/b", Bucket::new("b").key_prefix("a")), "key_prefix"),
        (new().bucket("/b", Bucket::new("b").endpoint("r2.test")), "endpoint"),
        (new().bucket("/b", Bucket::new("b").requester_pays()), "bucket"),
        (new().bucket("/v/", Bucket::new("b")).volume("/v", Volume::from_name("v")), "bucket"),
        (new().gpu("T4").private_network().region("eu"), "private_network"),
        (new().private_network(), "private_network"),
        (new().block_network().port(80), "block_network"),
        (new().block_network().allow_domains(["a.com"]), "block_network"),
        (new().port(80).h2_port(80), "port"),
        (new().allow_cidrs(["10.0.0.1"]), "allow_cidrs"),
        (new().allow_domains(["https://a.com"]), "allow_domains"),
        (new().allow_inbound_cidrs([""; 0]), "allow_inbound_cidrs"),
        (new().readiness_probe(Probe::tcp(0)), "readiness_probe"),
        (new().volume("/", Volume::from_name("v")), "volume"),
        (new().volume("/v", Volume::from_name("v").sub_path("a/../..")), "sub_path"),
        (new().volume("/v", Volume::from_name("v").sub_path("")), "sub_path"),
        (new().secret(Secret::from_map([("A", "1")]).required_keys(["B"])), "secret"),
    ] {
        let result = options.check(Lifetime::from_mins(1).unwrap());
        assert!(
            matches!(&result, Err(Error::InvalidInput { field, .. }) if *field == expected),
            "{expected}: {result:?}"
        );
    }
}

#[test]
fn values_at_their_limits_pass() {
    let options = (SandboxOptions::new().cpu(0.125).cpu_limit(0.125).memory_limit_mib(128))
        .idle_timeout(Duration::from_secs(60))
        .block_network()
        .region("eu");
    options.check(Lifetime::from_mins(1).unwrap()).unwrap();
    for mib in [128, 344_064] {
        SandboxOptions::new().memory_mib(mib).check(Lifetime::MIN).unwrap();
    }
}

#[test]
fn an_absent_value_changes_nothing_and_a_list_adds_each_item() {
    let one_by_one = SandboxOptions::new().cpu(2.0).memory_mib(512).gpu("T4").tag("a", "1");
    let one_by_one = one_by_one.region("eu").region("us").port(80).port(81);
    let in_bulk = (SandboxOptions::new().cpu(2.0).cpu_opt(None).memory_mib_opt(Some(512)))
        .gpu_opt(Some("T4"))
        .name_opt(None::<String>)
        .tags([("a", "1")])
        .regions(["eu", "us"])
        .ports([80, 81]);
    assert_eq!(in_bulk.definition(Lifetime::MAX), one_by_one.definition(Lifetime::MAX));
    assert_eq!(in_bulk.tags, one_by_one.tags);
}
