//! Ranks in containers that share one network.

use oxccl::ErrorKind::Mismatch;
use oxccl::env::{MASTER_ADDR, PRETEND_HOSTS, SECRET};
use serde_json::json;
use strum::VariantArray;

use crate::rank::{Group, Way, expect_joined, folder, set_up};

#[test]
fn with_their_own_process_ids_they_share_memory() {
    let hosts = set_up(1);
    let container = ["unshare", "--pid", "--ipc", "--mount-proc", "--kill-child"];
    for &way in Way::VARIANTS {
        let group = Group::new(&hosts, way, 2);
        expect_joined([0, 1].map(|rank| group.start_in(&container, rank, 0, &[])), &[0, 0]);
    }
}

/// A user namespace shows all users that it does not map as 65534, which may be its own user too.
#[test]
fn two_users_with_one_number_are_told_apart() {
    let (hosts, homes) = (set_up(1), [folder(1), folder(1)]);
    // The program is opened first, since the other user may have no way to it.
    let script = r#"exec 3<"$1"; shift; exec setpriv --reuid "$0" --regid "$0" --clear-groups \
        unshare --map-user=65534 /proc/self/fd/3 "$@""#;
    let group = Group::new(&hosts, Way::Address, 2);
    let start = |rank: usize, user: usize, secret| {
        let home = ("XDG_CONFIG_HOME", homes[user].path().to_str().unwrap());
        let wrapper = ["sh", "-c", script, ["65532", "65533"][user]];
        group.start_in(&wrapper, rank, 0, &[home, (SECRET, secret)])
    };
    let first = start(0, 0, "");
    start(1, 1, "").expect_error(Mismatch, &["another secret"]);
    expect_joined([first, start(1, 0, "")], &[0, 0]);
    expect_joined([0, 1].map(|rank| start(rank, rank, "ours")), &[0, 1]);
}

#[test]
fn under_gvisor() {
    let (hosts, state) = (set_up(1), folder(1));
    let root = format!("--root={}", state.path().display());
    // One sandbox has both ranks.
    let both = r#"OXCCL_TEST_PLACE=${OXCCL_TEST_PLACE%%,*},1,2 "$@" & "$@" && wait $!"#;
    let runsc =
        ["runsc", &root, "--ignore-cgroups", "--network=none", "do", "sh", "-c", both, "sh"];
    for (way, pretend, expected) in [(Way::Id, "", [0, 0]), (Way::Address, "1", [0, 1])] {
        let variables = [(MASTER_ADDR, "127.0.0.1"), (PRETEND_HOSTS, pretend)];
        let outcomes = Group::new(&hosts, way, 2).start_in(&runsc, 0, 0, &variables).outcomes();
        let found: Vec<_> = outcomes.iter().map(|outcome| &outcome["hosts"]).collect();
        assert_eq!(found, [&json!(expected); 2], "{outcomes:?}");
    }
}
