//! Which addresses ranks use. These tests change their hosts' names and interfaces, and so need
//! namespaces.

use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};

use oxccl::{ErrorKind, env};
use oxccl_tests::aicpu::output;
use oxccl_tests::{Hosts, Job, config, eventually};

use crate::rank::{Group, Rank, Way, expect_joined, set_up};
use crate::{check_sum, relay};

/// What a rank must listen on, and nothing else.
const EXPECTED: &str = "OXCCL_TEST_ADDRESS";

fn act() {
    Job::act(|_| {
        let mut world = config().from_env().unwrap();
        assert_eq!(world.hosts(), [0, 1]);
        check_sum(&mut world, 0);
        let addresses: Vec<_> = crate::listeners().map(|at| at.ip().to_string()).collect();
        assert_eq!(addresses, [std::env::var(EXPECTED).unwrap()]);
    });
}

/// Runs `script` on each of two hosts, with its number from 1 in `$n`. Then a rank on each, with
/// its `variables`, must listen on its `expected` address.
fn run(script: &str, variables: [&[(&str, &str)]; 2], expected: [&str; 2]) {
    act();
    let hosts = Hosts::new(2);
    // Each host has its own mounts, and no name server.
    let names = "names() { f=$(mktemp); printf \"$1\" > $f; mount --bind $f /etc/hosts; rm $f; }";
    (0..2).for_each(|host| hosts.shell(host, &format!("{names}; n={}; {script}", host + 1)));
    let mut job = Job::on(hosts, &[1, 1], |rank, command| {
        command.envs(variables[rank].iter().copied()).env(EXPECTED, expected[rank]);
    });
    job.expect_success(0..2);
}

const USUAL: [&str; 2] = ["198.18.0.1", "198.18.0.2"];
const SIXTH: &str = "ip address add fd00:18::$n/64 dev eth0 nodad";

#[test]
fn the_route_to_the_master_counts_and_not_the_host_name() {
    // An interface that sorts first, and leads nowhere.
    let decoy = "ip link add name a0 up type veth peer name a1; ip link set a1 up; ip address add 198.19.$n.1/24 dev a0";
    run(&format!("{decoy}; hostname node; names '127.0.1.1 node\\n'"), [&[]; 2], USUAL);
    run(&format!("{decoy}; hostname node; names ''"), [&[]; 2], USUAL);
}

#[test]
fn a_master_whose_own_name_is_loopback_to_it() {
    let script =
        "if [ $n = 1 ]; then names '127.0.1.1 node\\n'; else names '198.18.0.1 node\\n'; fi";
    run(script, [&[(env::MASTER_ADDR, "node")]; 2], USUAL);
}

#[test]
fn the_user_can_choose_an_address_or_an_interface() {
    let script = "ip address add 198.19.0.$n/24 dev eth0 label eth0:fast";
    let variables = [&[("HCCL_IF_IP", "198.19.0.1")][..], &[("HCCL_SOCKET_IFNAME", "=eth0:fast")]];
    run(script, variables, ["198.19.0.1", "198.19.0.2"]);
    let sixth = [("HCCL_SOCKET_IFNAME", "^lo"), ("HCCL_SOCKET_FAMILY", "AF_INET6")];
    run(SIXTH, [&sixth; 2], ["fd00:18::1", "fd00:18::2"]);
}

#[test]
fn either_family_or_both() {
    let only_sixth = format!("ip -4 address flush eth0; ip -4 address flush lo; {SIXTH}");
    run(&only_sixth, [&[(env::MASTER_ADDR, "[fd00:18::1]")]; 2], ["fd00:18::1", "fd00:18::2"]);
    let both = "names 'fd00:18::1 node\\n198.18.0.1 node\\n'";
    let disabled = format!("echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6; {both}");
    run(&disabled, [&[(env::MASTER_ADDR, "node")]; 2], USUAL);
    let mixed = [&[][..], &[("HCCL_IF_IP", "fd00:18::2")]];
    run(SIXTH, mixed, ["198.18.0.1", "fd00:18::2"]);
}

#[test]
fn a_host_with_only_the_loopback_of_ipv6() {
    act();
    let hosts = Hosts::new(1);
    hosts.shell(0, "ip link delete eth0; ip -4 address flush lo");
    let mut job = Job::on(hosts, &[2], |rank, command| {
        command.env(env::MASTER_ADDR, ["::1", "[::1]"][rank]).env(env::PRETEND_HOSTS, "1");
        command.env(EXPECTED, IpAddr::from(Ipv6Addr::LOCALHOST).to_string());
    });
    job.expect_success(0..2);
}

