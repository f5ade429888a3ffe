//! Rank tables: what they mean, how they may be spelled, and how wrong ones are refused.

use std::hash::{BuildHasher, RandomState};
use std::net::IpAddr;

use oxccl::rank_table::RankTableErrorKind::{self, *};
use oxccl::rank_table::{MAX_FILE_BYTES, MAX_TABLE_RANKS, RankTable, RankTableError};
use oxccl_shared::DeviceType;
use oxccl_tests::rank_table;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

fn load(bytes: impl AsRef<[u8]>) -> Result<RankTable, RankTableError> {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    RankTable::load(file.path())
}

/// Three servers of two devices, the first two in one pod.
fn version_1() -> Value {
    let device = |rank: u32| {
        json!({"rank_id": rank, "device_id": rank % 2 + 4, "super_device_id": rank % 4,
            "device_ip": format!("127.0.1.{rank}"), "device_port": 700, "host_port": 800 + rank % 2})
    };
    let server = |id, n: u32| {
        json!({"server_id": id, "host_ip": format!("127.0.0.{}", n + 1),
            "device": [device(2 * n), device(2 * n + 1)]})
    };
    json!({"status": "completed", "version": "1.2", "server_count": 3,
        "server_list": [server("a", 0), server("b", 1), server("c", 2)],
        "super_pod_list": [
            {"super_pod_id": "p", "server_list": [{"server_id": "a"}, {"server_id": "b"}]},
            {"super_pod_id": "q", "server_list": [{"server_id": "c"}]}]})
}

fn version_2() -> Value {
    let rank = |rank: u32, server| {
        json!({"rank_id": rank, "local_id": rank, "device_id": rank + 4, "host_port": 800,
            "level_list": [
                {"net_layer": 0, "net_instance_id": server, "net_type": "TOPO_FILE_DESC",
                    "rank_addr_list": [{"addr_type": "EID", "addr": "0a1b", "ports": ["0/0"]}]},
                {"net_layer": 1, "net_instance_id": "p", "rank_addr_list": [
                    {"addr_type": "IPV6", "addr": format!("fd00::{rank}"), "ports": ["1/2"]}]}]})
    };
    json!({"version": "2.0", "rank_count": 3, "rank_list": [rank(0, "b"), rank(1, "b"), rank(2, "a")]})
}

