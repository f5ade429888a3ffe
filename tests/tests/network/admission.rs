//! Only the job's own ranks get in.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use oxccl::ErrorKind::{InvalidArgument, Mismatch, System, Timeout};
use oxccl::env::{JOB, LAUNCHER, RANK, SECRET, SIZE};
use oxccl_tests::{Hosts, Job, eventually};
use strum::VariantArray;
use tempfile::TempDir;

use crate::rank::{Group, TIMEOUT, USER, Way, expect_joined, folder, set_up};

const CONFIG: &str = "XDG_CONFIG_HOME";

fn path(folder: &TempDir) -> &str {
    folder.path().to_str().unwrap()
}

#[test]
fn a_host_without_the_key_file_cannot_claim_a_rank() {
    let (hosts, theirs) = (set_up(3), folder(1));
    let group = Group::new(&hosts, Way::Address, 2);
    let first = group.start(0, 0, &[]);
    let stranger = group.start(1, 2, &[(CONFIG, path(&theirs))]);
    stranger.expect_error(Mismatch, &["another secret", SECRET, path(&theirs), "oxccl/key"]);
    expect_joined([group.start(1, 1, &[]), first], &[0, 1]);
}

#[test]
fn a_master_whose_ranks_were_refused_says_what_to_set() {
    let (hosts, theirs) = (set_up(2), folder(1));
    let group = Group::new(&hosts, Way::Address, 3);
    let [first, second] = group.start_each([&[], &[(CONFIG, path(&theirs))]]);
    second.expect_error(Mismatch, &[SECRET]);
    // The first timeout of any rank ends the wait.
    group.start(2, 0, &[(TIMEOUT, "0")]).expect_error(Timeout, &[]);
    first.expect_error(Timeout, &["rank 1 did not join", "was refused", SECRET]);
}

#[test]
fn ranks_that_start_at_once_in_an_empty_home_folder_make_one_private_key() {
    let (hosts, home) = (set_up(3), folder(1));
    let group = Group::new(&hosts, Way::Address, 9);
    let variables = [(CONFIG, ""), ("HOME", path(&home))];
    let ranks: Vec<_> = (0..9).rev().map(|rank| group.start(rank, rank / 3, &variables)).collect();
    expect_joined(ranks, &[0, 0, 0, 1, 1, 1, 2, 2, 2]);
    let ours = home.path().join(".config/oxccl");
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(ours.join("key")), mode(ours.clone())), (0o600, 0o700));
    assert_eq!(ours.read_dir().unwrap().count(), 1);
}

#[test]
fn one_host_a_secret_or_a_pass_needs_no_key_file() {
    let (hosts, nowhere) = (set_up(2), (CONFIG, "/dev/null"));
    for &way in Way::VARIANTS {
        let group = Group::new(&hosts, way, 2);
        expect_joined([0, 1].map(|rank| group.start(rank, 0, &[nowhere])), &[0, 0]);
    }
    for (way, secret) in [(Way::Address, "ours"), (Way::Store, ""), (Way::Invitation, "")] {
        let group = Group::new(&hosts, way, 2);
        expect_joined(group.start_each([&[nowhere, (SECRET, secret)]; 2]), &[0, 1]);
    }
}

#[test]
fn a_key_file_is_taken_as_people_save_it_or_refused_with_the_cause() {
    let (hosts, home) = (set_up(2), folder(1));
    let (group, key) = (Group::new(&hosts, Way::Address, 2), home.path().join("oxccl/key"));
    let first = group.start(0, 0, &[(SECRET, "typed by hand")]);
    let second = || group.start(1, 1, &[(CONFIG, path(&home))]);
    let save = |text: &str, mode| {
        fs::write(&key, text).unwrap();
        fs::set_permissions(&key, fs::Permissions::from_mode(mode)).unwrap();
    };
    group
        .start(1, 1, &[(CONFIG, "/dev/null")])
        .expect_error(System, &["/dev/null/oxccl/key", SECRET]);
    let limited = ["prlimit", "--fsize=0"];
    group.start_in(&limited, 1, 1, &[(CONFIG, path(&home))]).expect_error(System, &["ulimit -f"]);
    fs::create_dir_all(key.parent().unwrap()).unwrap();
    save("typed by hand", 0o644);
    second().expect_error(System, &["chmod 600"]);
    save(" \n", 0o600);
    second().expect_error(System, &["is empty"]);
    save("\u{feff}typed by hand\r\n", 0o400);
    expect_joined([second(), first], &[0, 1]);
}

#[test]
fn another_user_must_prove_the_secret_and_then_joins_by_tcp() {
    let (hosts, theirs) = (set_up(1), folder(1));
    let other = [(USER, "65533"), (CONFIG, path(&theirs))];
    for &way in Way::VARIANTS {
        let has_pass = matches!(way, Way::Store | Way::Invitation);
        let secret = (SECRET, if has_pass { "" } else { "ours" });
        let group = Group::new(&hosts, way, 4);
        if !has_pass {
            let group = Group::new(&hosts, way, 2);
            let first = group.start(0, 0, &[]);
            group.start(1, 0, &other).expect_error(Mismatch, &["another secret"]);
            expect_joined([group.start(1, 0, &[]), first], &[0, 0]);
        }
        let variables = [vec![secret], [&other[..], &[secret]].concat()];
        let ranks = [0, 1, 2, 3].map(|rank| group.start(rank, 0, &variables[rank % 2]));
        expect_joined(ranks, &[0, 1, 0, 1]);
    }
}

