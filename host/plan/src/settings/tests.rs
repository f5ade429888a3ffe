//! Each variable's rule and default.

use super::*;

/// The settings, unless a variable of any scope is wrong.
fn parse(set: &[(&str, &str)]) -> Result<Settings, BadVariable> {
    let settings = read(set);
    settings.refused.first().cloned().map_or(Ok(settings), Err)
}

fn read(set: &[(&str, &str)]) -> Settings {
    Settings::parse(|name| set.iter().find(|one| one.0 == name).map(|one| one.1.into()))
}

#[test]
fn unset_and_blank_variables_give_the_defaults() {
    let it = parse(&[]).unwrap();
    let times = [it.join_timeout(), it.timeout(), it.host_timeout];
    assert_eq!(times, [120, 1800, 75].map(Duration::from_secs));
    assert_eq!((it.timeout, it.join_timeout, it.determinism), (None, None, None));
    assert_eq!((it.algorithm, &it.hccl_algo), (None, &HcclAlgo::default()));
    assert_eq!((it.logs_entries, it.expansion_mode, it.reduces_in_transit), (false, None, false));
    assert_eq!((it.buffer_mib, it.device_count, it.base_port), (200, 16, 60000));
    // A blank list of visible devices has none.
    let blank = Settings::parse(|_| Some(" ".into()));
    assert_eq!(blank, Settings { visible_devices: Some(Vec::new()), ..it });
}

#[test]
fn values_reach_their_fields() {
    let settings = parse(&[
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
    let expected = Settings {
        determinism: Some(Determinism::Strict),
        join_timeout: Some(Duration::from_secs(1)),
        timeout: Some(Duration::from_millis(2500)),
        hccl_algo: "level1:ring".parse().unwrap(),
        algorithm: Some(Algorithm::STAR),
        logs_entries: true,
        expansion_mode: Some(3),
        reduces_in_transit: true,
        device_count: 512,
        ..Settings::default()
    };
    assert_eq!(settings, Ok(expected));
    let exec_timeout = |text| parse(&[("HCCL_EXEC_TIMEOUT", text)]).unwrap().timeout;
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
        ("OXCCL_FORCE_KERNEL", "0 1", "on"),
        ("OXCCL_KERNEL_MESSAGES", "0 1", "on"),
        ("OXCCL_HOST_TIMEOUT", "3 86400", "2 86401 1min"),
        ("OXCCL_PRETEND_HOSTS", "1 2,3", "0 1,,2 two"),
        ("GLOO_SOCKET_IFNAME", "lo eth0,eth1", "eth0,"),
        ("ASCEND_RT_VISIBLE_DEVICES", "0,15 3,99,1", "1,0 1,1"),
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
    assert_eq!(parse(&set).unwrap().hccl_algo, HcclAlgo::default());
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

#[test]
fn a_wrong_variable_fails_only_the_work_that_uses_it() {
    let scopes = [Scope::Communicator, Scope::Join, Scope::Hccl, Scope::Acl];
    for (name, failures) in [
        ("HCCL_EXEC_TIMEOUT", [true, false, true, false]),
        ("HCCL_IF_IP", [false, true, true, false]),
        ("OXCCL_HOST_TIMEOUT", [false, true, false, false]),
        ("HCCL_BUFFSIZE", [false, false, true, false]),
        ("OXCCL_SOC", [false, false, false, true]),
        // The stand-in is off, and the vendor checks the other.
        ("OXCCL_SEED", [false; 4]),
        ("HCCL_INTRA_ROCE_ENABLE", [false; 4]),
    ] {
        let settings = read(&[(name, "wrong")]);
        assert_eq!(scopes.map(|scope| settings.check(scope).is_err()), failures, "{name}");
    }
}

#[test]
fn the_secret_is_never_printed() {
    let settings = read(&[("OXCCL_SECRET", "sesame")]);
    assert_eq!(settings.secret, Some(Secret("sesame".into())));
    assert!(!format!("{settings:?}").contains("sesame"));
}

#[test]
fn each_kind_of_name_gives_its_chip() {
    let chips = [
        ("A2,a2,910B,910b,Ascend 910B,910B3,Ascend910B4-1,910B2C", Some(Chip::A2)),
        ("A3,910C,ascend-910c,910_93,Ascend910_9391", Some(Chip::A3)),
        ("950,Ascend950,950PR,950DT,Ascend950PR_958b,960", Some(Chip::Ascend950)),
        (",Ascend,910,910A,910ProB,910Bx,310P,9500,A4", None),
    ];
    for (names, chip) in chips {
        names.split(',').for_each(|name| assert_eq!(chip_named(name), chip, "{name}"));
    }
}
