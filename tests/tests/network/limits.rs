//! The limits that containers and batch systems put on a rank.

use oxccl::Buffer;
use oxccl::ErrorKind::System;
use oxccl_tests::{Hosts, Job, config, limit};
use rustix::process::Resource;
use tempfile::TempDir;

use crate::rank::{Group, Way, set_up};
use crate::{check_sum, expect_error, tcp};

/// Shows `members` a made-up cgroup with one `file`, above their own. No real cgroup is touched.
fn cgroup(hosts: &Hosts, members: &[usize], file: &str, text: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    std::fs::write(folder.path().join(file), text).unwrap();
    std::fs::write(folder.path().join("memory.swap.max"), "0").unwrap();
    let script = format!(
        "for place in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount --bind {} $place; done",
        folder.path().display()
    );
    members.iter().for_each(|&host| hosts.shell(host, &script));
    folder
}

#[test]
fn a_cgroups_memory_limit_bounds_library_memory() {
    Job::act(|_| {
        let allocate = |mebibytes: usize| Buffer::<u8>::zeroed(mebibytes << 20);
        let words = ["cgroup's memory limit is 104857600"];
        expect_error(allocate(101), System, &words);
        let mut held: Vec<_> = (0..100).map(|_| allocate(1).unwrap()).collect();
        expect_error(allocate(1), System, &words);
        held.truncate(40);
        assert_eq!(oxccl_cpu::Allocation::free_and_total().unwrap(), (60 << 20, 100 << 20));
        allocate(60).unwrap();
    });
    let hosts = Hosts::new(1);
    let _cgroup = cgroup(&hosts, &[0], "memory.max", "104857600\n");
    Job::on(hosts, &[1], |_, _| ()).expect_success([0]);
}

#[test]
fn what_a_cgroups_other_processes_hold_counts_against_its_limit() {
    Job::act(|_| {
        let words = ["62914560 bytes are in use", "limit is 104857600"];
        expect_error(Buffer::<u8>::zeroed(41 << 20), System, &words);
        Buffer::<u8>::zeroed(40 << 20).unwrap();
    });
    let hosts = Hosts::new(1);
    let folder = cgroup(&hosts, &[0], "memory.max", "104857600\n");
    let held = "anon 10485760\nfile 90000000\nshmem 52428800\nanon_thp 4096\n";
    std::fs::write(folder.path().join("memory.stat"), held).unwrap();
    Job::on(hosts, &[1], |_, _| ()).expect_success([0]);
}

#[test]
fn a_file_size_limit_gives_an_error_and_no_signal() {
    Job::run(1, |_| {
        let mut world = config().from_env().unwrap();
        limit(Resource::Fsize, Some(4096));
        let words = ["`ulimit -f`) is 4096"];
        expect_error(Buffer::<u8>::zeroed(1 << 20), System, &words);
        expect_error(config().local(2), System, &words);
        expect_error(tcp().local(2), System, &words);
        expect_error(config().from_env(), System, &words);
        expect_error(world.split(0, 0), System, &words);
        limit(Resource::Fsize, Some(1 << 30));
        check_sum(&mut config().from_env().unwrap(), 0);
    });
}

#[test]
fn cpu_quotas_are_seen_however_ranks_share_them() {
    let shares = |hosts: &Hosts, wrapper: &[&str]| {
        let group = Group::new(hosts, Way::Address, 2);
        let ranks = [0, 1].map(|rank| group.start_in(wrapper, rank, rank, &[]));
        ranks.map(|rank| rank.expect_joined(&[0, 1])["core_share"].as_f64().unwrap())
    };
    // Bound to one core, a rank has no more cores than the quota that it shares.
    let hosts = set_up(2);
    let _shared = cgroup(&hosts, &[0, 1], "cpu.max", "100000 100000\n");
    let core = rustix::thread::sched_getcpu().to_string();
    assert_eq!(shares(&hosts, &["taskset", "--cpu-list", &core]), [0.5; 2]);

    let hosts = Hosts::new(2);
    let _own = [0, 1].map(|host| cgroup(&hosts, &[host], "cpu.max", "75000 100000\n"));
    assert_eq!(shares(&hosts, &[]), [0.75; 2]);
}
