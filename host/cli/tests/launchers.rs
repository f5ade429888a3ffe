//! `oxccl bench` as one job under other launchers, which `make test` installs.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use oxccl_tests::{Hosts, Job};
use serde_json::Value;

const BENCH: [&str; 8] =
    [env!("CARGO_BIN_EXE_oxccl"), "bench", "all_gather", "-b", "96", "-e", "96", "--json"];

/// Each program, and its options.
const OPEN_MPI: (&str, &str) =
    ("peers/openmpi/bin/mpirun", "--allow-run-as-root --map-by :oversubscribe");
const HYDRA: (&str, &str) =
    ("peers/mpich/bin/mpiexec.hydra", "-launcher fork -hosts 127.0.0.1 -iface lo");
const LOOPBACK: [(&str, &str); 2] =
    [("PRTE_MCA_if_include", "lo"), ("PMIX_MCA_ptl_base_if_include", "lo")];

fn installed(prefix: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../target").join(prefix)
}

/// Launchers listen on every interface, so they run only on `hosts` of their own.
fn command(hosts: Option<&Hosts>, host: usize, program: &Path, arguments: &str) -> Command {
    assert!(program.exists(), "{} is missing; `make test` installs it", program.display());
    let mut command =
        hosts.map_or_else(|| Command::new("timeout"), |hosts| hosts.command(host, "timeout"));
    command.arg("150").arg(program).args(arguments.split_whitespace()).args(BENCH);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

/// Between them the `launchers` must print one report, of `ranks` ranks.
fn expect_one_job(launchers: impl IntoIterator<Item = Child>, ranks: usize) {
    let mut printed = Vec::new();
    for launcher in launchers.into_iter().collect::<Vec<_>>() {
        let output = launcher.wait_with_output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        printed.extend(output.stdout);
    }
    let report: Value = serde_json::from_slice(&printed).unwrap();
    assert_eq!(report["ranks"], ranks);
}

fn mpi(hosts: &Hosts, program: &str, arguments: &str) -> Command {
    let mut mpi = command(Some(hosts), 0, &installed(program), arguments);
    mpi.envs(LOOPBACK);
    mpi
}

/// With no master, and then at one, over TCP.
fn under_mpi(program: &str, arguments: &str) {
    let hosts = Hosts::new(1);
    let mut mpi = mpi(&hosts, program, arguments);
    expect_one_job(mpi.spawn(), 3);
    mpi.env("MASTER_ADDR", "127.0.0.1").env("MASTER_PORT", Job::PORT.to_string());
    expect_one_job(mpi.env("OXCCL_PRETEND_HOSTS", "2").spawn(), 3);
}

#[test]
fn open_mpi() {
    under_mpi(OPEN_MPI.0, &format!("{} -n 3", OPEN_MPI.1));
}

#[test]
fn hydra() {
    under_mpi(HYDRA.0, &format!("{} -n 3", HYDRA.1));
}

#[test]
fn hydra_with_a_port() {
    under_mpi(HYDRA.0, &format!("{} -pmi-port -n 3", HYDRA.1));
}

#[test]
fn hydra_s_port_is_left_to_a_program_s_mpi() {
    let (hosts, library) = (Hosts::new(1), installed("peers/mpich/lib/libmpi.so"));
    let arguments = format!("{} -pmi-port -n 2 env LD_PRELOAD={}", HYDRA.1, library.display());
    let output = mpi(&hosts, HYDRA.0, &arguments).output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(
        !output.status.success() && complaint.contains("set RANK and WORLD_SIZE"),
        "{complaint}"
    );
}

#[test]
fn children_of_one_rank_that_set_their_own_ranks() {
    let (hosts, folder) = (Hosts::new(1), tempfile::tempdir().unwrap());
    let script = folder.path().join("children");
    let place = format!("WORLD_SIZE=3 MASTER_ADDR=127.0.0.1 MASTER_PORT={}", Job::PORT);
    let text = format!(r#"export {place}; RANK=1 "$@" & RANK=2 "$@" & RANK=0 "$@" && wait"#);
    std::fs::write(&script, text).unwrap();
    for (program, options) in [OPEN_MPI, HYDRA] {
        let arguments = format!("{options} -n 1 sh {}", script.display());
        expect_one_job(mpi(&hosts, program, &arguments).spawn(), 3);
    }
}

/// Each job's launcher is process 1 or so of its own container. In each, one rank waits until the
/// other job has one waiting too, so that those two would make a whole group.
#[test]
fn two_jobs_whose_process_ids_repeat() {
    for (program, options) in [OPEN_MPI, HYDRA] {
        let (hosts, folder) = (Hosts::new(1), tempfile::tempdir().unwrap());
        let script = folder.path().join("rank");
        let text = r#"
            if [ "$OMPI_COMM_WORLD_RANK$PMI_RANK" = $LATE ]; then
                until grep -q oxccl/master /proc/net/unix || [ -e "$0.go" ]; do sleep 0.01; done
                touch "$0.go"; sleep 0.5
            fi
            exec "$@" -b $BYTES -e $BYTES"#;
        std::fs::write(&script, text).unwrap();
        let start = |(late, bytes)| {
            let mut job = hosts.command(0, "unshare");
            job.args(["--pid", "--mount-proc", "--kill-child", "timeout", "150"]);
            job.arg(installed(program))
                .args(options.split(' '))
                .args(["-n", "2", "sh"])
                .arg(&script);
            job.args([BENCH[0], BENCH[1], BENCH[2], "--json"]).envs(LOOPBACK);
            // Ranks of the two would disagree about their calls.
            job.env("LATE", late).env("BYTES", bytes);
            job.env("TMPDIR", tempfile::tempdir_in(&folder).unwrap().keep());
            job.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for job in [("1", "64"), ("0", "128")].map(start) {
            expect_one_job([job], 2);
        }
    }
}

#[test]
fn torchrun_whose_store_has_the_port() {
    let torch =
        std::env::var_os("OXCCL_TEST_TORCH").map_or_else(|| installed("torch"), PathBuf::from);
    let hosts = Hosts::new(2);
    let (address, port) = (Hosts::address(0), Job::PORT);
    let node = |node| {
        let arguments = format!(
            "--nnodes 2 --node-rank {node} --nproc-per-node 2 --master-addr {address} --master-port {port} --no-python"
        );
        let mut torchrun = command(Some(&hosts), node, &torch.join("bin/torchrun"), &arguments);
        // OpenMP registers in /dev/shm by process id, and the two hosts' ids are the same.
        torchrun.env("KMP_DUPLICATE_LIB_OK", "TRUE").spawn().unwrap()
    };
    expect_one_job([0, 1].map(node), 4);
}

/// Slurm needs a cluster, so this sets what `srun` documents.
#[test]
fn slurms_variables() {
    let master = oxccl_tests::loopback();
    let task = |nodes: &str, step: &str, rank: usize| {
        let mut task = command(None, 0, Path::new("/usr/bin/env"), "");
        task.env("SLURM_JOB_ID", master.to_string())
            .env("SLURM_STEP_ID", step)
            .env("SLURM_STEP_NUM_NODES", nodes);
        task.env("SLURM_PROCID", rank.to_string()).env("SLURM_STEP_NUM_TASKS", "3");
        if nodes != "1" {
            task.env("MASTER_ADDR", master.ip().to_string())
                .env("MASTER_PORT", master.port().to_string());
        }
        task.spawn().unwrap()
    };
    for nodes in ["1", "3"] {
        expect_one_job((0..3).map(|rank| task(nodes, "0", rank)), 3);
    }
    // An allocation's own shell is no task, so the command starts its own two ranks.
    expect_one_job([task("1", "4294967290", 0)], 2);
}