/// The table with the field at `path`, spelled as errors spell it, set to `value`.
fn with(mut table: Value, path: &str, value: Value) -> Value {
    let steps = path.split(['.', '[', ']']).filter(|step| !step.is_empty());
    *steps.fold(&mut table, |at, step| match step.parse::<usize>() {
        Ok(index) => &mut at[index],
        Err(_) => &mut at[step],
    }) = value;
    table
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn version_1_places_every_rank() {
    let table =
        with(version_1(), "server_list[2].device[1].device_ip", json!("127.0.2.1, 127.0.2.2"));
    let loaded = load(table.to_string()).unwrap();
    let places: Vec<_> =
        loaded.ranks().iter().map(|r| (r.pod.unwrap(), r.server, r.device_id)).collect();
    assert_eq!(places, [(0, 0, 4), (0, 0, 5), (0, 1, 4), (0, 1, 5), (1, 2, 4), (1, 2, 5)]);
    assert_eq!(loaded.servers(), ["a", "b", "c"]);
    assert_eq!(loaded.pods(), ["p", "q"]);
    let last = &loaded.ranks()[5];
    assert_eq!(last.device_ips, [ip("127.0.2.1"), ip("127.0.2.2")]);
    assert_eq!(
        (last.host_ip, last.host_port, last.device_port),
        (Some(ip("127.0.0.3")), Some(801), Some(700))
    );

    let without_pods = load(with(table, "version", json!(1.0)).to_string()).unwrap();
    assert_eq!(without_pods.ranks()[5].pod, None);
}

#[test]
fn version_2_places_every_rank() {
    let table = load(version_2().to_string()).unwrap();
    let places: Vec<_> = table.ranks().iter().map(|r| (r.pod, r.server, r.device_id)).collect();
    assert_eq!(places, [(Some(0), 0, 4), (Some(0), 0, 5), (Some(0), 1, 6)]);
    assert_eq!(table.servers(), ["b", "a"]);
    let last = &table.ranks()[2];
    assert_eq!(last.device_ips, [ip("fd00::2")]);
    assert_eq!((last.host_port, last.device_port), (Some(800), Some(16666)));
}

/// Reverses keys and unordered lists, quotes and pads scalars, and adds unknown keys.
fn respell(key: &str, value: &Value) -> String {
    match value {
        Value::Object(members) => {
            let members: Vec<_> =
                members.iter().rev().map(|(k, v)| format!("{k:?} : {}", respell(k, v))).collect();
            format!("{{\"note\": [{{}}], \"note\": 1,\r\n{}}}", members.join(",\r\n"))
        }
        Value::Array(items) => {
            let mut items: Vec<_> = items.iter().map(|item| respell("", item)).collect();
            if key != "level_list" {
                items.reverse();
            }
            format!("[{}]", items.join(","))
        }
        Value::String(text) if key == "version" => text.replace(".0", ""),
        Value::String(text) => format!("\" {text}\\t\""),
        number => format!("\" {number} \""),
    }
}

#[test]
fn every_spelling_gives_the_same_table() {
    let hasher = RandomState::new();
    for table in [version_1(), version_2()] {
        let plain = load(table.to_string()).unwrap();
        let marked = format!("\u{feff}{table:#}");
        let utf16 = |bytes: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(bytes).collect();
        let respelled = respell("", &table).into_bytes();
        for bytes in
            [respelled, marked.clone().into(), utf16(u16::to_le_bytes), utf16(u16::to_be_bytes)]
        {
            let again = load(bytes).unwrap();
            assert_eq!(again, plain);
            assert_eq!(hasher.hash_one(&again), hasher.hash_one(&plain));
        }
        assert_ne!(load(table.to_string().replace("\"a\"", "\"z\"")).unwrap(), plain);
    }
}

#[test]
fn comments_and_trailing_commas_make_no_difference() {
    let table = with(version_1(), "server_list[0].host_nic_ip", json!("a // b /* # c"));
    let plain = load(table.to_string()).unwrap();
    let text = format!("{table:#}");
    for comment in [" // \"server\": 服务器\n", " /* a, b */\r\n", "# }\n"] {
        let commented = format!("{comment}{}// end", text.replace('\n', comment));
        assert_eq!(load(&commented).unwrap(), plain, "{comment}");
        let utf16 = format!("\u{feff}{commented}");
        let utf16: Vec<_> = utf16.encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(load(utf16).unwrap(), plain, "{comment}");
    }
    let in_gbk = [b"// \xb7\xfe\xce\xf1\xc6\xf7\n", text.as_bytes()].concat();
    assert_eq!(load(in_gbk).unwrap(), plain);
    assert_eq!(load(table.to_string().replace('}', ",}").replace(']', ",]")).unwrap(), plain);

    let named = load(
        with(version_2(), "rank_list[2].level_list[0].net_instance_id", json!("a//#")).to_string(),
    );
    assert_eq!(named.unwrap().servers(), ["b", "a//#"]);
    let error = load("// first\n{ // second\n  ? }").unwrap_err();
    assert!(error.value().ends_with("line 3 column 3"), "{error}");
}

#[test]
fn an_empty_optional_field_is_absent() {
    let device = json!({"rank_id": "0", "device_id": "0", "device_ip": "", "device_port": "",
        "backup_device_ip": " "});
    let table = json!({"status": "completed", "version": "1.0",
        "server_list": [{"server_id": "0", "host_ip": "", "device": [device]}]});
    let table = load(table.to_string()).unwrap();
    let rank = &table.ranks()[0];
    assert_eq!((rank.host_ip, rank.device_port, &rank.device_ips[..]), (None, None, &[][..]));
}

#[test]
fn the_servers_of_one_pod_need_no_device_addresses() {
    let mut table = version_1();
    for rank in 0..6 {
        let device = format!("server_list[{}].device[{}]", rank / 2, rank % 2);
        table = with(table, &format!("{device}.device_ip"), Value::Null);
        table = with(table, &format!("{device}.super_device_id"), json!(rank));
    }
    let first = "server_list[0].device[0].device_ip";
    refused(&table, MissingField, first);

    let servers = ["a", "b", "c"].map(|id| json!({"server_id": id}));
    let table =
        with(table, "super_pod_list", json!([{"super_pod_id": "p", "server_list": servers}]));
    let loaded = load(table.to_string()).unwrap();
    assert_eq!((loaded.servers().len(), loaded.pods().len()), (3, 1));
    // Version 1.0 has no pods.
    refused(&with(table, "version", json!("1.0")), MissingField, first);
}

#[test]
fn a_server_in_no_pod_is_a_pod_of_its_own() {
    let shape =
        |table: Value, device_type| load(table.to_string()).unwrap().topology(device_type).unwrap();
    let podless = || with(version_1(), "version", json!("1.0"));
    assert_eq!(shape(version_1(), DeviceType::A3), "2x2/2".parse().unwrap());
    assert_eq!(shape(podless(), DeviceType::A3), "3x1x2".parse().unwrap());
    assert_eq!(shape(podless(), DeviceType::A2), "3x2".parse().unwrap());
}

#[test]
fn a_port_may_lead_to_the_host() {
    let ports = "rank_list[0].level_list[1].rank_addr_list[0].ports";
    let table = load(with(version_2(), ports, json!(["d2h"])).to_string()).unwrap();
    assert_eq!(table.ranks()[0].device_ips, [ip("fd00::0")]);
}

#[track_caller]
fn refused(table: &Value, kind: RankTableErrorKind, field: &str) -> RankTableError {
    let error = load(table.to_string()).expect_err(field);
    assert_eq!((error.kind(), error.field()), (kind, field), "{error}");
    error
}

/// Each field, under `prefix`, is refused with its value; or as missing if that is null.
fn refuses_each(table: &Value, prefix: &str, cases: &[(&str, Option<&str>)]) {
    for (field, value) in cases {
        let (field, kind) = (format!("{prefix}{field}"), value.map_or(MissingField, |_| BadValue));
        let error = refused(&with(table.clone(), &field, json!(value)), kind, &field);
        assert_eq!(error.value(), value.unwrap_or_default());
    }
}

#[test]
fn version_1_keeps_its_rules() {
    let table = version_1();
    refuses_each(
        &table,
        "",
        &[
            ("status", Some("initializing")),
            ("status", None),
            ("version", None),
            ("server_count", Some("4")),
            ("server_list", None),
            ("server_list[0]", Some("a")),
            ("server_list[1].server_id", Some("a")),
            ("server_list[1].server_id", Some(&"x".repeat(65))),
            ("server_list[1].host_ip", Some("localhost")),
            ("server_list[1].device", Some("0")),
            ("super_pod_list[1].super_pod_id", Some("p")),
            ("super_pod_list[1].server_list[0].server_id", Some("a")),
            ("super_pod_list[1].server_list[0].server_id", Some("d")),
        ],
    );
    refuses_each(
        &table,
        "server_list[1].device[1].",
        &[
            ("rank_id", Some("3x")),
            ("rank_id", Some("-1")),
            ("rank_id", Some("6")),
            ("rank_id", Some("0")),
            ("rank_id", None),
            ("device_id", Some("4")),
            ("device_id", Some("1.5")),
            ("device_ip", Some("")),
            ("device_ip", Some("127.0.1")),
            ("device_ip", Some("127.0.1.0")),
            ("device_ip", Some("::1")),
            ("device_ip", None),
            ("device_port", Some("0")),
            ("host_port", Some("65536")),
            ("host_port", Some("800")),
            ("backup_device_ip", Some("x")),
            ("backup_device_port", Some("0")),
            ("super_device_id", Some("0")),
            ("super_device_id", None),
        ],
    );
    let empty = "server_list[0].device";
    refused(&with(table.clone(), empty, json!([])), BadValue, empty);
    let podless = with(table.clone(), "super_pod_list[0].server_list", json!([{"server_id": "a"}]));
    refused(&podless, BadValue, "server_list[1].server_id");
    refused(&with(table, "version", json!("1.1")), UnsupportedVersion, "version");
}

#[test]
fn servers_and_pods_hold_consecutive_ranks() {
    for (ranks, group) in [([0, 2, 1, 3, 4, 5], "server"), ([0, 1, 4, 5, 2, 3], "pod")] {
        let table = ranks.iter().enumerate().fold(version_1(), |table, (n, rank)| {
            with(table, &format!("server_list[{}].device[{}].rank_id", n / 2, n % 2), json!(rank))
        });
        let error = load(table.to_string()).unwrap_err();
        assert_eq!(error.expected(), format!("consecutive ranks within each {group}"));
    }
}

#[test]
fn version_2_keeps_its_rules() {
    let table = version_2();
    refuses_each(
        &table,
        "",
        &[("status", Some("no")), ("rank_count", Some("2")), ("rank_count", None)],
    );
    refuses_each(
        &table,
        "rank_list[1].",
        &[
            ("rank_id", Some("0")),
            ("rank_id", Some("3")),
            ("local_id", Some("65")),
            ("device_id", Some("65")),
            ("host_port", Some("0")),
            ("level_list", None),
            ("level_list[1]", Some("CLOS")),
            ("level_list[0].net_layer", Some("1")),
            ("level_list[1].net_layer", Some("0")),
            ("level_list[1].net_layer", Some("8")),
            ("level_list[0].net_instance_id", Some("")),
            ("level_list[0].net_type", Some("RING")),
            ("level_list[0].rank_addr_list", None),
        ],
    );
    refuses_each(
        &table,
        "rank_list[1].level_list[1].rank_addr_list[0].",
        &[
            ("addr_type", Some("MAC")),
            ("addr", Some("127.0.0.1")),
            ("ports", None),
            ("ports[0]", Some("1")),
        ],
    );
    let ports = "rank_list[0].level_list[0].rank_addr_list[0].ports";
    let error = refused(&with(table.clone(), ports, json!(vec!["0/0"; 17])), BadValue, ports);
    assert_eq!(error.value(), "17 items");

    let spare = with(table, "rank_list[1].local_id", json!(64));
    let replaced = "rank_list[1].replaced_local_id";
    refused(&spare, MissingField, replaced);
    load(with(spare, replaced, json!(1)).to_string()).unwrap();
}

#[test]
fn a_repeated_key_is_refused() {
    let text = version_2().to_string().replace("\"rank_id\":1", "\"rank_id\":2,\"rank_id\":1");
    let error = load(text).unwrap_err();
    assert_eq!((error.kind(), error.field()), (BadValue, "rank_list[1].rank_id"));
}

#[test]
fn an_error_is_one_short_line() {
    let file = NamedTempFile::new().unwrap();
    let table = with(version_2(), "status", json!(format!("a\n{}", "é".repeat(9000))));
    std::fs::write(&file, table.to_string()).unwrap();
    let (path, shown) = (file.path(), "é".repeat(78));
    assert_eq!(
        RankTable::load(path).unwrap_err().to_string(),
        format!("rank table {path:?}: status is \"a\\n{shown}...\"; expected \"completed\"")
    );
}

#[test]
fn what_is_not_one_json_object_is_a_syntax_error() {
    let text = version_2().to_string();
    let (twice, deep) = (text.repeat(2), format!("{{\"a\":{}", "[".repeat(1 << 20)));
    let cut = &text.as_bytes()[..text.len() - 9];
    let (twice, deep, slash) = (twice.as_bytes(), deep.as_bytes(), b"{\"version\": /2}");
    for bytes in [cut, twice, deep, slash, b"", b"// {}", b"[]", b"{\"\xff\":0}"] {
        assert_eq!(load(bytes).unwrap_err().kind(), Syntax);
    }
}

#[test]
fn only_regular_files_of_bounded_size_are_read() {
    let folder = tempfile::tempdir().unwrap();
    let [fifo, huge, absent] = ["fifo", "huge", "absent"].map(|name| folder.path().join(name));
    assert!(std::process::Command::new("mkfifo").arg(&fifo).status().unwrap().success());
    std::fs::File::create(&huge).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    for path in [&*fifo, &huge, &absent, folder.path(), "/dev/zero".as_ref()] {
        assert_eq!(RankTable::load(path).unwrap_err().kind(), Unreadable, "{path:?}");
    }
}

#[test]
fn the_rank_limit_is_exact() {
    assert_eq!(load(rank_table(MAX_TABLE_RANKS)).unwrap().ranks().len(), 65_536);
    assert_eq!(load(rank_table(MAX_TABLE_RANKS + 1)).unwrap_err().value(), "65537 items");
}