/// The address of each rank's one listener.
fn listeners<const N: usize>(ranks: [Rank; N], hosts: &[u32]) -> [SocketAddr; N] {
    ranks.map(|rank| rank.expect_joined(hosts)["listeners"][0].as_str().unwrap().parse().unwrap())
}

/// What `ss` lists on the first host, once anything listens there.
fn await_listeners(hosts: &Hosts) -> String {
    let mut listed = String::new();
    assert!(eventually(|| {
        listed = output(hosts.command(0, "ss").arg("-Hltn"));
        !listed.is_empty()
    }));
    listed
}

#[test]
fn rank_zero_may_be_told_localhost() {
    let hosts = set_up(2);
    // The first host's first interface leads nowhere.
    hosts.shell(0, "ip link add name a0 up type veth peer name a1; ip link set a1 up");
    hosts.shell(0, "ip address add 198.19.0.1/24 dev a0");
    for way in [Way::Address, Way::Store] {
        let group = Group::new(&hosts, way, 2);
        let ranks = group.start_each([&[(env::MASTER_ADDR, "localhost")], &[]]);
        assert_eq!(listeners(ranks, &[0, 1]).map(|at| at.ip().to_string()), USUAL);
    }
}

#[test]
fn a_loopback_address_in_figures_is_all_that_a_master_listens_at() {
    let hosts = set_up(1);
    let pinned = [(env::MASTER_ADDR, "localhost"), ("GLOO_SOCKET_IFNAME", "lo")];
    for way in [Way::Address, Way::Store] {
        for variables in [&[(env::MASTER_ADDR, "127.0.0.1")][..], &pinned] {
            let group = Group::new(&hosts, way, 2);
            let first = group.start(0, 0, variables);
            let listed = await_listeners(&hosts);
            let is_loopback = |line: &str| line.contains(" 127.0.0.1:") || line.contains(" [::1]:");
            assert!(listed.lines().all(is_loopback), "{listed}");
            expect_joined([first, group.start(1, 0, variables)], &[0, 0]);
        }
    }
}

#[test]
fn the_master_may_be_behind_a_service_s_address() {
    let hosts = set_up(3);
    // The third host owns that address, and forwards the master's port alone.
    let (service, real) = (Hosts::address(2), (Hosts::address(0), Job::PORT));
    let _forwarder = hosts.enter(2, move || {
        let (client, _) = TcpListener::bind((service, Job::PORT)).unwrap().accept().unwrap();
        relay(&client, &TcpStream::connect(real).unwrap());
    });
    let (group, service) = (Group::new(&hosts, Way::Address, 3), service.to_string());
    let start = |rank: usize| group.start(rank, rank / 2, &[(env::MASTER_ADDR, &service)]);
    let first = start(0);
    await_listeners(&hosts);
    let found = listeners([first, start(1), start(2)], &[0, 0, 1]);
    assert_eq!(found.map(|at| at.ip().to_string()), [USUAL[0], USUAL[0], USUAL[1]]);
}

#[test]
fn gloos_interface_counts_when_ours_is_unset() {
    let script = "ip address add 198.19.0.$n/24 dev eth0 label eth0:fast";
    let gloo = ("GLOO_SOCKET_IFNAME", "eth0:fast");
    run(script, [&[gloo], &[gloo, ("HCCL_SOCKET_IFNAME", "=eth0")]], ["198.19.0.1", "198.18.0.2"]);
}

#[test]
fn listeners_stay_within_the_port_range() {
    let hosts = set_up(2);
    // A firewall that passes only the range, which has the master's port and two more.
    let rules = "for side in sport dport; do ip rule add pref 10 ipproto tcp $side 29499-29501 lookup main; done
        ip rule add pref 12 ipproto tcp blackhole";
    (0..2).for_each(|host| hosts.shell(host, rules));
    let range = [("HCCL_HOST_SOCKET_PORT_RANGE", "29499, 29500-29501")];
    for way in [Way::Address, Way::Store, Way::Invitation] {
        let group = Group::new(&hosts, way, 4);
        let ranks = [0, 1, 2, 3].map(|rank| group.start(rank, rank / 2, &range));
        let ports = listeners(ranks, &[0, 0, 1, 1]).map(|at| at.port());
        assert!(ports.iter().all(|port| (29499..=29501).contains(port)), "{ports:?}");
        assert!(way != Way::Address || !ports.contains(&Job::PORT), "{ports:?}");
    }
    let group = Group::new(&hosts, Way::Address, 4);
    for rank in [0, 1, 2, 3].map(|rank| group.start(rank, rank / 3, &range)) {
        rank.expect_error(ErrorKind::System, &["no port of HCCL_HOST_SOCKET_PORT_RANGE is free"]);
    }
}
