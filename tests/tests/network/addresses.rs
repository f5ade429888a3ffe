//! Which addresses ranks use. These tests change their hosts' names and interfaces, and so need
//! namespaces.

use std::net::{IpAddr, Ipv6Addr};

use oxccl::env;
use oxccl_tests::{Hosts, Job, config};
use procfs::net::TcpState;

use crate::{check_sum, sockets};

/// What a rank must listen on, and nothing else.
const EXPECTED: &str = "OXCCL_TEST_ADDRESS";

fn act() {
    Job::act(|_| {
        let mut world = config().from_env().unwrap();
        assert_eq!(world.hosts(), [0, 1]);
        check_sum(&mut world, 0);
        let listeners = sockets().into_iter().filter(|socket| socket.state == TcpState::Listen);
        let addresses: Vec<_> =
            listeners.map(|socket| socket.local_address.ip().to_string()).collect();
        assert_eq!(addresses, [std::env::var(EXPECTED).unwrap()]);
    });
}

/// Runs `script` on each of two hosts, with its number from 1 in `$n`. Then a rank on each, with
/// its `variables`, must listen on its `expected` address.
fn run(script: &str, variables: [&[(&str, &str)]; 2], expected: [&str; 2]) {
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
    act();
    // An interface that sorts first, and leads nowhere.
    let decoy = "ip link add name a0 up type veth peer name a1; ip link set a1 up; ip address add 198.19.$n.1/24 dev a0";
    run(&format!("{decoy}; hostname node; names '127.0.1.1 node\\n'"), [&[]; 2], USUAL);
    run(&format!("{decoy}; hostname node; names ''"), [&[]; 2], USUAL);
}

#[test]
fn a_master_whose_own_name_is_loopback_to_it() {
    act();
    let script =
        "if [ $n = 1 ]; then names '127.0.1.1 node\\n'; else names '198.18.0.1 node\\n'; fi";
    run(script, [&[(env::MASTER_ADDR, "node")]; 2], USUAL);
}

#[test]
fn the_user_can_choose_an_address_or_an_interface() {
    act();
    let script = "ip address add 198.19.0.$n/24 dev eth0 label eth0:fast";
    let variables = [&[("HCCL_IF_IP", "198.19.0.1")][..], &[("HCCL_SOCKET_IFNAME", "=eth0:fast")]];
    run(script, variables, ["198.19.0.1", "198.19.0.2"]);
    let sixth = [("HCCL_SOCKET_IFNAME", "^lo"), ("HCCL_SOCKET_FAMILY", "AF_INET6")];
    run(SIXTH, [&sixth; 2], ["fd00:18::1", "fd00:18::2"]);
}

#[test]
fn either_family_or_both() {
    act();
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
