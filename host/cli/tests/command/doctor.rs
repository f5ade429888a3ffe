//! `oxccl doctor`.

use crate::{ended, is_refused, oxccl, rank_table};

/// What it says of `topic`, with only these `variables` and an interface, when it ends in `status`.
#[track_caller]
fn doctor(variables: &str, status: i32, topic: &str) -> Vec<String> {
    let mut command = oxccl("doctor");
    command.env_clear().env("HCCL_SOCKET_IFNAME", "=lo");
    command.envs(variables.split_whitespace().map(|one| one.split_once('=').unwrap()));
    let [report, _] = ended(&mut command, status);
    report.lines().filter_map(|line| Some(line.strip_prefix(topic)?.trim().into())).collect()
}

#[test]
fn it_describes_the_host() {
    let cores = std::thread::available_parallelism().unwrap();
    assert!(doctor("", 0, "Cores")[0].starts_with(&format!("{cores} usable")));
    assert_eq!(doctor("", 0, "Settings"), ["none is refused"]);
    #[cfg(target_arch = "x86_64")]
    assert_eq!(doctor("", 0, "Vectors")[0].starts_with("AVX"), is_x86_feature_detected!("avx2"));
    if let Some(bytes) = oxccl_cpu::cache_bytes() {
        let size = humansize::format_size(bytes, humansize::BINARY);
        assert!(doctor("", 0, "Caches")[0].contains(&format!("L3 {size}")));
    }
}

#[test]
fn it_gives_the_address_and_the_place_in_the_job() {
    assert_eq!(doctor("", 0, "Address"), ["127.0.0.1, which no other host can reach"]);
    assert!(doctor("HCCL_IF_IP=127.1.2.3", 0, "Address")[0].starts_with("127.1.2.3,"));
    assert!(doctor("HCCL_SOCKET_IFNAME=absent", 1, "Address")[0].contains("no interface"));

    assert_eq!(doctor("", 0, "Launcher"), ["none"]);
    let job = "WORLD_SIZE=4 MASTER_ADDR=127.0.0.1";
    assert_eq!(doctor(&format!("{job} RANK=3 MASTER_PORT=29500"), 0, "Launcher"), ["rank 3 of 4"]);
    assert!(doctor(&format!("{job} RANK=4 MASTER_PORT=29500"), 1, "Launcher")[0].contains("RANK"));
    assert!(doctor(&format!("{job} RANK=3"), 1, "Launcher")[0].contains("MASTER_PORT"));
}

#[test]
fn it_checks_a_rank_table_against_the_launcher() {
    let table = rank_table(&[&[0, 1, 2], &[0]]);
    let ranks = |launcher: &str, path: &std::path::Path, status| {
        let mut command = oxccl(launcher);
        command.arg("--rank-table").arg(path).env("HCCL_IF_IP", "127.0.0.1");
        let [report, _] = ended(&mut command, status);
        report.lines().find_map(|line| line.strip_prefix("Ranks")).unwrap().trim().to_owned()
    };
    assert_eq!(ranks("doctor", table.path(), 0), "4 ranks, as 3+1");
    let launched = ranks(&format!("run -n 1 -- {} doctor", crate::OXCCL), table.path(), 1);
    assert_eq!(launched, "PROBLEM: it has 4 ranks, but the launcher has 1");
    assert!(ranks("doctor", "/no/such/file".as_ref(), 1).contains("/no/such/file"));
}

#[test]
fn probes_need_a_pair_of_devices() {
    is_refused("doctor --devices 1", "1 is not in 2..");
    is_refused("doctor --devices 2 --probe nothing", "possible values: package");
}

#[test]
fn it_names_every_bad_setting() {
    let found = doctor("HCCL_BUFFSIZE=0 HCCL_ALGO=ring HCCL_WHITELIST_DISABLE=0", 1, "Settings");
    assert_eq!(found.len(), 3, "{found:?}");
    assert_eq!(doctor("OXCCL_SOC=A3 OXCCL_TOPOLOGY=2x OXCCL_SEED=x", 1, "Settings").len(), 2);
    let others = "OXCCL_HOST_TIMEOUT=1 OXCCL_PRETEND_HOSTS=0 OXCCL_FORCE_KERNEL=on OXCCL_SOC=A3 \
                  OXCCL_BREAK=all ASCEND_RT_VISIBLE_DEVICES=1,0";
    assert_eq!(doctor(others, 1, "Settings").len(), 5);
    for words in [r#"HCCL_BUFFSIZE is "0""#, r#"HCCL_ALGO is "ring""#, "HCCL_WHITELIST_FILE is"] {
        assert!(found.iter().any(|line| line.contains(words)), "{found:?}");
    }
}