/// The variables of a job of two ranks under each launcher, where `job` is all that differs.
fn launchers(job: &str) -> [Vec<(&str, &str)>; 8] {
    let mpi = [("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", "2")];
    let slurm = [("SLURM_PROCID", "0"), ("SLURM_STEP_NUM_TASKS", "2"), ("SLURM_STEP_ID", "0")];
    let torch = [("RANK", "0"), ("WORLD_SIZE", "2"), ("MASTER_PORT", job)];
    let torchrun = |ranks_here| [("TORCHELASTIC_RUN_ID", "none"), ("LOCAL_WORLD_SIZE", ranks_here)];
    // In containers, two jobs have the same host name and process id.
    let twin = [("OMPI_COMM_WORLD_LOCAL_SIZE", "2"), ("PMIX_NAMESPACE", "prterun-node-1@1")];
    [
        vec![(JOB, job)],
        vec![(RANK, "0"), (SIZE, "2"), (JOB, job), (LAUNCHER, job)],
        [&mpi[..], &[("PMIX_NAMESPACE", job)]].concat(),
        [&mpi[..], &twin, &[("PMIX_SERVER_URI4", job)]].concat(),
        [&slurm[..], &[("SLURM_JOB_ID", job)]].concat(),
        [&torch[..], &torchrun("2")].concat(),
        [&torch[..], &torchrun("1")].concat(),
        torch.into(),
    ]
}

fn two_jobs_never_mix(way: Way) {
    let hosts = set_up(1);
    for (ours, theirs) in launchers("1").iter().zip(launchers("2")) {
        let group = Group::new(&hosts, way, 2);
        let first = group.start(0, 0, ours);
        group.await_master();
        let other = group.start(1, 0, &[&theirs[..], &[(TIMEOUT, "200")]].concat());
        match way {
            Way::Address => other.expect_error(Mismatch, &["another job", JOB]),
            _ => other.expect_error(Timeout, &["not reached"]),
        }
        expect_joined([group.start(1, 0, ours), first], &[0, 0]);
    }
}

#[test]
fn two_jobs_with_one_id() {
    two_jobs_never_mix(Way::Id);
}

#[test]
fn two_jobs_with_one_rank_table() {
    two_jobs_never_mix(Way::Table);
}

#[test]
fn two_jobs_with_one_address() {
    two_jobs_never_mix(Way::Address);
}

#[test]
fn two_jobs_with_one_store() {
    two_jobs_never_mix(Way::Store);
}

#[test]
fn jobs_of_different_launchers_never_mix() {
    let (hosts, [_, _, mpi, _, slurm, torchrun, ..]) = (set_up(1), launchers("1"));
    let group = Group::new(&hosts, Way::Address, 2);
    let first = group.start(0, 0, &mpi);
    group.await_master();
    for other in [slurm, torchrun] {
        group.start(1, 0, &other).expect_error(Mismatch, &["another job", JOB]);
    }
    expect_joined([group.start(1, 0, &mpi), first], &[0, 0]);
}

#[test]
fn a_script_may_name_a_job_of_several_hosts() {
    Job::act(|_| assert_eq!(oxccl_tests::config().from_env().unwrap().hosts(), [0, 1]));
    Job::on(Hosts::new(2), &[1, 1], |_, rank| _ = rank.env(JOB, "named")).expect_success(0..2);
}

#[test]
fn one_group_may_span_launches() {
    let hosts = set_up(2);
    let group = Group::new(&hosts, Way::Address, 2);
    let mpirun = |size, job| {
        vec![("OMPI_COMM_WORLD_RANK", "0"), ("OMPI_COMM_WORLD_SIZE", size), ("PMIX_NAMESPACE", job)]
    };
    let named = |job| [mpirun("2", job), vec![(JOB, "both")]].concat();
    // One launch for each host, a rank that no launcher started, and two jobs that say they are one.
    for [first, second] in
        [[mpirun("1", "a"), mpirun("1", "b")], [mpirun("2", "a"), vec![]], [named("a"), named("b")]]
    {
        expect_joined(group.start_each([&first, &second]), &[0, 1]);
    }
}

#[test]
fn only_the_hosts_of_the_whitelist_join() {
    let (hosts, files) = (set_up(3), folder(1));
    let file = files.path().join("whitelist");
    let listed = [("HCCL_WHITELIST_DISABLE", "0"), ("HCCL_WHITELIST_FILE", file.to_str().unwrap())];
    let text =
        format!("\u{feff}{{\"host_ip\": [\"{}\"], \"device_ip\": []}}\r\n", Hosts::address(1));
    fs::write(&file, text).unwrap();
    for way in [Way::Address, Way::Store, Way::Invitation] {
        let group = Group::new(&hosts, way, 2);
        let first = group.start(0, 0, &listed);
        if way == Way::Store {
            // The invitation might be an earlier run's, so it is tried until time is up.
            assert!(eventually(|| group.folder.path().join("key").exists()));
            group.start(1, 2, &[(TIMEOUT, "200")]).expect_error(Timeout, &[]);
        } else {
            group.start(1, 2, &[]).expect_error(Mismatch, &["HCCL_WHITELIST_FILE"]);
        }
        expect_joined([group.start(1, 1, &[]), first], &[0, 1]);
    }

    // A rank applies its own list, whatever the master's.
    let group = Group::new(&hosts, Way::Address, 2);
    let [_first, second] = group.start_each([&[], &listed]);
    second.expect_error(Mismatch, &["rank 0 is at 198.18.0.1", "HCCL_WHITELIST_FILE"]);
    for (text, words) in [(r#"{"host_ip": ["node"]}"#, "\"node\" is no IPv4"), ("{}", "host_ip")] {
        fs::write(&file, text).unwrap();
        group.start(1, 1, &listed).expect_error(InvalidArgument, &["HCCL_WHITELIST_FILE", words]);
    }
}
