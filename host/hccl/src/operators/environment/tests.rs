//! Each variable's rule and default.

use oxccl_plan::Algorithm;
use oxccl_plan::configurator::Determinism;

use super::*;

fn parse(set: &[(&str, &str)]) -> Result<Environment, BadVariable> {
    Environment::parse(|name| set.iter().find(|one| one.0 == name).map(|one| one.1.into()))
}

#[test]
fn unset_and_blank_variables_give_the_defaults() {
    let defaults = Ok(Environment {
        settings: Settings::default(),
        connect_timeout: Duration::from_secs(120),
        exec_timeout: Duration::from_secs(1836),
        logs_entries: false,
        expansion_mode: None,
        algorithm: String::new(),
        reduces_in_transit: false,
        buffer_mib: 200,
        device_count: 16,
    });
    assert_eq!(parse(&[]), defaults);
    assert_eq!(Environment::parse(|_| Some(" ".into())), defaults);
}

#[test]
fn values_reach_their_fields() {
    let environment = parse(&[
        ("HCCL_DETERMINISTIC", " Strict\r"),
        ("HCCL_CONNECT_TIMEOUT", "1"),
        ("HCCL_EXEC_TIMEOUT", "2.5"),
        ("HCCL_ENTRY_LOG_ENABLE", "1"),
        ("HCCL_OP_EXPANSION_MODE", "HOST_TS"),
        ("HCCL_ALGO", " level1:ring "),
        ("OXCCL_ALGORITHM", "Star"),
        ("OXCCL_REDUCE_IN_TRANSIT", "1"),
        ("OXCCL_DEVICE_COUNT", "512"),
    ]);
    let expected = Environment {
        settings: Settings {
            determinism: Some(Determinism::Strict),
            connect_timeout: Some(Duration::from_secs(1)),
            exec_timeout: Some(Duration::from_millis(2500)),
            hccl_algo: "level1:ring".parse().unwrap(),
            algorithm: Some(Algorithm::STAR),
        },
        connect_timeout: Duration::from_secs(1),
        exec_timeout: Duration::from_millis(2500),
        logs_entries: true,
        expansion_mode: Some(3),
        algorithm: "level1:ring".into(),
        reduces_in_transit: true,
        buffer_mib: 200,
        device_count: 512,
    };
    assert_eq!(environment, Ok(expected));
    let exec_timeout = |text| parse(&[("HCCL_EXEC_TIMEOUT", text)]).unwrap().settings.exec_timeout;
    assert_eq!(exec_timeout("0.05"), Some(Duration::from_millis(50)));
    assert_eq!(["0", "0.00"].map(exec_timeout), [Some(Duration::MAX); 2]);
}

#[test]
fn each_variable_keeps_its_rule() {
    // Good values, then bad ones, separated by spaces.
    let rules = [
        ("HCCL_DETERMINISTIC", "false TRUE", "0 1 yes"),
        ("HCCL_BUFFSIZE", "1 4096", "0 -1 +1 200M 1.5"),
        ("HCCL_CONNECT_TIMEOUT", "1 7200", "0 7201 1.5 3x"),
        ("HCCL_EXEC_TIMEOUT", "0.01 2147483647", "0.001 2147483647.01 -1 1e3 1. . 1.+5"),
        ("HCCL_ENTRY_LOG_ENABLE", "0 1", "2 true"),
        ("HCCL_OP_EXPANSION_MODE", "AIV AICPU_CacheDisable CCU_SCHED", "aiv 1"),
        ("HCCL_IF_IP", "127.0.0.1 ::1", "localhost 127.0.0 127.0.0.1,::1"),
        ("HCCL_SOCKET_IFNAME", "eth ^=eth0,lo =lo ^docker", "^ = eth, a,,b"),
        ("HCCL_SOCKET_FAMILY", "AF_INET AF_INET6", "af_inet IPv4"),
        ("HCCL_IF_BASE_PORT", "1024 65504", "1023 65505 65520"),
        ("HCCL_HOST_SOCKET_PORT_RANGE", "auto 9,1-8,65535", "0 65536 5-4 5,1-5 1, 1-2-3"),
        ("HCCL_WHITELIST_DISABLE", "1", "2"),
        ("HCCL_DFS_CONFIG", "Inconsistent_Check:OFF,a:b", "on a: a:b, INCONSISTENT_CHECK:1"),
        ("HCCL_USE_NEW_SELECTOR", "0 1", "on"),
        ("HCCL_ALGO", "level0:NA", "ring"),
        ("OXCCL_ALGORITHM", "mesh STAR", "spiral 0 mesh,star"),
        ("OXCCL_REDUCE_IN_TRANSIT", "0 1", "off"),
        ("OXCCL_DEVICE_COUNT", "1 512", "0 513 99999999999999999999"),
    ];
    for (name, good, bad) in rules {
        for value in good.split(' ') {
            assert_eq!(parse(&[(name, value)]).err(), None);
        }
        for value in bad.split(' ') {
            let error = parse(&[(name, value)]).expect_err(value);
            assert_eq!((error.name, &*error.value), (name, value));
        }
    }
}

#[test]
fn the_new_selector_takes_any_algorithm() {
    let set = [("HCCL_ALGO", "sole{mesh}"), ("HCCL_USE_NEW_SELECTOR", "1")];
    assert_eq!(parse(&set).unwrap().algorithm, "sole{mesh}");
    assert!(parse(&[set[0], ("HCCL_USE_NEW_SELECTOR", "0")]).is_err());
}

#[test]
fn the_whitelist_needs_a_file_only_when_it_is_on() {
    let (on, file) = (("HCCL_WHITELIST_DISABLE", "0"), "HCCL_WHITELIST_FILE");
    assert!(parse(&[(file, "/no/such/file")]).is_ok());
    assert_eq!(parse(&[on, (file, "/no/such/file")]).unwrap_err().name, file);
    assert_eq!(parse(&[on]).unwrap_err().name, file);
    assert!(parse(&[on, (file, concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml"))]).is_ok());
}
